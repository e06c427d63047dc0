use cuestream::prelude::*;

fn orders() -> RedisStream {
    RedisStream::new("orders").group("billing")
}

struct Database;

#[subscriber(orders())]
//~ a subscriber cannot take `Database`
//~ after the entry, each argument is a `Ctx`
//~ write `Ctx(seeker): Ctx<keys::SeekHandle>`
async fn not_a_ctx(_: &u32, _: Database) -> HandlerOutcome {
    HandlerOutcome::ack()
}

#[subscriber(orders())]
//~ for each of its entries
//~ write `keys::Each<
async fn one_id_for_a_batch(_: &[u32], _: Ctx<keys::EntryId>) -> HandlerOutcome {
    HandlerOutcome::ack()
}

//~ a handler cannot return `bool`
//~ return `HandlerOutcome`, `Result<(), HandlerOutcome>`, or `Result<(), E>`
#[subscriber(orders())]
async fn not_an_outcome(_: &u32) -> bool {
    true
}

fn main() {}

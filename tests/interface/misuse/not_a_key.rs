use cuestream::prelude::*;

struct Database;

#[subscriber(RedisStream::new("orders").group("billing"))]
//~ `Database` is not a context key
//~ or `Ctx<keys::State<Database>>` for your own state
async fn bill(_: &u32, _: Ctx<Database>) -> HandlerOutcome {
    HandlerOutcome::ack()
}

fn main() {}

use cuestream::actix::{Actor, Context};
use cuestream::prelude::*;

async fn no_attribute(_: &u32) -> HandlerOutcome {
    HandlerOutcome::ack()
}

struct Ledger;

impl Actor for Ledger {
    type Context = Context<Self>;
}

fn main() {
    let app = || App::new("shop", RedisBroker::in_memory());
    //~ is not a subscription
    //~ put `#[subscriber(RedisStream::new(..).group(..))]` on the function
    let _ = app().include(no_attribute);
    //~ `Ledger` is not a subscription
    //~ or write `Subscription::actor(stream, factory)`
    let _ = app().include(Ledger);
}

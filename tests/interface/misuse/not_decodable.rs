use cuestream::prelude::*;

struct Order;

#[subscriber(RedisStream::new("orders").group("billing"))]
//~ cannot decode `Order`
//~ add `#[derive(serde::Deserialize)]` to `Order`, or take `&RawEntry`
async fn bill(_: &Order) -> HandlerOutcome {
    HandlerOutcome::ack()
}

fn main() {}

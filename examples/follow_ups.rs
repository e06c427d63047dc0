//! Publishes a receipt in one atomic step with each order's ack, so that a crash cannot duplicate
//! it.

use cuestream::PublishError;
use cuestream::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    account: String,
    cents: u64,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    text: String,
}

#[subscriber(RedisStream::new("orders").group("billing"))]
fn bill(
    order: &Order,
    Ctx(receipts): Ctx<keys::State<Publisher<Receipt>>>,
) -> Result<HandlerOutcome, PublishError> {
    let receipt = Receipt { text: format!("{} paid {} cents", order.account, order.cents) };
    Ok(HandlerOutcome::ack_and_publish([receipts.publish(&receipt).follow_up()?]))
}

#[subscriber(RedisStream::new("receipts").group("mailer"))]
fn mail(receipt: &Receipt) -> HandlerOutcome {
    println!("mailed: {}", receipt.text);
    HandlerOutcome::ack()
}

#[tokio::main]
async fn main() -> cuestream::Result<()> {
    let broker = RedisBroker::in_memory();
    broker.publisher("orders").publish(&Order { account: "acme".into(), cents: 1200 }).await?;

    let receipts = broker.publisher::<Receipt>("receipts");
    let billing = App::new("billing", broker.clone()).state(receipts).include(bill);
    for service in [billing, App::new("mailer", broker).include(mail)] {
        let service = service.start().await?;
        service.caught_up().await?;
        service.shutdown().await?;
    }
    Ok(())
}

//! Finds the entries that a faulty release dead-lettered, and redrives them to the fixed one.

use cuestream::prelude::*;
use tokio::sync::mpsc::{UnboundedSender, error::SendError, unbounded_channel};

fn payouts() -> RedisStream {
    RedisStream::new("payouts").group("bank")
}

#[subscriber(payouts())]
fn faulty(payout: &String) -> HandlerOutcome {
    if !payout.ends_with("USD") {
        return HandlerOutcome::reject().because("unknown currency");
    }
    println!("paid {payout}");
    HandlerOutcome::ack()
}

#[subscriber(payouts())]
fn fixed(
    payout: &String,
    Ctx(paid): Ctx<keys::State<UnboundedSender<String>>>,
) -> Result<(), SendError<String>> {
    paid.send(payout.clone())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = RedisBroker::in_memory();
    broker.publisher(payouts()).publish_batch(&["12 USD", "30 EUR", "5 USD"]).await?;
    let app = App::new("shop", broker.clone()).include(faulty).start().await?;
    app.caught_up().await?;
    app.shutdown().await?;

    let filter = DeadLetterFilter::all().cause("currency");
    let letters = broker.group("payouts", "bank").dead_letters(filter);
    for letter in letters.collect().await? {
        println!("dead letter: {:?}, cause: {}", letter.entry, letter.cause);
    }

    let (sender, mut paid) = unbounded_channel::<String>();
    let app = App::new("shop", broker).state(sender).include(fixed).start().await?;
    let resent = letters.redrive().await?;
    println!("resent {resent}, and paid {}", paid.recv().await.ok_or("the app has stopped")?);
    Ok(app.shutdown().await?)
}

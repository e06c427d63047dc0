//! Reads entries that another program wrote with a plain `XADD`.

use cuestream::prelude::*;
use cuestream::redis;

#[derive(serde::Deserialize)]
struct Invoice {
    seq: u64,
    paid: bool,
    plan: Plan,
    coupon: Option<String>,
}

#[derive(Debug, serde::Deserialize)]
enum Plan {
    Monthly,
    Yearly,
}

#[subscriber(RedisStream::new("invoices").group("report"))]
fn report(invoice: &Invoice) -> HandlerOutcome {
    let Invoice { seq, paid, plan, coupon } = invoice;
    println!("invoice {seq}: {plan:?}, paid: {paid}, coupon: {coupon:?}");
    HandlerOutcome::ack()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = RedisBroker::in_memory();
    for fields in ["seq 7 paid true plan monthly region eu", "seq 8 paid 0 plan YEARLY coupon MAY"]
    {
        let fields: Vec<_> = fields.split(' ').collect();
        redis::cmd("XADD")
            .arg("invoices")
            .arg("*")
            .arg(fields)
            .exec_async(&mut broker.pool())
            .await?;
    }

    let app = App::new("accounts", broker).include(report).start().await?;
    app.caught_up().await?;
    Ok(app.shutdown().await?)
}

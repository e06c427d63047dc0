//! What cuestream costs Redis: CPU per entry on one primary and on three, and idle subscriptions.
//!
//! It starts its own servers, from `REDIS_SERVER` or else `redis-server`.

use std::time::{Duration, Instant};

use cuestream::prelude::*;
use fixture::{Cluster, Server};

const ENTRIES: usize = 240_000;
const PARTITIONS: u32 = 24;
const PAYLOAD_BYTES: usize = 100;
const SUBSCRIPTIONS: usize = 500;
const IDLE: Duration = Duration::from_secs(4);

type BenchResult = Result<(), Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> BenchResult {
    let server = Server::start();
    let standalone = || RedisBroker::standalone(server.url());
    println!("Redis {}", server.info("redis_version").unwrap_or_default());
    measure_idle(standalone(), &server).await?;

    println!("\n{ENTRIES} entries of {PAYLOAD_BYTES} bytes in {PARTITIONS} partitions");
    measure_drain("1 server, no replica", standalone(), "orders", &[&server]).await?;
    let cluster = Cluster::start();
    let broker = RedisBroker::cluster(cluster.urls());
    // The hash tag keeps every partition on one primary.
    let one = [cluster.primary_of("{orders}")];
    measure_drain("1 primary with a replica", broker.clone(), "{orders}", &one).await?;
    let three: Vec<_> = cluster.nodes().iter().filter(|node| node.is_primary()).collect();
    measure_drain("3 primaries with replicas", broker, "orders", &three).await
}

async fn measure_drain(
    title: &str,
    broker: RedisBroker,
    key: &str,
    primaries: &[&Server],
) -> BenchResult {
    let stream = RedisStream::new(key).group("sizing").partitions(PARTITIONS);
    let (publisher, payload) = (broker.publisher(stream.clone()), "x".repeat(PAYLOAD_BYTES - 2));
    let sample_cpu =
        || primaries.iter().map(|primary| get_cpu_seconds(primary)).collect::<Vec<_>>();
    let count_reads = || primaries.iter().map(|node| count_calls(node, "xreadgroup")).sum::<f64>();

    let at_start = sample_cpu();
    for first in (0..ENTRIES).step_by(6000) {
        let draft = |number: usize| publisher.publish(&payload).key(number.to_string());
        publisher.send_batch((first..first + 6000).map(draft)).await?;
    }
    let (published, reads) = (sample_cpu(), count_reads());
    let ack = async |_: Batch<RawEntry>| HandlerOutcome::ack();
    let app = App::new("sizing", broker).include(Subscription::batch_function(stream, ack));
    let app = app.threads(1).start().await?;
    let handled = || app.health().subscriptions.iter().map(|each| each.counts.handled).sum::<u64>();
    fixture::wait_until("the drain", async || handled() >= ENTRIES as u64).await;
    let (drained, reads) = (sample_cpu(), count_reads() - reads);
    app.shutdown().await?;

    println!("{title}, {:.0} entries a read", ENTRIES as f64 / reads);
    for (step, from, to) in [("publish", &at_start, &published), ("drain", &published, &drained)] {
        let spent: Vec<f64> = to.iter().zip(from).map(|(to, from)| to - from).collect();
        let total: f64 = spent.iter().sum();
        let shares: Vec<_> =
            spent.iter().map(|one| format!("{:.0}%", 100.0 * one / total)).collect();
        println!("  {step:8}{:.2} µs an entry: {}", 1e6 * total / ENTRIES as f64, shares.join(" "));
    }
    Ok(())
}

async fn measure_idle(broker: RedisBroker, server: &Server) -> BenchResult {
    let threads_before = count_threads();
    let app = (0..SUBSCRIPTIONS).fold(App::new("sizing", broker), |app, number| {
        let stream = RedisStream::new(format!("idle-{number}")).group("sizing");
        app.include(Subscription::function(stream, async |_: Delivery<u32>| HandlerOutcome::ack()))
    });
    let app = app.start().await?;
    app.caught_up().await?;
    // Half an interval, so that both ends of the window fall between bursts of renewals.
    tokio::time::sleep(Duration::from_secs(1)).await;

    let sample = || {
        let sent =
            ["xreadgroup", "xread", "evalsha"].iter().map(|name| count_calls(server, name)).sum();
        [sent, get_info_number(server, "total_commands_processed"), get_cpu_seconds(server)]
    };
    let (before, start_time) = (sample(), Instant::now());
    tokio::time::sleep(IDLE).await;
    let (after, seconds) = (sample(), start_time.elapsed().as_secs_f64());
    let [sent, run, cpu] = std::array::from_fn(|index| (after[index] - before[index]) / seconds);

    println!("{SUBSCRIPTIONS} idle subscriptions");
    if let Some((now, before)) = count_threads().zip(threads_before) {
        println!("  {} threads", now - before);
    }
    println!("  {} connections", get_info_number(server, "connected_clients") - 1.0);
    println!("  {sent:.0} commands a second, or {run:.0} with those that scripts run");
    println!("  {:.1}% of a server core", 100.0 * cpu);
    Ok(app.shutdown().await?)
}

/// This process's threads, where the system lists them.
fn count_threads() -> Option<usize> {
    std::fs::read_dir("/proc/self/task").ok().map(Iterator::count)
}

/// Seconds of CPU so far.
fn get_cpu_seconds(server: &Server) -> f64 {
    get_info_number(server, "used_cpu_user") + get_info_number(server, "used_cpu_sys")
}

fn get_info_number(server: &Server, field: &str) -> f64 {
    server.info(field).and_then(|text| text.parse().ok()).expect("INFO has this number")
}

fn count_calls(server: &Server, command: &str) -> f64 {
    let stats = server.info(&format!("cmdstat_{command}")).unwrap_or_default();
    stats.split(['=', ',']).nth(1).and_then(|calls| calls.parse().ok()).unwrap_or(0.0)
}

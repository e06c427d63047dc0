//! The latency of one publish or one seek.

use std::time::{Duration, Instant};

use cuestream::prelude::*;

use crate::client_process::ClientProcess;
use crate::dataset::{Dataset, Layout};
use crate::{compute_quantile, delay_proxy, get_round_count};

fn compare(title: &str, mode: &str, samples: u64) {
    let mut libraries = [("ruststream", Vec::new()), ("cuestream", Vec::new())];
    for _ in 0..get_round_count() {
        for (library, micros) in &mut libraries {
            let dataset = Dataset::new(1, Layout::Json(0));
            let name = format!("{library} {mode}");
            let answer = ClientProcess::start(&name, &dataset.server.url(), samples).read_result();
            micros.extend(answer.split_whitespace().map(|n| n.parse::<f64>().expect("a number")));
        }
    }
    println!("\n{title:44}    p50 µs    p99 µs");
    for (library, micros) in libraries {
        let [p50, p99] =
            [0.5, 0.99].map(|fraction| compute_quantile(micros.iter().copied(), fraction));
        println!("  {library:42}{p50:10.0}{p99:10.0}");
    }
}

pub fn measure_publish_to_handler() {
    compare("Publish to handler, lightly loaded", "latency", 400);
}

pub fn measure_idle_seek() {
    compare("Seek to first replayed entry, idle", "seek", 1);
}

/// Through the delay proxy, so that the time counts round trips and not CPU.
#[tokio::main(flavor = "current_thread")]
pub async fn measure_busy_seek() {
    const INSTANCES: usize = 8;
    let dataset = Dataset::new(100_000, Layout::Json(0));
    let url = delay_proxy::start(&dataset.server);
    let _instances = [(); INSTANCES].map(|()| ClientProcess::start("cuestream busy", &url, 0));
    let broker = RedisBroker::standalone(url);
    let (group, mut pool) = (broker.group("ledger", "balances"), broker.pool());
    let rewind = async || group.seek(RedisGroupPosition::beginning()).await.expect("it moves");
    fixture::wait_until("all to join", async || rewind().await.confirmed.len() == INSTANCES).await;

    let (mut pings, mut seeks) = (Vec::new(), Vec::new());
    for _ in 0..200 {
        tokio::time::sleep(Duration::from_millis(40)).await;
        let start_time = Instant::now();
        cuestream::redis::cmd("PING").exec_async(&mut pool).await.expect("Redis answers");
        pings.push(start_time.elapsed().as_secs_f64());
        let start_time = Instant::now();
        assert_eq!(rewind().await.confirmed.len(), INSTANCES);
        seeks.push(start_time.elapsed().as_secs_f64());
    }
    let round_trip = compute_quantile(pings, 0.5);
    let [p50, p99] =
        [0.5, 0.99].map(|fraction| compute_quantile(seeks.iter().copied(), fraction) / round_trip);
    println!("\nSeek across {INSTANCES} busy instances");
    println!("  p50 {p50:.1} and p99 {p99:.1} round trips of {:.1} ms", 1e3 * round_trip);
}

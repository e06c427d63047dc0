//! Benchmarks cuestream against other libraries: `cargo bench --features cli --bench compare --
//! [CASE…]`.
//!
//! It starts its own servers, from `REDIS_SERVER` or else `redis-server`, and reads CPU time and
//! memory from `/proc`, so it needs Linux. `ROUNDS` sets how many runs each median is taken over.
//! With `SKIP_BUILD`, it runs the other clients as they were last built.

mod client_process;
mod cuestream_client;
mod dataset;
mod delay_proxy;
mod endurance;
mod latency;
mod ranges;
mod throughput;
#[path = "../rivals/src/lib.rs"]
mod work;

type Case = (&'static str, fn());

const CASES: &[Case] = &[
    ("small", throughput::measure_small_entries),
    ("short", throughput::measure_short_stream),
    ("large", throughput::measure_large_entries),
    ("sizes", throughput::measure_entry_sizes),
    ("one-core", throughput::measure_one_core),
    ("tls", throughput::measure_tls),
    ("flat", throughput::measure_flat_fields),
    ("distant", throughput::measure_delayed_network),
    ("waiting", throughput::measure_sleeping_handlers),
    ("publish", throughput::measure_publishing),
    ("follow-up", throughput::measure_follow_ups),
    ("execute", throughput::measure_commands),
    ("retries", throughput::measure_retries),
    ("recovery", throughput::measure_recovery),
    ("export", ranges::measure_export),
    ("replay", ranges::measure_replay),
    ("latency", latency::measure_publish_to_handler),
    ("idle-seek", latency::measure_idle_seek),
    ("busy-seek", latency::measure_busy_seek),
    ("backlog", endurance::measure_backlog),
    ("soak", endurance::measure_soak),
];

fn main() {
    // Most cuestream clients are child processes of this program.
    if std::env::var_os("ENTRIES").is_some() {
        return cuestream_client::run().expect("the client runs");
    }
    let mut selected: Vec<_> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let names: Vec<_> = CASES.iter().map(|(name, _)| name.to_string()).collect();
    if let Some(unknown) = selected.iter().find(|name| !names.contains(name)) {
        panic!("there is no case {unknown:?}; the cases are {}", names.join(", "));
    }
    if selected.is_empty() {
        selected = names;
    }
    client_process::build();
    for (_, case) in
        CASES.iter().filter(|(name, _)| selected.iter().any(|selected| selected == name))
    {
        case();
    }
}

fn get_round_count() -> usize {
    std::env::var("ROUNDS").map_or(5, |text| text.parse().expect("ROUNDS is a number"))
}

/// The quantile of `values` at `fraction`.
fn compute_quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * fraction).ceil() as usize).max(1) - 1]
}

//! Reading a range without a live group: `cuestream export` and `App::replay`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::dataset::{Dataset, Layout};
use crate::throughput::{Measurement, compare, drain, run};

const ENTRIES: u64 = 1_000_000;
/// The server's limit: it lists entries as fast as it can, and tracks none.
const CEILING: &str = "ceiling 1000 3 no-ack";

pub fn measure_export() {
    for (size, entries, memo) in [("70 bytes", ENTRIES, 0), ("1 KiB", 200_000, 1 << 10)] {
        let dataset = Dataset::new(entries, Layout::Json(memo));
        let title = format!("Export, {size}, {entries} entries");
        compare(&title, &[CEILING, "cuestream export"], |name| match name {
            CEILING => drain(&dataset, name),
            _ => run_export(&dataset),
        });
    }
}

/// Times the command with its output in a pipe, and counts the lines.
fn run_export(dataset: &Dataset) -> Measurement {
    let mut tool = Command::new(env!("CARGO_BIN_EXE_cuestream"));
    tool.args(["export", "ledger"]).env("REDIS_URL", dataset.server.url()).stdout(Stdio::piped());
    let (server_cpu, start_time) = (dataset.get_cpu_time(), Instant::now());
    let mut process = tool.spawn().expect("the tool runs");
    let output = process.stdout.take().expect("its output is piped");
    let mut output = BufReader::with_capacity(64 << 10, output);
    let lengths = std::iter::repeat_with(|| output.skip_until(b'\n').expect("the pipe is open"));
    assert_eq!(lengths.take_while(|length| *length > 0).count() as u64, dataset.entries);
    assert!(process.wait().expect("the tool ends").success(), "the export failed");
    let entries = dataset.entries as f64;
    let server_micros = 1e6 * (dataset.get_cpu_time() - server_cpu) / entries;
    [entries / start_time.elapsed().as_secs_f64(), f64::NAN, server_micros, f64::NAN]
}

pub fn measure_replay() {
    let dataset = Dataset::new(ENTRIES, Layout::Json(0));
    // Counting a range costs most when it is half of the stream.
    let half = format!("cuestream replay {}", dataset.find_id(ENTRIES / 2 - 1));
    let names = [CEILING, "cuestream replay", "cuestream replay, first half"];
    compare(&format!("Replay, 70 bytes, {ENTRIES} entries"), &names, |name| {
        dataset.reset();
        match name.ends_with("half") {
            true => run(&dataset, &dataset.server.url(), ENTRIES / 2, &half),
            false => run(&dataset, &dataset.server.url(), ENTRIES, name),
        }
    });
}

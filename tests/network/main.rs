//! Slow and stalled links, cancelled requests, and servers that misbehave.

mod cancellation;
mod entry_size;
mod errors;
mod mock;
mod server_clock;
mod slow_link;

use std::time::Duration;

use cuestream::prelude::*;

/// For tests in which the timeout must expire, or would if it covered a whole transfer.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
/// For tests in which the timeout must not expire.
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

fn create_entry(size: usize) -> RawEntry {
    RawEntry::from_iter([("data", vec![b'x'; size])])
}

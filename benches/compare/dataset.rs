//! A server with the stream that the clients read.

use cuestream::redis::{self, Value};
use fixture::Server;

use crate::work::LedgerEntry;

/// How an entry is written.
#[derive(Clone, Copy)]
pub enum Layout {
    /// JSON, with this many bytes of memo.
    Json(usize),
    /// JSON, with up to 256 KiB of memo; see [`get_mixed_size`].
    Mixed,
    /// JSON, and the account in the header that ruststream orders by.
    Keyed,
    Flat,
}

pub struct Dataset {
    pub server: Server,
    pub entries: u64,
}

impl Dataset {
    pub fn new(entries: u64, layout: Layout) -> Self {
        Self::with_server(Server::start(), entries, layout)
    }

    pub fn with_server(server: Server, entries: u64, layout: Layout) -> Self {
        let dataset = Self { server, entries };
        dataset.append(0..entries, layout);
        dataset.reset();
        dataset
    }

    pub fn append(&self, numbers: std::ops::Range<u64>, layout: Layout) {
        let redis = redis::Client::open(self.server.unix_url()).and_then(|to| to.get_connection());
        let mut redis = redis.expect("Redis runs");
        for first in numbers.clone().step_by(1000) {
            let mut all = redis::pipe();
            for mut entry in (first..numbers.end.min(first + 1000)).map(LedgerEntry::from_sequence)
            {
                all.cmd("XADD").arg("ledger").arg("*");
                match layout {
                    Layout::Json(memo) => {
                        entry.memo = "x".repeat(memo);
                        all.arg(("_payload", entry.to_json()))
                    }
                    Layout::Mixed => {
                        entry.memo = "x".repeat(get_mixed_size(entry.seq));
                        all.arg(("_payload", entry.to_json()))
                    }
                    Layout::Keyed => all.arg((
                        "_payload",
                        entry.to_json(),
                        "h:redis-partition-key",
                        entry.account,
                    )),
                    Layout::Flat => all.arg(("seq", entry.seq, "account", entry.account)).arg((
                        "amount_cents",
                        entry.amount_cents,
                        "memo",
                        entry.memo,
                    )),
                };
            }
            all.exec(&mut redis).expect("the entries are added");
        }
    }

    /// Leaves nothing but the stream, and a new group at its beginning.
    pub fn reset(&self) {
        // A read of the previous client may still be in flight in the delay proxy.
        self.run(&["CLIENT", "KILL", "TYPE", "normal"]);
        let keys: Vec<String> = self.server.query(&["KEYS", "*"]);
        for key in keys.iter().filter(|key| *key != "ledger") {
            self.run(&["DEL", key]);
        }
        let _ = self.server.try_query::<Value>(&["XGROUP", "DESTROY", "ledger", "balances"]);
        self.run(&["XGROUP", "CREATE", "ledger", "balances", "0", "MKSTREAM"]);
    }

    pub fn run(&self, command: &[&str]) {
        self.server.query::<Value>(command);
    }

    pub fn get_length(&self, stream: &str) -> u64 {
        self.server.query(&["XLEN", stream])
    }

    /// The id of the entry at `index`.
    pub fn find_id(&self, index: u64) -> String {
        let script = "local entries = redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])
            return entries[#entries][1]";
        (0..index).step_by(10_000).fold("-".into(), |start: String, offset| {
            let count = ((index - offset).min(10_000) + 1).to_string();
            self.server.query(&["EVAL", script, "1", "ledger", &start, &count])
        })
    }

    pub fn count_pending(&self) -> u64 {
        let summary: (u64, Value, Value, Value) =
            self.server.query(&["XPENDING", "ledger", "balances"]);
        summary.0
    }

    /// The server's seconds of CPU so far.
    pub fn get_cpu_time(&self) -> f64 {
        let seconds = |field| self.server.info(field)?.parse::<f64>().ok();
        ["used_cpu_user", "used_cpu_sys"].into_iter().filter_map(seconds).sum()
    }
}

/// Of 1,000 entries, 900 have no memo, 90 have 1 KiB, 9 have 16 KiB, and one has 256 KiB.
fn get_mixed_size(seq: u64) -> usize {
    match fastrand::Rng::with_seed(seq).u32(..1000) {
        0 => 256 << 10,
        1..10 => 16 << 10,
        10..100 => 1 << 10,
        _ => 0,
    }
}

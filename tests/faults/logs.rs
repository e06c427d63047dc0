//! Counts log lines by the stream that they name.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Once;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

static LINES: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// The subscriber is global, as cuestream logs from threads of its own.
pub fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing::subscriber::set_global_default(Counter).unwrap());
}

pub fn count_lines(stream: &str) -> usize {
    LINES.lock().get(&format!("{stream:?}")).copied().unwrap_or(0)
}

struct Counter;

impl Subscriber for Counter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "stream" {
                *LINES.lock().entry(format!("{value:?}")).or_default() += 1;
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

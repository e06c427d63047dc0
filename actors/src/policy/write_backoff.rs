//! Which writes are suspended after the store rejected them, and until when.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::retry::Backoff;

/// Why a write is suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Suspension {
    /// The server is out of memory or unreachable.
    Transient,
    /// The destination cannot take entries until an operator acts.
    Misconfigured,
}

#[derive(Debug, Default)]
struct FailureRecord {
    failure_count: u32,
    suspension: Option<(Suspension, Instant)>,
}

impl FailureRecord {
    fn suspend(&mut self, suspension: Suspension, backoff: Backoff, now: Instant) {
        self.failure_count = self.failure_count.saturating_add(1);
        self.suspension = Some((suspension, now + backoff.get_delay(self.failure_count)));
    }
}

/// The failures of all writes together, and of the follow-ups for each stream.
#[derive(Debug, Default)]
pub(crate) struct WriteBackoff {
    all: FailureRecord,
    streams: HashMap<Arc<str>, FailureRecord>,
}

impl WriteBackoff {
    pub fn has_failures(&self) -> bool {
        self.all.failure_count > 0 || !self.streams.is_empty()
    }

    pub fn suspend_all(&mut self, now: Instant) {
        self.all.suspend(Suspension::Transient, Backoff::STORE, now);
    }

    pub fn suspend_stream(
        &mut self,
        stream: &Arc<str>,
        suspension: Suspension,
        backoff: Backoff,
        now: Instant,
    ) {
        self.streams.entry(stream.clone()).or_default().suspend(suspension, backoff, now);
    }

    /// Why a write with follow-ups for `streams` must wait, if it must.
    pub fn find_suspension<'a>(
        &self,
        streams: impl Iterator<Item = &'a str>,
    ) -> Option<Suspension> {
        let records = streams.filter_map(|stream| self.streams.get(stream)).chain([&self.all]);
        records.filter_map(|record| record.suspension).map(|(suspension, _)| suspension).max()
    }

    pub fn get_next_resume_time(&self) -> Option<Instant> {
        let records = self.streams.values().chain([&self.all]);
        records.filter_map(|record| record.suspension).map(|(_, end)| end).min()
    }

    /// Returns whether any suspension has ended.
    pub fn end_due_suspensions(&mut self, now: Instant) -> bool {
        let records = self.streams.values_mut().chain([&mut self.all]);
        records.filter_map(|record| record.suspension.take_if(|(_, end)| *end <= now)).count() > 0
    }

    pub fn advance_time(&mut self, duration: Duration, now: Instant) {
        let records = self.streams.values_mut().chain([&mut self.all]);
        for (_, end) in records.filter_map(|record| record.suspension.as_mut()) {
            *end = end.checked_sub(duration).unwrap_or(now);
        }
    }
}

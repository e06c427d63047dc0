//! Reads a range with several requests in flight.
//!
//! The id at which a chunk ends is unknown until it arrives. So a long range is split into windows
//! of time, each of which is estimated to hold less than a chunk. One that holds more takes several
//! reads, one after another.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{MaybeDone, maybe_done};
use futures_util::{FutureExt, Stream};

use super::{FIRST_CHUNK_LEN, MAX_READ_BYTES, get_next_chunk_len};
use crate::store::{IdRange, StoreResult};
use crate::types::{EntryId, Record};

/// One reply is decoded while the server builds the next, and a third hides the client's latency.
const MAX_READS_IN_FLIGHT: usize = 3;
/// The fraction of a chunk that a window is estimated to hold.
const WINDOW_FILL: f64 = 0.75;

struct WindowRead<F: Future> {
    window: IdRange,
    limit: usize,
    reply: MaybeDone<F>,
}

pub(super) struct RangeReader<R, F: Future> {
    read_range: R,
    /// For consecutive windows.
    reads: VecDeque<WindowRead<F>>,
    /// What follows the last of those windows.
    remaining: IdRange,
    limit: usize,
    /// `None` while chunks still grow, so that a short scan reads nothing ahead.
    window_millis: Option<u64>,
}

impl<R, F> RangeReader<R, F>
where
    R: Fn(IdRange, usize) -> F,
    F: Future<Output = StoreResult<Vec<Record>>> + Unpin,
{
    /// `read_range` is [`Store::read_range`](crate::store::Store::read_range) for one stream.
    pub fn new(remaining: IdRange, read_range: R) -> Self {
        let reads = VecDeque::new();
        Self { read_range, reads, remaining, limit: FIRST_CHUNK_LEN, window_millis: None }
    }

    fn create_read(&self, window: IdRange) -> WindowRead<F> {
        let reply = maybe_done((self.read_range)(window, self.limit));
        WindowRead { window, limit: self.limit, reply }
    }

    /// Adds reads for the next windows, and polls every read, which sends the new ones.
    fn poll_reads(&mut self, context: &mut Context<'_>) {
        while self.reads.len() < MAX_READS_IN_FLIGHT && !self.remaining.is_empty() {
            let IdRange { after, through } = self.remaining;
            let end_millis = after.millis().saturating_add(self.window_millis.unwrap_or(u64::MAX));
            let through = through.min(EntryId::new(end_millis, u64::MAX));
            self.reads.push_back(self.create_read(IdRange { after, through }));
            self.remaining.after = through;
        }
        for read in &mut self.reads {
            let _ = read.reply.poll_unpin(context);
        }
    }

    /// Updates the estimates from the `chunk` that a read of `window` returned, and arranges for
    /// the rest of that window to be read.
    fn record_chunk(&mut self, window: IdRange, limit: usize, chunk: &[Record]) {
        let bytes: usize = chunk.iter().map(|record| record.fields.packed().len()).sum();
        let is_truncated = chunk.len() >= limit || bytes >= MAX_READ_BYTES;
        let end = chunk.last().filter(|_| is_truncated).map_or(window.through, |last| last.id);
        if !chunk.is_empty() {
            // A window with few records shows their size, and is no reason for a lower limit.
            let scale = if is_truncated { 1 } else { limit.div_ceil(chunk.len()) };
            self.limit = get_next_chunk_len(scale * chunk.len(), scale * bytes);
        }
        if self.window_millis.is_some() || self.limit <= limit {
            let millis = (end.millis() - window.after.millis()).max(1) as f64;
            let growth = WINDOW_FILL * self.limit as f64 / chunk.len() as f64;
            self.window_millis = Some(((millis * growth.min(2.0)).round() as u64).max(1));
        }
        let rest = IdRange { after: end, ..window };
        if self.reads.is_empty() {
            self.remaining.after = end;
        } else if !rest.is_empty() {
            self.reads.push_front(self.create_read(rest));
        }
    }
}

impl<R, F> Stream for RangeReader<R, F>
where
    R: Fn(IdRange, usize) -> F + Unpin,
    F: Future<Output = StoreResult<Vec<Record>>> + Unpin,
{
    type Item = StoreResult<Vec<Record>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_reads(context);
        let Some(first) = self.reads.front_mut() else { return Poll::Ready(None) };
        let Some(result) = Pin::new(&mut first.reply).take_output() else { return Poll::Pending };
        let (window, limit) = (first.window, first.limit);
        self.reads.pop_front();
        match &result {
            Ok(chunk) => self.record_chunk(window, limit, chunk),
            Err(_) => {
                self.reads.clear();
                self.remaining.after = self.remaining.through;
            }
        }
        if self.window_millis.is_some() {
            self.poll_reads(context);
        }
        Poll::Ready(Some(result))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;

    use futures_util::{StreamExt, TryStreamExt};
    use proptest::prelude::*;

    use super::*;
    use crate::types::{Fields, StoreError};

    /// `count` records of `size` bytes, `gap` ms apart.
    fn extend_records(records: &mut Vec<Record>, count: usize, gap: u64, size: usize) {
        let fields = Fields::from_packed(vec![0; size].into());
        for _ in 0..count {
            let last = records.last().map_or(EntryId::ZERO, |last| last.id);
            let id = if gap == 0 { last.next() } else { EntryId::new(last.millis() + gap, 0) };
            records.push(Record { id, fields: fields.clone() });
        }
    }

    fn select_chunk(records: &[Record], window: IdRange, limit: usize) -> Vec<Record> {
        let start = records.partition_point(|record| record.id <= window.after);
        let mut bytes = 0;
        let chunk = records[start..].iter().take(limit).take_while(|record| {
            let fits = bytes < MAX_READ_BYTES;
            bytes += record.fields.packed().len();
            fits && record.id <= window.through
        });
        chunk.cloned().collect()
    }

    proptest! {
        #![proptest_config(crate::create_seeded_config())]

        #[test]
        fn every_record_is_read_once_and_in_order_whatever_the_gaps_and_sizes(
            runs in prop::collection::vec((
                prop_oneof![1..5usize, 1..1500usize],
                prop_oneof![Just(0), 1..4u64, Just(1 << 40)],
                prop_oneof![3 => Just(80), 1 => Just(300 << 10)],
            ), 1..6),
        ) {
            let mut records = Vec::new();
            runs.iter().for_each(|&(count, gap, size)| extend_records(&mut records, count, gap, size));
            let reader = RangeReader::new(IdRange::ALL, |window, limit| {
                ready(Ok(select_chunk(&records, window, limit)))
            });
            let read = reader.try_concat().now_or_never().unwrap().unwrap();
            prop_assert!(read.iter().map(|record| record.id).eq(records.iter().map(|record| record.id)));
        }
    }

    #[test]
    fn a_long_scan_reads_ahead_in_nearly_full_chunks_and_ends_at_its_first_error() {
        let mut records = Vec::new();
        extend_records(&mut records, 50_000, 3, 80);
        let request_count = Cell::new(0);
        let mut reader = RangeReader::new(IdRange::ALL, |window, limit| {
            request_count.update(|count| count + 1);
            ready(match request_count.get() {
                41 => Err(StoreError::Interrupted("injected".into())),
                _ => Ok(select_chunk(&records, window, limit)),
            })
        });
        let mut read_next = || reader.next().now_or_never().unwrap();
        assert_eq!(read_next().unwrap().unwrap().len(), FIRST_CHUNK_LEN);
        assert_eq!(request_count.get(), 1);
        let last_chunk = (1..40).map(|_| read_next().unwrap().unwrap()).last().unwrap();
        assert_eq!((last_chunk.len(), request_count.get()), (750, 40 + MAX_READS_IN_FLIGHT));
        assert!(read_next().unwrap().is_err());
        assert!(read_next().is_none());
    }
}

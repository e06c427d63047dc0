//! The reader's operations: taking credit, and adding pages to the queue.

use std::task::{Context, Poll};
use std::time::Duration;

use crate::state::SharedState;
use crate::store::{Page, ReadRequest};
use crate::types::{EntryData, Epoch, ReadSource};

/// The reader yields its core to workers that would empty the queue within this time.
const YIELD_HORIZON: Duration = Duration::from_millis(4);

pub(crate) struct ReaderHandle(SharedState);

impl ReaderHandle {
    pub fn new(state: &SharedState) -> Self {
        Self(state.clone())
    }

    /// The next read, once there is credit for one beside the `requested_count` entries in flight.
    /// The read then counts as in flight.
    pub fn poll_credit(&self, task: &Context<'_>, requested_count: usize) -> Poll<ReadRequest> {
        self.0.poll(task, |state| {
            let read_position = state.progress.get_read_position();
            let is_past_range = state.settings.through.is_some_and(|end| read_position >= end);
            if is_past_range || !state.progress.is_recovered() {
                return None;
            }
            let count = state.get_credit(requested_count)?;
            let no_ack = state.untracked.begin_read(count, requested_count > 0, read_position)?;
            state.seeks.begin_read();
            Some(ReadRequest {
                max_bytes: state.prefetch.get_max_reply_bytes(),
                includes_source: !state.settings.reclaim_only,
                no_ack,
                ..ReadRequest::new(count)
            })
        })
    }

    /// The last epoch that the member has applied.
    pub fn get_epoch(&self) -> Epoch {
        self.0.update(|state| state.seeks.get_epoch())
    }

    /// Whether `page` ends a replay that must not count as complete if entries were trimmed.
    pub fn is_end_of_replay(&self, page: &Page, request: &ReadRequest) -> bool {
        self.0.update(|state| {
            let range_end = state.settings.through;
            let is_at_range_end =
                page.source.last().zip(range_end).is_some_and(|(last, end)| last.id >= end);
            state.settings.needs_whole_history()
                && (is_at_tail(page, request) || is_at_range_end)
                && state.progress.get_target(range_end).is_none()
        })
    }

    /// Adds the reply to `request`, which the cursor of `epoch` selected.
    pub fn admit_page(
        &self,
        page: Page,
        request: &ReadRequest,
        epoch: Epoch,
        has_reads_in_flight: bool,
    ) {
        let group = self.0.update(|state| state.reporter.get_group().clone());
        let (last_id, source_count) =
            (page.source.last().map(|record| record.id), page.source.len());
        let (is_at_tail, is_tracked) = (is_at_tail(&page, request), !request.no_ack);
        let retries = page.retries.into_iter().map(|record| (record, ReadSource::Retry));
        let source = page.source.into_iter().map(|record| (record, ReadSource::Source));
        // Built outside the lock, which the workers take for every entry.
        let entries = retries.chain(source).map(|(record, read_source)| EntryData {
            is_tracked,
            ..EntryData::new(record, read_source, epoch, &group)
        });
        let entries = entries.collect();
        self.0.update(|state| {
            if epoch >= state.seeks.get_last_seek_epoch() && !state.settings.reclaim_only {
                state.progress.record_page(last_id, is_at_tail);
                state.untracked.record_page(
                    source_count,
                    source_count == request.count || request.block.is_some(),
                );
            }
            if let Some(id) = last_id {
                state.untracked.record_arrival(state.seeks.apply_seeks_since(epoch, id));
            }
            if !has_reads_in_flight {
                state.untracked.end_reads();
            }
            state.admit_entries(entries, false);
            state.seeks.end_read(has_reads_in_flight.then_some(epoch));
            state.update_after_intake();
        });
    }

    /// Whether entries are queued that the workers would finish soon if they had a core.
    pub fn should_yield_to_workers(&self) -> bool {
        self.0.update(|state| {
            (1..=state.prefetch.estimate_capacity(YIELD_HORIZON))
                .contains(&state.queue.get_ready().len())
        })
    }
}

/// Whether the source stream had no further entry. A read that blocked may have returned only the
/// stream that woke it. After an untracked read, the losses to trimming are yet to be checked.
fn is_at_tail(page: &Page, request: &ReadRequest) -> bool {
    request.block.is_none() && !request.no_ack && page.source.len() < request.count
}

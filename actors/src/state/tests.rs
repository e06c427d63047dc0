//! What the state retains and sends, step by step.

use std::task::Waker;

use bytes::Bytes;

use super::*;
use crate::policy::HandlerKind;
use crate::store::samples::{create_group_state, create_id};
use crate::store::{Page, ReadRequest};
use crate::types::{Epoch, Fields, GroupId, HandlerOutcome, ReadSource, Record, StoreError};

fn create_state(workers: usize, keyed: bool) -> SharedState {
    let handler_kind = HandlerKind { keyed, ..HandlerKind::default() };
    let settings = Settings { workers, handler_kind, ..Settings::default() };
    let events = tokio::sync::broadcast::Sender::new(1);
    let reporter = Reporter::new(GroupId::new("stream", "group"), "group", events, None);
    let state = SharedState::new(Arc::new(settings), Arc::new(reporter));
    let lease_expiry = Instant::now() + Duration::from_hours(1);
    assert!(MemberHandle::new(&state).apply_renewal(&create_group_state(), "member", lease_expiry));
    state
}

/// Admits a page, and returns the buffer that its entries share.
fn admit_page(state: &SharedState, numbers: &[u64]) -> Bytes {
    let buffer = Bytes::from(vec![0; 8]);
    let create_record = |number: &u64| Record {
        id: create_id(*number),
        fields: Fields::from_packed(buffer.clone()),
    };
    let page = Page { source: numbers.iter().map(create_record).collect(), ..Page::default() };
    ReaderHandle::new(state).admit_page(page, &ReadRequest::new(numbers.len()), Epoch(0), false);
    buffer
}

fn take_task(state: &SharedState, worker: usize) -> WorkerTask {
    WorkerHandle::new(state, worker).take_task(None, Instant::now(), Waker::noop(), &mut Vec::new())
}

/// Handles one entry, so slowly that a full page is one entry.
fn handle_entry(state: &SharedState, worker: usize, outcome: HandlerOutcome) {
    assert_eq!(take_task(state, worker), WorkerTask::Deliver);
    let end = Instant::now() + Duration::from_secs(1);
    WorkerHandle::new(state, worker).end_delivery(Some(outcome), end);
}

fn settle_outcomes(state: &SharedState) {
    let settler = SettlerHandle::new(state);
    settler.end_settlement(&settler.begin_settlement(1).unwrap());
}

fn count_entries(state: &SharedState) -> usize {
    LifecycleHandle::new(state).get_health().held
}

#[test]
fn an_entry_that_waits_for_its_key_releases_its_page() {
    let state = create_state(2, true);
    admit_page(&state, &[1]);
    let page = admit_page(&state, &[2, 3]);
    assert_eq!(take_task(&state, 0), WorkerTask::ComputeKeys);
    let keys = [(1, 7), (2, 7), (3, 8)]
        .map(|(number, key)| ((ReadSource::Source, create_id(number)), key));
    WorkerHandle::new(&state, 0).set_keys(&keys.into());
    assert_eq!(take_task(&state, 0), WorkerTask::Deliver);
    handle_entry(&state, 1, HandlerOutcome::ack());
    settle_outcomes(&state);
    assert_eq!((count_entries(&state), page.is_unique()), (2, true));
}

#[test]
fn a_dead_letter_that_waits_for_server_memory_releases_its_page() {
    let state = create_state(1, false);
    let page = admit_page(&state, &[1, 2]);
    handle_entry(&state, 0, HandlerOutcome::reject());
    handle_entry(&state, 0, HandlerOutcome::ack());
    SettlerHandle::new(&state).suspend_writes(&StoreError::Refused("OOM".into()));
    settle_outcomes(&state);
    assert_eq!((count_entries(&state), page.is_unique()), (1, true));
}

#[test]
fn only_plain_acks_are_in_flight_together_and_only_two_settlements() {
    let [ack, reject] = [HandlerOutcome::ack, HandlerOutcome::reject];
    for (outcomes, expected_count) in
        [([ack, ack, ack], 2), ([ack, reject, ack], 1), ([reject, ack, ack], 1)]
    {
        let state = create_state(1, false);
        let (settler, mut sent_count) = (SettlerHandle::new(&state), 0);
        admit_page(&state, &[1, 2, 3]);
        for outcome in outcomes {
            handle_entry(&state, 0, outcome());
            let status =
                settler.observe_flush_status(&Context::from_waker(Waker::noop()), Instant::now());
            if matches!(status, FlushStatus::Due) {
                sent_count += settler.begin_settlement(1).iter().count();
            }
        }
        assert_eq!(sent_count, expected_count);
        settler.recall_settlements();
        assert_eq!(settler.begin_settlement(1).unwrap().acks, [1, 2, 3].map(create_id));
    }
}

//! The four scenarios of the payments example, in both handler forms.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use cuestream::redis;

use crate::support::*;

#[apply(on_all_backends)]
async fn an_actor_has_the_same_state_after_a_restart_and_after_a_panic(harness: &TestHarness) {
    harness.publish(1..=50).await;
    let ledger = || Probe::acking().actor(harness.stream()).start_at(BEGINNING);
    let app = harness.start(ledger()).await;
    assert_eq!(ProbeActor::state(&app).await, seq![1..=50]);
    app.shutdown().await.unwrap();

    let app = harness.start(ledger()).await;
    assert_eq!(ProbeActor::state(&app).await, seq![1..=50]);
    app.address::<ProbeActor>().unwrap().send(Crash).await.unwrap_err();
    assert_eq!(ProbeActor::state(&app).await, seq![1..=50]);
}

#[subscriber(RedisStream::new("ledger"), start_at(BEGINNING))]
async fn post(
    cents: &u32,
    Ctx(balance): Ctx<keys::State<Arc<AtomicU32>>>,
    Ctx(has_a_bug): Ctx<keys::State<AtomicBool>>,
) -> HandlerOutcome {
    if *cents == 20 && has_a_bug.swap(false, SeqCst) {
        crash();
    }
    balance.fetch_add(*cents, SeqCst);
    HandlerOutcome::ack()
}

#[apply(on_all_backends)]
async fn a_function_has_the_same_balance_after_a_restart_and_after_a_panic(harness: &TestHarness) {
    harness.publish(1..=50).await;
    for has_a_bug in [false, false, true] {
        let balance = Arc::new(AtomicU32::new(0));
        let app = harness.app().state(balance.clone()).state(AtomicBool::new(has_a_bug));
        let app = harness.launch(app.include(post.on(harness.stream()))).await;
        app.caught_up().await.unwrap();
        assert_eq!((balance.load(SeqCst), get_counts(&app).restarts), (1275, has_a_bug.into()));
        app.shutdown().await.unwrap();
    }
}

#[apply(on_all_backends)]
async fn alerts_behind_a_halt_marker_are_never_sent_and_a_later_one_is(harness: &TestHarness) {
    for (form, harness) in harness.create_for_each_form() {
        let notifier = Probe::running(async |alert| {
            if alert.number == 300 {
                alert.seeker().seek(END).await.unwrap();
            }
            HandlerOutcome::ack()
        });
        harness.publish(1..=2000).await;
        harness.start_as(form, &notifier, harness.stream()).await;
        harness.assert_deliveries(&notifier, 1..=300).await;
        harness.publish([2001]).await;
        harness.assert_deliveries(&notifier, seq![1..=300, [2001]]).await;
    }
}

#[apply(on_all_backends)]
async fn a_seek_to_the_own_position_delivers_that_entry_again_and_then_the_rest(
    harness: &TestHarness,
) {
    for (form, harness) in harness.create_for_each_form() {
        let payer = Probe::running(async |payout| {
            if payout.is_first_of(100) {
                payout.rewind().await.unwrap();
            }
            HandlerOutcome::ack()
        });
        harness.publish(1..=300).await;
        harness.start_as(form, &payer, harness.stream()).await;
        harness.assert_deliveries(&payer, seq![1..=100, 100..=300]).await;
    }
}

#[apply(on_all_backends)]
async fn a_replay_after_a_handlers_trim_begins_at_the_oldest_entry_kept(harness: &TestHarness) {
    for (form, harness) in harness.create_for_each_form() {
        let auditor = Probe::running(async |record| {
            if record.is_first_of(3) {
                let mut trim = redis::cmd("XTRIM");
                trim.arg(record.seeker().stream()).arg("MINID");
                trim.arg(record.context(keys::EntryId).to_string());
                trim.exec_async(&mut record.context(keys::RedisPool)).await.unwrap();
            }
            HandlerOutcome::ack()
        });
        harness.publish(1..=5).await;
        harness.start_as(form, &auditor, harness.stream()).await;
        harness.assert_deliveries(&auditor, 1..=5).await;
        assert_eq!(harness.seek(BEGINNING).await.history(), History::Missing);
        harness.assert_deliveries(&auditor, seq![1..=5, 3..=5]).await;
    }
}

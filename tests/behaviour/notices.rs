//! Notices of seeks, and of having caught up.

use futures_util::FutureExt;

use crate::support::*;

/// The first `count` notices, each with how many deliveries came before it.
async fn wait_for_notices(probe: &Probe, count: usize) -> Vec<(usize, String)> {
    let name = |notice| match notice {
        Notice::Seek(change) => format!("seek {}", change.epoch.0),
        Notice::CaughtUp => "caught up".into(),
    };
    probe
        .notices
        .wait_for_length(count)
        .await
        .into_iter()
        .map(|(at, notice)| (at, name(notice)))
        .collect()
}

#[apply(on_all_backends)]
async fn a_seek_is_notified_between_the_last_old_delivery_and_the_first_new_one(
    harness: &TestHarness,
) {
    let probe = Probe::acking().blocking_at(30);
    harness.publish(1..=100).await;
    harness.start(probe.actor(harness.stream()).notices()).await;
    harness.wait_for_prefetch(&probe, 30).await;
    harness.seek(BEGINNING).await;
    probe.release();
    assert_eq!(
        wait_for_notices(&probe, 2).await,
        [(30, "seek 1".into()), (130, "caught up".into())]
    );
}

#[apply(on_all_backends)]
async fn catching_up_is_notified_once_after_the_start_and_once_after_each_seek(
    harness: &TestHarness,
) {
    let probe = Probe::acking();
    harness.publish(1..=5).await;
    harness.start(probe.actor(harness.stream()).notices()).await;
    wait_for_notices(&probe, 1).await;
    harness.publish([6]).await;
    harness.wait_until_drained().await;
    harness.seek(END).await;
    wait_for_notices(&probe, 3).await;
    harness.seek(BEGINNING).await;
    let expected =
        [(5, "caught up"), (6, "seek 1"), (6, "caught up"), (6, "seek 2"), (12, "caught up")];
    assert_eq!(wait_for_notices(&probe, 5).await, expected.map(|(at, name)| (at, name.into())));
}

#[apply(on_all_backends)]
async fn every_worker_of_every_instance_is_notified_of_a_seek(harness: &TestHarness) {
    let probe = Probe::acking();
    for _ in 0..2 {
        harness
            .start(probe.actor(harness.stream().workers(3)).notices())
            .await
            .caught_up()
            .await
            .unwrap();
    }
    probe.notices.wait_for_length(6).await;
    harness.seek(END).await;
    let seeks = wait_for_notices(&probe, 18).await.into_iter().filter(|(_, name)| name == "seek 1");
    assert_eq!(seeks.count(), 6);
}

#[apply(on_all_backends)]
async fn caught_up_waits_for_the_last_entry_to_be_handled(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(20);
    harness.publish(1..=20).await;
    let app = harness.start_default(&probe).await;
    probe.wait_for_delivery(20).await;
    assert!(app.caught_up().now_or_never().is_none() && !get_health(&app).caught_up);
    probe.release();
    app.caught_up().await.unwrap();
    harness.seek(BEGINNING).await;
    app.caught_up().await.unwrap();
    assert_eq!(probe.seen.all(), seq![1..=20, 1..=20]);
}

#[apply(on_all_backends)]
async fn caught_up_fails_on_missing_history_unless_that_is_accepted(harness: &TestHarness) {
    harness.publish(1..=5).await;
    harness.source().force_trim(EntryId::MAX).await.unwrap();
    let view = || Probe::acking().actor(harness.stream()).view();
    let strict = harness.start(view()).await;
    assert!(matches!(strict.caught_up().await, Err(Error::HistoryMissing(_))));
    assert_eq!(
        (get_health(&strict).history, strict.health().is_ready()),
        (History::Missing, false)
    );

    let lenient = harness.start(view().accept_missing_history()).await;
    lenient.caught_up().await.unwrap();
    assert_eq!(
        (get_health(&lenient).history, lenient.health().is_ready()),
        (History::Missing, true)
    );
}

#[apply(on_all_backends)]
async fn caught_up_fails_if_the_app_stops_first(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(1);
    harness.publish(1..=5).await;
    let app = harness.start_default(&probe).await;
    app.stop();
    assert!(matches!(app.caught_up().await, Err(Error::Stopped(_))));
    probe.release();
}

//! Retention removes what is consumed, and nothing that a group or a view still needs.

use crate::support::*;

async fn wait_for_entries(harness: &TestHarness, numbers: Vec<u32>) {
    wait_until(&format!("the stream to have {numbers:?}"), async || {
        harness.read_numbers().await == numbers
    })
    .await;
}

async fn wait_for_holder(app: &Running, name: &str) {
    wait_until("the holder", async || get_health(app).retention_held_by.as_deref() == Some(name))
        .await;
}

#[apply(on_all_backends)]
async fn the_slowest_group_holds_retention_back_until_it_continues_or_is_deleted(
    harness: &TestHarness,
) {
    let (slow, idle) = (Probe::acking().blocking_at(40), Probe::acking());
    harness.start(slow.function(harness.stream().group("slow"))).await;
    let stopped = harness.start(idle.function(harness.stream().group("stopped"))).await;
    harness.publish(1..=70).await;
    idle.wait_for_delivery(70).await;
    stopped.shutdown().await.unwrap();
    harness.publish(71..=100).await;

    let app = harness
        .start(Probe::acking().function(harness.stream().retention(Retention::consumed())))
        .await;
    wait_for_entries(harness, seq![40..=100]).await;
    wait_for_holder(&app, "slow").await;
    harness.wait_until_drained().await;
    let holder = harness.source().retention_holders(1000).await.unwrap().remove(0);
    assert_eq!((holder.group.name(), holder.entries), ("slow", Some(31)));

    slow.release();
    wait_for_entries(harness, seq![71..=100]).await;
    assert_contains(harness.group().delete().await.unwrap_err(), "stop those instances");
    harness.broker.group(&harness.key, "stopped").delete().await.unwrap();
    wait_for_entries(harness, vec![]).await;
    wait_until("the count", async || get_counts(&app).trimmed == 100).await;

    // A change makes the member renew, and so look for losses.
    harness.publish([101]).await;
    harness.wait_until_drained().await;
    harness.group().resume().await.unwrap();
    assert_eq!((get_counts(&app).lost, get_counts(&app).unknown_losses), (0, 0));
}

#[apply(on_redis)]
async fn another_librarys_pending_entry_is_kept(harness: &TestHarness) {
    let ids = harness.publish(1..=10).await;
    harness.command::<()>("XGROUP CREATE $key other 0").await;
    harness.command::<()>("XREADGROUP GROUP other one STREAMS $key >").await;
    for id in ids[..3].iter().chain(&ids[4..]) {
        harness.command::<()>(&format!("XACK $key other {id}")).await;
    }
    harness
        .start(Probe::acking().function(harness.stream().retention(Retention::consumed())))
        .await;
    wait_for_entries(harness, seq![4..=10]).await;
}

#[apply(on_all_backends)]
async fn min_entries_and_min_age_keep_more(harness: &TestHarness) {
    let by_count =
        (harness.create_sibling(), Retention::consumed().min_entries(150), seq![154..=303]);
    let by_age = (harness.create_sibling(), Retention::consumed().min_age(NEVER), seq![301..=303]);
    for (harness, retention, expected) in [by_count, by_age] {
        harness.publish_timed(1..=300).await;
        harness.publish(301..=303).await;
        harness.start(Probe::acking().function(harness.stream().retention(retention))).await;
        wait_for_entries(&harness, expected).await;
    }
}

#[apply(on_all_backends)]
async fn a_view_keeps_its_history_while_it_is_not_running(harness: &TestHarness) {
    let ids = harness.publish(1..=10).await;
    let view = harness.start(Probe::acking().actor(harness.stream()).view()).await;
    view.caught_up().await.unwrap();
    assert_eq!(harness.source().groups().await.unwrap(), [GROUP]);
    view.shutdown().await.unwrap();

    let error = harness.source().trim(ids[5]).await.unwrap_err();
    assert!(
        matches!(&error, Error::TrimRefused { group, removed: 0, .. } if group.name() == GROUP),
        "{error}"
    );
    assert_contains(error, "cuestream delete");
    let stream = harness.stream().group("trimmer").retention(Retention::consumed());
    let app = harness.start(Probe::acking().function(stream)).await;
    wait_for_holder(&app, GROUP).await;
    assert_eq!(harness.read_numbers().await, seq![1..=10]);
    let info = harness.info().await;
    assert_eq!((info.view, info.lag, info.consumers.len()), (true, Some(10), 0));

    harness.group().delete().await.unwrap();
    wait_for_entries(harness, vec![]).await;
}

#[apply(on_all_backends)]
async fn a_view_with_snapshots_keeps_what_follows_the_oldest(harness: &TestHarness) {
    harness.save_snapshot(1..=10).await;
    harness.save_snapshot(11..=20).await;
    let stream = || harness.stream().retention(Retention::consumed()).lease(Duration::from_secs(4));
    let (app, _) = harness.start_ledger::<1>(stream()).await;
    wait_for_entries(harness, seq![10..=20]).await;
    let id = harness.publish(21..=30).await[9];
    app.group(&harness.key, GROUP).unwrap().wait_until_handled(id).await.unwrap();
    app.shutdown().await.unwrap();

    let (app, _) = harness.start_ledger::<1>(stream()).await;
    wait_for_entries(harness, seq![20..=30]).await;
    assert_eq!(<Ledger>::get_state(&app).await, seq![1..=30]);
}

#[apply(on_all_backends)]
async fn dead_letters_have_a_retention_of_their_own(harness: &TestHarness) {
    let probe = Probe::answering(|_| HandlerOutcome::reject());
    harness.publish(1..=3).await;
    let app =
        harness.start(probe.function(harness.stream().retention(Retention::consumed()))).await;
    wait_for_entries(harness, vec![]).await;
    assert_eq!(harness.list_dead_numbers().await, [1, 2, 3]);
    app.shutdown().await.unwrap();

    harness.publish([4]).await;
    harness.start(probe.function(harness.stream().dead_letter_retention(ms(1)))).await;
    harness.wait_until_drained().await;
    harness.wait_for_info("no dead letters", |info| info.dead_letters == 0).await;
    assert_eq!(harness.read_numbers().await, [4]);
}

//! `wait_until_handled` lets a service read its own writes.

use std::pin::pin;

use futures_util::FutureExt;

use crate::support::*;

#[apply(on_all_backends)]
async fn it_waits_for_this_instances_view(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(3);
    let app = harness.start(probe.actor(harness.stream()).view()).await;
    let (group, ids) = (app.group(&harness.key, GROUP).unwrap(), harness.publish(1..=3).await);
    let mut last = pin!(group.wait_until_handled(ids[2]));
    assert!(last.as_mut().now_or_never().is_none());
    group.wait_until_handled(ids[1]).await.unwrap();
    assert!(last.as_mut().now_or_never().is_none());
    probe.release();
    last.await.unwrap();
    assert_eq!(app.address::<ProbeActor>().unwrap().send(GetApplied).await.unwrap(), [1, 2, 3]);

    assert_contains(group.wait_until_handled(EntryId::MAX).await.unwrap_err(), "has no entry");
    assert_contains(
        harness.group().wait_until_handled(ids[0]).await.unwrap_err(),
        "Running::group",
    );
}

#[apply(on_all_backends)]
async fn it_waits_for_a_shared_group_and_its_retries(harness: &TestHarness) {
    let gate = Gate::default();
    let is_fixed = gate.clone();
    let probe =
        Probe::answering(move |delivery| match delivery.number == 2 && !is_fixed.is_open() {
            true => HandlerOutcome::retry_after(ms(20)),
            false => HandlerOutcome::ack(),
        });
    let (ids, group) = (harness.publish(1..=3).await, harness.group());
    harness.start(probe.function(harness.stream().retry(create_fast_retry(u32::MAX)))).await;
    let mut last = pin!(group.wait_until_handled(ids[2]));
    assert!(last.as_mut().now_or_never().is_none());
    group.wait_until_handled(ids[0]).await.unwrap();
    probe.seen.wait_for_length(8).await;
    assert!(last.as_mut().now_or_never().is_none());
    gate.open();
    last.await.unwrap();
    assert_eq!(harness.info().await.retries, 0);
}

#[apply(on_all_backends)]
async fn it_covers_every_partition(harness: &TestHarness) {
    let stream = || harness.stream().partitions(4);
    let (app, deliveries) = harness.start_ledger::<1>(stream()).await;
    let (group, publisher) =
        (app.group(&harness.key, GROUP).unwrap(), harness.broker.publisher::<u32>(stream()));
    for number in 1..=20 {
        let id = publisher.publish(&number).key(number.to_string()).await.unwrap();
        group.wait_until_handled(id).await.unwrap();
        assert!(deliveries.all().contains(&number));
    }
}

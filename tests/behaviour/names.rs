//! Any text can name a stream or a group.

use crate::support::*;

/// Takes a group through a retry, a dead letter, a redrive, a pause and a seek.
async fn exercise_group(harness: &TestHarness, name: &str) {
    let probe = Probe::answering(|delivery| match (delivery.number, delivery.repeat) {
        (1, 0) => HandlerOutcome::retry(),
        (1, 1) => HandlerOutcome::reject(),
        _ => HandlerOutcome::ack(),
    });
    let group = harness.broker.group(&harness.key, name);
    let app = harness
        .start(probe.function(harness.stream().group(name).retry(create_fast_retry(3))))
        .await;
    wait_until("the dead letter", async || get_counts(&app).dead_lettered == 1).await;
    assert_eq!(group.dead_letters(DeadLetterFilter::all()).redrive().await.unwrap(), 1);
    wait_until("the redrive", async || get_counts(&app).handled == 1).await;
    group.pause().await.unwrap();
    assert_eq!(group.seek(BEGINNING).await.unwrap().change.epoch.0, 2);
    group.resume().await.unwrap();
    app.caught_up().await.unwrap();
    app.shutdown().await.unwrap();
    assert_eq!(probe.seen.all(), [1; 4], "stream {:?}, group {name:?}", harness.key);
    assert!(harness.source().groups().await.unwrap().contains(&name.into()));
}

#[apply(on_all_backends)]
async fn any_stream_key_works(harness: &TestHarness) {
    let patterns = ["{@}", "{@}:a", "a}@", "a{}@", "{@", "}{@}{", "@:a:b", "@ a\n\0*", "@ 支払い"];
    let check = async |pattern: &str| {
        let harness = harness.create_for_key(pattern.replace('@', &harness.key));
        harness.publish([1]).await;
        exercise_group(&harness, GROUP).await;
    };
    futures_util::future::join_all(patterns.map(check)).await;
}

#[apply(on_all_backends)]
async fn any_group_name_works_and_no_two_share_anything(harness: &TestHarness) {
    let names =
        ["streams", "STREAMS", "{a}", "a}", "a:b", "a%3Ab", "a b\n", "支払い", "a@b", "0", ">"];
    harness.publish([1]).await;
    futures_util::future::join_all(names.map(|name| exercise_group(harness, name))).await;
}

//! Every public future is `Send`, as `tokio::spawn` and web handlers require.

use std::time::Duration;

use cuestream::Result;
use cuestream::prelude::*;
use cuestream::testing::TestApp;
use futures_util::TryStreamExt;

#[subscriber(RedisStream::new("numbers").group("even"))]
fn even(number: &u32) -> HandlerOutcome {
    if number.is_multiple_of(2) { HandlerOutcome::ack() } else { HandlerOutcome::reject() }
}

fn build_app(broker: RedisBroker) -> App {
    App::new("spawned", broker).include(even)
}

#[tokio::test]
async fn every_call_can_be_awaited_in_a_spawned_task() {
    tokio::spawn(make_every_call()).await.unwrap().unwrap();
}

async fn make_every_call() -> Result<()> {
    let mut app = TestApp::start(build_app).await?;
    let broker = app.broker().clone();
    let numbers = broker.publisher::<u32>("numbers");
    let first = app.publish("numbers", &1).await?;
    numbers.publish_batch(&[2, 3]).await?;
    numbers.send_batch([numbers.publish(&4)]).await?;
    app.restart().await?;
    app.caught_up().await?;
    app.advance(Duration::ZERO).await?;
    assert_eq!(app.published::<u32>("numbers").await?, [1, 2, 3, 4]);
    assert_eq!(app.dead_letters("numbers", "even").await?.len(), 2);

    let replay = build_app(broker.clone()).replay(EntryRange::all()).await?;
    assert_eq!(replay.finish().await?.failures.len(), 2);

    let group = broker.group("numbers", "even");
    group.pause().await?;
    assert_eq!(group.pending().try_next().await?, None);
    assert_eq!(group.info().await?.dead_letters, group.info_within(9).await?.dead_letters);
    let one = group.dead_letters(DeadLetterFilter::all().limit(1)).as_of_now().await?;
    assert_eq!((one.redrive().await?, one.purge().await?), (1, 1));
    assert_eq!(group.dry_run(RedisGroupPosition::beginning()).await?.replayed, 4);
    group.seek(RedisGroupPosition::end()).await?;
    group.resume().await?;
    assert_eq!(group.history().await?.len(), 3);
    app.shutdown().await?;

    let stream = broker.stream("numbers");
    assert_eq!(broker.streams().await?, ["numbers"]);
    assert_eq!((stream.partitions().await?, stream.groups().await?), (None, vec!["even".into()]));
    let second = stream.tail(Some(first)).await?.try_next().await?.unwrap().id;
    assert_eq!(stream.plan_trim(second).await?.entries, stream.trim(second).await?);
    assert_eq!(stream.force_trim(stream.start_of_newest(1).await?).await?, 2);
    assert_eq!(stream.count(EntryRange::all()).await?, 1);
    stream.delete().await?;
    app.finish().await
}

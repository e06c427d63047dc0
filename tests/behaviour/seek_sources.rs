//! A group can be moved from anywhere.

use cuestream::Cursor;
use cuestream::actix::{Actor, Addr, AsyncContext, Context, WrapFuture};

use crate::support::*;

/// Checks that what `seek` does with a running app replays its stream.
async fn replays(harness: &TestHarness, seek: impl AsyncFnOnce(SeekHandle)) {
    let probe = Probe::acking();
    harness.publish(1..=5).await;
    let app = harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    seek(app.group(&harness.key, GROUP).unwrap().seeker()).await;
    harness.assert_deliveries(&probe, seq![1..=5, 1..=5]).await;
}

#[apply(on_all_backends)]
async fn a_tokio_task_can_seek(harness: &TestHarness) {
    replays(harness, async |seeker| {
        tokio::spawn(async move { seeker.seek(BEGINNING).await }).await.unwrap().unwrap();
    })
    .await;
}

#[apply(on_all_backends)]
async fn a_plain_thread_can_seek(harness: &TestHarness) {
    replays(harness, async |seeker| {
        std::thread::spawn(move || seeker.seek_blocking(BEGINNING)).join().unwrap().unwrap();
    })
    .await;
}

#[apply(on_all_backends)]
async fn a_broker_that_subscribes_to_nothing_can_seek(harness: &TestHarness) {
    replays(harness, async |_| {
        let cursor = harness.connect().group(&harness.key, GROUP).cursor();
        cursor.send(Seek::to(BEGINNING)).await.unwrap().unwrap();
    })
    .await;
}

/// Pauses, rewinds and resumes a group when it starts.
struct Operator(Addr<Cursor>, Gate);

impl Actor for Operator {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (cursor, done) = (self.0.clone(), self.1.clone());
        let work = async move {
            cursor.send(Pause).await.unwrap().unwrap();
            cursor.send(Seek::to(BEGINNING)).await.unwrap().unwrap();
            cursor.send(Resume).await.unwrap().unwrap();
            done.open();
        };
        context.wait(work.into_actor(self));
    }
}

#[apply(on_all_backends)]
async fn another_actor_can_pause_seek_and_resume(harness: &TestHarness) {
    replays(harness, async |seeker| {
        let done = Gate::default();
        let _operator = Operator(seeker.cursor(), done.clone()).start();
        done.wait_until_open().await;
    })
    .await;
}

#[apply(on_all_backends)]
async fn a_seek_that_nobody_waits_for_still_happens(harness: &TestHarness) {
    replays(harness, async |seeker| {
        seeker.cursor().do_send(Seek::to(BEGINNING));
        harness.wait_for_info("the seek", |info| info.epoch.0 == 1).await;
    })
    .await;
}

#[apply(on_all_backends)]
async fn a_handler_that_is_not_async_can_seek_its_own_group(harness: &TestHarness) {
    let probe = Probe::answering(|delivery| {
        if delivery.number == 3 {
            delivery.seeker().seek_blocking(END).unwrap();
        }
        HandlerOutcome::ack()
    });
    harness.publish(1..=100).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 1..=3).await;
}

#[subscriber(RedisStream::new("numbers"), batch_size(10))]
async fn rewind_once(
    numbers: &[u32],
    Ctx(seeker): Ctx<keys::SeekHandle>,
    Ctx(here): Ctx<keys::Position>,
    Ctx(batches): Ctx<keys::State<Log<Vec<u32>>>>,
) -> cuestream::Result<()> {
    batches.push(numbers.to_vec());
    if numbers.contains(&55) && batches.count(|batch| batch.contains(&55)) == 1 {
        seeker.seek(here).await?;
    }
    Ok(())
}

#[apply(on_all_backends)]
async fn a_batch_handlers_own_position_is_its_first_entry(harness: &TestHarness) {
    let batches = Log::<Vec<u32>>::default();
    harness.publish(1..=100).await;
    harness
        .launch(harness.app().state(batches.clone()).include(rewind_once.on(harness.stream())))
        .await;
    harness.wait_until_drained().await;
    let batches = batches.all();
    let seeker = batches.iter().find(|batch| batch.contains(&55)).unwrap();
    assert_eq!(batches.concat(), seq![1..=*seeker.last().unwrap(), seeker[0]..=100]);
}

#[apply(on_all_backends)]
async fn a_seek_with_no_instance_running_holds_for_the_next_start(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=10).await, Probe::acking());
    harness.create_group().await;
    let receipt = harness.seek(RedisGroupPosition::after(ids[6])).await;
    assert_eq!((receipt.confirmed, receipt.lapsed), (vec![], vec![]));
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 8..=10).await;
}

#[apply(on_all_backends)]
async fn a_seek_never_creates_a_group_or_a_stream(harness: &TestHarness) {
    assert!(matches!(harness.group().seek(END).await, Err(Error::NoSuchGroup(_))));
    assert!(matches!(harness.source().groups().await, Err(Error::NoSuchStream(_))));
    harness.publish([1]).await;
    assert!(matches!(harness.group().seek(BEGINNING).await, Err(Error::NoSuchGroup(_))));
    assert!(matches!(harness.group().pause().await, Err(Error::NoSuchGroup(_))));
    assert_eq!(harness.source().groups().await.unwrap(), [""; 0]);
}

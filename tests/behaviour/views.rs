//! Actors whose state is a function of the whole stream.

use crate::support::*;

fn view(harness: &TestHarness, probe: &Probe) -> Subscription<u32, ProbeActor> {
    probe.actor(harness.stream().view().retry(create_fast_retry(3)))
}

#[apply(on_all_backends)]
async fn a_view_that_panics_is_rebuilt_and_the_stream_replayed(harness: &TestHarness) {
    let probe = Probe::crashing(30, 1);
    harness.publish(1..=50).await;
    let app = harness.start(view(harness, &probe)).await;
    assert_eq!(ProbeActor::state(&app).await, seq![1..=50]);
    assert_eq!(probe.seen.all(), seq![1..=30, 1..=50]);
}

#[apply(on_all_backends)]
async fn a_view_that_panics_at_its_first_entry_misses_nothing(harness: &TestHarness) {
    harness.publish(1..=5).await;
    let app = harness.start(view(harness, &Probe::crashing(1, 2))).await;
    assert_eq!(ProbeActor::state(&app).await, seq![1..=5]);
}

#[apply(on_all_backends)]
async fn a_view_is_rebuilt_before_a_seek_to_the_beginning_replays_it(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(30);
    harness.publish(1..=50).await;
    let app = harness.start(view(harness, &probe)).await;
    probe.wait_for_delivery(30).await;
    app.group(&harness.key, GROUP).unwrap().seek(BEGINNING).await.unwrap();
    probe.release();
    assert_eq!(ProbeActor::state(&app).await, seq![1..=50]);
    assert_eq!(probe.created_actors.all().len(), 2);
}

#[apply(on_all_backends)]
async fn a_seek_that_would_leave_a_view_with_a_hole_or_a_repeat_is_refused(harness: &TestHarness) {
    let ids = harness.publish(1..=5).await;
    let app = harness.start(Probe::acking().actor(harness.stream().start_at(BEGINNING))).await;
    app.caught_up().await.unwrap();
    for position in [END, RedisGroupPosition::after(ids[1])] {
        assert_eq!(extract_refusal(harness.group().seek(position).await), Refusal::WouldBreakView);
    }
    assert_eq!(ProbeActor::state(&app).await, seq![1..=5]);
}

#[apply(on_all_backends)]
async fn a_view_retries_in_place(harness: &TestHarness) {
    let probe = Probe::failing_once(2, HandlerOutcome::retry());
    harness.publish(1..=4).await;
    let app = harness.start(view(harness, &probe)).await;
    assert_eq!(ProbeActor::state(&app).await, [1, 2, 3, 4]);
    assert_eq!(probe.seen.all(), [1, 2, 2, 3, 4]);
}

/// A harness for each way to fail at the second of three entries, with a probe and that entry's id.
async fn create_failure_cases(harness: &TestHarness) -> Vec<(TestHarness, Probe, EntryId)> {
    let always = |outcome: HandlerOutcome| {
        Probe::answering(move |delivery| match delivery.number {
            2 => outcome.clone(),
            _ => HandlerOutcome::ack(),
        })
    };
    let (reject, retry) = (HandlerOutcome::reject(), HandlerOutcome::retry());
    let mut cases = Vec::new();
    for (probe, payload) in [(always(reject), "2"), (always(retry), "2"), (Probe::acking(), "{")] {
        let harness = harness.create_sibling();
        harness.publish([1]).await;
        let id: String = harness.command(&format!("XADD $key * _payload {payload}")).await;
        harness.publish([3]).await;
        cases.push((harness, probe, id.parse().unwrap()));
    }
    cases
}

#[apply(on_all_backends)]
async fn an_entry_that_a_view_cannot_apply_stops_the_app_by_name(harness: &TestHarness) {
    for (harness, probe, bad) in create_failure_cases(harness).await {
        let ended =
            async { harness.app().include(view(&harness, &probe)).start().await?.stopped().await };
        let ended = ended.await;
        assert!(matches!(ended, Err(Error::ViewFailed { id, .. }) if id == bad), "{ended:?}");
        assert!(!probe.seen.all().contains(&3));
    }
}

#[apply(on_all_backends)]
async fn an_entry_that_always_crashes_a_view_stops_the_app_by_name(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=3).await, Probe::crashing(2, usize::MAX));
    let view = view(harness, &probe).supervision(Supervision::default().limit(2, NEVER));
    let ended = async { harness.app().include(view).start().await?.stopped().await };
    assert_contains(ended.await.unwrap_err(), &ids[1].to_string());
    assert_eq!(probe.seen.all(), [1, 2, 1, 2, 1, 2]);
}

#[apply(on_all_backends)]
async fn a_view_that_may_pass_over_an_entry_dead_letters_it_once_however_often_it_replays(
    harness: &TestHarness,
) {
    let mut cases = create_failure_cases(harness).await;
    cases.push((harness.clone(), Probe::crashing(2, usize::MAX), harness.publish(1..=3).await[1]));
    for (harness, probe, bad) in cases {
        let app = harness.start(view(&harness, &probe).pass_over_failures()).await;
        let group = app.group(&harness.key, GROUP).unwrap();
        assert_eq!(ProbeActor::state(&app).await, [1, 3]);
        group.seek(BEGINNING).await.unwrap();
        assert_eq!(ProbeActor::state(&app).await, [1, 3]);
        wait_until("the settlement", async || get_health(&app).held == 0).await;
        let letters = group.dead_letters(DeadLetterFilter::all());
        let ids = letters.collect().await.unwrap().into_iter().map(|letter| letter.id);
        assert_eq!(Vec::from_iter(ids), [bad]);
        assert_contains(letters.redrive().await.unwrap_err(), "seek to the beginning instead");
    }
}

#[apply(on_all_backends)]
async fn a_view_is_not_ready_until_it_is_whole(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(3);
    harness.publish(1..=5).await;
    let app = harness.start(view(harness, &probe)).await;
    probe.wait_for_delivery(3).await;
    assert_eq!((app.health().is_live(), app.health().is_ready()), (true, false));
    probe.release();
    app.caught_up().await.unwrap();
    assert!(app.health().is_ready());
}

#[apply(on_all_backends)]
async fn three_replicas_stay_whole_through_a_rolling_restart(harness: &TestHarness) {
    let start = async || {
        let probe = Probe::acking();
        (harness.start(view(harness, &probe)).await, probe)
    };
    harness.publish(1..=100).await;
    let mut replicas = [start().await, start().await, start().await];
    for (index, last) in [200, 300, 400].into_iter().enumerate() {
        let restart = async {
            replicas[index].0.shutdown().await.unwrap();
            start().await
        };
        replicas[index] = tokio::join!(restart, harness.publish(last - 99..=last)).0;
        for (app, probe) in &replicas {
            probe.wait_for_delivery(last).await;
            assert_eq!(ProbeActor::state(app).await, seq![1..=last]);
            assert_eq!(probe.created_actors.all().len(), 1);
        }
    }
    assert_eq!(harness.source().groups().await.unwrap(), [GROUP]);
    assert_eq!(harness.info().await.consumers.len(), 3);
}

#[apply(on_all_backends)]
async fn each_instance_has_a_group_of_its_own_which_goes_at_shutdown(harness: &TestHarness) {
    let (probe, stream) = (Probe::acking(), harness.stream().per_instance());
    let first = harness.start(probe.function(stream.clone())).await;
    let second = harness.start(probe.function(stream)).await;
    harness.publish(1..=2).await;
    assert_eq!(sorted(probe.seen.wait_for_length(4).await), [1, 1, 2, 2]);
    first.shutdown().await.unwrap();
    let own = second.group(&harness.key, GROUP).unwrap();
    assert_eq!(harness.source().groups().await.unwrap(), [own.group()]);
    second.shutdown().await.unwrap();
    assert_eq!(harness.source().groups().await.unwrap(), [""; 0]);
}

#[apply(on_all_backends)]
async fn a_view_on_a_shared_group_is_whole_after_its_predecessor_stopped_midway(
    harness: &TestHarness,
) {
    let (old, stream) = (Probe::acking().blocking_at(30), harness.stream().start_at(BEGINNING));
    harness.publish(1..=200).await;
    let app = harness.start(old.actor(stream.clone().shutdown_deadline(ms(1)))).await;
    harness.wait_for_prefetch(&old, 30).await;
    app.shutdown().await.unwrap();
    let app = harness.start(Probe::acking().actor(stream)).await;
    assert_eq!(ProbeActor::state(&app).await, seq![1..=200]);
    harness.wait_until_drained().await;
}

#[apply(on_all_backends)]
async fn a_group_of_its_own_goes_with_an_instance_that_stops_before_it_joins(
    harness: &TestHarness,
) {
    harness.publish([1]).await;
    let stream = harness.stream().per_instance().start_at(RedisGroupPosition::after(EntryId::MAX));
    let started = harness.app().include(Probe::acking().function(stream)).start().await;
    assert!(matches!(extract_refusal(started), Refusal::PastTheEnd { .. }));
    assert_eq!(harness.source().groups().await.unwrap(), [""; 0]);
}

#[apply(on_all_backends)]
async fn a_view_that_refuses_to_stop_takes_no_entry_from_its_replacement(harness: &TestHarness) {
    use cuestream::actix::{self, Actor, Context, Handler, ResponseFuture};

    struct Stubborn(Log<u32>, Gate);

    impl Actor for Stubborn {
        type Context = Context<Self>;

        fn stopping(&mut self, _: &mut Context<Self>) -> actix::Running {
            actix::Running::Continue
        }
    }

    impl Handler<Delivery<u32>> for Stubborn {
        type Result = ResponseFuture<HandlerOutcome>;

        fn handle(&mut self, delivery: Delivery<u32>, _: &mut Context<Self>) -> Self::Result {
            self.0.push(*delivery);
            let gate = self.1.clone();
            Box::pin(async move {
                gate.wait_until_open().await;
                HandlerOutcome::ack()
            })
        }
    }

    let (lives, gate) = (Log::<Log<u32>>::default(), Gate::default());
    let (recorded, held) = (lives.clone(), gate.clone());
    let factory = move || {
        let seen = Log::default();
        recorded.push(seen.clone());
        Stubborn(seen, held.clone())
    };
    harness.publish([1]).await;
    let app = harness.start(Subscription::<u32, _>::actor(harness.stream().view(), factory)).await;
    lives.wait_for_length(1).await[0].wait_for_length(1).await;
    app.group(&harness.key, GROUP).unwrap().seek(BEGINNING).await.unwrap();
    wait_until("the replay to be read", async || get_health(&app).held == 2).await;
    gate.open();
    let lives = lives.wait_for_length(2).await;
    assert_eq!(lives[0].all(), [1]);
    assert_eq!(lives[1].wait_for_length(1).await, [1]);
}

#[apply(on_all_backends)]
async fn a_view_with_another_start_position_is_refused(harness: &TestHarness) {
    let position = RedisGroupPosition::after(harness.publish(1..=3).await[0]);
    for stream in
        [harness.stream().view().start_at(position), harness.stream().start_at(position).view()]
    {
        let error = harness.app().include(Probe::acking().actor(stream)).start().await.unwrap_err();
        assert_contains(error, "remove start_at");
    }
}

#[apply(on_all_backends)]
async fn replicas_that_split_a_stream_are_not_ready_until_one_is_alone(harness: &TestHarness) {
    let start_replica =
        async || harness.start(Probe::acking().actor(harness.stream().start_at(BEGINNING))).await;
    harness.publish(1..=3000).await;
    let replicas = [start_replica().await, start_replica().await];
    harness.wait_until_drained().await;
    for replica in &replicas {
        assert_contains(replica.caught_up().await.unwrap_err(), "use view()");
        assert!(!replica.health().is_ready());
    }
    replicas[1].shutdown().await.unwrap();
    wait_until("the rebuild", async || replicas[0].health().is_ready()).await;
    assert_eq!(ProbeActor::state(&replicas[0]).await, seq![1..=3000]);
}

#[apply(on_all_backends)]
async fn a_function_with_view_refuses_every_seek(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish(1..=3).await;
    let app = harness.start(probe.function(harness.stream().view())).await;
    app.caught_up().await.unwrap();
    for position in [BEGINNING, END] {
        let result = app.group(&harness.key, GROUP).unwrap().seek(position).await;
        assert_contains(extract_refusal(result), "a function with view()");
    }
    harness.publish([4]).await;
    assert_eq!(probe.seen.wait_for_length(4).await, [1, 2, 3, 4]);
}

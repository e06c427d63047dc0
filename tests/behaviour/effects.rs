//! `ack_and_execute` runs commands once for each ack that counts.

use std::collections::BTreeMap;

use cuestream::redis::{self, Pipeline};

use crate::support::*;

/// A hash in the stream's slot, which counts the executions for each number.
#[derive(Clone)]
struct Counters(String);

impl Counters {
    fn new(harness: &TestHarness) -> Self {
        Self(format!("{{{}}}:counters", harness.key))
    }

    fn increment(&self, numbers: &[u32]) -> Pipeline {
        let mut pipeline = redis::pipe();
        for number in numbers {
            pipeline.hincr(&self.0, number, 1);
        }
        pipeline
    }

    /// Increments `numbers`, fails, and would then increment 0.
    fn fail_midway(&self, numbers: &[u32]) -> Pipeline {
        self.increment(numbers).lpush(&self.0, "secret").hincr(&self.0, 0, 1).clone()
    }

    /// Each number, as often as it was incremented. The hash is then deleted.
    async fn take(&self, harness: &TestHarness) -> Vec<u32> {
        let counts: BTreeMap<u32, usize> = harness.command(&format!("HGETALL {}", self.0)).await;
        harness.command::<()>(&format!("DEL {}", self.0)).await;
        counts.into_iter().flat_map(|(number, count)| vec![number; count]).collect()
    }
}

#[apply(on_all_backends)]
async fn commands_run_with_the_ack_and_before_the_follow_ups(harness: &TestHarness) {
    let (counters, receipts) = (Counters::new(harness), harness.create_sibling());
    let (own, publisher) = (counters.clone(), receipts.publisher());
    let probe = Probe::answering(move |delivery| {
        let receipt = publisher.publish(&delivery.number).follow_up().unwrap();
        match delivery.number % 3 {
            0 => HandlerOutcome::ack_and_publish([receipt]),
            _ if delivery.is_first_of(5) => {
                HandlerOutcome::retry().and_execute(own.increment(&[5]))
            }
            _ => HandlerOutcome::ack_and_execute(own.increment(&[delivery.number]))
                .and_publish([receipt]),
        }
    });
    harness.publish(1..=30).await;
    harness.start(probe.function(harness.stream().retry(create_fast_retry(2)))).await;
    harness.wait_until_drained().await;
    assert_eq!(
        counters.take(harness).await,
        Vec::from_iter((1..=30).filter(|number| number % 3 > 0))
    );
    let mut published = receipts.read_numbers().await;
    assert_eq!(published.extract_if(.., |number| *number == 5).count(), 1);
    assert_eq!(published, seq![1..=4, 6..=30]);
}

#[apply(on_all_backends)]
async fn an_outcome_that_a_rewind_has_voided_runs_no_command(harness: &TestHarness) {
    let counters = Counters::new(harness);
    let own = counters.clone();
    let probe = Probe::running(async move |delivery| {
        if delivery.is_first_of(3) {
            delivery.rewind().await.unwrap();
        }
        HandlerOutcome::ack_and_execute(own.increment(&[delivery.number]))
    });
    harness.publish(1..=5).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, [1, 2, 3, 3, 4, 5]).await;
    assert_eq!(counters.take(harness).await, seq![1..=5]);
}

#[apply(on_all_backends)]
async fn a_command_that_fails_midway_makes_one_dead_letter(harness: &TestHarness) {
    let (counters, receipts) =
        (Counters::new(harness), harness.create_for_key(format!("{{{}}}:receipts", harness.key)));
    let (own, publisher) = (counters.clone(), receipts.publisher());
    let probe = Probe::answering(move |delivery| {
        let numbers = [delivery.number];
        let pipeline = if delivery.is_first_of(7) {
            own.fail_midway(&numbers)
        } else {
            own.increment(&numbers)
        };
        HandlerOutcome::ack_and_execute(pipeline)
            .and_publish([publisher.publish(&delivery.number).follow_up().unwrap()])
    });
    harness.publish(1..=20).await;
    let app = harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 1..=20).await;
    assert_eq!(
        (counters.take(harness).await, receipts.read_numbers().await),
        (seq![1..=20], seq![1..=6, 8..=20])
    );
    let [letter] = harness.dead_letters().await.try_into().unwrap();
    assert_contains(&letter.cause, &format!("command 2 (LPUSH {}) failed", counters.0));
    assert!(
        parse_number(&letter.entry) == 7
            && letter.cause.contains("WRONGTYPE")
            && !letter.cause.contains("secret")
    );
    wait_until("the counts", async || {
        (get_counts(&app).handled, get_counts(&app).dead_lettered) == (19, 1)
    })
    .await;

    assert_eq!(harness.group().redrive(&[letter]).await.unwrap(), 1);
    harness.wait_until_drained().await;
    assert_eq!(counters.take(harness).await, [7]);
}

#[apply(on_all_backends)]
async fn a_batch_runs_its_commands_once_and_fails_as_a_whole(harness: &TestHarness) {
    let (counters, failed) = (Counters::new(harness), Log::default());
    let (own, failed_numbers) = (counters.clone(), failed.clone());
    let handler =
        Subscription::batch_function(harness.stream().batch_size(4), move |batch: Batch<u32>| {
            let fails = batch.contains(&10);
            failed_numbers.extend(batch.iter().copied().filter(|_| fails));
            std::future::ready(HandlerOutcome::ack_and_execute(if fails {
                own.fail_midway(&batch)
            } else {
                own.increment(&batch)
            }))
        });
    harness.publish(1..=20).await;
    harness.start(handler).await;
    harness.wait_until_drained().await;
    assert_eq!(
        (counters.take(harness).await, harness.list_dead_numbers().await),
        (seq![1..=20], failed.all())
    );
}

#[apply(on_all_backends)]
async fn with_stop_on_failure_nothing_follows_a_failed_command_even_after_a_restart(
    harness: &TestHarness,
) {
    let counters = Counters::new(harness);
    let own = counters.clone();
    let probe = Probe::answering(move |delivery| match delivery.number {
        7 => HandlerOutcome::ack_and_execute(own.fail_midway(&[7])),
        9 => HandlerOutcome::ack(),
        number => HandlerOutcome::ack_and_execute(own.increment(&[number])),
    });
    let ids = harness.publish(1..=20).await;
    for _ in 0..2 {
        let result = async {
            harness
                .app()
                .include(probe.function(harness.stream().stop_on_failure()))
                .start()
                .await?
                .stopped()
                .await
        };
        assert!(matches!(result.await, Err(Error::EntryFailed { id, .. }) if id == ids[6]));
    }
    assert_eq!(counters.take(harness).await, seq![1..=7]);
    assert_eq!(harness.pending().await[..1], ids[6..7]);

    harness.seek(RedisGroupPosition::after(ids[5])).await;
    let own = counters.clone();
    let repaired =
        Probe::answering(move |it| HandlerOutcome::ack_and_execute(own.increment(&[it.number])));
    harness.start(repaired.function(harness.stream().stop_on_failure())).await;
    harness.wait_until_drained().await;
    assert_eq!(counters.take(harness).await, seq![7..=20]);
}

#[apply(on_all_backends)]
async fn a_command_that_cannot_run_in_a_script_is_refused_before_any_runs(harness: &TestHarness) {
    let counters = Counters::new(harness);
    let own = counters.clone();
    let probe = Probe::answering(move |delivery| {
        let mut pipeline = own.increment(&[delivery.number]);
        match delivery.number {
            2 => pipeline.cmd("blpop").arg(&own.0).arg(0),
            3 => pipeline.cmd("EVAL").arg("return 1").arg(0),
            4 => pipeline.cmd("SADD").arg(&own.0).arg(seq![1..=8000]),
            _ => &mut pipeline,
        };
        HandlerOutcome::ack_and_execute(pipeline)
    });
    harness.publish(1..=5).await;
    harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    assert_eq!(
        (counters.take(harness).await, harness.list_dead_numbers().await),
        (vec![1, 5], vec![2, 3, 4])
    );
    let problems = [
        "command 2 (blpop) can block",
        "(EVAL) may not run in a script",
        "more than 5000 arguments",
    ];
    harness
        .dead_letters()
        .await
        .iter()
        .zip(problems)
        .for_each(|(letter, problem)| assert_contains(&letter.cause, problem));
}

#[test]
fn on_a_cluster_a_key_in_another_slot_is_refused_with_the_hash_tag_to_use() {
    async fn check(harness: &TestHarness) {
        let counters = Counters::new(harness);
        let own = counters.clone();
        let probe = Probe::answering(move |delivery| {
            // The stream shares a slot with at most one of the two.
            let foreign_keys = if delivery.number == 2 { &["a", "b"][..] } else { &[] };
            HandlerOutcome::ack_and_execute(
                own.increment(&[delivery.number]).cmd("EXISTS").arg(&own.0).arg(foreign_keys),
            )
        });
        harness.publish(1..=3).await;
        harness.start_default(&probe).await;
        harness.wait_until_drained().await;
        assert_eq!(counters.take(harness).await, [1, 3]);
        assert_contains(
            &harness.dead_letters().await[0].cause,
            &format!("the hash tag {{{}}}", harness.key),
        );
    }
    run(Backend::Cluster, |harness| Box::pin(check(harness)));
}

/// The in-memory broker must answer as Redis does.
#[apply(on_all_backends)]
async fn the_common_commands_have_the_same_results_everywhere(harness: &TestHarness) {
    let script = "SET K 5=OK, INCRBY K 3=8, DECR K=7, GET K=7, EXPIRE K 100=1, HGET K a=error, DEL K=1, EXISTS K=0, \
        HSET K a 1 b x=2, HINCRBY K a 2=3, HINCRBY K b 1=error, HINCRBYFLOAT K a 0.5=3.5, HDEL K a b c=2, EXISTS K=0, \
        SADD K a b a=2, SISMEMBER K b=1, SREM K b=1, SMEMBERS K=a, INCR K=error, DEL K=1, \
        ZADD K 1 a 2 b=2, ZINCRBY K 1.5 a=2.5, ZSCORE K b=2, ZREM K a b=2, \
        RPUSH K b c=2, LPUSH K a=3, LRANGE K 1 -1=b c, DEL K=1";
    for (line, expected) in script.split(", ").map(|step| step.split_once('=').unwrap()) {
        let key = Counters::new(harness).0;
        let arguments =
            Vec::from_iter(line.split(' ').map(|word| if word == "K" { &key } else { word }));
        let reply: Result<Vec<String>, _> =
            match redis::Cmd::new().arg(arguments).query_async(&mut harness.broker.pool()).await {
                Ok(redis::Value::Array(items)) => {
                    redis::from_redis_value(redis::Value::Array(items)).map_err(drop)
                }
                Ok(item) => redis::from_redis_value(redis::Value::Array(vec![item])).map_err(drop),
                Err(_) => Err(()),
            };
        assert_eq!(reply.map_or("error".into(), |items| items.join(" ")), expected, "{line}");
    }
}

//! Supervision of the runtime's own actors, tested with a store that panics.

use std::pin::pin;
use std::time::Duration;

use cuestream::__store::NewEntry;
use cuestream_actors::{EntryId, Error, Fields, Status};
use futures_util::future::ready;
use futures_util::{StreamExt, stream};

use super::config::{Mutation, RoundConfig, StoreCall};
use super::environment::Environment;
use super::history::HandlerConfig;
use super::instance::Instance;
use super::interleavings::{assert_no_violations, run_rounds};
use super::{create_memory_store, run_on_runtime};

#[tokio::test]
async fn a_runtime_actor_that_panics_is_restarted_and_nothing_is_lost() {
    let calls = [
        StoreCall::Read,
        StoreCall::Settle,
        StoreCall::Claim,
        StoreCall::Promote,
        StoreCall::Join,
        StoreCall::Renew,
    ];
    let survives = async |call| {
        let config = |seed| RoundConfig::new(seed, false).with(Mutation::Panic(call, 2));
        // Not every round needs a claim or a retry.
        for seed in 0..50 {
            let mut round =
                pin!(run_rounds(create_memory_store(), stream::once(ready(config(seed)))));
            let (config, history) = round.next().await.unwrap();
            assert_no_violations(config, &history);
            if history.restarts > 0 {
                return;
            }
        }
        panic!("no round restarted after {call:?}");
    };
    futures_util::future::join_all(calls.map(survives)).await;
}

#[tokio::test]
async fn a_runtime_actor_that_keeps_panicking_stops_its_subscription_with_the_cause() {
    let stops = |call| {
        run_on_runtime(async move || {
            let config = RoundConfig::new(0, true).with(Mutation::Panic(call, u32::MAX));
            let environment = Environment::new(create_memory_store(), config);
            let id = EntryId::new(1, 0);
            let entry = NewEntry { id: Some(id), fields: Fields::single(b"data", b""), cap: None };
            environment.store.append_entries(environment.group.stream(), &[entry]).await;
            environment.start_draining();
            let handler_config =
                HandlerConfig { workers: 1, retries_in_place: true, ..HandlerConfig::default() };
            let Instance { subscription, running, .. } =
                Instance::launch(&environment, 0, handler_config, false);
            let ended = tokio::time::timeout(Duration::from_secs(60), running).await;
            let group =
                environment.store.describe_group(&environment.group, None).await.unwrap().unwrap();
            (
                call,
                ended.unwrap().unwrap(),
                subscription.get_health(),
                group.get_first_unfinished() <= id,
            )
        })
    };
    let ends = futures_util::future::join_all(
        [StoreCall::Read, StoreCall::Settle, StoreCall::Join].map(stops),
    );
    for (call, result, health, entry_is_kept) in ends.await {
        let Err(Error::TooManyRestarts { limit, cause, .. }) = result else { panic!("{result:?}") };
        assert_eq!(cause, format!("panicked: injected in {call:?}"));
        assert_eq!((health.status, health.counts.restarts), (Status::Stopping, limit as u64));
        assert!(entry_is_kept);
    }
}

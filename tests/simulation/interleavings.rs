//! The model test, and mutation tests which show that it can fail.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use cuestream::__store::Backend;
use futures_util::future::ready;
use futures_util::{Stream, StreamExt, stream};

use super::check::{Invariant, StressorEffect, check, find_stressor_effects};
use super::config::{Mutation, RoundConfig, Stressors};
use super::history::{Event, History};
use super::{create_memory_store, read_variable, round, run_on_runtime};

/// A round is mostly idle, so several run concurrently.
const CONCURRENT_ROUNDS: usize = 6;
/// Most rounds detect a mutation, so this many cannot miss it by chance.
const MAX_DETECTION_ROUNDS: u64 = 200;

pub fn run_rounds(
    store: Arc<dyn Backend>,
    configs: impl Stream<Item = RoundConfig>,
) -> impl Stream<Item = (RoundConfig, History)> {
    let start_round = move |config| {
        let store = store.clone();
        run_on_runtime(async move || (config, round::run_round(store, config).await))
    };
    configs.map(start_round).buffer_unordered(CONCURRENT_ROUNDS)
}

pub fn assert_no_violations(config: RoundConfig, history: &History) {
    let violations = check(history);
    if !violations.is_empty() {
        let file = std::env::temp_dir().join(fixture::unique("cuestream-model"));
        std::fs::write(&file, history.format_transcript()).unwrap();
        let lines =
            violations.iter().take(8).map(|it| format!("{:?}: {}\n", it.invariant, it.detail));
        panic!(
            "{config:?} violated:\n{}Its history is in {}",
            lines.collect::<String>(),
            file.display()
        );
    }
}

async fn assert_invariants_hold(store: Arc<dyn Backend>) {
    let (expected, seeks) = (read_variable("CUESTREAM_MODEL_SEEKS", 500), Cell::new(0));
    let seeds = stream::iter(read_variable("CUESTREAM_MODEL_SEED", 0)..);
    let configs = seeds.map(|seed| RoundConfig {
        view: seed % 7 == 0,
        is_private: seed % 7 == 3,
        stressors: Stressors::sample(seed),
        ..RoundConfig::new(seed, seed % 2 == 0)
    });
    let effects = RefCell::new(BTreeSet::new());
    let is_needed = |index| {
        let lacks_effect = effects.borrow().len() < StressorEffect::COUNT;
        seeks.get() < expected || (lacks_effect && (index as u64) < MAX_DETECTION_ROUNDS)
    };
    let configs = configs.enumerate().take_while(|(index, _)| ready(is_needed(*index)));
    let mut rounds = std::pin::pin!(run_rounds(store, configs.map(|(_, config)| config)));
    let (mut round_count, mut deliveries, mut unconfirmed_count) = (0, 0, 0);
    while let Some((config, history)) = rounds.next().await {
        assert_no_violations(config, &history);
        seeks.update(|seeks| seeks + history.iter_seeks().count() as u64);
        effects.borrow_mut().extend(find_stressor_effects(&history));
        round_count += 1;
        for event in &history.events {
            match event {
                Event::Started { .. } => deliveries += 1,
                Event::Responded { result, .. } => {
                    unconfirmed_count +=
                        result.iter().filter(|receipt| !receipt.lapsed.is_empty()).count();
                }
                _ => {}
            }
        }
    }
    println!(
        "{round_count} rounds, {} seeks, {deliveries} deliveries, {unconfirmed_count} changes \
         that a member did not confirm, and no violation",
        seeks.get()
    );
    assert!(deliveries > 0);
    assert_eq!(effects.borrow().len(), StressorEffect::COUNT, "only {effects:?} occurred");
}

#[tokio::test]
async fn in_memory_every_invariant_holds() {
    assert_invariants_hold(create_memory_store()).await;
}

#[tokio::test]
async fn on_redis_every_invariant_holds() {
    let server = fixture::Server::start();
    assert_invariants_hold(super::connect_redis_store(&server)).await;
}

/// It uses fault-free rounds, so only `mutation` can cause the violation.
async fn assert_detected(mutation: Mutation, invariant: Invariant) {
    let server = fixture::Server::start();
    for store in [create_memory_store(), super::connect_redis_store(&server)] {
        let is_detected = Cell::new(false);
        let seeds = stream::iter(0..MAX_DETECTION_ROUNDS).take_while(|_| ready(!is_detected.get()));
        let configs = seeds.map(|seed| RoundConfig::new(seed, true).with(mutation));
        let check_round = async |(_, history): (_, History)| {
            let is_violated =
                check(&history).iter().any(|violation| violation.invariant == invariant);
            is_detected.update(|is_detected| {
                is_detected || (is_violated && history.timed_out_on.is_none())
            });
        };
        run_rounds(store, configs).for_each(check_round).await;
        assert!(is_detected.get(), "{mutation:?} never violated {invariant:?}");
    }
}

#[tokio::test]
async fn without_the_epoch_stamp_entries_are_lost() {
    assert_detected(Mutation::NoEpochStamp, Invariant::NothingIsLost).await;
}

#[tokio::test]
async fn without_the_barrier_old_deliveries_start_after_a_seek() {
    assert_detected(Mutation::NoBarrier, Invariant::SeekIsAFence).await;
}

#[tokio::test]
async fn without_the_settlement_fence_late_acks_erase_new_deliveries() {
    assert_detected(Mutation::NoSettlementFence, Invariant::SettlementIsJustified).await;
}

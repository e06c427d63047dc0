//! One process of the service: the real actors, with a handler whose outcomes are random.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use cuestream_actors::worker::{ActorFactory, KeyFunction, NotifyFunction};
use cuestream_actors::{
    Entry, EventKind, HandlerKind, RedisGroupPosition, Result, Retry, RetryIn, Settings,
    Subscription, SubscriptionConfig, Supervision, runtime,
};
use tokio::sync::{broadcast, oneshot};
use tokio::task::JoinHandle;

use super::config::RoundConfig;
use super::connection::SHORT_LEASE;
use super::environment::Environment;
use super::handler::{Handler, RawDispatch};
use super::history::{Event, HandlerConfig, Worker, get_key};
use super::seeker::Seeker;

/// Longer than any round, so that any dependence on a timer causes a timeout.
const LONG_INTERVAL: Duration = Duration::from_hours(1);

pub struct Instance {
    pub seeker: Seeker,
    pub subscription: Arc<Subscription>,
    pub running: JoinHandle<Result<()>>,
}

impl Instance {
    pub fn launch(
        environment: &Arc<Environment>,
        instance: usize,
        handler_config: HandlerConfig,
        exclusive: bool,
    ) -> Self {
        environment.record(Event::Launched { instance, handler_config });
        let seeker = Seeker::new(environment, instance);
        let (events, receiver) = broadcast::channel(4096);
        actix::spawn(record_circuit_breaker(environment.clone(), instance, receiver));
        let subscription = Subscription::new(SubscriptionConfig {
            group: environment.group.clone(),
            label: "model".into(),
            name_prefix: format!("instance-{instance}"),
            settings: create_settings(handler_config, exclusive, environment.config),
            store: seeker.store.clone(),
            cursor: seeker.cursor.clone(),
            events,
            observer: None,
            isolation_scope: Arc::default(),
        });
        let (actor_count, own) = (AtomicUsize::new(0), seeker.clone());
        let create_actor = move || {
            let worker = Worker { instance, index: actor_count.fetch_add(1, Relaxed) };
            Handler::new(worker, handler_config.slow, own.clone())
        };
        let actor_factory = ActorFactory {
            compute_key: handler_config
                .keyed
                .then(|| Arc::new(|entry: &Entry| get_key(entry.id)) as KeyFunction),
            notify: handler_config.notices.then_some(Handler::notify as NotifyFunction<Handler>),
            ..ActorFactory::new(create_actor)
        };
        // On the runtime's thread, a delivery is recorded as soon as it passes the delivery gate.
        subscription.start_workers(RawDispatch, &actor_factory, &[runtime::shared().clone()]);
        let running = actix::spawn(subscription.clone().run(oneshot::channel().0));
        Self { seeker, subscription, running }
    }
}

async fn record_circuit_breaker(
    environment: Arc<Environment>,
    instance: usize,
    mut events: broadcast::Receiver<cuestream_actors::Event>,
) {
    while let Ok(event) = events.recv().await {
        if matches!(event.kind, EventKind::HandlerFailing { .. }) {
            environment.record(Event::CircuitBreakerOpened { instance });
        }
    }
}

fn create_settings(
    handler_config: HandlerConfig,
    exclusive: bool,
    RoundConfig { is_fault_free, view, is_private, stressors, .. }: RoundConfig,
) -> Settings {
    let HandlerConfig { workers, keyed, batch, notices, retries_in_place, .. } = handler_config;
    let in_place = retries_in_place || keyed || exclusive || view;
    // The longer backoff widens the window in which a stop finds an invalid follow-up unsettled.
    let min_backoff = Duration::from_millis(if stressors.has_follow_ups { 15 } else { 2 });
    let retry = Retry::default()
        .attempts(if view { u32::MAX } else { 3 })
        .backoff(min_backoff, 4 * min_backoff)
        .destination(if in_place { RetryIn::Place } else { RetryIn::RetryStream });
    let retry = if stressors.has_failing_runs { retry.outage_after(3) } else { retry };
    let defaults = Settings::default();
    let settings = Settings {
        prefetch_bytes: if stressors.has_small_prefetch { 100 } else { defaults.prefetch_bytes },
        start_at: view.then(RedisGroupPosition::beginning),
        view,
        per_instance: is_private,
        min_untracked_page_size: 2,
        exclusive,
        workers: if view { 1 } else { workers },
        batch_size: batch,
        retry,
        supervision: Supervision::default()
            .limit(if view { usize::MAX } else { 4 }, LONG_INTERVAL)
            .backoff(min_backoff, 4 * min_backoff),
        lease: if is_fault_free { LONG_INTERVAL } else { SHORT_LEASE },
        block: LONG_INTERVAL,
        min_idle: LONG_INTERVAL,
        accept_missing_history: true,
        handler_kind: HandlerKind {
            actor: true,
            batch: batch.is_some(),
            keyed,
            notices,
            ..HandlerKind::default()
        },
        ..defaults
    };
    settings.validate().unwrap();
    settings
}

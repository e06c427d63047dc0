//! One running subscription: its state, its consumer and its workers.

mod projection;
mod shutdown;

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::consumer::{ConsumerContext, apply_retention, run_retention, supervise_member};
use crate::cursor::Cursor;
use crate::policy::Settings;
use crate::runtime::Thread;
use crate::state::{IsolationScope, LifecycleHandle, SharedState, ShutdownStage};
use crate::store::Store;
use crate::telemetry::{Event, Observer, Reporter, SubscriptionHealth};
use crate::types::{EntryId, Error, GroupId, Result};
use crate::view::{ViewContext, coordinate_view};
use crate::worker::{ActorFactory, Dispatch, Source, WorkerContext, start_workers};

/// How long a start waits for the workers' actors. A slower factory only delays readiness.
const ACTOR_START_TIMEOUT: Duration = Duration::from_secs(1);

/// What a subscription is created with.
pub struct SubscriptionConfig {
    /// The group, under its name in the store.
    pub group: GroupId,
    /// The group's name as the user wrote it.
    pub label: String,
    /// The prefix of this subscription's consumer names. It is unique, and has no `.`.
    pub name_prefix: String,
    /// Its options.
    pub settings: Settings,
    /// The store of the group.
    pub store: Arc<dyn Store>,
    /// The group's cursor actor.
    pub cursor: Addr<Cursor>,
    /// Receives its events.
    pub events: broadcast::Sender<Event>,
    /// Is called with the final effect of each entry.
    pub observer: Option<Observer>,
    /// Shared by all subscriptions of the process.
    pub isolation_scope: Arc<IsolationScope>,
}

/// One subscription, as its owner sees it.
pub struct Subscription {
    consumer: Arc<ConsumerContext>,
    state: LifecycleHandle,
    /// Becomes true when the workers are to stop. Each holds a receiver until it has.
    worker_stop: watch::Sender<bool>,
    /// For the view's coordinator, until that is started.
    view: Mutex<Option<ViewContext>>,
}

impl Subscription {
    /// A subscription that does nothing until it has workers and is [run](Self::run).
    pub fn new(config: SubscriptionConfig) -> Arc<Self> {
        let SubscriptionConfig { group, name_prefix, store, isolation_scope, .. } = config;
        let settings = Arc::new(config.settings);
        let reporter =
            Arc::new(Reporter::new(group.clone(), &config.label, config.events, config.observer));
        let state = SharedState::new(settings.clone(), reporter.clone());
        isolation_scope.register(&state);
        let lifecycle = LifecycleHandle::new(&state);
        let (cursor, time_advanced) = (config.cursor.recipient(), Notify::new());
        let consumer = ConsumerContext {
            group,
            name_prefix,
            settings,
            store,
            cursor,
            reporter,
            isolation_scope,
            state,
            time_advanced,
        };
        Arc::new(Self {
            consumer: Arc::new(consumer),
            state: lifecycle,
            worker_stop: watch::Sender::new(false),
            view: Mutex::default(),
        })
    }

    /// Starts the workers, distributed over `threads`, and returns their addresses.
    pub fn start_workers<D: Dispatch>(
        &self,
        dispatch: D,
        factory: &ActorFactory<D::Actor>,
        threads: &[Thread],
    ) -> Vec<Addr<D::Actor>> {
        let ConsumerContext { settings, store, name_prefix, .. } = &*self.consumer;
        let source = self.create_source(dispatch);
        let commands = settings.is_coordinated_view().then(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            let states =
                std::iter::once(&source).chain(&factory.added_sources).map(Source::get_state);
            let decoder = factory.snapshots.as_ref().map(|functions| functions.decoder);
            let view = ViewContext::new(
                states,
                settings.clone(),
                store.clone(),
                name_prefix.clone(),
                decoder,
                sender,
            );
            *self.view.lock() = Some(view);
            receiver
        });
        let context =
            WorkerContext { settings: settings.clone(), stop: self.worker_stop.subscribe() };
        start_workers(&context, &source, factory, commands, threads)
    }

    /// Its entries, for the worker of a view that has it as an added source.
    pub fn create_source<D: Dispatch>(&self, dispatch: D) -> Source<D::Actor> {
        Source::new(self.consumer.group.clone(), self.consumer.state.clone(), dispatch)
    }

    /// Runs the subscription, on the runtime's thread, until it is stopped or fails. `started` is
    /// dropped once it has joined its group, or has found that Redis is unreachable.
    pub async fn run(self: Arc<Self>, started: oneshot::Sender<()>) -> Result<()> {
        let (first_attempt, first_attempt_end) = oneshot::channel();
        let (first_restore, first_restore_end) = oneshot::channel();
        let (view, state) = (self.view.lock().take(), self.state.clone());
        let coordinator = view.map(|view| actix::spawn(coordinate_view(view, first_restore)));
        let has_coordinator = coordinator.is_some();
        actix::spawn(async move {
            let _ = first_attempt_end.await;
            let _ = timeout(ACTOR_START_TIMEOUT, state.wait_for_actors()).await;
            if has_coordinator {
                tokio::select! {
                    _ = first_restore_end => {}
                    () = state.wait_until_unavailable() => {}
                }
            }
            drop(started);
        });
        let member = async {
            tokio::select! {
                () = supervise_member(self.consumer.clone(), first_attempt) => {}
                () = run_retention(&self.consumer) => {}
            }
        };
        let result = self.run_until_shut_down(member).await;
        coordinator.inspect(|task| task.abort());
        result
    }

    /// Begins a clean shutdown.
    pub fn stop(&self) {
        self.state.advance_shutdown(ShutdownStage::Draining);
    }

    /// The group, under its name in the store.
    pub fn get_group(&self) -> &GroupId {
        &self.consumer.group
    }

    /// Its options.
    pub fn get_settings(&self) -> &Settings {
        &self.consumer.settings
    }

    /// Its current health.
    pub fn get_health(&self) -> SubscriptionHealth {
        self.state.get_health()
    }

    /// Waits until every entry up to the tail has been delivered.
    pub async fn wait_until_caught_up(&self) -> Result<()> {
        self.state.wait_until_caught_up().await
    }

    /// Waits until every entry through `id` has an outcome in this process.
    pub async fn wait_until_handled(&self, id: EntryId) -> Result<()> {
        self.state.wait_until_handled(id).await
    }

    /// Applies its retention now.
    pub async fn apply_retention(&self) -> Result<()> {
        apply_retention(&self.consumer).await.map_err(Error::store(self.get_group()))
    }

    /// Waits until the store has every outcome so far.
    pub async fn wait_until_settled(&self) {
        self.state.wait_until_settled().await;
    }

    /// Shortens every backoff in this process by `duration`, and looks for due retries in the store.
    pub fn advance_time(&self, duration: Duration) {
        self.state.advance_time(duration);
        self.consumer.time_advanced.notify_one();
    }

    /// If nothing will happen until time passes or an entry arrives: how many entries are held, and
    /// whether a backoff or a pause blocks all others.
    pub fn get_idle_state(&self) -> Option<(usize, bool)> {
        self.state.get_idle_state()
    }

    /// Whether it may read more entries.
    pub fn has_credit(&self) -> bool {
        self.state.has_credit()
    }
}

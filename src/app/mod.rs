//! A service: its subscriptions, and how they start and stop together.

mod broker;
mod cursor_registry;
mod fallback_log;
mod launch;
mod replay;
mod running;
mod signals;

use cuestream_actors::{Observer, runtime};
use tokio::sync::broadcast;

pub use broker::RedisBroker;
pub use replay::{Replay, ReplayProgress, ReplaySummary};
pub use running::Running;
pub(crate) use running::StopOnDrop;

use crate::subscription::ErasedSubscription;
use crate::subscription::States;
use crate::{Error, Event, IntoSubscription, Result};

/// Maximum number of events that a receiver may lag behind before it misses some.
const EVENT_CHANNEL_CAPACITY: usize = 256;

/// A service: subscriptions that start together, and stop together if one of them fails.
///
/// It runs on threads of its own, so it works under any async runtime and beside any web server.
#[must_use = "an app does nothing until it is run or started"]
pub struct App {
    name: String,
    broker: RedisBroker,
    included: Vec<ErasedSubscription>,
    state: States,
    threads: usize,
    events: broadcast::Sender<Event>,
    pub(crate) observer: Option<Observer>,
}

impl App {
    /// An app with no subscriptions. Its consumers' names begin with `name`.
    pub fn new(name: impl Into<String>, broker: RedisBroker) -> Self {
        let (included, state, observer) = Default::default();
        let events = broadcast::Sender::new(EVENT_CHANNEL_CAPACITY);
        Self { name: name.into(), broker, included, state, threads: 16, events, observer }
    }

    /// Adds a `#[subscriber]` function or a [`Subscription`](crate::Subscription).
    pub fn include(mut self, subscription: impl IntoSubscription) -> Self {
        self.included.push(subscription.into_subscription().erase());
        self
    }

    /// Shares a value with handlers, as [`keys::State<T>`](crate::keys::State). One of each type.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.state.insert(value);
        self
    }

    /// The maximum number of handler threads. Each worker has its own up to `limit`; further
    /// workers share threads, and one that blocks delays the others on its thread. Default: 16.
    pub fn threads(mut self, limit: usize) -> Self {
        self.threads = limit.max(1);
        self
    }

    /// Receives every event, from startup on.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    /// Starts in the background.
    ///
    /// It returns once every subscription has joined its group, or has found Redis unreachable
    /// and is retrying. A wrong password, URL or option is an error.
    pub async fn start(self) -> Result<Running> {
        let parts = self.list_parts()?;
        self.launch(parts)?.wait_until_started().await
    }

    /// Runs until SIGINT or SIGTERM, and then shuts down cleanly. A second signal, at least 250 ms
    /// after the first, ends the wait for handlers.
    ///
    /// While the program has no `tracing` subscriber, warnings and errors go to standard error.
    pub async fn run(self) -> Result<()> {
        let _log_token = fallback_log::enable();
        fallback_log::install_on(runtime::shared());
        let mut signals = signals::listen().await?;
        let parts = self.list_parts()?;
        let running = self.launch(parts)?.running;
        let _stop_if_dropped = StopOnDrop(Some(running.clone()));
        let second_signal = async {
            signals.recv().await;
            running.stop();
            signals.recv().await;
        };
        tokio::select! {
            result = running.stopped() => result,
            () = second_signal => Err(Error::Stopped("at a second signal, the wait for handlers".into())),
        }
    }
}

impl std::fmt::Debug for App {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("App")
            .field("name", &self.name)
            .field("broker", &self.broker)
            .finish_non_exhaustive()
    }
}

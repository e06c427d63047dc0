//! The handle of an app that has been started.

use std::sync::Arc;

use actix::{Actor, Addr};
use cuestream_actors::runtime::WeakThread;
use cuestream_actors::{GroupId, Subscription};
use futures_util::future::try_join_all;
use tokio::sync::{broadcast, watch};

use crate::subscription::AnyAddress;
use crate::{Error, Event, Group, Health, Result};

/// An app that runs in the background. Cheap to clone. Dropping it leaves the app running.
#[derive(Clone)]
pub struct Running(pub(super) Arc<RunningState>);

pub(super) struct RunningState {
    pub subscriptions: Vec<Arc<Subscription>>,
    /// Each group under the name that the user wrote.
    pub groups: Vec<(GroupId, Group)>,
    pub addresses: Vec<AnyAddress>,
    pub view_threads: Vec<WeakThread>,
    pub events: broadcast::Sender<Event>,
    pub result: watch::Receiver<Option<Result<()>>>,
}

impl Running {
    /// The address of the handler actor of type `A`, which stays valid across its restarts.
    /// Fails unless there is exactly one; see [`addresses`](Self::addresses).
    pub fn address<A: Actor>(&self) -> Result<Addr<A>> {
        let [address] = self.addresses::<A>().try_into().map_err(|addresses: Vec<_>| {
            let (count, actor) = (addresses.len(), std::any::type_name::<A>());
            Error::Invalid(format!(
                "the app runs {count} actors of type {actor}, and not one; see addresses()"
            ))
        })?;
        Ok(address)
    }

    /// The address of each handler actor of type `A`: by subscription, partition and worker.
    pub fn addresses<A: Actor>(&self) -> Vec<Addr<A>> {
        self.0.addresses.iter().filter_map(|address| address.downcast_ref().cloned()).collect()
    }

    /// A group that the app subscribes to, by the names in its subscription. For a per-instance
    /// group, that is this instance's own.
    pub fn group(&self, stream: impl AsRef<str>, name: impl AsRef<str>) -> Result<Group> {
        let requested = GroupId::new(stream.as_ref(), name.as_ref());
        let found = self.0.groups.iter().find(|(declared, _)| *declared == requested);
        let unknown = || Error::Invalid(format!("the app does not subscribe to {requested}"));
        found.map(|(_, group)| group.clone()).ok_or_else(unknown)
    }

    /// The app's health. It sends no command to Redis.
    pub fn health(&self) -> Health {
        Health::new(
            self.0.subscriptions.iter().map(|subscription| subscription.get_health()).collect(),
        )
    }

    /// Receives every event from now on.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.0.events.subscribe()
    }

    /// Waits until every subscription has reached its stream's tail, since its start or its last
    /// seek. It does not wait for entries that were added after that moment, nor for the last
    /// outcomes to reach Redis. In a test, use [`TestApp::idle`](crate::testing::TestApp::idle).
    ///
    /// Fails if the app stops first, or if that seek's history was missing, unless the
    /// subscription [accepts that](crate::Options::accept_missing_history).
    pub async fn caught_up(&self) -> Result<()> {
        // A caller can see its message to a view fail before the supervisor has seen the panic.
        for thread in &self.0.view_threads {
            thread.wait_until_yielded().await;
        }
        try_join_all(
            self.0.subscriptions.iter().map(|subscription| subscription.wait_until_caught_up()),
        )
        .await
        .map(drop)
    }

    /// Begins a clean shutdown: started deliveries finish, and unstarted entries are returned.
    pub fn stop(&self) {
        self.0.subscriptions.iter().for_each(|subscription| subscription.stop());
    }

    /// Waits until the app has stopped, by request or because a subscription failed.
    pub async fn stopped(&self) -> Result<()> {
        let mut result = self.0.result.clone();
        let outcome =
            result.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Error::Stopped("the app's supervisor".into())))
    }

    /// [`stop`](Self::stop), then [`stopped`](Self::stopped).
    pub async fn shutdown(&self) -> Result<()> {
        self.stop();
        self.stopped().await
    }

    pub(crate) fn subscriptions(&self) -> &[Arc<Subscription>] {
        &self.0.subscriptions
    }
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Running").field(&self.health()).finish()
    }
}

/// Stops the app when dropped, so that it does not outlive its owner.
#[derive(Debug)]
pub(crate) struct StopOnDrop(pub Option<Running>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Running::stop);
    }
}

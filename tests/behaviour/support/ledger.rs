//! A view with snapshots, whose state is the numbers that it has applied.

use std::error::Error;

use cuestream::actix::{Actor, Context, Handler, MessageResult};
use cuestream::prelude::*;
use cuestream::{RebuildProgress, SavedState, SnapshotInfo};

use super::harness::TestHarness;
use super::probe::{Crash, GetApplied, crash};
use super::sync::Log;

/// The handler panics at this number, the first time that a [`Log`] sees it.
pub const POISON: u32 = 666;

/// From version 3 on it migrates version 1, by multiplying each number by 100.
pub struct Ledger<const VERSION: u32 = 1> {
    applied: Vec<u32>,
    deliveries: Log<u32>,
}

impl<const VERSION: u32> Ledger<VERSION> {
    pub fn create_view(stream: RedisStream, deliveries: &Log<u32>) -> Subscription<u32, Self> {
        let deliveries = deliveries.clone();
        Subscription::actor(stream, move || Self {
            applied: Vec::new(),
            deliveries: deliveries.clone(),
        })
        .view()
    }

    /// The state of each actor, once all have caught up.
    pub async fn list_states(app: &Running) -> Vec<Vec<u32>> {
        app.caught_up().await.unwrap();
        let states = app.addresses::<Self>().into_iter().map(|address| address.send(GetApplied));
        futures_util::future::try_join_all(states).await.unwrap()
    }

    pub async fn get_state(app: &Running) -> Vec<u32> {
        Self::list_states(app).await.concat()
    }

    fn apply(&mut self, number: u32) -> HandlerOutcome {
        self.deliveries.push(number);
        self.applied.push(number);
        if number == POISON && self.deliveries.count(|it| *it == POISON) == 1 {
            crash();
        }
        HandlerOutcome::ack()
    }
}

impl<const VERSION: u32> Actor for Ledger<VERSION> {
    type Context = Context<Self>;
}

impl<const VERSION: u32> Snapshot for Ledger<VERSION> {
    type State = Vec<u32>;
    const VERSION: u32 = VERSION;

    fn save_state(&self) -> Vec<u32> {
        self.applied.clone()
    }

    fn restore_state(&mut self, state: Vec<u32>) {
        self.applied = state;
    }

    fn migrate_state(saved: SavedState<'_>) -> Result<Vec<u32>, Box<dyn Error + Send + Sync>> {
        match (saved.version(), VERSION) {
            (1, 3..) => Ok(saved.decode::<Vec<u32>>()?.iter().map(|number| 100 * number).collect()),
            _ => Err("it has no migration".into()),
        }
    }
}

impl<const VERSION: u32> Handler<Delivery<u32>> for Ledger<VERSION> {
    type Result = HandlerOutcome;

    fn handle(&mut self, number: Delivery<u32>, _: &mut Context<Self>) -> HandlerOutcome {
        self.apply(*number)
    }
}

/// An added source has its numbers as text.
impl<const VERSION: u32> Handler<Delivery<String>> for Ledger<VERSION> {
    type Result = HandlerOutcome;

    fn handle(&mut self, text: Delivery<String>, _: &mut Context<Self>) -> HandlerOutcome {
        self.apply(text.parse().unwrap())
    }
}

impl<const VERSION: u32> Handler<GetApplied> for Ledger<VERSION> {
    type Result = MessageResult<GetApplied>;

    fn handle(&mut self, _: GetApplied, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.applied.clone())
    }
}

impl<const VERSION: u32> Handler<Crash> for Ledger<VERSION> {
    type Result = ();

    fn handle(&mut self, _: Crash, _: &mut Context<Self>) {
        crash();
    }
}

/// Saves only at a shutdown.
pub fn create_shutdown_policy() -> SnapshotPolicy {
    SnapshotPolicy::default().every_entries(u64::MAX)
}

pub fn get_rebuild(app: &Running) -> RebuildProgress {
    app.health().subscriptions[0].rebuild.unwrap()
}

impl TestHarness {
    /// Starts a view that saves only at its shutdown, and returns the log of its deliveries.
    pub async fn start_ledger<const VERSION: u32>(
        &self,
        stream: RedisStream,
    ) -> (Running, Log<u32>) {
        let deliveries = Log::default();
        let view =
            Ledger::<VERSION>::create_view(stream, &deliveries).snapshots(create_shutdown_policy());
        (self.start(view).await, deliveries)
    }

    /// Publishes `numbers`, and leaves a snapshot of version 1 that includes them.
    pub async fn save_snapshot(&self, numbers: impl IntoIterator<Item = u32>) -> SnapshotInfo {
        self.publish(numbers).await;
        let (app, _) = self.start_ledger::<1>(self.stream()).await;
        app.caught_up().await.unwrap();
        app.shutdown().await.unwrap();
        self.list_snapshots().await.pop().unwrap()
    }

    pub async fn list_snapshots(&self) -> Vec<SnapshotInfo> {
        self.group().snapshots().await.unwrap().into_iter().map(|(_, snapshot)| snapshot).collect()
    }

    /// Removes every entry that the oldest snapshot allows.
    pub async fn trim_to_snapshot(&self) {
        let position = self.list_snapshots().await[0].positions[&self.key];
        assert!(self.source().trim(position).await.unwrap() > 0);
    }
}

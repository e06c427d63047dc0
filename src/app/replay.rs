//! Replays a range through a handler, without moving the live group.

use actix::{Actor, Addr};
use cuestream_actors::partition;
use cuestream_actors::store::scan;
use cuestream_actors::{HandlerKind, Settings};
use futures_util::TryStreamExt;

use super::{App, Running, StopOnDrop};
use crate::{
    DeadLetter, DeadLetterFilter, EntryRange, Error, History, RedisGroupPosition, Result, RetryIn,
};

/// The maximum number of failures that a summary lists for each handler.
const MAX_FAILURES: u64 = 1000;

impl App {
    /// Starts the app's handlers on `range` only, in temporary groups that are removed
    /// afterwards. The live groups, their retries and their dead letters are not touched.
    ///
    /// A range with no end stops at what is now the stream's last entry. Failed entries are
    /// retried in place.
    pub async fn replay(mut self, range: EntryRange) -> Result<Replay> {
        let backend = self.broker.backend().clone();
        for included in &mut self.included {
            let settings = &mut included.source.settings;
            *settings = Settings {
                per_instance: true,
                accept_missing_history: true,
                // A replay must end, so every entry uses its attempts, even during an outage.
                retry: settings.retry.destination(RetryIn::Place).outage_after(None),
                // A partial replay cannot build a view, and no other instance shares these groups.
                handler_kind: HandlerKind { actor: false, ..settings.handler_kind },
                view: false,
                pass_over: false,
                stop_on_failure: false,
                exclusive: false,
                reclaim_only: false,
                ..settings.clone()
            };
            let source = &included.source;
            let declared =
                partition::declare_count(&*backend, &source.key, source.partitions).await;
            declared.map_err(Error::store(&source.key))?;
        }
        let (mut parts, mut streams) = (self.list_parts()?, Vec::new());
        for part in &mut parts {
            let stream_info =
                match backend.describe_stream(&part.key).await.map_err(Error::store(&part.key))? {
                    Some(stream_info) => stream_info,
                    None if part.settings.partition.is_some() => Default::default(),
                    None => return Err(Error::NoSuchStream(part.key.clone())),
                };
            let last = stream_info.last;
            part.settings.start_at = Some(RedisGroupPosition::after(range.0.after.min(last)));
            part.settings.through = Some(range.0.through.min(last));
            streams.push((part.key.clone(), stream_info));
        }
        let running = self.launch(parts)?.wait_until_started().await?;
        let mut replay = Replay { _stop: StopOnDrop(Some(running.clone())), running, total: 0 };
        // Counting may scan half of the stream, so the handlers do not wait for it.
        for (key, stream_info) in streams {
            let count = scan::count_by_reading(&*backend, &key, &stream_info, range.0).await;
            replay.total += count.map_err(Error::store(&key))?;
        }
        Ok(replay)
    }
}

/// A replay in progress; see [`App::replay`]. Dropping it stops the replay.
#[derive(Debug)]
#[must_use = "a replay stops when it is dropped"]
pub struct Replay {
    running: Running,
    total: u64,
    _stop: StopOnDrop,
}

/// The progress of a replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplayProgress {
    /// How many entries the range had at the start.
    pub total: u64,
    /// How many have been handled.
    pub handled: u64,
    /// How many were undecodable, rejected or out of attempts.
    pub failed: u64,
}

/// The result of a replay.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReplaySummary {
    /// The final counts.
    pub progress: ReplayProgress,
    /// The entries that failed, up to 1,000 for each handler.
    pub failures: Vec<DeadLetter>,
    /// Whether the stream still had the start of the range.
    pub history: History,
}

impl Replay {
    /// The current progress.
    pub fn progress(&self) -> ReplayProgress {
        let health = self.running.health();
        let counts = || health.subscriptions.iter().map(|subscription| subscription.counts);
        let handled = counts().map(|counts| counts.handled).sum();
        ReplayProgress {
            total: self.total,
            handled,
            failed: counts().map(|counts| counts.dead_lettered).sum(),
        }
    }

    /// The address of the handler actor, which is valid until [`finish`](Self::finish).
    pub fn address<A: Actor>(&self) -> Result<Addr<A>> {
        self.running.address()
    }

    /// Waits for the end of the range, and leaves the handlers running.
    pub async fn completed(&self) -> Result<ReplaySummary> {
        self.running.caught_up().await?;
        for subscription in self.running.subscriptions() {
            subscription.wait_until_settled().await;
        }
        let mut failures = Vec::new();
        for (_, group) in &self.running.0.groups {
            let dead_letters = group.dead_letters(DeadLetterFilter::all().limit(MAX_FAILURES));
            failures.extend(dead_letters.list().try_collect::<Vec<_>>().await?);
        }
        let health = self.running.health();
        let history = health
            .subscriptions
            .iter()
            .map(|subscription| subscription.history)
            .max()
            .unwrap_or_default();
        Ok(ReplaySummary { progress: self.progress(), failures, history })
    }

    /// Waits for the end of the range, then stops the handlers and removes their groups.
    pub async fn finish(self) -> Result<ReplaySummary> {
        let summary = self.completed().await;
        self.running.shutdown().await?;
        summary
    }
}

//! Logs, events and metrics of one subscription.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::store::GroupState;
use crate::telemetry::{Counts, Event, EventKind, Status, SubscriptionHealth};
use crate::types::{Effect, Entry, Epoch, GroupId, History};

/// The least time between two log lines of one kind.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Is called with the effect of each attempt, once that is final.
pub type Observer = Arc<dyn Fn(&GroupId, &Entry, &Effect) + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Counter {
    Handled,
    Retried,
    DeadLettered,
    Discarded,
    Recovered,
    Lost,
    UnknownLosses,
    Restarts,
    Trimmed,
    SnapshotsSaved,
    SnapshotFailures,
    SnapshotsRejected,
}

const COUNTERS: [&str; 12] = [
    "cuestream_handled_total",
    "cuestream_retried_total",
    "cuestream_dead_lettered_total",
    "cuestream_discarded_total",
    "cuestream_recovered_total",
    "cuestream_lost_total",
    "cuestream_unknown_losses_total",
    "cuestream_restarts_total",
    "cuestream_trimmed_total",
    "cuestream_snapshots_saved_total",
    "cuestream_snapshot_failures_total",
    "cuestream_snapshots_rejected_total",
];

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Event(Discriminant<EventKind>),
    Effect(Discriminant<Effect>),
}

/// The kinds of store request whose failures are tracked separately.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Membership,
    Settlement,
    Promotion,
    Retention,
    Restore,
}

pub(crate) struct Reporter {
    group: GroupId,
    events: broadcast::Sender<Event>,
    observer: Option<Observer>,
    counters: [(AtomicU64, metrics::Counter); COUNTERS.len()],
    handler_time: metrics::Histogram,
    lag: metrics::Gauge,
    member: Mutex<Option<String>>,
    errors: Mutex<[Option<String>; 5]>,
    database_error: Mutex<Option<String>>,
    retention_holder: Mutex<Option<String>>,
    logged: Mutex<HashMap<Topic, Instant>>,
}

impl std::fmt::Debug for Reporter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Reporter").field(&self.group).finish()
    }
}

impl Reporter {
    /// `label` is the group's name as the user wrote it, without an instance's suffix.
    pub fn new(
        group: GroupId,
        label: &str,
        events: broadcast::Sender<Event>,
        observer: Option<Observer>,
    ) -> Self {
        let labels = [("stream", group.stream().to_owned()), ("group", label.to_owned())];
        Self {
            counters: COUNTERS.map(|name| (AtomicU64::new(0), metrics::counter!(name, &labels))),
            handler_time: metrics::histogram!("cuestream_handler_seconds", &labels),
            lag: metrics::gauge!("cuestream_lag_seconds", &labels),
            member: Mutex::default(),
            errors: Mutex::default(),
            database_error: Mutex::default(),
            retention_holder: Mutex::default(),
            logged: Mutex::default(),
            group,
            events,
            observer,
        }
    }

    pub fn get_group(&self) -> &GroupId {
        &self.group
    }

    pub fn increment(&self, counter: Counter, amount: u64) {
        let (total, metric) = &self.counters[counter as usize];
        total.fetch_add(amount, Relaxed);
        metric.increment(amount);
    }

    pub fn record_handler_time(&self, elapsed: Duration) {
        self.handler_time.record(elapsed);
    }

    /// Lag is measured in the time between ids, which is true on every server, at no cost.
    pub fn record_group_state(&self, group: &GroupState, member: &str) {
        let from =
            group.get_first_unfinished().max(group.stream.first.unwrap_or(group.stream.last));
        self.lag
            .set(Duration::from_millis(group.stream.last.millis().saturating_sub(from.millis())));
        *self.member.lock() = Some(member.into());
    }

    pub fn set_retention_holder(&self, name: Option<String>) {
        *self.retention_holder.lock() = name;
    }

    pub fn record_effects<'a>(&self, effects: impl IntoIterator<Item = (&'a Entry, &'a Effect)>) {
        let (stream, group) = (self.group.stream(), self.group.name());
        let mut handled = 0;
        for (entry, effect) in effects {
            let (id, attempts) = (entry.id, entry.failures);
            let may_log = || self.may_log(Topic::Effect(discriminant(effect)));
            match effect {
                Effect::Ack | Effect::Write(_) => handled += 1,
                Effect::Release => self.increment(Counter::Discarded, 1),
                // It was counted when the loss was found.
                Effect::Lost => {}
                Effect::Retry(_, cause) => {
                    self.increment(Counter::Retried, 1);
                    if may_log() {
                        tracing::warn!(stream, group, %id, attempts, cause, "an attempt failed");
                    }
                }
                Effect::Dead(cause) => {
                    self.increment(Counter::DeadLettered, 1);
                    if may_log() {
                        tracing::error!(stream, group, %id, attempts, cause, "new dead letter");
                    }
                }
            }
            if let Some(observe) = &self.observer {
                observe(&self.group, entry, effect);
            }
        }
        self.increment(Counter::Handled, handled);
    }

    pub fn emit(&self, kind: EventKind) {
        let (stream, group) = (self.group.stream(), self.group.name());
        if self.may_log(Topic::Event(discriminant(&kind))) {
            let text = kind.to_string();
            let text = text.escape_debug();
            match kind {
                EventKind::SnapshotSaved { .. }
                | EventKind::StoreRecovered
                | EventKind::DatabaseRecovered
                | EventKind::HandlerRecovered => {
                    tracing::info!(stream, group, "{text}");
                }
                EventKind::GaveUp { .. }
                | EventKind::LostToTrimming { .. }
                | EventKind::ViewIsShared => {
                    tracing::error!(stream, group, "{text}");
                }
                _ => tracing::warn!(stream, group, "{text}"),
            }
        }
        // It fails only if there is no receiver.
        let _ = self.events.send(Event { group: self.group.clone(), kind });
    }

    /// Records the result of an operation. Only the start and the end of an outage are reported.
    pub fn set_error(&self, operation: Operation, error: Option<String>) {
        let mut errors = self.errors.lock();
        let was_failing = errors.iter().any(Option::is_some);
        errors[operation as usize].clone_from(&error);
        let failing = errors.iter().any(Option::is_some);
        drop(errors);
        match error {
            Some(cause) if !was_failing => self.emit(EventKind::StoreFailing { cause }),
            None if was_failing && !failing => self.emit(EventKind::StoreRecovered),
            _ => {}
        }
    }

    /// As [`set_error`](Self::set_error), for a projection's database.
    pub fn set_database_error(&self, error: Option<String>) {
        let was_failing =
            std::mem::replace(&mut *self.database_error.lock(), error.clone()).is_some();
        match error {
            Some(cause) if !was_failing => self.emit(EventKind::DatabaseFailing { cause }),
            None if was_failing => self.emit(EventKind::DatabaseRecovered),
            _ => {}
        }
    }

    fn may_log(&self, topic: Topic) -> bool {
        let (mut logged, now) = (self.logged.lock(), Instant::now());
        let due = logged.get(&topic).is_none_or(|last| now - *last >= LOG_INTERVAL);
        if due {
            logged.insert(topic, now);
        }
        due
    }

    /// The part of the health that does not come from the subscription's state.
    pub fn get_health(&self) -> SubscriptionHealth {
        let load = |counter: Counter| self.counters[counter as usize].0.load(Relaxed);
        let store_error = self.errors.lock().iter().flatten().next().cloned();
        SubscriptionHealth {
            group: self.group.clone(),
            member: self.member.lock().clone(),
            error: store_error.or_else(|| self.database_error.lock().clone()),
            counts: Counts {
                handled: load(Counter::Handled),
                retried: load(Counter::Retried),
                dead_lettered: load(Counter::DeadLettered),
                discarded: load(Counter::Discarded),
                recovered: load(Counter::Recovered),
                lost: load(Counter::Lost),
                unknown_losses: load(Counter::UnknownLosses),
                restarts: load(Counter::Restarts),
                trimmed: load(Counter::Trimmed),
                snapshots_saved: load(Counter::SnapshotsSaved),
                snapshot_failures: load(Counter::SnapshotFailures),
                snapshots_rejected: load(Counter::SnapshotsRejected),
            },
            status: Status::Disconnected,
            epoch: Epoch::default(),
            held: 0,
            last_handled: None,
            caught_up: false,
            history: History::default(),
            whole: true,
            stuck: None,
            rebuild: None,
            retention_held_by: self.retention_holder.lock().clone(),
        }
    }
}

//! The shared state of one round: the store, the random number generator and the events.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use cuestream::__store::Backend;
use cuestream_actors::{Entry, EntryCopy, Epoch, GroupId, PendingKey, ReadSource, Record};
use parking_lot::Mutex;

use super::config::RoundConfig;
use super::history::{
    Assignment, Event, EventIndex, Origin, add_assignment_index, get_assignment_index,
};

pub struct Environment {
    pub config: RoundConfig,
    pub store: Arc<dyn Backend>,
    pub group: GroupId,
    /// Store calls in flight.
    pub calls: InFlightCounter,
    /// Requests and calls that may still change the group.
    pub changes: InFlightCounter,
    /// The last applied batch number of each member.
    pub applied_batches: Mutex<HashMap<String, u64>>,
    rejects_writes: AtomicBool,
    is_draining: AtomicBool,
    rng: Mutex<fastrand::Rng>,
    events: Mutex<Vec<Event>>,
}

impl Environment {
    pub fn new(store: Arc<dyn Backend>, config: RoundConfig) -> Arc<Self> {
        let group = GroupId::new(&fixture::unique("model"), "group");
        let rng = Mutex::new(fastrand::Rng::with_seed(config.seed));
        let (calls, changes, applied_batches, rejects_writes, is_draining, events) =
            Default::default();
        Arc::new(Self {
            config,
            store,
            group,
            calls,
            changes,
            applied_batches,
            rejects_writes,
            is_draining,
            rng,
            events,
        })
    }

    /// A separate generator for one component, so that its timing does not affect other components.
    pub fn fork_rng(&self) -> fastrand::Rng {
        self.rng.lock().fork()
    }

    pub fn record(&self, event: Event) -> EventIndex {
        let mut events = self.events.lock();
        events.push(event);
        events.len() - 1
    }

    /// Records that `records` were assigned to `member` of `instance`, and tags each with its
    /// assignment.
    pub fn record_assignments(
        &self,
        (instance, member): (usize, &str),
        read_source: ReadSource,
        origin: &Origin,
        records: &mut [Record],
    ) {
        for record in records {
            let assignment = self.record(Event::Assigned(Assignment {
                instance,
                member: member.into(),
                pending_key: (read_source, record.id),
                id: EntryCopy::parse(&record.fields).map_or(record.id, |copy| copy.id),
                origin: origin.clone(),
                copy_of: get_assignment_index(&record.fields),
            }));
            record.fields = add_assignment_index(&record.fields, assignment);
        }
    }

    /// The latest assignment of `pending_key` to `instance`, except reads after `max_epoch`.
    pub fn find_assignment(
        &self,
        instance: usize,
        pending_key: PendingKey,
        max_epoch: Epoch,
    ) -> Option<EventIndex> {
        self.events.lock().iter().rposition(|event| {
            let Event::Assigned(assignment) = event else { return false };
            (assignment.instance, assignment.pending_key) == (instance, pending_key)
                && !matches!(assignment.origin, Origin::Read(epoch) if epoch > max_epoch)
        })
    }

    /// The assignment that `entry` is delivered under. A fetch tags a record with its latest
    /// assignment, which is a later one if a rewind has replayed it while it was unloaded.
    pub fn resolve_assignment(&self, entry: &Entry) -> EventIndex {
        let tag = get_assignment_index(&entry.fields).unwrap();
        let Event::Assigned(tagged) = self.events.lock()[tag].clone() else { unreachable!() };
        match tagged.origin {
            Origin::Read(epoch)
                if self.config.stressors.has_small_prefetch && epoch > entry.epoch =>
            {
                self.find_assignment(tagged.instance, tagged.pending_key, entry.epoch).unwrap()
            }
            _ => tag,
        }
    }

    /// The valid follow-up stream, and the one whose partition count handlers do not declare.
    pub fn get_follow_up_streams(&self) -> [String; 2] {
        ["valid", "partitioned"].map(|suffix| format!("{}-{suffix}", self.group.stream()))
    }

    /// Alternates between periods in which writes are accepted and rejected, until the drain.
    pub async fn toggle_write_rejection(self: Arc<Self>) {
        let mut rng = self.fork_rng();
        while !self.is_draining() {
            for rejects_writes in [true, false] {
                tokio::time::sleep(Duration::from_millis(rng.u64(20..150))).await;
                self.rejects_writes.store(rejects_writes, Relaxed);
            }
            self.record(Event::WritesResumed);
        }
    }

    pub fn rejects_writes(&self) -> bool {
        self.rejects_writes.load(Relaxed)
    }

    pub fn get_events(&self) -> Vec<Event> {
        self.events.lock().clone()
    }

    /// Ends faults and handlers' seeks, so that the group can be drained.
    pub fn start_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }
}

/// Counts operations in flight.
#[derive(Default)]
pub struct InFlightCounter(Arc<AtomicUsize>);

pub struct InFlightGuard(Arc<AtomicUsize>);

impl InFlightCounter {
    pub fn enter(&self) -> InFlightGuard {
        self.0.fetch_add(1, Relaxed);
        InFlightGuard(self.0.clone())
    }

    pub fn is_zero(&self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// A delay that changes the interleaving.
#[derive(Clone, Copy, Debug)]
pub enum Delay {
    Yields(u8),
    Time(Duration),
}

impl Delay {
    /// Usually zero, and occasionally long enough for several seeks to complete.
    pub fn sample(rng: &mut fastrand::Rng) -> Self {
        match rng.u8(..100) {
            0..55 => Self::Yields(0),
            55..80 => Self::Yields(rng.u8(1..6)),
            80..95 => Self::Time(Duration::from_millis(rng.u64(1..4))),
            _ => Self::Time(Duration::from_millis(rng.u64(4..30))),
        }
    }

    pub async fn wait(self) {
        match self {
            Self::Yields(yield_count) => {
                for _ in 0..yield_count {
                    tokio::task::yield_now().await;
                }
            }
            Self::Time(time) => tokio::time::sleep(time).await,
        }
    }
}

//! What the coordinator does while the view runs: it follows the catalog, saves when that is due,
//! and removes what is no longer kept.

use std::time::{Duration, Instant};

use futures_util::future::{join, join_all, pending};
use tokio::time::{sleep, timeout};

use super::context::{Lineage, Rejections, ViewContext};
use super::save::{Save, SaveError};
use crate::policy::snapshots::{INTERVAL_PER_SAVE_TIME, SaveBacklog};
use crate::policy::{Backoff, SnapshotPolicy};
use crate::state::SourceStatus;
use crate::store::{Registration, StoreResult, scan, views};
use crate::telemetry::{Counter, EventKind};
use crate::types::{EntryId, History, IdRange, SnapshotInfo, StateDecoder};

const SAVE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// The delay after a save that was postponed.
const POSTPONEMENT: Duration = Duration::from_millis(100);
/// The entries after a snapshot are counted up to this many, for health.
const MAX_COUNTED_ENTRIES: u64 = 5_000_000;

/// Runs until the view needs a rebuild, or has been stopped.
pub(super) async fn maintain_view(view: &ViewContext, lineage: Lineage, rejections: &Rejections) {
    let (rounds, positions) = (lineage.rounds.clone(), lineage.verified_positions.clone());
    let report_catching_up = async {
        view.sources
            .iter()
            .zip(&rounds)
            .skip(1)
            .for_each(|(source, round)| source.state.mark_peers_caught_up(*round));
        view.wait_until(|statuses| statuses[1..].iter().all(|status| status.is_caught_up)).await;
        view.sources[0].state.mark_peers_caught_up(rounds[0]);
    };
    let report_progress = async {
        join(report_catching_up, count_remaining(view, &positions)).await;
        pending::<()>().await;
    };
    let save_snapshots = async {
        let Some((policy, decoder)) = view.settings.snapshots.zip(view.decoder) else {
            return view.wait_for_stop_request().await;
        };
        let (resume_at, failure_count) = (Instant::now(), 0);
        Saver { view, lineage, rejections, policy, decoder, resume_at, failure_count }.run().await;
    };
    tokio::select! {
        biased;
        () = report_progress => {}
        () = save_snapshots => {}
    }
}

/// Counts the entries after each of `positions`, unless the view catches up first.
async fn count_remaining(view: &ViewContext, positions: &[EntryId]) {
    let sources =
        view.sources.iter().zip(positions).filter(|(_, position)| **position != EntryId::ZERO);
    let count = join_all(sources.map(async |(source, after)| {
        let stream = view.store.describe_group(&source.registration, None).await.ok()??.stream;
        let range = IdRange { after: *after, ..IdRange::ALL };
        let count = scan::count_records(
            &*view.store,
            source.get_key(),
            &stream,
            range,
            Some(MAX_COUNTED_ENTRIES),
        );
        source.state.record_length(*after, count.await.ok()??);
        Some(())
    }));
    tokio::select! {
        _ = count => {}
        () = view.wait_until(|statuses| statuses[0].is_caught_up) => {}
    }
}

struct Saver<'a> {
    view: &'a ViewContext,
    lineage: Lineage,
    rejections: &'a Rejections,
    policy: SnapshotPolicy,
    decoder: StateDecoder,
    /// No save begins before this.
    resume_at: Instant,
    failure_count: u32,
}

/// What follows one look at the catalog.
enum NextStep {
    Rebuild,
    /// Look again after this time, or once the actor has applied this many entries.
    Wait(Duration, u64),
}

impl Saver<'_> {
    async fn run(mut self) {
        let (view, poll_interval) = (self.view, self.view.settings.lease / 4);
        loop {
            let was_caught_up = view.list_statuses()[0].is_caught_up;
            let (delay, applied_count) = match self.inspect_catalog(false).await {
                Ok(NextStep::Rebuild) => return,
                Ok(NextStep::Wait(delay, applied_count)) => {
                    (delay.min(poll_interval), applied_count)
                }
                // The member reports an outage.
                Err(_) => (poll_interval, u64::MAX),
            };
            let has_changed = |statuses: &[SourceStatus]| {
                count_applied(statuses) >= applied_count
                    || statuses[0].is_caught_up != was_caught_up
                    || statuses.iter().any(|status| status.is_stopping)
            };
            let _ = timeout(delay, view.wait_until(has_changed)).await;
            if view.list_statuses().iter().any(|status| status.is_stopping) {
                return self.save_at_shutdown().await;
            }
        }
    }

    async fn save_at_shutdown(&mut self) {
        self.view.sources.iter().for_each(|source| source.state.stop());
        self.view.wait_until(|statuses| statuses.iter().all(|status| !status.is_busy)).await;
        if self.view.list_statuses().iter().all(|status| status.is_joined && !status.has_failed) {
            let _ = self.inspect_catalog(true).await;
        }
    }

    async fn inspect_catalog(&mut self, is_final: bool) -> StoreResult<NextStep> {
        let view = self.view;
        // Read first, so that the registrations show what became of these positions.
        let statuses = view.list_statuses();
        let registrations = view.read_registrations().await?;
        let registration @ Registration { catalog, .. } = &registrations[0];
        let is_usable = |snapshot: &&SnapshotInfo| {
            snapshot.version == self.decoder.version
                && view.find_defect(snapshot, &registrations, self.rejections).is_none()
        };
        let newest = catalog.snapshots.iter().rfind(is_usable);
        let may_have_hole = self.verify_positions(&statuses, &registrations, newest);
        if catalog.generation != self.lineage.generation || (may_have_hole && newest.is_some()) {
            return Ok(NextStep::Rebuild);
        }
        self.remove_unused(&registrations, newest.is_some()).await?;

        let (applied_count, saved_count) =
            (count_applied(&statuses), newest.map_or(0, |it| it.entry_count));
        let orderings =
            Vec::from_iter(view.sources.iter().zip(&statuses).map(|(source, status)| {
                status
                    .position
                    .cmp(&newest.map(|it| it.get_position(source.get_key())).unwrap_or_default())
            }));
        // The applied count at which the state has `count` more entries than the newest snapshot.
        let restored_count = self.lineage.restored_count;
        let get_threshold = |count: u64| {
            saved_count.saturating_add(count).saturating_sub(restored_count).max(applied_count + 1)
        };
        if !orderings.iter().any(|it| it.is_gt()) || orderings.iter().any(|it| it.is_lt()) {
            let is_level = orderings.iter().all(|it| it.is_eq());
            return Ok(NextStep::Wait(
                Duration::MAX,
                if is_level { get_threshold(1) } else { u64::MAX },
            ));
        }

        let backlog = SaveBacklog {
            entry_count: (restored_count + applied_count).saturating_sub(saved_count),
            age: newest.map_or(self.lineage.restored_at.elapsed(), |it| {
                registration.group_state.now.duration_since(it.time()).unwrap_or_default()
            }),
            last_save_time: newest.map(|it| Duration::from_millis(it.save_millis)),
            is_caught_up: statuses[0].is_caught_up,
        };
        let backoff = self.resume_at.saturating_duration_since(Instant::now());
        match self.policy.get_delay(backlog).unwrap_or(Duration::MAX) {
            _ if is_final && (backoff.is_zero() || self.failure_count > 0) => {}
            _ if !backoff.is_zero() => return Ok(NextStep::Wait(backoff, u64::MAX)),
            Duration::ZERO => {}
            delay => {
                return Ok(NextStep::Wait(
                    delay,
                    self.policy.entry_count.map_or(u64::MAX, get_threshold),
                ));
            }
        }
        if !registration.is_locked() && self.save(catalog.last_id).await {
            self.remove_unused(&view.read_registrations().await?, true).await?;
        } else if !is_final {
            sleep(POSTPONEMENT).await;
        }
        Ok(NextStep::Wait(Duration::ZERO, u64::MAX))
    }

    /// Advances the verified positions. Returns whether a trim has passed one of them: it may then
    /// have removed unread entries, which the member counts only at a later renewal.
    fn verify_positions(
        &mut self,
        statuses: &[SourceStatus],
        registrations: &[Registration],
        newest: Option<&SnapshotInfo>,
    ) -> bool {
        let mut is_passed = false;
        for (index, source) in self.view.sources.iter().enumerate() {
            let position = statuses[index].position;
            let after = std::mem::replace(&mut self.lineage.verified_positions[index], position);
            let history = registrations[index]
                .group_state
                .stream
                .get_history(IdRange { after, ..IdRange::ALL });
            is_passed |= history == History::Missing && !self.view.settings.accept_missing_history;
            let saved =
                newest.map(|snapshot| snapshot.get_position(source.get_key())).unwrap_or_default();
            source.state.set_retained_from(self.lineage.rounds[index], saved.min(position));
        }
        if is_passed {
            (self.resume_at, self.failure_count) = (Instant::now() + self.view.settings.lease, 0);
        }
        is_passed
    }

    /// Returns whether a snapshot was saved.
    async fn save(&mut self, last_id: u64) -> bool {
        let Self { view, policy, decoder, .. } = *self;
        let started_at = Instant::now();
        match (Save { view, lineage: &self.lineage, policy, decoder }).run(last_id).await {
            Ok(snapshot) => {
                self.failure_count = 0;
                view.reporter.increment(Counter::SnapshotsSaved, 1);
                view.reporter.emit(EventKind::SnapshotSaved {
                    id: snapshot.id,
                    bytes: snapshot.state_bytes,
                });
                return true;
            }
            Err(SaveError::Postponed) => {}
            Err(error) => {
                self.failure_count = self.failure_count.saturating_add(1);
                let delay = SAVE_BACKOFF.get_jittered_delay(self.failure_count);
                self.resume_at =
                    Instant::now() + delay.max(started_at.elapsed() * INTERVAL_PER_SAVE_TIME);
                view.reporter.increment(Counter::SnapshotFailures, 1);
                view.reporter.emit(EventKind::SnapshotFailed { cause: error.to_string() });
            }
        }
        false
    }

    /// Removes other versions' expired snapshots, and what the first source's catalog does not list.
    async fn remove_unused(
        &self,
        registrations: &[Registration],
        has_snapshot: bool,
    ) -> StoreResult<()> {
        let (ViewContext { sources, store, .. }, first) = (self.view, &registrations[0]);
        if first.is_locked() {
            return Ok(());
        }
        let is_expired = |it: &SnapshotInfo| {
            has_snapshot && self.policy.is_expired(it, self.decoder.version, first.get_millis())
        };
        let kept = Vec::from_iter(first.catalog.snapshots.iter().filter(|it| !is_expired(it)));
        let is_unused = |id| id <= first.catalog.last_id && kept.iter().all(|it| it.id != id);
        for (source, Registration { catalog, chunk_count, group_state, .. }) in
            sources.iter().zip(registrations)
        {
            let has_unused = catalog.snapshots.iter().any(|it| is_unused(it.id))
                || *chunk_count > kept.iter().map(|it| u64::from(it.chunk_count)).sum()
                || group_state.cursor != catalog.select_cursor(source.get_key());
            if has_unused {
                views::remove_snapshots(&**store, &source.registration, is_unused).await?;
            }
        }
        Ok(())
    }
}

fn count_applied(statuses: &[SourceStatus]) -> u64 {
    statuses.iter().map(|status| status.applied_count).sum()
}

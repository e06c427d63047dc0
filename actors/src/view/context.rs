//! What the steps of a view's coordinator share.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use crate::policy::Settings;
use crate::policy::snapshots::find_defect;
use crate::state::{RebuildRound, SharedState, SourceStatus, ViewCommand, ViewHandle};
use crate::store::{Registration, Store, StoreResult, views};
use crate::telemetry::Reporter;
use crate::types::{EntryId, GroupId, SnapshotInfo, StateDecoder};

/// For each snapshot that this process has failed to restore, the cause.
pub(super) type Rejections = BTreeMap<u64, String>;

/// One source of the view.
pub(super) struct ViewSource {
    pub state: ViewHandle,
    pub reporter: Arc<Reporter>,
    pub registration: GroupId,
}

impl ViewSource {
    pub fn get_key(&self) -> &str {
        self.registration.stream()
    }
}

/// Where the actor's state comes from.
pub(super) struct Lineage {
    pub rounds: Vec<RebuildRound>,
    /// The catalog's generation when it was restored.
    pub generation: u64,
    /// How many entries its snapshot included.
    pub restored_count: u64,
    pub restored_at: Instant,
    /// For each source, a position up to which the state is known to have no hole.
    pub verified_positions: Vec<EntryId>,
}

/// What does not change for the life of a view.
pub(crate) struct ViewContext {
    /// The view's own source, which has the snapshots' chunks, and then the added ones.
    pub(super) sources: Vec<ViewSource>,
    pub(super) settings: Arc<Settings>,
    pub(super) store: Arc<dyn Store>,
    pub(super) reporter: Arc<Reporter>,
    pub(super) name_prefix: String,
    /// Set if it has snapshots.
    pub(super) decoder: Option<StateDecoder>,
    commands: mpsc::UnboundedSender<ViewCommand>,
}

impl ViewContext {
    pub fn new<'a>(
        states: impl Iterator<Item = &'a SharedState>,
        settings: Arc<Settings>,
        store: Arc<dyn Store>,
        name_prefix: String,
        decoder: Option<StateDecoder>,
        commands: mpsc::UnboundedSender<ViewCommand>,
    ) -> Self {
        let create_source = |state| {
            let state = ViewHandle::new(state);
            let reporter = state.get_reporter();
            let group = reporter.get_group();
            ViewSource {
                registration: group.to_declared().as_ref().unwrap_or(group).to_registration(),
                state,
                reporter,
            }
        };
        let sources: Vec<_> = states.map(create_source).collect();
        Self {
            reporter: sources[0].reporter.clone(),
            sources,
            settings,
            store,
            name_prefix,
            decoder,
            commands,
        }
    }

    pub(super) fn list_statuses(&self) -> Vec<SourceStatus> {
        self.sources.iter().map(|source| source.state.get_status()).collect()
    }

    /// Waits until `condition` holds for the statuses of the sources.
    pub(super) async fn wait_until(&self, condition: impl Fn(&[SourceStatus]) -> bool) {
        poll_fn(|task| {
            let statuses: Vec<_> =
                self.sources.iter().map(|source| source.state.observe_status(task)).collect();
            if condition(&statuses) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    pub(super) async fn wait_for_round_end(&self, rounds: &[RebuildRound]) {
        self.wait_until(|statuses| {
            statuses.iter().zip(rounds).any(|(status, round)| status.round != *round)
        })
        .await;
    }

    /// Waits until a source cannot reach its store. Errors wake no observer, so this polls.
    pub(super) async fn wait_for_join_failure(&self) {
        while !self.sources.iter().any(|source| {
            !source.state.get_status().is_joined && source.reporter.get_health().error.is_some()
        }) {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    pub(super) async fn wait_for_stop_request(&self) {
        self.wait_until(|statuses| statuses.iter().any(|status| status.is_stopping)).await;
    }

    /// Sends a command to the worker. `None` if that has stopped.
    pub(super) async fn send_command<T>(
        &self,
        create: impl FnOnce(oneshot::Sender<T>) -> ViewCommand,
    ) -> Option<T> {
        let (sender, reply) = oneshot::channel();
        self.commands.send(create(sender)).ok()?;
        reply.await.ok()
    }

    /// The registration on each source. One that has been deleted is created again.
    pub(super) async fn read_registrations(&self) -> StoreResult<Vec<Registration>> {
        let mut registrations = Vec::new();
        // In order, as a snapshot is listed in the first source last.
        while let Some(source) = self.sources.get(registrations.len()) {
            if let Some(registration) = self.store.read_registration(&source.registration).await? {
                registrations.push(registration);
            } else {
                let config =
                    self.settings.get_view_config(self.sources[0].get_key()).unwrap_or_default();
                views::register(&*self.store, &source.registration, &config).await?;
            }
        }
        Ok(registrations)
    }

    /// Why this view cannot use `snapshot`, as far as that is known without its chunks.
    pub(super) fn find_defect(
        &self,
        snapshot: &SnapshotInfo,
        registrations: &[Registration],
        rejections: &Rejections,
    ) -> Option<String> {
        let sources: Vec<_> =
            self.sources.iter().map(ViewSource::get_key).zip(registrations).collect();
        let rejection = rejections.get(&snapshot.id).cloned();
        rejection.or_else(|| find_defect(snapshot, &sources, self.settings.accept_missing_history))
    }
}

/// However the coordinator ends, its sources must not wait for it.
impl Drop for ViewContext {
    fn drop(&mut self) {
        for source in &self.sources {
            source.state.stop();
            source.state.mark_coordinator_ended();
        }
    }
}

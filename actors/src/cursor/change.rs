//! One change, from its plan to its receipt.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use tracing::field::{Empty, display};
use tracing::{Instrument, Span};

use super::barrier::wait_for_members;
use super::client::{GroupClient, OUTAGE_TIMEOUT};
use super::entries_read::count_entries_read;
use super::overlap::clear_overlap;
use super::plan::{Command, Plan, plan_change, plan_partitions, plan_view_resets};
use super::replay_record::create_replay_record;
use crate::policy::Backoff;
use crate::store::{Committed, Fenced, Proposal, views};
use crate::types::{Cause, EntryId, Epoch, Error, Refusal, Result, SeekReceipt, Token};

pub(super) struct ChangeRequest {
    pub command: Command,
    /// The same in every partition, whose epochs may differ.
    pub token: Token,
    pub process: Arc<str>,
    /// Set if the change may already be in the log after this epoch.
    pub repeats_since: Option<Epoch>,
}

pub(super) struct ChangeTask {
    client: GroupClient,
    request: ChangeRequest,
}

/// The result of committing a change in each partition, or the error that prevented all.
pub(super) struct Commits(Result<Vec<(GroupClient, Span, Result<Committed>)>>);

impl Commits {
    /// The epoch of the first partition's change.
    pub fn get_epoch(&self) -> Option<Epoch> {
        let (_, _, committed) = self.0.as_ref().ok()?.first()?;
        Some(committed.as_ref().ok()?.change.epoch)
    }
}

impl ChangeTask {
    pub fn new(client: GroupClient, request: ChangeRequest) -> Self {
        Self { client, request }
    }

    /// Commits the change in each partition. Returns `None` if `cancellation` resolves before any
    /// has: nothing more is sent then.
    pub async fn commit(&self, cancellation: impl Future<Output = ()>) -> Option<Commits> {
        let has_committed = &Cell::new(false);
        let mut commits = pin!(async {
            let mut command = self.request.command.clone();
            let plans =
                plan_partitions(&self.client, &mut command, self.request.repeats_since).await?;
            for view in plan_view_resets(&plans, &command).await?.0 {
                has_committed.set(true);
                if !views::reset(&*view.store, &view.group)
                    .await
                    .map_err(|cause| view.wrap_error(cause))?
                {
                    return Err(view.refuse(Refusal::HistoryMissing));
                }
            }
            let (command, generation) = (&command, select_reset_generation(&plans));
            let commit_partition = async |plan: Plan| {
                let (client, group) = (plan.client.clone(), &plan.client.group);
                let span = tracing::info_span!(
                    "seek",
                    stream = group.stream(),
                    group = group.name(),
                    id = Empty,
                    epoch = Empty
                );
                let committed =
                    self.commit_plan(plan, command, generation).instrument(span.clone()).await;
                has_committed.update(|earlier| earlier || committed.is_ok());
                (client, span, committed)
            };
            Ok(join_all(plans.into_iter().map(commit_partition)).await)
        });
        tokio::select! {
            biased;
            () = cancellation => if has_committed.get() { Some(Commits(commits.await)) } else { None },
            commits = &mut commits => Some(Commits(commits)),
        }
    }

    /// Commits `plan`, and plans again whenever another change has come first.
    async fn commit_plan(
        &self,
        mut plan: Plan,
        command: &Command,
        reset_generation: u64,
    ) -> Result<Committed> {
        let ChangeRequest { token, process, repeats_since, .. } = &self.request;
        let by = match command {
            Command::Seek(seek) => seek.by.as_deref().unwrap_or(process),
            Command::Toggle(_) => process,
        };
        loop {
            if let Some(change) = plan.group_state.find_change(token) {
                return Ok(Committed { change: change.clone(), shortfall: None });
            }
            let proposal = Proposal {
                follows: plan.group_state.epoch_token.clone(),
                token: token.clone(),
                action: plan.action,
                target: plan.target,
                entries_read: count_entries_read(&plan).await?,
                replay: create_replay_record(&plan, command).await?,
                planned_first: plan.group_state.stream.first,
                reset_generation: plan.resets_projection(command).then_some(reset_generation),
                by: by.into(),
            };
            match send_proposal(&plan.client, &proposal).await? {
                Fenced::Done(committed) => return Ok(committed),
                Fenced::Stale => {}
                Fenced::Gone => return Err(Error::NoSuchGroup(plan.client.group)),
            }
            let group_state =
                plan.client.describe_group(command.get_log_start().or(*repeats_since)).await?;
            plan = plan_change(plan.client, group_state, command).await?;
        }
    }

    /// Waits until every member of each partition has applied the change, or its lease has expired.
    pub async fn confirm(&self, Commits(commits): Commits) -> Result<SeekReceipt> {
        let commits = commits?;
        let keys: Vec<_> =
            commits.iter().map(|(client, ..)| client.group.stream().to_owned()).collect();
        let is_partitioned = keys[0] != self.client.group.stream();
        let epoch = commits
            .iter()
            .find_map(|(_, _, committed)| Some(committed.as_ref().ok()?.change.epoch));
        let confirm_partition = async |(client, span, committed): (_, _, Result<_>)| {
            self.confirm_commit(&client, committed?).instrument(span).await
        };
        let receipts: Result<Vec<_>> =
            join_all(commits.into_iter().map(confirm_partition)).await.into_iter().collect();
        match (receipts, epoch) {
            (Ok(receipts), _) => {
                // The replicas of a view share a key, and its first receipt stands for them.
                let indexes =
                    (0..keys.len()).filter(|index| *index == 0 || keys[*index] != keys[index - 1]);
                Ok(SeekReceipt {
                    change: receipts[0].change.clone(),
                    confirmed: receipts.iter().flat_map(|it| it.confirmed.clone()).collect(),
                    lapsed: receipts.iter().flat_map(|it| it.lapsed.clone()).collect(),
                    cleared: receipts.iter().map(|it| it.cleared).sum(),
                    partitions: indexes
                        .filter(|_| is_partitioned)
                        .map(|index| receipts[index].clone())
                        .collect(),
                })
            }
            (Err(error), Some(epoch)) if is_partitioned => {
                let cause =
                    Cause::new(format!("only in some partitions, so repeat it: {error}"), error);
                Err(Error::SeekUnconfirmed { group: self.client.group.clone(), epoch, cause })
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn confirm_commit(
        &self,
        client: &GroupClient,
        committed: Committed,
    ) -> Result<SeekReceipt> {
        let Committed { change, shortfall } = committed;
        let (group, epoch) = (client.group.clone(), change.epoch);
        Span::current().record("id", display(change.to)).record("epoch", epoch.0);
        tracing::info!(from = %change.from, action = ?change.action, by = change.by, "changed");
        let receipt = wait_for_members(client, change).await?;
        let cause = match (clear_overlap(client, &receipt.change).await, shortfall) {
            (Ok(cleared), None) => return Ok(SeekReceipt { cleared, ..receipt }),
            // The group has moved, and a member that seeks again would move it a second time.
            (Ok(cleared), Some(shortfall)) if self.request.command.get_member_token().is_some() => {
                tracing::warn!(
                    stream = group.stream(),
                    group = group.name(),
                    "the group was moved, but {shortfall}"
                );
                return Ok(SeekReceipt { cleared, ..receipt });
            }
            (Ok(_), Some(shortfall)) => shortfall.into(),
            (Err(error), _) => Cause::new(format!("clearing failed: {error}"), error),
        };
        Err(Error::SeekUnconfirmed { group, epoch, cause })
    }
}

/// A number for all partitions, so that a projection is reset once. As it is based on the server's
/// clock, it also exceeds those that Redis has lost.
fn select_reset_generation(plans: &[Plan]) -> u64 {
    let states = plans.iter().map(|plan| &plan.group_state);
    let numbers =
        states.map(|state| EntryId::first_at(state.now).millis().max(state.reset_generation + 1));
    numbers.max().unwrap_or_default()
}

/// Sends `proposal`, and resends it while it is unknown whether it arrived.
async fn send_proposal(client: &GroupClient, proposal: &Proposal) -> Result<Fenced<Committed>> {
    let (started_at, mut failure_count) = (Instant::now(), 0);
    loop {
        match client.store.commit_change(&client.group, proposal).await {
            Ok(reply) => return Ok(reply),
            Err(cause) if failure_count == 0 && !cause.may_have_run() => {
                return Err(client.wrap_error(cause));
            }
            Err(cause) if started_at.elapsed() > OUTAGE_TIMEOUT => {
                return Err(Error::SeekInDoubt { group: client.group.clone(), cause });
            }
            Err(_) => failure_count += 1,
        }
        tokio::time::sleep(Backoff::STORE.get_delay(failure_count)).await;
    }
}

//! What a command comes to in the current state of a group, or of each of its partitions.

use futures_util::future::try_join_all;

use super::client::GroupClient;
use crate::policy::seek::{
    ProgressSinceSeek, get_undo_position, protect_state, resolve_target, select_undone_seek,
};
use crate::store::{GroupState, StreamKind, clamp_target, describe_targets, views};
use crate::types::{
    Action, Change, EntryId, Epoch, Error, IdRange, Refusal, Result, Seek, SeekTarget, Token,
};

#[derive(Clone)]
pub(super) enum Command {
    Seek(Seek),
    /// A pause or a resume.
    Toggle(Action),
}

impl Command {
    pub fn get_member_token(&self) -> Option<&Token> {
        if let Self::Seek(seek) = self { seek.member_token.as_ref() } else { None }
    }

    /// The epoch from which planning needs the group's log.
    pub fn get_log_start(&self) -> Option<Epoch> {
        let is_undo =
            matches!(self, Self::Seek(seek) if !matches!(seek.target, SeekTarget::Position(_)));
        is_undo.then_some(Epoch(0))
    }
}

/// A change to one group or partition.
pub(super) struct Plan {
    pub client: GroupClient,
    pub group_state: GroupState,
    pub action: Action,
    /// The new cursor, before the store clamps it.
    pub target: EntryId,
    /// The new cursor, if the group stays as it is.
    pub cursor: EntryId,
    /// The seek that it reverts.
    pub undone: Option<Change>,
}

impl Plan {
    pub fn resets_projection(&self, command: &Command) -> bool {
        self.group_state.projection.is_some()
            && matches!(command, Command::Seek(seek) if !seek.is_internal)
    }
}

/// Plans `command` for the group, or for each partition that it changes. Hash slots cannot share an
/// atomic step, so this at least fails if any partition would refuse. `since` asks for the log.
pub(super) async fn plan_partitions(
    client: &GroupClient,
    command: &mut Command,
    since: Option<Epoch>,
) -> Result<Vec<Plan>> {
    let since = command.get_log_start().or(since);
    let (clients, states) = describe_partitions(client, command, since).await?;
    if let Command::Seek(seek) = command
        && let SeekTarget::Undo(epoch) = seek.target
    {
        let undone = select_undone_seek(&states, epoch)
            .ok_or_else(|| client.refuse(Refusal::NothingToUndo))?;
        seek.target = SeekTarget::UndoChange(undone.token.clone());
    }
    let mut partitions: Vec<_> = clients.into_iter().zip(states).collect();
    if let Command::Seek(Seek { target: SeekTarget::UndoChange(token), .. }) = command {
        partitions.retain(|(_, state)| state.find_change(token).is_some());
    }
    if partitions.is_empty() {
        return Err(client.refuse(Refusal::NothingToUndo));
    }
    let command = &*command;
    try_join_all(partitions.into_iter().map(|(client, state)| plan_change(client, state, command)))
        .await
}

async fn describe_partitions(
    client: &GroupClient,
    command: &Command,
    since: Option<Epoch>,
) -> Result<(Vec<GroupClient>, Vec<GroupState>)> {
    let targets = describe_targets(&*client.store, &client.group, since).await;
    let mut targets = targets.map_err(|cause| client.wrap_error(cause))?;
    let is_partitioned = targets.iter().any(|(group, _)| group.stream() != client.group.stream());
    match command {
        _ if targets.is_empty() => return Err(Error::NoSuchGroup(client.group.clone())),
        Command::Seek(seek) if is_partitioned && seek.targets_entry_id() => {
            return Err(client.refuse(Refusal::IdOnPartitions));
        }
        Command::Seek(_) => {}
        Command::Toggle(_) => targets.retain(|(group, _)| !group.is_registration()),
    }
    if targets.is_empty() {
        let fix =
            "it is a view with no live replica, and only running replicas can be paused or resumed";
        return Err(Error::Invalid(format!("{}: {fix}", client.group)));
    }
    Ok(targets
        .into_iter()
        .map(|(group, state)| (GroupClient { group, ..client.clone() }, state))
        .unzip())
}

/// The registrations of the views whose snapshots `command` discards, and how many those are. Fails
/// if such a view could not be rebuilt.
pub(super) async fn plan_view_resets(
    plans: &[Plan],
    command: &Command,
) -> Result<(Vec<GroupClient>, u64)> {
    let is_users_seek = matches!(command, Command::Seek(seek) if seek.member_token.is_none());
    let get_view = |Plan { client, group_state, .. }: &Plan| {
        let is_view = is_users_seek && (group_state.view || client.group.is_registration());
        let group = client.group.to_declared().filter(|_| is_view)?.to_registration();
        Some(GroupClient { group, ..client.clone() })
    };
    let mut clients: Vec<_> = plans.iter().filter_map(get_view).collect();
    clients.dedup_by(|a, b| a.group == b.group);
    let count_snapshots = async |client: &GroupClient| {
        let count = views::plan_reset(&*client.store, &client.group)
            .await
            .map_err(|cause| client.wrap_error(cause))?;
        count.ok_or_else(|| client.refuse(Refusal::HistoryMissing))
    };
    let count = try_join_all(clients.iter().map(count_snapshots)).await?.into_iter().sum::<usize>();
    Ok((clients, count as u64))
}

/// Plans `command`, whose undo has been resolved to a token, for one group in `group_state`.
pub(super) async fn plan_change(
    client: GroupClient,
    group_state: GroupState,
    command: &Command,
) -> Result<Plan> {
    let seek = match command {
        Command::Seek(seek) => seek,
        &Command::Toggle(action) => {
            let cursor = group_state.cursor;
            return Ok(Plan {
                client,
                group_state,
                action,
                target: EntryId::MAX,
                cursor,
                undone: None,
            });
        }
    };
    let (position, undone) = match &seek.target {
        SeekTarget::Position(position) => (*position, None),
        SeekTarget::UndoChange(token) if let Some(undone) = group_state.find_change(token) => (
            get_undo_position(undone, ProgressSinceSeek::new(undone, &group_state)),
            Some(undone.clone()),
        ),
        _ => return Err(client.refuse(Refusal::NothingToUndo)),
    };
    let target = resolve_target(position, &group_state).map_err(|reason| client.refuse(reason))?;
    if client.group.is_registration() && target != EntryId::ZERO {
        return Err(client.refuse(Refusal::WouldBreakView));
    }
    if let Some(member) =
        group_state.iter_live_members().find(|it| it.is_first_release && !seek.publishes_follow_ups)
    {
        return Err(client.refuse(Refusal::OutdatedMember(member.name.clone())));
    }
    if !seek.is_internal {
        protect_state(target, &group_state).map_err(|reason| client.refuse(reason))?;
    }
    let unread = IdRange { after: group_state.cursor, through: target };
    if position.forbids_skip() && !unread.is_empty() {
        let records = client
            .store
            .read_range(StreamKind::Stream(client.group.stream().into()), unread, 1)
            .await;
        if let Some(first) = records.map_err(|cause| client.wrap_error(cause))?.first() {
            return Err(client.refuse(Refusal::WouldSkip(first.id)));
        }
    }
    // Entries that instances have prefetched, or that arrive meanwhile, are not skipped either.
    let rewind_only = position.rewind_only || position.forbids_skip();
    let cursor = clamp_target(target, rewind_only, group_state.cursor, group_state.stream.last);
    let history = group_state
        .stream
        .get_history(IdRange { after: cursor, through: seek.range_end.unwrap_or(EntryId::MAX) });
    let action = Action::Seek { rewind_only, clear: seek.clear, history };
    Ok(Plan { client, group_state, action, target, cursor, undone })
}

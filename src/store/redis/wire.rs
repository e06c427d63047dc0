//! The JSON that scripts take and return.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use cuestream_actors::store::{
    Change, Consumer, CreateRequest, GroupState, INSTANCE_GROUP_LIFETIME, JoinReply, Member,
    MemberStatus, ProjectionKind, Proposal, RenewRequest, Retirement, StoreResult, StreamInfo,
    TOMBSTONE,
};
use cuestream_actors::{EntryId, Epoch, EpochToken, ReadSource, Token};
use serde::Deserialize;
use serde_json::{Value, json};

use super::replies::unreadable;

/// Marks a consumer's name as hexadecimal, because its bytes are not text.
const HEX_PREFIX: &str = "\u{fffd}0x";

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(1 << 46) as u64
}

/// A script's argument, from the fields of `parts`. Nulls are omitted, as they are truthy in Lua.
pub(super) fn encode_request<const N: usize>(parts: [Value; N]) -> String {
    let common = json!({ "tombstone": millis(TOMBSTONE) });
    let objects = parts.iter().chain([&common]).filter_map(Value::as_object);
    let fields = objects.flatten().filter(|(_, value)| !value.is_null());
    Value::Object(fields.map(|(name, value)| (name.clone(), value.clone())).collect()).to_string()
}

pub(super) fn format_read_source(read_source: ReadSource) -> &'static str {
    match read_source {
        ReadSource::Source => "source",
        ReadSource::Retry => "retry",
    }
}

fn get_lifetime(per_instance: bool) -> Option<u64> {
    per_instance.then(|| millis(INSTANCE_GROUP_LIFETIME))
}

pub(super) fn encode_creation(creation: &CreateRequest) -> Value {
    let CreateRequest { start, is_start_clamped, group_token, per_instance } = creation;
    json!({ "start": start, "is_start_clamped": is_start_clamped, "birth": group_token.0, "lifetime": get_lifetime(*per_instance) })
}

pub(super) fn encode_renewal(renewal: &RenewRequest) -> Value {
    json!({
        "member": renewal.member,
        "lease": millis(renewal.lease),
        "since": renewal.since,
        "bid": renewal.bid,
    "idle_in": renewal.idle_in,
        "healthy": renewal.is_healthy,
        "untracked_count": renewal.untracked_count,
        "defers_losses": renewal.defers_losses,
        "retained_from": renewal.retained_from,
        "lifetime": get_lifetime(renewal.per_instance),
    })
}

pub(super) fn encode_retirement(retirement: &Retirement, joining_member: &str) -> Value {
    let keep = |read_source| -> Vec<_> {
        retirement
            .keep
            .iter()
            .filter(|pending_key| pending_key.0 == read_source)
            .map(|pending_key| pending_key.1)
            .collect()
    };
    json!({
        "successor": retirement.select_successor(joining_member),
        "replaces": {
            "names": retirement.names,
            "token": retirement.epoch_token.token.0,
            "source": keep(ReadSource::Source),
            "retry": keep(ReadSource::Retry),
            "rest_unstarted": retirement.rest_unstarted,
            "strict": retirement.strict,
            "has_successor": retirement.has_successor,
        },
    })
}

pub(super) fn decode_consumer_name(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("{HEX_PREFIX}{}", hex::encode(bytes)), Into::into)
}

pub(super) fn encode_consumer_name(name: &str) -> Vec<u8> {
    let bytes = name.strip_prefix(HEX_PREFIX).and_then(|digits| hex::decode(digits).ok());
    bytes.unwrap_or_else(|| name.into())
}

#[derive(Deserialize)]
pub(super) struct WireGroupState {
    now: u64,
    cursor: EntryId,
    stream: WireStreamInfo,
    state: WireState,
    #[serde(default)]
    members: Vec<WireMember>,
    #[serde(default)]
    consumers: Vec<WireConsumer>,
    #[serde(default)]
    changes: Vec<WireChange>,
    #[serde(default)]
    kept: WireKept,
    entries_read: Option<u64>,
    lost: Option<u64>,
    #[serde(default)]
    has_unknown_loss: bool,
    delayed: u64,
    next_due: Option<u64>,
    due: u64,
    dead: u64,
    has_purged: bool,
    last_dead: Option<EntryId>,
}

#[derive(Deserialize)]
struct WireStreamInfo {
    first: Option<EntryId>,
    last: EntryId,
    length: u64,
    removed: Option<u64>,
    max_deleted: Option<EntryId>,
    trim_record: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct WireState {
    epoch: String,
    token: String,
    #[serde(rename = "birth")]
    group_token: String,
    paused: String,
    view: String,
    projection: Option<ProjectionKind>,
    reset: String,
    owner: Option<String>,
    skipped: Option<EntryId>,
    skipped_in: String,
    missed: String,
    start: Option<EntryId>,
    start_epoch: String,
    replay_end: EntryId,
    follow_ups: String,
    first: Option<EntryId>,
}

#[derive(Deserialize)]
struct WireMember {
    name: String,
    deadline: u64,
    confirmed: u64,
    batch: u64,
    #[serde(default)]
    view: bool,
    #[serde(default)]
    refuses_seeks: bool,
    #[serde(default)]
    healthy: bool,
    #[serde(default)]
    counts_acks: bool,
    idle_in: Option<u64>,
    left: Option<String>,
}

#[derive(Deserialize)]
struct WireConsumer {
    name: Bytes,
    retry: bool,
    pending: u64,
    oldest: Option<EntryId>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireKept {
    source: Vec<EntryId>,
    retry: Vec<EntryId>,
}

#[derive(Deserialize)]
pub(super) struct WireChange {
    epoch: u64,
    token: String,
    follows: String,
    action: String,
    from: EntryId,
    to: EntryId,
    at: String,
    by: String,
    members: String,
    #[serde(default, rename = "first-unacked")]
    first_unacked: String,
    replay: Option<String>,
    dropped: Option<EntryId>,
}

impl WireChange {
    pub fn decode(self) -> StoreResult<Change> {
        let follows =
            EpochToken { epoch: Epoch(self.epoch).previous(), token: Token(self.follows) };
        let action = serde_json::from_str(&self.action).map_err(unreadable)?;
        let proposal = Proposal::new(follows, Token(self.token), action, self.to, self.by);
        let at = UNIX_EPOCH + Duration::from_millis(self.at.parse().map_err(unreadable)?);
        let mut change = Change::new(proposal, self.from, at);
        change.members = self.members.split_whitespace().map(Into::into).collect();
        change.dropped = self.dropped;
        change.replay =
            serde_json::from_str(self.replay.as_deref().unwrap_or("{}")).map_err(unreadable)?;
        change.replay.first_unacked = self.first_unacked.parse().ok();
        Ok(change)
    }
}

impl WireGroupState {
    pub fn into_join_reply(mut self) -> StoreResult<JoinReply> {
        let WireKept { source, retry } = std::mem::take(&mut self.kept);
        let source = source.into_iter().map(|id| (ReadSource::Source, id));
        let kept = source.chain(retry.into_iter().map(|id| (ReadSource::Retry, id))).collect();
        Ok(JoinReply { group_state: self.decode()?, kept })
    }

    pub fn decode(self) -> StoreResult<GroupState> {
        let Self { now, state, stream, .. } = self;
        let epoch = |text: &str| text.parse().map(Epoch).map_err(unreadable);
        let member = |member: WireMember| Member {
            status: match member.left.as_deref() {
                _ if member.deadline > now => {
                    MemberStatus::Live(Duration::from_millis(member.deadline - now))
                }
                Some("returned") => MemberStatus::Returned,
                Some(_) => MemberStatus::Left,
                None => MemberStatus::Lapsed,
            },
            name: member.name,
            confirmed: Epoch(member.confirmed),
            last_batch: member.batch,
            view: member.view,
            refuses_seeks: member.refuses_seeks,
            is_healthy: member.healthy,
            idle_in: member.idle_in.map(Epoch),
            is_first_release: !member.counts_acks,
        };
        let consumer = |consumer: WireConsumer| Consumer {
            name: decode_consumer_name(&consumer.name),
            read_source: if consumer.retry { ReadSource::Retry } else { ReadSource::Source },
            pending: consumer.pending,
            oldest: consumer.oldest,
        };
        let first_has_changed = state.first.is_some_and(|first| Some(first) != stream.first);
        Ok(GroupState {
            now: UNIX_EPOCH + Duration::from_millis(now),
            epoch_token: EpochToken { epoch: epoch(&state.epoch)?, token: Token(state.token) },
            group_token: Token(state.group_token),
            paused: state.paused == "1",
            view: state.view == "1",
            projection: state.projection,
            reset_generation: state.reset.parse().unwrap_or(0),
            owner: state.owner,
            cursor: self.cursor,
            entries_read: self.entries_read,
            skipped: state.skipped.zip(epoch(&state.skipped_in).ok()),
            start: state.start.zip(epoch(&state.start_epoch).ok()),
            replay_end: state.replay_end,
            has_follow_ups: state.follow_ups == "1",
            stream: StreamInfo {
                first: stream.first,
                last: stream.last,
                length: stream.length,
                removed_count: stream.removed,
                max_deleted: stream.max_deleted,
                trimmed: stream
                    .removed
                    .map(|count| count > 0)
                    .or((first_has_changed || stream.trim_record.is_some()).then_some(true)),
            },
            members: self.members.into_iter().map(member).collect(),
            consumers: self.consumers.into_iter().map(consumer).collect(),
            delayed: self.delayed,
            next_due: self.next_due.map(Duration::from_millis),
            due: self.due,
            dead: self.dead,
            has_purged: self.has_purged,
            last_dead: self.last_dead.unwrap_or_default(),
            changes: self
                .changes
                .into_iter()
                .map(WireChange::decode)
                .collect::<StoreResult<_>>()?,
            lost: self.lost.unwrap_or(0),
            has_unknown_loss: self.has_unknown_loss,
            has_missed_entries: state.missed == "1",
        })
    }
}

//! Settlements, and the follow-ups that are written with them or before them.

use std::collections::BTreeMap;

use cuestream_actors::store::{Execution, Fenced, Settlement, StoreResult, UnappliedEntry};
use cuestream_actors::{Commands, EntryId, GroupId, OutgoingEntry, PendingKey, ReadSource};
use redis::{Pipeline, Value, cmd};

use super::commands::{Append, Id, MAX_IDS};
use super::replies::{self, fenced, typed};
use super::wire::millis;
use super::{RedisStore, scripts};
use crate::connection::hash_tag;
use crate::store::check_last_id;
use crate::store::user_commands::validate_commands;

/// MessagePack lists of strings. Lua's decoder has no binary type, and its strings need not be
/// UTF-8, so no MessagePack library writes this form.
struct ArgumentLists(Vec<u8>);

impl ArgumentLists {
    const ARRAY_32: u8 = 0xdd;
    const STR_8: u8 = 0xd9;
    const STR_32: u8 = 0xdb;

    /// Encodes one list for each item. `write` starts the list and adds its arguments.
    fn encode<I: ExactSizeIterator>(items: I, write: impl Fn(&mut Self, I::Item)) -> Vec<u8> {
        let mut lists = Self(Vec::new());
        lists.start_list(items.len());
        items.for_each(|item| write(&mut lists, item));
        lists.0
    }

    fn start_list(&mut self, length: usize) {
        self.0.push(Self::ARRAY_32);
        self.0.extend((length as u32).to_be_bytes());
    }

    fn push_count(&mut self, count: usize) {
        self.push(itoa::Buffer::new().format(count).as_bytes());
    }

    fn push(&mut self, argument: &[u8]) {
        match u8::try_from(argument.len()) {
            Ok(length) => self.0.extend([Self::STR_8, length]),
            Err(_) => {
                self.0.push(Self::STR_32);
                self.0.extend((argument.len() as u32).to_be_bytes());
            }
        }
        self.0.extend_from_slice(argument);
    }
}

fn encode_ids(ids: &[EntryId]) -> Vec<u8> {
    ArgumentLists::encode(ids.chunks(MAX_IDS), |lists, ids| {
        lists.start_list(ids.len());
        lists.0.reserve(20 * ids.len());
        ids.iter().for_each(|id| Id(*id).spell(|text| lists.push(text)));
    })
}

/// One list, in which each `XADD`'s arguments follow their count. A Lua table for each costs more.
fn encode_appends(appends: &[Append<'_>]) -> Vec<u8> {
    let mut list = ArgumentLists(Vec::new());
    list.start_list(appends.iter().map(|append| 1 + append.arguments()).sum());
    for append in appends {
        list.push_count(append.arguments());
        append.for_each_argument(|argument| list.push(argument));
    }
    list.0
}

/// Appends the entries as `execute.lua` names them, each followed by a space.
fn format_entries(entries: &[PendingKey], text: &mut Vec<u8>) {
    for (read_source, id) in entries {
        text.extend((*read_source == ReadSource::Retry).then_some(b'r'));
        Id(*id).spell(|id| text.extend_from_slice(id));
        text.push(b' ');
    }
}

fn parse_unapplied(reply: Value) -> StoreResult<Vec<UnappliedEntry>> {
    let parse = |(entry, cause): (Vec<u8>, Vec<u8>)| {
        let (read_source, id) = entry
            .strip_prefix(b"r")
            .map_or((ReadSource::Source, &*entry), |id| (ReadSource::Retry, id));
        Ok((
            (read_source, replies::id(id)?),
            (!cause.is_empty()).then(|| String::from_utf8_lossy(&cause).into()),
        ))
    };
    typed::<Vec<_>>(reply)?.into_iter().map(parse).collect()
}

impl RedisStore {
    pub(super) async fn send_settlement(
        &self,
        group: &GroupId,
        settlement: &Settlement,
    ) -> StoreResult<Fenced<Vec<UnappliedEntry>>> {
        let mut stream_keys = BTreeMap::new();
        let executed = settlement.executions.iter().flat_map(|it| &it.writes.follow_ups);
        for OutgoingEntry { stream, .. } in executed.chain(&settlement.follow_ups) {
            stream_keys.entry(&**stream).or_insert_with(|| self.keys.stream(stream));
        }
        let dead_key = self.keys.of_group(group, "dead");
        let mut appends = Vec::with_capacity(settlement.follow_ups.len() + settlement.dead.len());
        for OutgoingEntry { stream, fields, cap, .. } in &settlement.follow_ups {
            let key = &stream_keys[&**stream];
            appends.push(Append {
                key,
                cap: self.resolve_trim_limit(key, *cap).await,
                id: None,
                fields,
            });
        }
        appends.extend(settlement.dead.iter().map(|fields| Append {
            key: &dead_key,
            cap: None,
            id: None,
            fields,
        }));

        let delayed =
            ArgumentLists::encode(settlement.delayed.chunks(MAX_IDS / 2), |lists, chunk| {
                lists.start_list(2 * chunk.len());
                for (delay, copy) in chunk {
                    lists.push(itoa::Buffer::new().format(millis(*delay)).as_bytes());
                    lists.push(copy.packed());
                }
            });
        let dropped = ArgumentLists::encode(settlement.dropped.iter(), |lists, (epoch, id)| {
            lists.start_list(2);
            lists.push(itoa::Buffer::new().format(epoch.0).as_bytes());
            Id(*id).spell(|text| lists.push(text));
        });

        let mut keys = self.keys.list_script_keys(group);
        keys.push(self.keys.of_group(group, "failures"));
        keys.extend(stream_keys.values().cloned());
        keys.extend((!settlement.dead.is_empty()).then(|| dead_key.clone()));
        let mut dead_entries = Vec::new();
        format_entries(&settlement.dead_keys, &mut dead_entries);
        let Settlement { member, token, batch, after, confirms, acks, retry_acks, .. } = settlement;
        let call = scripts::SETTLE.call(&keys).arg(group.name()).arg(member).arg(&token.0);
        let call = call.arg(batch).arg(after).arg(confirms.0);
        let call = call.arg(encode_appends(&appends)).arg(delayed).arg(dropped);
        let call = call.arg(encode_ids(acks)).arg(encode_ids(retry_acks));
        let call = call
            .arg(self.encode_executions(&settlement.executions, &stream_keys).await)
            .arg(dead_entries);
        let call = call.arg(settlement.stops_at_failure).arg(settlement.has_follow_ups);
        fenced(call.send(&self.connector).await?, parse_unapplied)
    }

    /// The list that `execute.lua` takes, in which a follow-up is one more command.
    async fn encode_executions(
        &self,
        executions: &[Execution],
        stream_keys: &BTreeMap<&str, String>,
    ) -> Vec<u8> {
        if executions.is_empty() {
            return Vec::new();
        }
        let (mut items, mut item_count, mut text) = (ArgumentLists(Vec::new()), 0, Vec::new());
        for Execution { entries, writes } in executions {
            text.clear();
            format_entries(entries, &mut text);
            items.push(&text);
            let commands = || writes.commands.iter().flat_map(Commands::iter);
            items.push_count(commands().count() + writes.follow_ups.len());
            item_count += 2;
            for command in commands() {
                items.push_count(command.len());
                item_count += 1 + command.len();
                self.keys.apply_namespace(command, |argument| items.push(argument));
            }
            for OutgoingEntry { stream, fields, cap, .. } in &writes.follow_ups {
                let key = &stream_keys[&**stream];
                let append =
                    Append { key, cap: self.resolve_trim_limit(key, *cap).await, id: None, fields };
                items.push_count(1 + append.arguments());
                items.push(b"XADD");
                item_count += 2 + append.arguments();
                append.for_each_argument(|argument| items.push(argument));
            }
        }
        let mut list = ArgumentLists(Vec::with_capacity(5 + items.0.len()));
        list.start_list(item_count);
        list.0.extend(items.0);
        list.0
    }

    pub(super) fn check_commands(
        &self,
        group: &GroupId,
        commands: &Commands,
    ) -> Result<(), String> {
        let stream = self.keys.stream(group.stream());
        validate_commands(commands, |key| match String::from_utf8_lossy(key) {
            key if self.connector.same_slot(&key, &stream) => Ok(()),
            key => Err(format!(
                "has the key {key:?}, which is outside the stream's hash slot and cannot be atomic with the ack; \
                 begin the key with the hash tag {{{}}}",
                hash_tag(&stream)
            )),
        })
    }

    /// One read detects a key of another type, a key that the ACL forbids, and an exhausted stream.
    pub(super) async fn check_appendable(&self, stream: &str) -> StoreResult<()> {
        let key = self.keys.stream(stream);
        let mut command = cmd("XRANGE");
        command.arg(&key).arg(Id(EntryId::MAX)).arg(Id(EntryId::MAX));
        let last_entry: Vec<Value> = typed(self.bulk.send(&key, &command).await?)?;
        check_last_id(stream, !last_entry.is_empty())
    }

    pub(super) async fn send_follow_ups(
        &self,
        stream: &str,
        entries: &[OutgoingEntry],
    ) -> StoreResult<()> {
        let (key, mut pipeline) = (&self.keys.stream(stream), Pipeline::new());
        for OutgoingEntry { fields, cap, .. } in entries {
            let cap = self.resolve_trim_limit(key, *cap).await;
            pipeline.add_command(Append { key, cap, id: None, fields }.command());
        }
        let replies = self.bulk.send_all(key, &pipeline).await?;
        Ok(replies.into_iter().try_for_each(|reply| reply.map(drop))?)
    }
}

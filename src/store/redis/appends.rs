//! Appending entries, and waiting for replicas.

use std::time::Duration;

use cuestream_actors::store::StoreResult;
use cuestream_actors::{EntryId, StoreError, TrimLimit};
use redis::{Pipeline, Value};

use super::commands::Append;
use super::{RedisStore, Replication, replies};
use crate::connection::{
    CommandEncoder, Connector, EncodedCommands, Failure, ReplicaWait, Reply, ReplyFormat,
};
use crate::store::NewEntry;

/// Roughly the bytes of an `XADD` other than its key and fields.
const APPEND_OVERHEAD: usize = 48;

impl RedisStore {
    /// Converts an `Age` to an id by the clock of the server that holds `key`. Returns `None`, so
    /// that nothing is trimmed, if that clock is unknown.
    pub(super) async fn resolve_trim_limit(
        &self,
        key: &str,
        limit: Option<TrimLimit>,
    ) -> Option<TrimLimit> {
        let Some(TrimLimit::Age(_)) = limit else { return limit };
        resolve_age(limit, self.bulk.get_server_time(key).await.ok().flatten())
    }

    /// Returns a result for each of `entries`.
    pub(super) async fn send_appends(
        &self,
        stream: &str,
        entries: &[NewEntry],
    ) -> Vec<StoreResult<EntryId>> {
        let key = &self.keys.stream(stream);
        let results = self.append_to_key(key, entries).await;
        results.unwrap_or_else(|failure| vec![Err(failure.into()); entries.len()])
    }

    async fn append_to_key(
        &self,
        key: &str,
        entries: &[NewEntry],
    ) -> Result<Vec<StoreResult<EntryId>>, Failure> {
        let trims_by_age = entries.iter().any(|entry| matches!(entry.cap, Some(TrimLimit::Age(_))));
        let server_time = match trims_by_age {
            true => self.bulk.get_server_time(key).await.map_err(Failure::mark_unsent)?,
            false => None,
        };
        let commands = encode_appends(key, entries, server_time);
        let replies = self.bulk.send_encoded(key, &commands, self.get_replica_wait()).await?;
        if trims_by_age {
            let ids = entries.iter().zip(&replies.results).filter_map(|pair| match pair {
                (NewEntry { id: None, .. }, Ok(Reply::Id(id))) => Some(*id),
                _ => None,
            });
            // Only an id with sequence number zero shows the time exactly.
            if let Some(id) = ids.max_by_key(|id| (id.sequence() == 0, *id)) {
                self.bulk.record_generated_id(key, id);
            }
        }
        let shortfall = self.describe_shortfall(replies.replica_count);
        let extract_id = |result: Result<Reply, Failure>| match (result?, &shortfall) {
            (Reply::Id(id), None) => Ok(id),
            (Reply::Id(id), Some(shortfall)) => {
                Err(StoreError::Interrupted(format!("{id} was written, but {shortfall}").into()))
            }
            _ => Err(replies::unreadable("expected an entry id")),
        };
        Ok(replies.results.into_iter().map(extract_id).collect())
    }

    /// Sends writes, and waits for replicas if that is configured. Also returns a message if too
    /// few of them acknowledged.
    pub(super) async fn send_writes(
        &self,
        connector: &Connector,
        key: &str,
        writes: &Pipeline,
    ) -> Result<(Vec<Result<Value, Failure>>, Option<String>), Failure> {
        let commands = EncodedCommands::from_pipeline(writes);
        let replies = connector.send_encoded(key, &commands, self.get_replica_wait()).await?;
        let shortfall = self.describe_shortfall(replies.replica_count);
        Ok((replies.into_values(), shortfall))
    }

    pub(super) fn get_replica_wait(&self) -> Option<ReplicaWait> {
        let Replication { replicas, wait } = self.replication?;
        Some(ReplicaWait { replica_count: replicas, timeout: wait })
    }

    fn describe_shortfall(&self, replica_count: usize) -> Option<String> {
        let Replication { replicas, wait } = self.replication?;
        (replica_count < replicas).then(|| {
            format!(
                "only {replica_count} of {replicas} replicas acknowledged it within {wait:?}, so a \
                 failover may lose it"
            )
        })
    }
}

fn encode_appends(
    key: &str,
    entries: &[NewEntry],
    server_time: Option<Duration>,
) -> EncodedCommands {
    let sizes =
        entries.iter().map(|entry| APPEND_OVERHEAD + key.len() + entry.fields.packed().len());
    let mut encoder = CommandEncoder::with_capacity(entries.len(), sizes.sum());
    let mut previous = None;
    for NewEntry { id, fields, cap } in entries {
        let append = Append { key, cap: resolve_age(*cap, server_time), id: *id, fields };
        let options = (append.arguments(), append.cap, append.id);
        match &previous {
            // Most commands of a batch differ only in their fields.
            Some((same, prefix)) if *same == options => encoder.start_with_prefix(prefix),
            _ => {
                encoder.start_command("XADD", options.0);
                append.for_each_option(|argument| encoder.push_argument(argument));
                previous = Some((options, encoder.get_prefix()));
            }
        }
        append.for_each_field_item(|item| encoder.push_argument(item));
    }
    encoder.finish(ReplyFormat::Id)
}

fn resolve_age(limit: Option<TrimLimit>, server_time: Option<Duration>) -> Option<TrimLimit> {
    let Some(TrimLimit::Age(age)) = limit else { return limit };
    let millis = u64::try_from(server_time?.checked_sub(age)?.as_millis()).ok()?;
    Some(TrimLimit::Since(EntryId::new(millis, 0)))
}

//! Looks up streams and groups by name, without creating them.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use cuestream::{Error, Group, GroupInfo, RedisBroker, redis};
use cuestream_actors::partition;

use crate::error::{CliResult, ExitStatus};
use crate::output;

#[derive(clap::Args)]
pub struct GroupName {
    /// The stream's key; for a partitioned stream, without a partition index
    pub stream: String,
    /// The group's name
    pub group: String,
}

impl GroupName {
    /// The group and its state. The lag may be unknown.
    pub async fn find(&self, broker: &RedisBroker) -> CliResult<(Group, GroupInfo)> {
        let Self { stream, group: name } = self;
        let group = broker.group(stream, name);
        match group.info_within(0).await {
            Err(Error::NoSuchGroup(_)) => {
                let others = broker.stream(stream).groups().await?;
                let others = match &others[..others.len().min(20)] {
                    [] => "it has none".into(),
                    others => format!("it has {others:?}"),
                };
                Err(ExitStatus::NotFound
                    .with_message(format!("stream {stream:?} has no group {name:?}; {others}")))
            }
            info => Ok((group, info?)),
        }
    }
}

/// The `named` streams, or all if it is empty. Partitions are listed under their stream's key.
pub async fn list_streams(broker: &RedisBroker, named: &[String]) -> CliResult<Vec<String>> {
    if !named.is_empty() {
        return Ok(named.to_vec());
    }
    let (keys, mut counts, mut streams) =
        (broker.streams().await?, HashMap::new(), BTreeSet::new());
    for key in &keys {
        let mut name = key.as_str();
        if let Some((whole, index)) = parse_partition_key(key) {
            if !counts.contains_key(whole) {
                counts.insert(whole, broker.stream(whole).partitions().await?);
            }
            if counts[whole].is_some_and(|count| index < count) {
                name = whole;
            }
        }
        streams.insert(name.to_owned());
    }
    Ok(streams.into_iter().collect())
}

/// The stream and the partition index, if `key` has the form of a partition's key.
pub fn parse_partition_key(key: &str) -> Option<(&str, u32)> {
    // The library defines the format. This only looks for arguments that reproduce `key`.
    let (stream, index) = key.rsplit_once(|character: char| !character.is_ascii_digit())?;
    let index = index.parse().ok()?;
    (partition::key(stream, index) == key).then_some((stream, index))
}

/// The groups of these streams. A missing stream is an error only if it was `named`.
pub async fn list_groups(
    broker: &RedisBroker,
    streams: &[String],
    named: bool,
) -> CliResult<Vec<Group>> {
    let mut groups = Vec::new();
    for stream in streams {
        match broker.stream(stream).groups().await {
            Err(Error::NoSuchStream(_)) if !named => {}
            names => groups.extend(names?.iter().map(|name| broker.group(stream, name))),
        }
    }
    Ok(groups)
}

/// The state of `group`, or `None` if it was deleted after it was listed.
pub async fn describe_group(group: &Group, count_up_to: u64) -> CliResult<Option<GroupInfo>> {
    match group.info_within(count_up_to).await {
        Err(Error::NoSuchGroup(_)) => Ok(None),
        info => Ok(Some(info?)),
    }
}

/// The time on the server that holds `stream`. Ids use that clock, which may differ from the local
/// one.
pub async fn fetch_server_time(broker: &RedisBroker, stream: &str) -> CliResult<SystemTime> {
    // A script can be routed by its key, and TIME has no key.
    let (script, mut pool) = (redis::Script::new("return redis.call('TIME')"), broker.pool());
    let time = script.key(stream).invoke_async(&mut pool).await;
    let (seconds, micros) = time
        .map_err(|error| ExitStatus::Failed.caused_by("cannot read the server's clock", &error))?;
    Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds) + Duration::from_micros(micros))
}

/// Warns about consumers that ignore seeks and pauses, and returns their names.
pub fn warn_about_foreign_consumers(info: &GroupInfo) -> Vec<&str> {
    let foreign = info.consumers.iter().filter(|consumer| consumer.foreign);
    let names: Vec<_> = foreign.map(|consumer| consumer.name.as_str()).collect();
    if !names.is_empty() {
        output::print_warning(format!(
            "the consumers {names:?} belong to another library, or use another --key-prefix. They \
             ignore a pause, and after a seek they still process what they have read"
        ));
    }
    names
}

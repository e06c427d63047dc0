//! Trimming a stream, as far as its groups allow.

use std::collections::HashMap;

use cuestream_actors::store::{
    Fenced, Hold, INSTANCE_GROUP_LIFETIME, StoreResult, TrimReply, TrimRequest,
};
use cuestream_actors::{EntryId, GroupId};
use redis::Value;
use serde::Deserialize;
use serde_json::json;

use super::replies::{self, fenced, typed};
use super::{RedisStore, scripts, wire};

/// How many entries one `XTRIM` removes, so that it never blocks the server for long.
const TRIM_BATCH_SIZE: u64 = 10_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireTrimReply {
    removed_count: u64,
    last: EntryId,
    holds: Vec<WireHold>,
}

#[derive(Deserialize)]
struct WireHold {
    group: String,
    from: EntryId,
    is_view: bool,
}

impl RedisStore {
    pub(super) async fn fetch_groups(&self, stream: &str) -> StoreResult<Vec<GroupId>> {
        let Some(reply) = self.send_xinfo("GROUPS", stream).await? else { return Ok(Vec::new()) };
        let rows: Vec<HashMap<String, Value>> = typed(reply)?;
        let name =
            |mut row: HashMap<_, _>| typed::<String>(row.remove("name").unwrap_or(Value::Nil));
        rows.into_iter().map(|row| Ok(GroupId::new(stream, &name(row)?))).collect()
    }

    pub(super) async fn send_trim(
        &self,
        stream: &str,
        request: &TrimRequest,
    ) -> StoreResult<TrimReply> {
        loop {
            let groups = match !request.ignores_groups {
                true => self.fetch_groups(stream).await?,
                false => Vec::new(),
            };
            let mut keys = vec![self.keys.stream(stream)];
            keys.extend(
                ["instances", "trimmed", "absent"].map(|part| self.keys.of_stream(stream, part)),
            );
            for group in &groups {
                keys.extend(["state", "members"].map(|part| self.keys.of_group(group, part)));
            }
            let arguments = wire::encode_request([json!({
                "groups": Vec::from_iter(groups.iter().map(GroupId::name)),
                "keep_from": request.keep_from,
                "min_entries": request.min_entries,
                "min_age": request.min_age.map(wire::millis),
                "ignores_groups": request.ignores_groups,
                "limit": TRIM_BATCH_SIZE,
                "instance_lifetime": wire::millis(INSTANCE_GROUP_LIFETIME),
            })]);
            let reply = scripts::TRIM.call(&keys).arg(arguments).send(&self.bulk).await?;
            if let Fenced::Done(WireTrimReply { removed_count, last, holds }) =
                fenced(reply, replies::json)?
            {
                let holds = holds.into_iter().map(|WireHold { group, from, is_view }| {
                    let group = GroupId::new(stream, &group);
                    Hold { from, is_view: is_view || group.is_registration(), group }
                });
                return Ok(TrimReply { removed_count, last, holds: holds.collect() });
            }
        }
    }
}

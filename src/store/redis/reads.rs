//! Reading entries without a consumer group.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cuestream_actors::store::scan::MAX_READ_BYTES;
use cuestream_actors::store::{IdRange, StoreResult};
use cuestream_actors::{EntryId, Record};
use redis::cmd;

use super::commands::{Id, build_range};
use super::{RedisStore, replies, wire};
use crate::connection::{CommandEncoder, Dedicated, EntryLimits, Reply, ReplyFormat};
use crate::store::Tail;

const TAIL_BLOCK_TIME: Duration = Duration::from_secs(2);

impl RedisStore {
    /// Returns up to `limit` records, and at least one unless `id_range` has none.
    pub(super) async fn read_records(
        &self,
        key: &str,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Record>> {
        let command = build_range(key, id_range.after.next(), id_range.through, limit);
        let format = ReplyFormat::Range(EntryLimits::new(limit, MAX_READ_BYTES));
        extract_loaded_records(self.bulk.send_with_format(key, &command, format).await?)
    }

    pub(super) async fn connect_tail(&self, stream: &str) -> StoreResult<Box<dyn Tail>> {
        let key = self.keys.stream(stream);
        Ok(Box::new(RedisTail { connection: self.bulk.dedicated(&key).await?, key }))
    }

    /// The entries with these ascending `ids` that still exist. Once they have `max_bytes`, later
    /// ones are returned with empty fields.
    pub(super) async fn fetch(
        &self,
        key: &str,
        ids: &[EntryId],
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let Some((first, last)) = ids.first().zip(ids.last()) else { return Ok(Vec::new()) };
        let mut limits = EntryLimits::new(ids.len(), max_bytes);
        limits.selected_ids = Some(Arc::from(ids));

        // One range has them all, unless other entries lie between them.
        let command = build_range(key, *first, *last, ids.len());
        let format = ReplyFormat::Range(limits.clone());
        let reply = self.connector.send_with_format(key, &command, format).await?;
        let mut records = replies::extract_records(reply)?;
        let range_end = records.get(ids.len() - 1).map_or(*last, |record| record.id);
        records.retain(|record| ids.binary_search(&record.id).is_ok());
        if range_end < *last {
            records.iter().for_each(|record| limits.deduct_fields(&record.fields));
            let mut encoder = CommandEncoder::with_capacity(ids.len(), 0);
            for id in ids.iter().filter(|id| **id > range_end) {
                encoder.push_command(&build_range(key, *id, *id, 1));
            }
            let commands = encoder.finish(ReplyFormat::Range(limits));
            for result in self.connector.send_encoded(key, &commands, None).await?.results {
                records.extend(replies::extract_records(result?)?);
            }
        }
        Ok(records)
    }
}

/// Omits the records whose fields were discarded. The caller's next read returns them.
fn extract_loaded_records(reply: Reply) -> StoreResult<Vec<Record>> {
    let mut records = replies::extract_records(reply)?;
    records.retain(|record| !record.fields.packed().is_empty());
    Ok(records)
}

struct RedisTail {
    connection: Dedicated,
    key: String,
}

#[async_trait]
impl Tail for RedisTail {
    async fn after(&self, id: EntryId, limit: usize) -> StoreResult<Vec<Record>> {
        let mut read = cmd("XREAD");
        read.arg("COUNT").arg(limit).arg("BLOCK").arg(wire::millis(TAIL_BLOCK_TIME));
        read.arg("STREAMS").arg(&self.key).arg(Id(id));
        let format = ReplyFormat::Streams(EntryLimits::new(limit, MAX_READ_BYTES));
        let reply = self.connection.send_with_format(&read, format, TAIL_BLOCK_TIME).await?;
        extract_loaded_records(reply)
    }
}

#[cfg(test)]
mod tests {
    use cuestream_actors::GroupId;
    use cuestream_actors::store::{ReadRequest, StreamReader};
    use fixture::Server;

    use super::*;
    use crate::connection::{Connector, Endpoint, Topology};
    use crate::store::redis::Keys;
    use crate::store::redis::reader::RedisReader;

    /// A store for each protocol version.
    fn create_stores(server: &Server) -> [Arc<RedisStore>; 2] {
        ["resp2", "resp3"].map(|protocol| {
            let url = format!("{}?protocol={protocol}", server.url());
            let keys = Keys { prefix: "test".into(), namespace: String::new() };
            let connector = Connector::new(Endpoint::new(Topology::Standalone(url)));
            Arc::new(RedisStore::new(connector, keys, None))
        })
    }

    /// Appends the ids `1-0` to `count-0`, with packed fields of 100 bytes each.
    fn append_entries(server: &Server, key: &str, count: u64) {
        for millis in 1..=count {
            server.query::<()>(&["XADD", key, &format!("{millis}-0"), "f", &"x".repeat(91)]);
        }
    }

    fn list_sizes(records: &[Record]) -> Vec<(u64, usize)> {
        records.iter().map(|record| (record.id.millis(), record.fields.packed().len())).collect()
    }

    #[tokio::test]
    async fn fetch_spends_its_byte_budget_only_on_the_requested_ids() {
        let server = Server::start();
        append_entries(&server, "s", 9);
        server.query::<()>(&["XDEL", "s", "1-0"]);
        let ids = [1, 3, 7, 8, 9].map(|millis| EntryId::new(millis, 0));
        for store in create_stores(&server) {
            let fetch =
                async |max_bytes| list_sizes(&store.fetch("s", &ids, max_bytes).await.unwrap());
            assert_eq!(fetch(0).await, [(3, 100), (7, 0), (8, 0), (9, 0)]);
            assert_eq!(fetch(200).await, [(3, 100), (7, 100), (8, 0), (9, 0)]);
            assert_eq!(fetch(usize::MAX).await, [(3, 100), (7, 100), (8, 100), (9, 100)]);
        }
    }

    #[tokio::test]
    async fn a_group_read_shares_its_byte_budget_between_retries_and_source_entries() {
        let server = Server::start();
        for store in create_stores(&server) {
            let group = GroupId::new("s", "g");
            let [wake, retry] = ["wake-m", "retry"].map(|part| store.keys.of_group(&group, part));
            server.query::<()>(&["FLUSHALL"]);
            server.query::<()>(&["XADD", &wake, "1-0", "epoch", "7"]);
            append_entries(&server, &retry, 1);
            append_entries(&server, "s", 3);
            for key in [&wake, &retry, "s"] {
                server.query::<()>(&["XGROUP", "CREATE", key, "g", "0"]);
            }
            let request = ReadRequest { max_bytes: 101, ..ReadRequest::new(10) };
            let page = RedisReader::new(store, &group, "m").read(request).await.unwrap();
            assert_eq!(page.wake.unwrap().epoch.0, 7);
            assert_eq!(list_sizes(&page.retries), [(1, 100)]);
            assert_eq!(list_sizes(&page.source), [(1, 100), (2, 0), (3, 0)]);
        }
    }
}

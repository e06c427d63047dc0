//! A member's own connections for blocking reads.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use cuestream_actors::store::{Page, ReadRequest, StoreResult, StreamReader, Wake};
use cuestream_actors::{EntryId, Epoch, GroupId, Record};
use redis::{Cmd, cmd};
use tokio::sync::Mutex;
use tokio::task::unconstrained;

use super::commands::Id;
use super::{RedisStore, replies, wire};
use crate::connection::{Dedicated, EntryLimits, Reply, ReplyFormat, StreamRecords};

/// A connection that was unused for this long may have been closed by the server's `timeout`.
const STALE_AFTER: Duration = Duration::from_secs(1);

/// Indexes into `RedisReader::keys`.
const WAKE: usize = 0;
const RETRY: usize = 1;
const SOURCE: usize = 2;

pub(super) struct RedisReader {
    store: Arc<RedisStore>,
    group: GroupId,
    member: String,
    /// The wake, retry and source streams.
    keys: [Arc<str>; 3],
    reading: LazyConnection,
    listening: LazyConnection,
}

/// A connection that opens on first use, with the time of its last reply if it is idle.
#[derive(Default)]
struct LazyConnection(Mutex<Option<(Dedicated, Option<Instant>)>>);

impl RedisReader {
    pub fn new(store: Arc<RedisStore>, group: &GroupId, member: &str) -> Self {
        let names = &store.keys;
        let wake = names.of_group(group, &format!("wake-{member}"));
        let keys =
            [wake, names.of_group(group, "retry"), names.stream(group.stream())].map(Arc::from);
        let (reading, listening) = Default::default();
        Self { store, group: group.clone(), member: member.into(), keys, reading, listening }
    }

    /// Commands are sent in the order in which their futures are first polled.
    async fn send_read(
        &self,
        lazy: &LazyConnection,
        command: &Cmd,
        limits: EntryLimits,
        block: Duration,
    ) -> StoreResult<Reply> {
        let mut slot = unconstrained(lazy.0.lock()).await;
        let is_stale = |connection: &Dedicated, since: Instant| {
            since.elapsed() > STALE_AFTER && !connection.is_open()
        };
        let connection = match slot.take() {
            Some((open, idle)) if !idle.is_some_and(|since| is_stale(&open, since)) => open,
            _ => self.store.connector.dedicated(&self.keys[SOURCE]).await?,
        };
        *slot = Some((connection.clone(), None));
        let mut reply =
            pin!(connection.send_with_format(command, ReplyFormat::Streams(limits), block));
        let first_poll = futures_util::poll!(&mut reply);
        drop(slot);
        let reply = if let Poll::Ready(reply) = first_poll { reply } else { reply.await };
        if let Ok(Some((_, idle))) = lazy.0.try_lock().as_deref_mut() {
            *idle = Some(Instant::now());
        }
        Ok(reply?)
    }
}

fn parse_last_wake(records: &[Record]) -> StoreResult<Option<Wake>> {
    let Some(last) = records.last() else { return Ok(None) };
    let epoch = last.fields.get(b"epoch").and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    let epoch = epoch.ok_or_else(|| replies::unreadable("a wake entry has no epoch"))?;
    Ok(Some(Wake { id: last.id, epoch: Epoch(epoch) }))
}

#[async_trait(?Send)]
impl StreamReader for RedisReader {
    async fn read(&self, request: ReadRequest) -> StoreResult<Page> {
        let ReadRequest { count, block, max_bytes, includes_source, no_ack } = request;
        let mut read = cmd("XREADGROUP");
        read.arg("GROUP").arg(self.group.name()).arg(&self.member).arg("COUNT").arg(count);
        if let Some(block) = block {
            read.arg("BLOCK").arg(wire::millis(block));
        }
        let indexes: &[usize] = match (no_ack, includes_source) {
            (true, _) => &[WAKE, SOURCE],
            (false, true) => &[WAKE, RETRY, SOURCE],
            (false, false) => &[WAKE, RETRY],
        };
        read.arg(no_ack.then_some("NOACK")).arg("STREAMS");
        for index in indexes {
            read.arg(&*self.keys[*index]);
        }
        read.arg(&[">"; 3][..indexes.len()]);
        let mut limits = EntryLimits::new(count, max_bytes);
        limits.exempt_key = Some(self.keys[WAKE].clone());
        let reply = self.send_read(&self.reading, &read, limits, block.unwrap_or_default()).await?;
        let mut page = Page::default();
        for StreamRecords { key, records } in replies::extract_streams(reply)? {
            match self.keys.iter().position(|known| known.as_bytes() == key) {
                Some(WAKE) => page.wake = parse_last_wake(&records)?,
                Some(RETRY) => page.retries = records,
                _ => page.source = records,
            }
        }
        Ok(page)
    }

    async fn listen(&self, after: EntryId, block: Duration) -> StoreResult<Option<Wake>> {
        let mut read = cmd("XREAD");
        read.arg("BLOCK").arg(wire::millis(block));
        read.arg("STREAMS").arg(&*self.keys[WAKE]).arg(Id(after));
        let limits = EntryLimits::new(usize::MAX, usize::MAX);
        let reply = self.send_read(&self.listening, &read, limits, block).await?;
        parse_last_wake(&replies::extract_records(reply)?)
    }
}

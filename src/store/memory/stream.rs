//! A stream and a group's read state in it, as Redis stores them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::time::{Instant, SystemTime};

use cuestream_actors::store::{IdRange, StoreResult, StreamInfo};
use cuestream_actors::{EntryId, Fields, Record, StoreError, TrimLimit};

#[derive(Debug, Default)]
pub(super) struct Stream {
    pub entries: BTreeMap<EntryId, Fields>,
    pub last: EntryId,
    added: u64,
    max_deleted: EntryId,
}

impl Stream {
    pub fn push(&mut self, fields: Fields) -> EntryId {
        self.last = EntryId::first_at(SystemTime::now()).max(self.last.next());
        self.insert(self.last, fields)
    }

    pub fn push_with_id(&mut self, id: EntryId, fields: Fields) -> StoreResult<EntryId> {
        if id <= self.last {
            let text =
                format!("the id {id} is equal or smaller than the stream's last, {}", self.last);
            return Err(StoreError::Refused(text.into()));
        }
        Ok(self.insert(id, fields))
    }

    fn insert(&mut self, id: EntryId, fields: Fields) -> EntryId {
        (self.last, self.added) = (id, self.added + 1);
        self.entries.insert(id, fields);
        id
    }

    /// Removes one entry, as `XDEL` does. Returns whether it existed.
    pub fn delete(&mut self, id: EntryId) -> bool {
        let existed = self.entries.remove(&id).is_some();
        if existed {
            self.max_deleted = self.max_deleted.max(id);
        }
        existed
    }

    /// Removes the oldest entries beyond `cap`, and returns their ids.
    pub fn trim(&mut self, cap: TrimLimit) -> Vec<EntryId> {
        let mut removed = Vec::new();
        let now = SystemTime::now();
        while let Some((&first, _)) = self.entries.first_key_value() {
            match cap {
                TrimLimit::Length(length) if self.entries.len() as u64 > length => {}
                TrimLimit::Since(id) if first < id => {}
                TrimLimit::Age(age)
                    if now.checked_sub(age).is_some_and(|time| first < EntryId::first_at(time)) => {
                }
                _ => break,
            }
            self.entries.pop_first();
            removed.push(first);
        }
        removed
    }

    pub fn range(&self, id_range: IdRange) -> impl Iterator<Item = Record> {
        iter_range(&self.entries, id_range)
            .map(|(id, fields)| Record { id: *id, fields: fields.clone() })
    }

    pub fn describe(&self) -> StreamInfo {
        let length = self.entries.len() as u64;
        let first = self.entries.keys().next().copied();
        StreamInfo {
            first,
            last: self.last,
            length,
            trimmed: Some(self.added > length),
            removed_count: Some(self.added - length),
            max_deleted: Some(self.max_deleted),
        }
    }
}

pub(super) fn iter_range<T>(
    map: &BTreeMap<EntryId, T>,
    id_range: IdRange,
) -> impl Iterator<Item = (&EntryId, &T)> {
    map.range((Excluded(id_range.after), Included(id_range.through.max(id_range.after))))
}

/// A group's cursor and pending list in one stream.
#[derive(Debug, Default)]
pub(super) struct ReadState {
    pub cursor: EntryId,
    pub pending: BTreeMap<EntryId, PendingRecord>,
}

#[derive(Debug)]
pub(super) struct PendingRecord {
    pub consumer: String,
    pub delivered_at: Instant,
    pub deliveries: u32,
}

impl ReadState {
    /// With no `consumer`, the records do not become pending.
    pub fn read(&mut self, stream: &Stream, consumer: Option<&str>, count: usize) -> Vec<Record> {
        let records: Vec<_> =
            stream.range(IdRange { after: self.cursor, ..IdRange::ALL }).take(count).collect();
        for record in &records {
            self.cursor = record.id;
            if let Some(consumer) = consumer {
                self.assign(record.id, consumer, 1);
            }
        }
        records
    }

    pub fn assign(&mut self, id: EntryId, consumer: &str, deliveries: u32) {
        self.pending.insert(
            id,
            PendingRecord { consumer: consumer.into(), delivered_at: Instant::now(), deliveries },
        );
    }

    pub fn iter_pending(&self, consumer: &str) -> impl Iterator<Item = (EntryId, &PendingRecord)> {
        let pending = self.pending.iter().filter(move |(_, pending)| pending.consumer == consumer);
        pending.map(|(id, pending)| (*id, pending))
    }
}

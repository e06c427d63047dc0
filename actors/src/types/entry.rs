//! Entries as the store holds them and as handlers get them.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;

use crate::types::{EntryCopy, EntryId, Epoch, Fields, GroupId, RedisGroupPosition};

/// Which of a group's two streams an entry is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReadSource {
    /// The stream that was subscribed to.
    Source,
    /// The group's own stream of retries.
    Retry,
}

/// One element of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its id in that stream.
    pub id: EntryId,
    /// Its fields.
    pub fields: Fields,
}

/// Where a record is pending.
pub type PendingKey = (ReadSource, EntryId);

/// A record that has been read for delivery. It is moved many times, so it only points into its page.
#[derive(Clone)]
pub struct Entry {
    page: Arc<Vec<EntryData>>,
    index: u16,
    /// Whether it waits outside the prefetch window.
    pub(crate) is_parked: bool,
    /// Whether it had been handled before a seek brought it back. Set when a delivery starts.
    pub is_replay: bool,
    /// How many attempts have failed.
    pub failures: u32,
}

impl Entry {
    /// The entries of one read or claim, which has fewer than 65,536.
    pub(crate) fn from_page(page: Vec<EntryData>) -> impl Iterator<Item = Self> {
        let length = u16::try_from(page.len()).expect("a page is bounded by its request's count");
        let page = Arc::new(page);
        (0..length).map(move |index| Self {
            failures: page[usize::from(index)].earlier_failures,
            is_parked: false,
            is_replay: false,
            index,
            page: page.clone(),
        })
    }

    fn replace_data(&mut self, data: EntryData) {
        (self.page, self.index) = (Arc::new(vec![data]), 0);
    }

    /// Copies its fields, so that it does not keep a whole page alive while it waits.
    pub(crate) fn detach(&mut self) {
        if self.page.len() > 1 {
            let fields = Fields::from_packed(Bytes::copy_from_slice(self.fields.packed()));
            self.replace_data(EntryData { fields, ..**self });
        }
    }

    /// Drops its fields, until [`load`](Self::load).
    pub(crate) fn unload(&mut self) {
        self.replace_data(EntryData { fields: Fields::default(), is_loaded: false, ..**self });
    }

    /// Takes its fields from `record`.
    pub(crate) fn load(&mut self, record: Record, group: &GroupId) {
        let EntryData {
            deliveries,
            epoch,
            recovered,
            requires_isolation,
            is_tracked,
            pending_key,
            ..
        } = **self;
        let parsed = EntryData::new(record, pending_key.0, epoch, group);
        self.failures = self.failures.max(parsed.earlier_failures);
        self.replace_data(EntryData {
            deliveries,
            recovered,
            requires_isolation,
            is_tracked,
            ..parsed
        });
    }
}

impl Deref for Entry {
    type Target = EntryData;

    #[inline]
    fn deref(&self) -> &EntryData {
        &self.page[usize::from(self.index)]
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Entry").field(&**self).field(&self.failures).finish()
    }
}

/// The immutable data of an [`Entry`].
#[derive(Debug)]
pub struct EntryData {
    /// The id that it was published under, which a retry copy keeps.
    pub id: EntryId,
    /// The fields that it was published with.
    pub fields: Fields,
    /// Redis's delivery count.
    pub deliveries: u32,
    /// The epoch under which this instance read it.
    pub epoch: Epoch,
    pub(crate) pending_key: PendingKey,
    /// The epoch in which it was copied, if it is one of this group's retry copies.
    pub(crate) copied_in: Option<Epoch>,
    /// Whether it was taken over from a consumer that may have started it.
    pub(crate) recovered: bool,
    /// Whether it may have crashed a process, and must run while no other handler does.
    pub(crate) requires_isolation: bool,
    /// False if it was read with `NOACK`, and so is in no pending list.
    pub(crate) is_tracked: bool,
    /// False while its fields are left in the store to save memory.
    pub(crate) is_loaded: bool,
    pub(crate) earlier_failures: u32,
}

impl EntryData {
    #[inline(always)]
    pub(crate) fn new(
        record: Record,
        read_source: ReadSource,
        epoch: Epoch,
        group: &GroupId,
    ) -> Self {
        let copy = EntryCopy::parse(&record.fields);
        // Another group's retry at the tail of the source has not failed here.
        let own_copy = copy.as_ref().filter(|copy| copy.group == group.name());
        Self {
            // Redis stores no entry without fields.
            is_loaded: !record.fields.packed().is_empty(),
            requires_isolation: false,
            is_tracked: true,
            earlier_failures: own_copy.map_or(0, |copy| copy.attempts),
            copied_in: own_copy.map(|copy| copy.epoch),
            id: copy.as_ref().map_or(record.id, |copy| copy.id),
            fields: copy.map_or(record.fields, |copy| copy.fields),
            deliveries: 1,
            epoch,
            pending_key: (read_source, record.id),
            recovered: false,
        }
    }

    /// The position that delivers this entry again, and then those after it.
    pub fn position(&self) -> RedisGroupPosition {
        let by_cursor = self.pending_key == (ReadSource::Source, self.id) && !self.recovered;
        RedisGroupPosition::redelivery(self.id, by_cursor.then_some(self.epoch))
    }

    pub(crate) fn get_size(&self) -> usize {
        self.fields.packed().len()
    }
}

/// How much of a stream to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrimLimit {
    /// At least this many of the newest entries.
    Length(u64),
    /// At least the entries from this id on.
    Since(EntryId),
    /// At least the entries of this age or less, by the store's clock. The in-memory store compares
    /// with its own time; on Redis, `resolve_trim_limit` converts it before an `XADD` is built.
    Age(std::time::Duration),
}

/// An encoded entry and the stream that it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutgoingEntry {
    /// The stream's key.
    pub stream: Arc<str>,
    /// The entry.
    pub fields: Fields,
    /// What to trim the stream to, approximately.
    pub cap: Option<TrimLimit>,
    /// The logical stream and the partition count that the publisher declared.
    pub partitioning: (Arc<str>, Option<u32>),
}

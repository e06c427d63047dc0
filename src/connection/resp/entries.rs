//! Decodes the replies of `XRANGE`, `XREAD` and `XREADGROUP`.
//!
//! Names and values are copied once, from the read buffer into segments that consecutive records
//! of one reply share. A record that is kept therefore retains its segment, and no read buffer.

use std::mem::take;
use std::sync::Arc;

use cuestream_actors::{EntryId, FieldPacker, Fields, Record};

use super::frame::{DecodeError, FrameScanner, Header, read_header, read_terminator};

/// Two 20-digit numbers and a hyphen.
pub(super) const MAX_ID_LENGTH: usize = 41;
/// Redis stores no larger entry.
const MAX_STRING_LENGTH: usize = 1 << 30;
const MAX_STREAM_COUNT: usize = 1 << 16;
/// The size of a segment, unless the reply is smaller or one record is larger.
const SEGMENT_BYTES: usize = 64 << 10;
/// The most that is allocated for a declared length before the data has arrived.
const MAX_PREALLOCATED_BYTES: usize = 1 << 20;
const MAX_PREALLOCATED_RECORDS: usize = 4096;

/// Which records of a request's replies are kept. The others have their id and empty fields.
#[derive(Clone, Debug)]
pub(crate) struct EntryLimits {
    /// The `COUNT` of the request. A longer list is an error.
    max_count: usize,
    /// A record is complete if this is above zero when it starts.
    remaining_bytes: usize,
    /// A stream whose records are always complete, and are not deducted.
    pub exempt_key: Option<Arc<str>>,
    /// If set, only records with these ids, which are in ascending order, are complete.
    pub selected_ids: Option<Arc<[EntryId]>>,
}

impl EntryLimits {
    /// Keeps the first record, and later ones until the packed fields total `max_bytes`.
    pub fn new(max_count: usize, max_bytes: usize) -> Self {
        Self { max_count, remaining_bytes: max_bytes.max(1), exempt_key: None, selected_ids: None }
    }

    /// Deducts a record from the byte budget.
    pub fn deduct_fields(&mut self, fields: &Fields) {
        self.remaining_bytes = self.remaining_bytes.saturating_sub(fields.packed().len());
    }

    fn keeps_fields(&self, id: EntryId) -> bool {
        self.remaining_bytes > 0
            && self.selected_ids.as_ref().is_none_or(|ids| ids.binary_search(&id).is_ok())
    }
}

/// The records of one stream in a reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamRecords {
    pub key: Vec<u8>,
    pub records: Vec<Record>,
}

/// The element of the reply that comes next, or whose string is being read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Element {
    #[default]
    StreamList,
    /// RESP2 wraps each key and its records in an array. RESP3 has a map.
    StreamPair,
    Key,
    RecordList,
    Record,
    Id,
    FieldList,
    /// A field's name or value.
    Item,
    End,
}

#[derive(Default)]
pub(crate) struct EntryDecoder {
    element: Element,
    /// Within a string, the number of its bytes that have not arrived.
    string_remaining: Option<usize>,
    attribute: Option<FrameScanner>,
    is_map: bool,
    /// These counts include the stream, record and item that are being read.
    streams_remaining: usize,
    records_remaining: usize,
    items_remaining: usize,

    streams: Vec<StreamRecords>,
    stream: StreamRecords,
    is_exempt: bool,
    id_text: Vec<u8>,
    id: EntryId,
    keeps_fields: bool,
    packer: FieldPacker,
    /// The bytes that the records in `stream` hold, to estimate the size of the next segment.
    packed_bytes: usize,
}

impl EntryDecoder {
    pub(super) fn for_streams() -> Self {
        Self::default()
    }

    pub(super) fn for_range() -> Self {
        Self { element: Element::RecordList, streams_remaining: 1, ..Self::default() }
    }

    /// Consumes `input` up to the end of the reply. Returns `None` if more input is needed.
    pub(super) fn decode(
        &mut self,
        input: &mut &[u8],
        limits: &mut EntryLimits,
    ) -> Result<Option<Vec<StreamRecords>>, DecodeError> {
        while self.element != Element::End {
            if let Some(scanner) = &mut self.attribute {
                if !scanner.skip_values(input)? {
                    return Ok(None);
                }
                self.attribute = None;
            }
            if self.string_remaining.is_none() {
                let Some(header) = read_header(input)? else { return Ok(None) };
                self.start_element(header, limits)?;
            }
            if let Some(remaining) = self.string_remaining {
                let (chunk, rest) = input.split_at(remaining.min(input.len()));
                *input = rest;
                self.append_chunk(chunk, remaining);
                if !read_terminator(input)? {
                    self.string_remaining = Some(remaining - chunk.len());
                    return Ok(None);
                }
                self.string_remaining = None;
                self.finish_string(limits)?;
            }
        }
        Ok(Some(take(&mut self.streams)))
    }

    #[inline(always)]
    fn start_element(
        &mut self,
        header: Header,
        limits: &mut EntryLimits,
    ) -> Result<(), DecodeError> {
        match self.element {
            _ if header.marker == b'|' => {
                self.attribute = Some(FrameScanner::for_attribute(header)?);
            }
            Element::StreamList => {
                self.is_map = header.marker == b'%';
                self.streams_remaining = match header {
                    Header { marker: b'*' | b'_', length: None } => 0,
                    _ => {
                        let marker = if self.is_map { b'%' } else { b'*' };
                        header.check_length(marker, MAX_STREAM_COUNT, "a list of streams")?
                    }
                };
                self.start_stream();
            }
            Element::StreamPair => {
                check_pair(header, "a key and its entries")?;
                self.element = Element::Key;
            }
            Element::Key => {
                self.string_remaining =
                    Some(header.check_length(b'$', MAX_STRING_LENGTH, "a key")?);
            }
            Element::RecordList => {
                let count = header.check_length(b'*', limits.max_count, "a list of entries")?;
                self.stream.records.reserve_exact(count.min(MAX_PREALLOCATED_RECORDS));
                (self.records_remaining, self.packed_bytes) = (count, 0);
                self.start_record();
            }
            Element::Record => {
                check_pair(header, "an id and its fields")?;
                self.element = Element::Id;
            }
            Element::Id => {
                self.id_text.clear();
                let length = header.check_length(b'$', MAX_ID_LENGTH, "an entry id")?;
                self.string_remaining = Some(length);
            }
            Element::FieldList => {
                let count = header.check_length(b'*', MAX_STRING_LENGTH, "a list of fields")?;
                if !count.is_multiple_of(2) {
                    return Err(DecodeError::Expected("a value for each field name"));
                }
                self.items_remaining = count;
                self.start_item(limits);
            }
            Element::Item => {
                let length =
                    header.check_length(b'$', MAX_STRING_LENGTH, "a field name or value")?;
                if self.keeps_fields {
                    let needed = FieldPacker::OVERHEAD + length.min(MAX_PREALLOCATED_BYTES);
                    self.reserve_bytes(needed, needed);
                    self.packer.push_length(length);
                }
                self.string_remaining = Some(length);
            }
            Element::End => {}
        }
        Ok(())
    }

    /// Stores the first `chunk` of the `remaining` bytes of the current string.
    #[inline(always)]
    fn append_chunk(&mut self, chunk: &[u8], remaining: usize) {
        match self.element {
            Element::Item if self.keeps_fields => {
                self.reserve_bytes(chunk.len(), remaining);
                self.packer.push_bytes(chunk);
            }
            Element::Id => self.id_text.extend_from_slice(chunk),
            Element::Key => self.stream.key.extend_from_slice(chunk),
            _ => {}
        }
    }

    #[inline(always)]
    fn finish_string(&mut self, limits: &mut EntryLimits) -> Result<(), DecodeError> {
        match self.element {
            Element::Key => {
                let exempt_key = limits.exempt_key.as_deref();
                self.is_exempt = exempt_key.is_some_and(|key| key.as_bytes() == self.stream.key);
                self.element = Element::RecordList;
            }
            Element::Id => {
                self.id = parse_id(&self.id_text)?;
                self.keeps_fields = self.is_exempt || limits.keeps_fields(self.id);
                self.element = Element::FieldList;
            }
            _ => {
                self.items_remaining -= 1;
                self.start_item(limits);
            }
        }
        Ok(())
    }

    /// Moves to the next item, or ends the record if it has no more.
    #[inline(always)]
    fn start_item(&mut self, limits: &mut EntryLimits) {
        if self.items_remaining > 0 {
            self.element = Element::Item;
            return;
        }
        let fields = if self.keeps_fields { self.packer.finish() } else { Fields::default() };
        if !self.is_exempt {
            limits.deduct_fields(&fields);
        }
        self.packed_bytes += fields.packed().len();
        self.stream.records.push(Record { id: self.id, fields });
        self.records_remaining -= 1;
        self.start_record();
    }

    /// Moves to the next record, or ends the stream if it has no more.
    #[inline(always)]
    fn start_record(&mut self) {
        if self.records_remaining > 0 {
            self.element = Element::Record;
            return;
        }
        self.streams.push(take(&mut self.stream));
        self.streams_remaining -= 1;
        self.start_stream();
    }

    fn start_stream(&mut self) {
        self.element = match self.streams_remaining {
            0 => Element::End,
            _ if self.is_map => Element::Key,
            _ => Element::StreamPair,
        };
    }

    /// Makes room for `needed` bytes, of the `declared` bytes that the current string still has.
    #[inline(always)]
    fn reserve_bytes(&mut self, needed: usize, declared: usize) {
        if self.packer.spare_capacity() < needed {
            self.allocate_segment(needed, declared);
        }
    }

    #[cold]
    fn allocate_segment(&mut self, needed: usize, declared: usize) {
        let received = self.packer.entry_length();
        let trusted = declared.min(MAX_PREALLOCATED_BYTES.max(received)).max(needed);
        let mean_size = self.packed_bytes / self.stream.records.len().max(1);
        let record_size = (received + trusted).max(mean_size.min(SEGMENT_BYTES));
        let capacity = record_size * (SEGMENT_BYTES / record_size).clamp(1, self.records_remaining);
        // Records vary in size, and one with many fields must grow geometrically.
        let growth = if self.items_remaining > 2 { received } else { 0 };
        self.packer.reallocate(capacity + capacity / 16 + growth);
    }
}

#[inline(always)]
fn check_pair(header: Header, element: &'static str) -> Result<(), DecodeError> {
    match header {
        Header { marker: b'*', length: Some(2) } => Ok(()),
        _ => Err(DecodeError::Expected(element)),
    }
}

#[inline]
pub(super) fn parse_id(text: &[u8]) -> Result<EntryId, DecodeError> {
    EntryId::try_from(text).map_err(|_| DecodeError::Expected("an entry id"))
}

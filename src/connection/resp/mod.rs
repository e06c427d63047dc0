//! An incremental decoder for replies, in RESP2 and RESP3. It does no I/O.
//!
//! Stream entries are decoded from the read buffer as they arrive, with no allocation for each
//! entry. For any other reply this module only finds the end, and the `redis` crate parses it.

mod entries;
mod frame;
#[cfg(test)]
mod oracle;
#[cfg(test)]
mod tests;

use cuestream_actors::EntryId;
use redis::{PushKind, Value};

use entries::{EntryDecoder, MAX_ID_LENGTH};
pub(crate) use entries::{EntryLimits, StreamRecords};
pub(super) use frame::DecodeError;
use frame::{FrameScanner, read_header};

/// The expected shape of the replies to one request.
#[derive(Clone, Debug)]
pub(crate) enum ReplyFormat {
    /// Any value.
    Value,
    /// The id that `XADD` returns.
    Id,
    /// The list of entries that `XRANGE` returns.
    Range(EntryLimits),
    /// The list of streams that `XREAD` and `XREADGROUP` return.
    Streams(EntryLimits),
}

/// One decoded reply. An error or a status is a `Value` in every [`ReplyFormat`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reply {
    Value(Value),
    Id(EntryId),
    /// A range is one stream with an empty key.
    Entries(Vec<StreamRecords>),
}

impl Reply {
    /// The value of a reply that was decoded as [`ReplyFormat::Value`].
    pub fn into_value(self) -> Value {
        match self {
            Self::Value(value) => value,
            _ => unreachable!("the format was not `Value`"),
        }
    }

    #[inline]
    pub fn as_error(&self) -> Option<&redis::ServerError> {
        if let Self::Value(Value::ServerError(error)) = self { Some(error) } else { None }
    }
}

/// The position within the reply that is being decoded.
#[derive(Default)]
pub(super) enum ReplyDecoder {
    #[default]
    Start,
    /// In an attribute that precedes an id or a list of entries.
    Attribute(FrameScanner),
    /// In a value for the `redis` crate, with its bytes so far.
    Frame(FrameScanner, Vec<u8>),
    Entries(EntryDecoder),
}

impl ReplyDecoder {
    /// Consumes `input` up to the end of the next reply, and deducts its entries from the byte
    /// budget in `format`.
    ///
    /// Returns `None` if more input is needed. The few bytes that are then left in `input` must be
    /// passed again. After an error the decoder is unusable.
    pub fn decode(
        &mut self,
        input: &mut &[u8],
        format: &mut ReplyFormat,
    ) -> Result<Option<Reply>, DecodeError> {
        loop {
            match self {
                Self::Start => {
                    *self = match (input.first(), &*format) {
                        (None, _) => return Ok(None),
                        (Some(b'+' | b'-' | b'!' | b'>'), _) | (_, ReplyFormat::Value) => {
                            Self::Frame(FrameScanner::new(1), Vec::new())
                        }
                        (Some(b'|'), _) => match read_header(input)? {
                            Some(header) => Self::Attribute(FrameScanner::for_attribute(header)?),
                            None => return Ok(None),
                        },
                        (_, ReplyFormat::Id) => return Ok(read_id(input)?.map(Reply::Id)),
                        (_, ReplyFormat::Range(_)) => Self::Entries(EntryDecoder::for_range()),
                        (_, ReplyFormat::Streams(_)) => Self::Entries(EntryDecoder::for_streams()),
                    }
                }
                Self::Attribute(scanner) => {
                    if !scanner.skip_values(input)? {
                        return Ok(None);
                    }
                    *self = Self::Start;
                }
                Self::Frame(scanner, bytes) => {
                    let start = *input;
                    let is_complete = scanner.skip_values(input)?;
                    bytes.extend_from_slice(&start[..start.len() - input.len()]);
                    if !is_complete {
                        return Ok(None);
                    }
                    let value = redis::parse_redis_value(bytes).map_err(DecodeError::Value)?;
                    *self = Self::Start;
                    if is_reply(&value, format) {
                        return Ok(Some(Reply::Value(value)));
                    }
                }
                Self::Entries(decoder) => {
                    let (ReplyFormat::Range(limits) | ReplyFormat::Streams(limits)) = format else {
                        unreachable!("the format does not change within a reply");
                    };
                    let Some(streams) = decoder.decode(input, limits)? else { return Ok(None) };
                    *self = Self::Start;
                    return Ok(Some(Reply::Entries(streams)));
                }
            }
        }
    }
}

/// A push frame is out of band, unless it confirms a user's subscription command.
fn is_reply(value: &Value, format: &ReplyFormat) -> bool {
    use PushKind::*;
    let Value::Push { kind, .. } = value else { return true };
    matches!(format, ReplyFormat::Value)
        && matches!(
            kind,
            Subscribe | PSubscribe | SSubscribe | Unsubscribe | PUnsubscribe | SUnsubscribe
        )
}

/// Consumes an id if `input` holds all of it.
fn read_id(input: &mut &[u8]) -> Result<Option<EntryId>, DecodeError> {
    let mut rest = *input;
    let Some(header) = read_header(&mut rest)? else { return Ok(None) };
    let length = header.check_length(b'$', MAX_ID_LENGTH, "an entry id")?;
    let Some((text, mut rest)) = rest.split_at_checked(length) else { return Ok(None) };
    if !frame::read_terminator(&mut rest)? {
        return Ok(None);
    }
    *input = rest;
    entries::parse_id(text).map(Some)
}

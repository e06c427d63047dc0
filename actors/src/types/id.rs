//! Identifiers of entries, groups and epochs.

use core::fmt::NumBuffer;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The id of a stream entry, such as `1700000000000-3`. Ids order as the stream does.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    millis: u64,
    sequence: u64,
}

impl EntryId {
    /// `0-0`, which sorts before every entry.
    pub const ZERO: Self = Self::new(0, 0);
    /// The greatest id that Redis allows.
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    /// The id `millis-sequence`.
    pub const fn new(millis: u64, sequence: u64) -> Self {
        Self { millis, sequence }
    }

    /// The first id that Redis could assign at `time`.
    pub fn first_at(time: SystemTime) -> Self {
        let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        Self::new(millis.try_into().unwrap_or(u64::MAX), 0)
    }

    /// The first part: for an id that Redis assigned, milliseconds since 1970.
    pub const fn millis(self) -> u64 {
        self.millis
    }

    /// The second part, which orders the entries of one millisecond.
    pub const fn sequence(self) -> u64 {
        self.sequence
    }

    /// When the entry was added, if Redis assigned its id.
    pub fn time(self) -> SystemTime {
        UNIX_EPOCH.checked_add(Duration::from_millis(self.millis)).unwrap_or(UNIX_EPOCH)
    }

    /// The greatest id below this one. [`ZERO`](Self::ZERO) is returned unchanged.
    pub const fn previous(self) -> Self {
        Self::from_bits(self.bits().saturating_sub(1))
    }

    /// The least id above this one. [`MAX`](Self::MAX) is returned unchanged.
    pub const fn next(self) -> Self {
        Self::from_bits(self.bits().saturating_add(1))
    }

    /// Calls `read` with the id's text, which is ASCII. Faster than `Display`.
    #[doc(hidden)]
    #[inline]
    pub fn with_text<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let (mut text, mut length, mut digits) = ([b'-'; 42], 0, NumBuffer::new());
        for part in [self.millis, self.sequence] {
            let part = part.format_into(&mut digits).as_bytes();
            text[length..length + part.len()].copy_from_slice(part);
            length += part.len() + 1;
        }
        read(&text[..length - 1])
    }

    const fn bits(self) -> u128 {
        (self.millis as u128) << 64 | self.sequence as u128
    }

    const fn from_bits(bits: u128) -> Self {
        Self::new((bits >> 64) as u64, bits as u64)
    }
}

/// Text that is not an entry id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an entry id; write it like 1700000000000-0")]
pub struct InvalidEntryId(String);

impl TryFrom<&[u8]> for EntryId {
    type Error = InvalidEntryId;

    #[inline]
    fn try_from(text: &[u8]) -> Result<Self, InvalidEntryId> {
        let id = parse_number(text).and_then(|(millis, rest)| match rest {
            [] => Some(Self::new(millis, 0)),
            [b'-', rest @ ..] if let Some((sequence, [])) = parse_number(rest) => {
                Some(Self::new(millis, sequence))
            }
            _ => None,
        });
        id.ok_or_else(|| InvalidEntryId(String::from_utf8_lossy(text).into()))
    }
}

/// Parses the leading digits, and returns the rest of `text`. It runs twice for every entry that is
/// read, where `str::parse` would need a UTF-8 check and a search first.
#[inline]
fn parse_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut number, mut rest) = (0u64, text);
    while let [digit @ b'0'..=b'9', tail @ ..] = rest {
        (number, rest) = (number.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?, tail);
    }
    (rest.len() < text.len()).then_some((number, rest))
}

impl FromStr for EntryId {
    type Err = InvalidEntryId;

    /// Reads `millis-sequence`, or `millis` alone for `millis-0`, as Redis does.
    fn from_str(text: &str) -> Result<Self, InvalidEntryId> {
        text.trim().as_bytes().try_into()
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.millis, self.sequence)
    }
}

impl fmt::Debug for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for EntryId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_str(str::from_utf8(text).unwrap_or_default()))
    }
}

impl<'de> Deserialize<'de> for EntryId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A consumer group, named by its stream and its own name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct GroupId {
    stream: Arc<str>,
    #[serde(rename = "group")]
    name: Arc<str>,
}

impl GroupId {
    /// The group `name` of the stream at the key `stream`.
    pub fn new(stream: &str, name: &str) -> Self {
        Self { stream: stream.into(), name: name.into() }
    }

    /// The stream's key.
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group {:?} of stream {:?}", self.name, self.stream)
    }
}

/// How many seeks, pauses and resumes a group has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Epoch(pub u64);

impl Epoch {
    /// The epoch that the next change raises the group to.
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The epoch before this one.
    pub const fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The unique identifier of a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Token(pub String);

impl Token {
    /// A new token.
    pub fn unique() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }
}

/// An epoch with the token of the request that raised it. A failover can make the server count
/// the same epoch twice, but never with the same token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EpochToken {
    /// The counter.
    pub epoch: Epoch,
    /// The request's token.
    pub token: Token,
}

/// The ids after one, up to and including another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    /// The last id before the range.
    pub after: EntryId,
    /// The last id in it.
    pub through: EntryId,
}

impl IdRange {
    /// Every id.
    pub const ALL: Self = Self { after: EntryId::ZERO, through: EntryId::MAX };

    /// Whether `id` is in the range.
    pub fn contains(&self, id: EntryId) -> bool {
        self.after < id && id <= self.through
    }

    /// Whether no id is in the range.
    pub fn is_empty(&self) -> bool {
        self.after >= self.through
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::create_seeded_config())]

        #[test]
        fn an_id_round_trips_through_text_and_json(millis: u64, sequence: u64) {
            let id = EntryId::new(millis, sequence);
            prop_assert_eq!(id.to_string().parse(), Ok(id));
            prop_assert_eq!(serde_json::from_str::<EntryId>(&serde_json::to_string(&id)?)?, id);
        }
    }

    #[test]
    fn next_and_previous_carry_between_millis_and_sequence() {
        assert_eq!(EntryId::new(5, 0).previous(), EntryId::new(4, u64::MAX));
        assert_eq!(EntryId::new(4, u64::MAX).next(), EntryId::new(5, 0));
        assert_eq!(EntryId::ZERO.previous(), EntryId::ZERO);
    }

    #[test]
    fn only_ids_parse() {
        assert_eq!(" 17\n".parse(), Ok(EntryId::new(17, 0)));
        for text in ["", "-", "1-", "-1", "1-2-3", "+1", "$", "18446744073709551616-0"] {
            assert!(text.parse::<EntryId>().is_err(), "{text}");
        }
    }
}

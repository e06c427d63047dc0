//! The stored form of retries and dead letters.

use std::str::FromStr;

use crate::types::{EntryId, Epoch, Fields};

const LABELS: [&str; 5] =
    ["cuestream:id", "cuestream:attempts", "cuestream:epoch", "cuestream:group", "cuestream:cause"];
const PACKED: &[u8] = b"cuestream:packed";

/// The maximum number of fields that a script passes to one command, with a safety margin.
pub const MAX_SCRIPT_FIELDS: usize = 1000;

/// An entry that failed, with its origin and the cause. It is stored as five labels followed
/// by the entry's own fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryCopy {
    /// The entry's id in the source stream.
    pub id: EntryId,
    /// How many attempts have failed.
    pub attempts: u32,
    /// The group's epoch when the copy was created.
    pub epoch: Epoch,
    /// The group that it failed in.
    pub group: String,
    /// Why the last attempt failed.
    pub cause: String,
    /// The entry's own fields.
    pub fields: Fields,
}

impl EntryCopy {
    /// Reads stored fields, if they are a copy.
    #[inline]
    pub fn parse(stored: &Fields) -> Option<Self> {
        // This runs for every entry, and copies are rare.
        stored.iter().next().filter(|(name, _)| *name == LABELS[0].as_bytes())?;
        Self::parse_labels(stored)
    }

    fn parse_labels(stored: &Fields) -> Option<Self> {
        fn parse_label<T: FromStr>(pair: Option<(&[u8], &[u8])>, index: usize) -> Option<T> {
            let (_, value) = pair.filter(|(name, _)| *name == LABELS[index].as_bytes())?;
            str::from_utf8(value).ok()?.parse().ok()
        }
        let mut pairs = stored.iter();
        Some(Self {
            id: parse_label(pairs.next(), 0)?,
            attempts: parse_label(pairs.next(), 1)?,
            epoch: Epoch(parse_label(pairs.next(), 2)?),
            group: parse_label(pairs.next(), 3)?,
            cause: parse_label(pairs.next(), 4)?,
            fields: stored.part(match pairs.clone().next() {
                Some((PACKED, packed)) => packed,
                _ => pairs.rest(),
            }),
        })
    }

    /// The fields to store.
    pub fn encode(&self) -> Fields {
        let numbers = [self.id.to_string(), self.attempts.to_string(), self.epoch.to_string()];
        let values = numbers.iter().chain([&self.group, &self.cause]).map(String::as_bytes);
        let labels = LABELS.map(str::as_bytes).into_iter().zip(values);
        let has_packed_label = matches!(self.fields.iter().next(), Some((PACKED, _)));
        if has_packed_label || self.fields.iter().nth(MAX_SCRIPT_FIELDS).is_some() {
            labels.chain([(PACKED, self.fields.packed())]).collect()
        } else {
            labels.chain(self.fields.iter()).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn create_copy(fields: Fields) -> EntryCopy {
        let (group, cause) = ("g".into(), "why".into());
        EntryCopy { id: EntryId::new(7, 1), attempts: 2, epoch: Epoch(3), group, cause, fields }
    }

    proptest! {
        #![proptest_config(crate::create_seeded_config())]

        #[test]
        fn a_copy_keeps_every_byte(pairs: Vec<(Vec<u8>, Vec<u8>)>) {
            let copy = create_copy(pairs.into_iter().collect());
            prop_assert_eq!(EntryCopy::parse(&copy.encode()), Some(copy));
        }
    }

    #[test]
    fn an_entry_with_too_many_fields_for_a_script_is_stored_as_one_field() {
        for fields in [Fields::from_iter([("a", "b"); 5000]), Fields::from_iter([(PACKED, "x")])] {
            let copy = create_copy(fields);
            assert_eq!(copy.encode().iter().count(), LABELS.len() + 1);
            assert_eq!(EntryCopy::parse(&copy.encode()), Some(copy));
        }
    }
}

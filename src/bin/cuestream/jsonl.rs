//! Lossless conversion between an entry and a line of JSON.
//!
//! `fields` is an object, or a list of pairs if a name repeats or is not text. Whatever is not
//! UTF-8 is written `{"base64":"…"}`.

use std::collections::HashSet;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use cuestream::{EntryId, RawEntry};
use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"fields\"")]
pub struct Line {
    pub id: Option<EntryId>,
    /// The entry's partition index, and the stream's partition count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<u32>,
    /// The partition key, which overrides `partition`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(serialize_with = "write_fields", deserialize_with = "read_fields")]
    pub fields: RawEntry,
}

impl Line {
    pub fn new(id: Option<EntryId>, fields: RawEntry) -> Self {
        Self { id, partition: None, partitions: None, key: None, fields }
    }
}

/// The message of `error` without its line number, which would always be 1.
pub fn format_parse_error(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    format!("{cause} at column {}", error.column())
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Binary {
    base64: String,
}

struct OutputBytes<'a>(&'a [u8]);

impl Serialize for OutputBytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => Binary { base64: BASE64_STANDARD.encode(self.0) }.serialize(serializer),
        }
    }
}

fn write_fields<S: Serializer>(entry: &RawEntry, serializer: S) -> Result<S::Ok, S::Error> {
    let mut names = entry.iter().map(|(name, _)| name);
    let (mut seen, single) = (HashSet::new(), names.clone().nth(1).is_none());
    let are_valid_keys =
        names.all(|name| str::from_utf8(name).is_ok() && (single || seen.insert(name)));
    let pairs = entry.iter().map(|(name, value)| (OutputBytes(name), OutputBytes(value)));
    if are_valid_keys { serializer.collect_map(pairs) } else { serializer.collect_seq(pairs) }
}

/// A string's text, the bytes of `{"base64":"…"}`, or any other JSON as it is written.
struct InputBytes(Vec<u8>);

impl<'de> Deserialize<'de> for InputBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let bytes = match json.as_bytes().first() {
            Some(b'"') => serde_json::from_str(json)
                .map(String::into_bytes)
                .map_err(|_| de::Error::custom("a string has half of a surrogate pair"))?,
            Some(b'n') => return Err(de::Error::custom("a field cannot be null")),
            Some(b'{') if let Ok(Binary { base64 }) = serde_json::from_str(json) => BASE64_STANDARD
                .decode(base64)
                .map_err(|error| de::Error::custom(format!("bad base64 ({error})")))?,
            _ => json.into(),
        };
        Ok(Self(bytes))
    }
}

fn read_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RawEntry, D::Error> {
    struct FieldsVisitor;

    impl<'de> de::Visitor<'de> for FieldsVisitor {
        type Value = Vec<(Vec<u8>, Vec<u8>)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object, or a list of [name, value] pairs")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let pairs = std::iter::from_fn(|| map.next_entry::<String, InputBytes>().transpose());
            pairs.map(|pair| pair.map(|(name, value)| (name.into(), value.0))).collect()
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let pairs =
                std::iter::from_fn(|| list.next_element::<(InputBytes, InputBytes)>().transpose());
            pairs.map(|pair| pair.map(|(name, value)| (name.0, value.0))).collect()
        }
    }

    match deserializer.deserialize_any(FieldsVisitor)? {
        pairs if pairs.is_empty() => Err(de::Error::custom("an entry needs at least one field")),
        pairs => Ok(pairs.into_iter().collect()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn generate_bytes() -> impl Strategy<Value = Vec<u8>> {
        let edge_cases = r#"[a"\\\x00-\x1f\x7f-\x9f\u{202e}é]{0,3}|null|\{"base64":"AA=="\}"#;
        prop_oneof![vec(any::<u8>(), 0..4), edge_cases.prop_map(String::into_bytes)]
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn any_entry_round_trips_through_a_printable_line(pairs in vec((generate_bytes(), generate_bytes()), 1..5)) {
            let (entry, mut line) = (RawEntry::from_iter(pairs), Vec::new());
            crate::output::write_json_line(&mut line, &Line::new(None, entry.clone())).unwrap();
            let line = str::from_utf8(&line)?.strip_suffix('\n').unwrap();
            prop_assert_eq!(crate::output::escape_unprintable(line), line);
            prop_assert_eq!(serde_json::from_str::<Line>(line)?.fields, entry);
        }
    }
}

//! The built-in codecs.

use cuestream_actors::Cause;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::entry::RawEntry;
use super::payload::pack_payload;
use super::{CodecError, Decode, Encode, flat, get_payload, missing_payload_error};

/// Deeper nesting is refused, as it would overflow the stack. JSON has the same limit built in.
const MAX_DEPTH: usize = 128;

/// The default codec: JSON in the payload field.
///
/// Unless the stream names a payload field, an entry with no `_payload` is read as flat fields,
/// such as `XADD s * seq 7 account acme paid true` writes. A [`RawEntry`] is passed as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> Decode<T> for Json {
    fn decode(&self, payload: &[u8]) -> Result<T, CodecError> {
        // Validating UTF-8 once is faster than serde_json validating each string.
        let text = str::from_utf8(payload)
            .map_err(|error| Cause::new(format!("it is not text: {error}"), error))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        serde_json::from_str(text).map_err(|error| {
            find_error_path::<T, _>(&mut serde_json::Deserializer::from_str(text))
                .unwrap_or(error.into())
        })
    }

    fn decode_entry(&self, entry: &RawEntry, field: Option<&str>) -> Result<T, CodecError> {
        match get_payload(entry, field) {
            Some(payload) => self.decode(payload),
            None if field.is_none() => flat::decode(entry),
            None => Err(missing_payload_error(entry, field)),
        }
    }
}

impl<T: Serialize> Encode<T> for Json {
    fn encode(&self, value: &T) -> Result<Vec<u8>, CodecError> {
        Ok(serde_json::to_vec(value)?)
    }

    fn encode_entry(&self, value: &T, field: Option<&str>) -> Result<RawEntry, CodecError> {
        pack_payload(field, |payload| Ok(serde_json::to_writer(payload, value)?))
    }
}

const RAW_ENTRY_IS_NOT_A_PAYLOAD: &str = "a RawEntry is a whole entry, and not a payload";

impl Decode<RawEntry> for Json {
    fn decode(&self, _: &[u8]) -> Result<RawEntry, CodecError> {
        Err(RAW_ENTRY_IS_NOT_A_PAYLOAD.into())
    }

    fn decode_entry(&self, entry: &RawEntry, _: Option<&str>) -> Result<RawEntry, CodecError> {
        Ok(entry.clone())
    }
}

impl Encode<RawEntry> for Json {
    fn encode(&self, _: &RawEntry) -> Result<Vec<u8>, CodecError> {
        Err(RAW_ENTRY_IS_NOT_A_PAYLOAD.into())
    }

    fn encode_entry(&self, entry: &RawEntry, _: Option<&str>) -> Result<RawEntry, CodecError> {
        Ok(entry.clone())
    }
}

/// MessagePack in the payload field. Structs are written as maps, and read as maps or arrays.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessagePack;

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> Decode<T> for MessagePack {
    fn decode(&self, payload: &[u8]) -> Result<T, CodecError> {
        let reader = || {
            let mut reader = rmp_serde::Deserializer::from_read_ref(payload);
            reader.set_max_depth(MAX_DEPTH);
            reader
        };
        T::deserialize(&mut reader())
            .map_err(|error| find_error_path::<T, _>(&mut reader()).unwrap_or(error.into()))
    }
}

impl<T: Serialize> Encode<T> for MessagePack {
    fn encode(&self, value: &T) -> Result<Vec<u8>, CodecError> {
        Ok(rmp_serde::to_vec_named(value)?)
    }

    fn encode_entry(&self, value: &T, field: Option<&str>) -> Result<RawEntry, CodecError> {
        pack_payload(field, |payload| Ok(rmp_serde::encode::write_named(payload, value)?))
    }
}

/// The payload field's bytes as they are, for a `Vec<u8>` or a `String`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Decode<Vec<u8>> for Raw {
    fn decode(&self, payload: &[u8]) -> Result<Vec<u8>, CodecError> {
        Ok(payload.into())
    }
}

impl Decode<String> for Raw {
    fn decode(&self, payload: &[u8]) -> Result<String, CodecError> {
        Ok(str::from_utf8(payload)?.into())
    }
}

impl<T: AsRef<[u8]>> Encode<T> for Raw {
    fn encode(&self, value: &T) -> Result<Vec<u8>, CodecError> {
        Ok(value.as_ref().into())
    }
}

/// Decodes again, to name the invalid field. Path tracking is slow, so it runs only on failure.
fn find_error_path<
    'de,
    T: DeserializeOwned,
    D: serde::Deserializer<'de, Error: Send + Sync + 'static>,
>(
    reader: D,
) -> Option<CodecError> {
    serde_path_to_error::deserialize::<_, T>(reader).err().map(Into::into)
}

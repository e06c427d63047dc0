//! Encoding values as entries, and decoding entries.
//!
//! A payload is the bytes in one field, `_payload` unless the stream names another. Implement
//! [`Decode`] and [`Encode`] for a format of your own, and give it to
//! [`RedisStream::codec`](crate::RedisStream::codec).

pub(crate) mod entry;
mod flat;
mod formats;
mod payload;
pub(crate) mod state;
pub(crate) mod trace;

use cuestream_actors::Fields;

pub use formats::{Json, MessagePack, Raw};

use self::entry::RawEntry;

/// Why a value could not be decoded or encoded. Its text becomes a dead letter's cause.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

const DEFAULT_FIELD: &str = "_payload";

/// Decodes a payload into a `T`.
#[diagnostic::on_unimplemented(
    message = "the codec `{Self}` cannot decode `{T}`",
    note = "add `#[derive(serde::Deserialize)]` to `{T}`, or take `&RawEntry` for the fields as they are"
)]
pub trait Decode<T>: Send + Sync + 'static {
    /// Decodes the bytes of the payload field.
    fn decode(&self, payload: &[u8]) -> Result<T, CodecError>;

    /// Decodes a whole entry; `field` is the payload field's name, if the stream sets one.
    /// Implement this only for a format that spreads a value over several fields.
    fn decode_entry(&self, entry: &RawEntry, field: Option<&str>) -> Result<T, CodecError> {
        self.decode(get_payload(entry, field).ok_or_else(|| missing_payload_error(entry, field))?)
    }
}

/// Encodes a `T` as a payload.
#[diagnostic::on_unimplemented(
    message = "the codec `{Self}` cannot encode `{T}`",
    note = "add `#[derive(serde::Serialize)]` to `{T}`"
)]
pub trait Encode<T>: Send + Sync + 'static {
    /// Returns the bytes of the payload field.
    fn encode(&self, value: &T) -> Result<Vec<u8>, CodecError>;

    /// Returns a whole entry; `field` is the payload field's name, if the stream sets one.
    /// Implement this only for a format that spreads a value over several fields.
    fn encode_entry(&self, value: &T, field: Option<&str>) -> Result<RawEntry, CodecError> {
        Ok(RawEntry(Fields::single(
            field.unwrap_or(DEFAULT_FIELD).as_bytes(),
            &self.encode(value)?,
        )))
    }
}

fn get_payload<'a>(entry: &'a RawEntry, field: Option<&str>) -> Option<&'a [u8]> {
    entry.get(field.unwrap_or(DEFAULT_FIELD))
}

fn missing_payload_error(entry: &RawEntry, field: Option<&str>) -> CodecError {
    let names: Vec<_> =
        entry.iter().take(16).map(|(name, _)| String::from_utf8_lossy(name)).collect();
    let field = field.unwrap_or(DEFAULT_FIELD);
    format!("it has no field {field:?}, only {names:?}; name the right one with payload_field(..)")
        .into()
}

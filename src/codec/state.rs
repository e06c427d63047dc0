//! The format of a view's state in a snapshot: MessagePack with field names.

use std::io::{Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn encode_state(state: &impl Serialize, writer: &mut dyn Write) -> Result<(), String> {
    rmp_serde::encode::write_named(writer, state).map_err(|error| error.to_string())
}

pub(crate) fn decode_state<T: DeserializeOwned>(reader: &mut dyn Read) -> Result<T, String> {
    rmp_serde::from_read(std::io::BufReader::new(reader)).map_err(|error| {
        format!("its state cannot be decoded as {}: {error}", std::any::type_name::<T>())
    })
}

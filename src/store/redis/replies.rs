//! Converts replies to the store's types, in RESP2 and RESP3.

use cuestream_actors::store::{Fenced, StoreResult};
use cuestream_actors::{Cause, EntryId, Record, StoreError};
use redis::{FromRedisValue, Value};
use serde::de::DeserializeOwned;

use crate::connection::{Reply, StreamRecords};

const UNREADABLE: &str = "cannot parse the reply of Redis";

/// The command did run, so the error is `Interrupted`.
pub(super) fn unreadable(detail: impl std::fmt::Display) -> StoreError {
    StoreError::Interrupted(format!("{UNREADABLE}: {detail}").into())
}

fn wrap_parse_error(error: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    StoreError::Interrupted(Cause::new(format!("{UNREADABLE}: {error}"), error))
}

pub(super) fn typed<T: FromRedisValue>(reply: Value) -> StoreResult<T> {
    T::from_redis_value(reply).map_err(wrap_parse_error)
}

pub(super) fn id(text: &[u8]) -> StoreResult<EntryId> {
    text.try_into().map_err(wrap_parse_error)
}

/// A script's reply, which may be one of the two fencing errors.
pub(super) fn fenced<T>(
    reply: Value,
    parse: impl FnOnce(Value) -> StoreResult<T>,
) -> StoreResult<Fenced<T>> {
    match &reply {
        Value::BulkString(status) if status == b"stale" => Ok(Fenced::Stale),
        Value::BulkString(status) if status == b"gone" => Ok(Fenced::Gone),
        _ => parse(reply).map(Fenced::Done),
    }
}

pub(super) fn json<T: DeserializeOwned>(reply: Value) -> StoreResult<T> {
    serde_json::from_slice(&typed::<Vec<u8>>(reply)?).map_err(wrap_parse_error)
}

/// The streams of a reply that was decoded as entries.
pub(super) fn extract_streams(reply: Reply) -> StoreResult<Vec<StreamRecords>> {
    match reply {
        Reply::Entries(streams) => Ok(streams),
        _ => Err(unreadable("expected a list of entries")),
    }
}

/// The records of a reply that has at most one stream.
pub(super) fn extract_records(reply: Reply) -> StoreResult<Vec<Record>> {
    Ok(extract_streams(reply)?.pop().unwrap_or_default().records)
}

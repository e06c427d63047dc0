//! What the property tests and the fuzz target compare the decoder with.

use cuestream_actors::Record;
use redis::Value;

use super::{DecodeError, Reply, ReplyDecoder, ReplyFormat, StreamRecords};

/// Feeds `chunks` to a decoder as a connection does, and returns the complete replies.
pub(super) fn decode_chunks<'a>(
    chunks: impl IntoIterator<Item = &'a [u8]>,
    mut format: ReplyFormat,
) -> Result<Vec<Reply>, DecodeError> {
    let (mut decoder, mut buffer, mut replies) = (ReplyDecoder::default(), Vec::new(), Vec::new());
    for chunk in chunks {
        buffer.extend_from_slice(chunk);
        let mut input = &buffer[..];
        while let Some(reply) = decoder.decode(&mut input, &mut format)? {
            replies.push(reply);
        }
        // Otherwise the read buffer of a connection could fill up.
        assert!(input.len() < 100, "{} bytes were not consumed", input.len());
        buffer.drain(..buffer.len() - input.len());
    }
    Ok(replies)
}

/// Converts the `redis` crate's value of an `XREAD` reply.
pub(super) fn parse_streams(reply: Value) -> Option<Vec<StreamRecords>> {
    let pairs = match strip_attributes(reply) {
        Value::Nil => Vec::new(),
        Value::Map(pairs) => pairs,
        rows => parse_array(rows)?.into_iter().map(parse_pair).collect::<Option<_>>()?,
    };
    let parse_stream = |(key, entries)| {
        let records = parse_array(entries)?.into_iter().map(parse_record).collect::<Option<_>>()?;
        Some(StreamRecords { key: parse_string(key)?, records })
    };
    pairs.into_iter().map(parse_stream).collect()
}

fn parse_record(entry: Value) -> Option<Record> {
    let (id, items) = parse_pair(entry)?;
    let items: Vec<_> = parse_array(items)?.into_iter().map(parse_string).collect::<Option<_>>()?;
    let (pairs, []) = items.as_chunks() else { return None };
    let fields = pairs.iter().map(|[name, value]| (name, value)).collect();
    Some(Record { id: parse_string(id)?.as_slice().try_into().ok()?, fields })
}

fn parse_pair(value: Value) -> Option<(Value, Value)> {
    <[Value; 2]>::try_from(parse_array(value)?).ok().map(Into::into)
}

fn parse_array(value: Value) -> Option<Vec<Value>> {
    if let Value::Array(values) = strip_attributes(value) { Some(values) } else { None }
}

fn parse_string(value: Value) -> Option<Vec<u8>> {
    if let Value::BulkString(bytes) = strip_attributes(value) { Some(bytes) } else { None }
}

fn strip_attributes(value: Value) -> Value {
    if let Value::Attribute { data, .. } = value { strip_attributes(*data) } else { value }
}

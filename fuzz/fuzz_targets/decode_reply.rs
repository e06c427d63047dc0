//! For any input, the reply decoder does not panic, gives the same result however the input is
//! cut, and agrees with the `redis` crate.

#![no_main]

#[path = "../../src/connection/resp/oracle.rs"]
mod oracle;
#[allow(dead_code)]
#[path = "../../src/connection/resp/mod.rs"]
mod resp;

use oracle::{decode_chunks, parse_streams};
use resp::{DecodeError, EntryLimits, Reply, ReplyDecoder, ReplyFormat, StreamRecords};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [format_index, chunk_length, bytes @ ..] = data else { return };
    let unlimited = EntryLimits::new(usize::MAX, usize::MAX);
    let format = match format_index % 5 {
        0 => ReplyFormat::Streams(unlimited),
        1 => ReplyFormat::Streams(EntryLimits::new(4, usize::from(*format_index))),
        2 => ReplyFormat::Range(unlimited),
        3 => ReplyFormat::Id,
        _ => ReplyFormat::Value,
    };
    let whole = decode_chunks([bytes], format.clone()).ok();
    let chunked = decode_chunks(bytes.chunks(usize::from(*chunk_length) + 1), format).ok();
    // A NaN is not equal to itself.
    assert!(whole == chunked || format!("{whole:?}") == format!("{chunked:?}"));

    // The crate also validates the contents of attributes, which the decoder only skips.
    if format_index % 5 == 0
        && let Some([Reply::Entries(decoded), ..]) = whole.as_deref()
        && !bytes.contains(&b'>')
    {
        match redis::parse_redis_value(bytes) {
            Ok(value) => assert_eq!(parse_streams(value).as_ref(), Some(decoded)),
            Err(error) => assert!(bytes.contains(&b'|'), "{error}"),
        }
    }
});

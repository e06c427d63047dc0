//! Payloads in each format, and the dead-letter causes of undecodable ones.

use cuestream::codec::{CodecError, Decode, Encode, MessagePack, Raw};
use cuestream::prelude::*;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::support::{assert_contains, receive_entry};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    lines: Vec<Line>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    cents: u32,
}

fn build_order() -> Order {
    Order { lines: vec![Line { cents: 5 }] }
}

const JSON: &str = r#"{"lines":[{"cents":5}]}"#;
const MESSAGE_PACK: &[u8] = b"\x81\xa5lines\x91\x81\xa5cents\x05";

/// The entry that publishing `value` on `stream` writes.
async fn publish_and_read<T: 'static>(stream: RedisStream<impl Encode<T>>, value: &T) -> RawEntry {
    let broker = RedisBroker::in_memory();
    broker.publisher(stream).publish(value).await.unwrap();
    let stream = broker.stream("s");
    stream.entries(EntryRange::all()).try_next().await.unwrap().unwrap().entry
}

fn stream() -> RedisStream {
    RedisStream::new("s")
}

#[tokio::test]
async fn the_payload_field_can_be_named_for_both_sides() {
    let entry = publish_and_read(stream().payload_field("data"), &build_order()).await;
    assert_eq!(entry, RawEntry::from_iter([("data", JSON)]));
    let named = |stream: RedisStream| stream.payload_field("data");
    assert_eq!(receive_entry(named, &[("_payload", "1"), ("data", JSON)]).await, Ok(build_order()));
    let missing = receive_entry::<Order, _>(named, &[("msg", JSON)]).await;
    assert_contains(missing.unwrap_err(), "no field \"data\", only [\"msg\"]");
}

#[tokio::test]
async fn message_pack_is_written_as_maps_and_read_as_maps_or_arrays() {
    let entry = publish_and_read(stream().codec(MessagePack), &build_order()).await;
    assert_eq!(entry.get("_payload"), Some(MESSAGE_PACK));
    for payload in [MESSAGE_PACK, b"\x91\x91\x91\x05"] {
        let received =
            receive_entry(|stream| stream.codec(MessagePack), &[("_payload", payload)]).await;
        assert_eq!(received, Ok(build_order()));
    }
}

#[tokio::test]
async fn raw_payloads_are_bytes_or_text_as_they_are() {
    let (raw, bytes) = (|stream: RedisStream| stream.codec(Raw), b"\xff\0".to_vec());
    assert_eq!(publish_and_read(raw(stream()), &bytes).await.get("_payload"), Some(&*bytes));
    assert_eq!(receive_entry(raw, &[("_payload", &bytes)]).await, Ok(bytes.clone()));
    assert_eq!(receive_entry(raw, &[("_payload", "\"a")]).await, Ok(String::from("\"a")));
    assert_contains(
        receive_entry::<String, _>(raw, &[("_payload", &bytes)]).await.unwrap_err(),
        "utf-8",
    );
}

#[tokio::test]
async fn a_raw_entry_has_its_fields_in_order_with_binary_and_repeated_ones() {
    let fields: [(&[u8], &[u8]); 4] = [(b"z", b"1"), (b"\xff", b"\0"), (b"z", b"2"), (b"", b"")];
    let entry: RawEntry = receive_entry(|stream| stream, &fields).await.unwrap();
    assert_eq!(Vec::from_iter(entry.iter()), fields);
    assert_eq!(entry.get("z"), Some(&b"1"[..]));
    assert_eq!(publish_and_read(stream(), &entry).await, entry);
}

struct Hexadecimal;

impl Decode<u32> for Hexadecimal {
    fn decode(&self, payload: &[u8]) -> Result<u32, CodecError> {
        Ok(u32::from_str_radix(str::from_utf8(payload)?, 16)?)
    }
}

impl Encode<u32> for Hexadecimal {
    fn encode(&self, value: &u32) -> Result<Vec<u8>, CodecError> {
        Ok(format!("{value:x}").into())
    }
}

#[tokio::test]
async fn a_custom_codec_needs_one_method_per_direction_and_its_error_is_the_cause() {
    let own = |stream: RedisStream| stream.codec(Hexadecimal);
    assert_eq!(publish_and_read(own(stream()), &255).await.get("_payload"), Some(&b"ff"[..]));
    assert_eq!(receive_entry(own, &[("_payload", "ff")]).await, Ok(255));
    assert_contains(receive_entry(own, &[("_payload", "g")]).await.unwrap_err(), "invalid digit");
}

struct PanickingCodec;

impl Decode<u32> for PanickingCodec {
    fn decode(&self, _: &[u8]) -> Result<u32, CodecError> {
        std::panic::resume_unwind(Box::new("a bug in the codec"))
    }
}

#[tokio::test]
async fn a_codec_that_panics_fails_only_its_entry() {
    let panicking =
        |stream: RedisStream| stream.codec(PanickingCodec).retry(Retry::default().attempts(1));
    assert_contains(
        receive_entry(panicking, &[("_payload", "1")]).await.unwrap_err(),
        "a bug in the codec",
    );
}

#[tokio::test]
async fn the_cause_of_bad_json_names_the_error_location() {
    let cases: [(&[u8], _); 6] = [
        (br#"{"lines":[{"cents":5},{"cents":"5"}]}"#, "lines[1].cents: invalid type: string"),
        (br#"{"lines":[{}]}"#, "lines[0]: missing field `cents`"),
        (br#"{"lines":[{"cents":5}"#, "EOF while parsing"),
        (br#"{"lines":[]} and more"#, "trailing characters at line 1 column 14"),
        (b"", "EOF while parsing"),
        (b"\xff", "it is not text"),
    ];
    for (payload, expected) in cases {
        let cause = receive_entry::<Order, _>(|stream| stream, &[("_payload", payload)]).await;
        assert_contains(cause.unwrap_err(), expected);
    }
}

#[tokio::test]
async fn the_cause_of_a_wrong_shape_in_message_pack_names_the_field() {
    let payload = b"\x81\xa5lines\x91\x81\xa5cents\xa15";
    let fields = [("_payload", payload)];
    let cause = receive_entry::<Order, _>(|stream| stream.codec(MessagePack), &fields);
    assert_contains(cause.await.unwrap_err(), "lines[0].cents");
}

#[tokio::test]
async fn deep_nesting_is_a_dead_letter_that_names_the_limit() {
    use serde_json::Value;
    let json = "[".repeat(100_000);
    let cause = receive_entry::<Value, _>(|stream| stream, &[("_payload", &json)]).await;
    assert_contains(cause.unwrap_err(), "recursion limit");
    let flat =
        receive_entry::<std::collections::BTreeMap<String, Vec<Value>>, _>(|s| s, &[("a", &json)])
            .await;
    assert_contains(flat.unwrap_err(), "recursion limit");
    let packed = [("_payload", [0x91; 100_000])];
    let cause = receive_entry::<Value, _>(|stream| stream.codec(MessagePack), &packed).await;
    assert_contains(cause.unwrap_err(), "depth limit");
}

#[tokio::test]
async fn a_cause_stays_short_however_long_the_value_that_it_quotes() {
    let payload = format!("\"{}\"", "x".repeat(100_000));
    let cause =
        receive_entry::<u32, _>(|stream| stream, &[("_payload", payload)]).await.unwrap_err();
    assert!(cause.len() <= 2048, "{} bytes", cause.len());
    assert_contains(cause, "expected u32");
}

#[tokio::test]
async fn an_entry_above_the_size_limit_is_a_dead_letter_that_names_the_limit() {
    let limited = |stream: RedisStream| stream.codec(Raw).max_entry_bytes(1000);
    assert_eq!(receive_entry(limited, &[("_payload", [0; 900])]).await, Ok(vec![0; 900]));
    let cause = receive_entry::<Vec<u8>, _>(limited, &[("_payload", [0; 1001])]).await;
    assert_contains(cause.unwrap_err(), "above max_entry_bytes, which is 1000");
}

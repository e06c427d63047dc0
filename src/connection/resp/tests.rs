//! The decoder against the `redis` crate's parser, with replies cut at every byte.

use cuestream_actors::{Fields, Record};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::oracle::{decode_chunks, parse_streams};
use super::*;

const PUSH: &[u8] = b">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n";
const ATTRIBUTE: &[u8] = b"|1\r\n+ttl\r\n*2\r\n:1\r\n%1\r\n$2\r\n\r\n\r\n,1.5\r\n";

fn unlimited() -> EntryLimits {
    EntryLimits::new(usize::MAX, usize::MAX)
}

/// Writes RESP, with an attribute before each element whose bit in `attribute_mask` is set.
#[derive(Default)]
struct ReplyWriter {
    bytes: Vec<u8>,
    attribute_mask: u64,
}

impl ReplyWriter {
    fn write_header(&mut self, marker: char, length: usize) {
        if self.attribute_mask & 1 == 1 {
            self.bytes.extend(ATTRIBUTE);
        }
        self.attribute_mask = self.attribute_mask.rotate_right(1);
        self.bytes.extend(format!("{marker}{length}\r\n").bytes());
    }

    fn write_string(&mut self, text: &[u8]) {
        self.write_header('$', text.len());
        self.bytes.extend([text, b"\r\n"].concat());
    }

    fn write_records(&mut self, records: &[Record]) {
        self.write_header('*', records.len());
        for Record { id, fields } in records {
            self.write_header('*', 2);
            self.write_string(id.to_string().as_bytes());
            self.write_header('*', 2 * fields.iter().count());
            for (name, value) in fields.iter() {
                self.write_string(name);
                self.write_string(value);
            }
        }
    }

    fn write_streams(&mut self, streams: &[StreamRecords], is_resp3: bool) {
        self.write_header(if is_resp3 { '%' } else { '*' }, streams.len());
        for StreamRecords { key, records } in streams {
            if !is_resp3 {
                self.write_header('*', 2);
            }
            self.write_string(key);
            self.write_records(records);
        }
    }
}

fn generate_text() -> impl Strategy<Value = Vec<u8>> {
    vec(prop::sample::select(&b"\r\n$*|-1a\xff\0"[..]), 0..12)
}

fn generate_records() -> impl Strategy<Value = Vec<Record>> {
    let number = || prop_oneof![0..3u64, any::<u64>(), Just(u64::MAX)];
    let record = (number(), number(), vec((generate_text(), generate_text()), 1..4));
    let record = record.prop_map(|(millis, sequence, fields)| Record {
        id: EntryId::new(millis, sequence),
        fields: fields.into_iter().collect(),
    });
    vec(record, 0..4)
}

fn generate_streams() -> impl Strategy<Value = Vec<StreamRecords>> {
    let stream = (generate_text(), generate_records());
    vec(stream.prop_map(|(key, records)| StreamRecords { key, records }), 0..4)
}

fn generate_frame() -> impl Strategy<Value = Vec<u8>> {
    let scalars = [
        "+OK\r\n",
        "+a\rb\nc\r\n",
        "-ERR no\r\n",
        ":-7\r\n",
        "$-1\r\n",
        "*-1\r\n",
        "$0\r\n\r\n",
        "$2\r\n\r\n\r\n",
        "_\r\n",
        ",1.5\r\n",
        "#t\r\n",
        "(123\r\n",
        "!5\r\nERR x\r\n",
        "=5\r\ntxt:a\r\n",
    ];
    let scalar = prop::sample::select(scalars.to_vec()).prop_map(|text| text.as_bytes().to_vec());
    scalar.prop_recursive(3, 12, 4, |child| {
        (prop::sample::select(&['*', '~', '%', '|'][..]), vec(child, 5), 0..3usize).prop_map(
            |(marker, children, length)| {
                let child_count = match marker {
                    '%' => 2 * length,
                    '|' => 2 * length + 1,
                    _ => length,
                };
                [format!("{marker}{length}\r\n").into_bytes(), children[..child_count].concat()]
                    .concat()
            },
        )
    })
}

/// Decodes two copies of `bytes`, cut once at each offset and then at all of them.
#[track_caller]
fn assert_decodes_at_every_cut(bytes: &[u8], format: &ReplyFormat, expected: &Reply) {
    let twice = bytes.repeat(2);
    let single_cuts = (0..=bytes.len()).map(|offset| vec![&twice[..offset], &twice[offset..]]);
    for chunks in single_cuts.chain([twice.chunks(1).collect()]) {
        let replies = decode_chunks(chunks, format.clone()).unwrap();
        assert_eq!(replies, [expected.clone(), expected.clone()]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn streams_decode_as_the_redis_crate_parses_them(
        streams in generate_streams(),
        is_resp3: bool,
        attribute_mask in (any::<u64>(), any::<u64>()).prop_map(|(left, right)| left & right),
    ) {
        let attribute_mask = if is_resp3 { attribute_mask } else { 0 };
        let mut writer = ReplyWriter { attribute_mask, ..Default::default() };
        writer.write_streams(&streams, is_resp3);
        let parsed = parse_streams(redis::parse_redis_value(&writer.bytes).unwrap()).unwrap();
        prop_assert_eq!(&parsed, &streams);
        let bytes = [if is_resp3 { PUSH } else { b"" }, &writer.bytes].concat();
        assert_decodes_at_every_cut(&bytes, &ReplyFormat::Streams(unlimited()), &Reply::Entries(parsed));
    }

    #[test]
    fn a_range_decodes_at_every_cut(records in generate_records(), attribute_mask in 0..16u64) {
        let mut writer = ReplyWriter { attribute_mask, ..Default::default() };
        writer.write_records(&records);
        let expected = Reply::Entries(vec![StreamRecords { key: Vec::new(), records }]);
        assert_decodes_at_every_cut(&writer.bytes, &ReplyFormat::Range(unlimited()), &expected);
    }

    #[test]
    fn any_other_value_ends_where_the_redis_crate_ends_it(frame in generate_frame()) {
        let expected = Reply::Value(redis::parse_redis_value(&frame).unwrap());
        assert_decodes_at_every_cut(&[PUSH, &frame].concat(), &ReplyFormat::Value, &expected);
    }

    #[test]
    fn records_beyond_the_byte_budget_keep_only_their_id(
        mut streams in generate_streams(),
        max_bytes in 0..150usize,
        exempt_index in 0..4usize,
        chunk_length in 1..40usize,
    ) {
        if let Some(stream) = streams.get_mut(exempt_index) {
            stream.key = b"wake".into();
        }
        let mut writer = ReplyWriter::default();
        writer.write_streams(&streams, false);
        let mut total = 0;
        let limited = streams.iter_mut().filter(|stream| stream.key != b"wake");
        for record in limited.flat_map(|stream| &mut stream.records) {
            if total > 0 && total >= max_bytes {
                record.fields = Fields::default();
            }
            total += record.fields.packed().len();
        }
        let mut limits = EntryLimits::new(3, max_bytes);
        limits.exempt_key = Some("wake".into());
        let replies = decode_chunks(writer.bytes.chunks(chunk_length), ReplyFormat::Streams(limits));
        prop_assert_eq!(replies.unwrap(), [Reply::Entries(streams)]);
    }

    #[test]
    fn a_corrupted_reply_is_an_error_or_what_the_redis_crate_parses(
        streams in generate_streams(),
        index: prop::sample::Index,
    ) {
        let mut writer = ReplyWriter::default();
        writer.write_streams(&streams, false);
        for byte in *b"\r\n$*%|_-09x" {
            let mut bytes = writer.bytes.clone();
            *index.get_mut(&mut bytes) = byte;
            let replies = decode_chunks([&bytes[..]], ReplyFormat::Streams(unlimited()));
            if let Ok([Reply::Entries(decoded), ..]) = replies.as_deref() {
                let parsed = parse_streams(redis::parse_redis_value(&bytes).unwrap());
                prop_assert_eq!(Some(decoded), parsed.as_ref());
            }
        }
    }
}

#[test]
fn nulls_ids_and_errors_decode_at_every_cut() {
    let streams = ReplyFormat::Streams(unlimited());
    for null in ["*-1\r\n", "_\r\n"] {
        assert_decodes_at_every_cut(null.as_bytes(), &streams, &Reply::Entries(Vec::new()));
    }
    let id = [PUSH, ATTRIBUTE, b"$4\r\n17-3\r\n"].concat();
    assert_decodes_at_every_cut(&id, &ReplyFormat::Id, &Reply::Id(EntryId::new(17, 3)));
    for format in [streams, ReplyFormat::Range(unlimited()), ReplyFormat::Id] {
        for frame in [&b"-MOVED 1 host:2\r\n"[..], b"!9\r\nNOGROUP x\r\n", b"+OK\r\n"] {
            let expected = Reply::Value(redis::parse_redis_value(frame).unwrap());
            assert_decodes_at_every_cut(frame, &format, &expected);
        }
    }
}

#[test]
fn a_malformed_or_oversized_reply_is_an_error() {
    let record = "*1\r\n*2\r\n$3\r\n1-0\r\n";
    for (text, expected) in [
        ("HTTP/1.1 400\r\n".into(), "expected a length"),
        ("$999999999\r\n".into(), "expected a list of entries"),
        ("*11\r\n".into(), "limit of 10"),
        ("*99999999999999999999999\r\n".into(), "expected CRLF"),
        ("*1\r\n*3\r\n".into(), "expected an id and its fields"),
        ("*1\r\n*2\r\n$42\r\n".into(), "limit of 41"),
        ("*1\r\n*2\r\n$1\r\nx\r\n".into(), "expected an entry id"),
        (format!("{record}*-1\r\n"), "expected a list of fields"),
        (format!("{record}*3\r\n"), "expected a value for each field name"),
        (format!("{record}*2\r\n$9999999999\r\n"), "exceeds the limit"),
        (format!("{record}*2\r\n$1\r\nab\r\n"), "expected CRLF"),
        (format!(">1\r\n{}:1\r\n", "*1\r\n".repeat(100_000)), "invalid value"),
    ] {
        let format = ReplyFormat::Range(EntryLimits::new(10, usize::MAX));
        // The recursion of the `redis` crate's parser is bounded, but takes a lot of stack.
        let decode = move || decode_chunks([text.as_bytes()], format).unwrap_err().to_string();
        let thread = std::thread::Builder::new().stack_size(64 << 20).spawn(decode).unwrap();
        let error = thread.join().unwrap();
        assert!(error.contains(expected), "{error}; expected {expected}");
    }
}

#[test]
fn entries_of_mixed_sizes_survive_segment_boundaries() {
    let sizes = [1, 70, 70_000, 3, 3 << 20, 500, 33_000, 33_000, 0, 1 << 20];
    let record = |(index, size): (usize, usize)| Record {
        id: EntryId::new(1, index as u64),
        fields: [("a", vec![index as u8; size]), ("b", vec![1; 9])].into_iter().collect(),
    };
    let records: Vec<_> = sizes.into_iter().enumerate().map(record).collect();
    let mut writer = ReplyWriter::default();
    writer.write_records(&records);
    let expected = [Reply::Entries(vec![StreamRecords { key: Vec::new(), records }])];
    for chunk_length in [1000, 256 << 10, usize::MAX] {
        let format = ReplyFormat::Range(unlimited());
        assert!(decode_chunks(writer.bytes.chunks(chunk_length), format).unwrap() == expected);
    }
}

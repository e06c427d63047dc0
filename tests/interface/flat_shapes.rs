//! Flat fields in the shapes that need more than a struct: tagged, untagged, flattened and nested.

use std::collections::BTreeMap;
use std::fmt::Debug;

use cuestream::RawEntry;
use cuestream::codec::{Decode, Json};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::{assert_contains, receive_entry, split_fields};

/// Decodes the entry that `XADD s * <line>` writes.
fn decode<T: DeserializeOwned>(line: &str) -> Result<T, String> {
    let entry = RawEntry::from_iter(split_fields(line));
    Json.decode_entry(&entry, None).map_err(|error| error.to_string())
}

/// Asserts that the flat fields of `line` decode to the same `T` as `expected` does.
#[track_caller]
fn assert_decodes<T: DeserializeOwned + Debug + PartialEq>(line: &str, expected: Value) {
    assert_eq!(decode::<T>(line), Ok(serde_json::from_value(expected).unwrap()), "{line}");
}

#[track_caller]
fn assert_fails<T: DeserializeOwned + Debug>(line: &str, message: &str) {
    assert_contains(decode::<T>(line).unwrap_err(), message);
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type")]
enum Tagged<T> {
    Paid(T),
    Closed,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: T,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Untagged<A, B> {
    First(A),
    Second(B),
}

#[derive(Debug, PartialEq, Deserialize)]
struct One<T> {
    value: T,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Payment<A = String, N = u64> {
    account: A,
    amount: N,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Method {
    Card,
    Transfer { days: u8 },
}

/// Asserts that `line` fills a `T` alike as a plain struct and inside each buffering container.
#[track_caller]
fn assert_decodes_everywhere<T: DeserializeOwned + Debug + PartialEq>(line: &str, json: Value) {
    let expected = || serde_json::from_value::<T>(json.clone()).unwrap();
    assert_eq!(decode(line), Ok(expected()), "{line}");
    assert_eq!(decode(&format!("type Paid {line}")), Ok(Tagged::Paid(expected())), "{line}");
    assert_eq!(decode(line), Ok(Flattened { inner: expected() }), "{line}");
    assert_eq!(decode(line), Ok(Flattened { inner: Some(expected()) }), "{line}");
    assert_eq!(decode(line), Ok(Untagged::<_, Value>::First(expected())), "{line}");
    let inner = Tagged::Paid(expected());
    assert_eq!(decode(&format!("{line} type Paid")), Ok(Flattened { inner }), "{line}");
}

#[track_caller]
fn assert_value<T: DeserializeOwned + Debug + PartialEq>(text: &str, expected: Value) {
    assert_decodes_everywhere::<One<T>>(&format!("value {text}"), json!({ "value": expected }));
}

#[tokio::test]
async fn a_handler_receives_a_tagged_enum_whose_string_looks_like_a_number() {
    let received =
        receive_entry(|stream| stream, &split_fields("type Paid account 88123 amount 7")).await;
    assert_eq!(received, Ok(Tagged::Paid(Payment { account: "88123".to_owned(), amount: 7_u64 })));
}

#[test]
fn a_value_takes_the_type_of_its_field_in_every_container() {
    for text in ["88123", "007", "1.5", "true", "None", "null", "[1]"] {
        assert_value::<String>(text, json!(text));
    }
    assert_value::<String>("''", json!(""));
    assert_value::<char>("7", json!("7"));
    assert_value::<u8>("007", json!(7));
    assert_value::<u64>("18446744073709551615", json!(u64::MAX));
    assert_value::<f64>("1.50", json!(1.5));
    for (text, expected) in [("True", true), ("FALSE", false), ("1", true), ("no", false)] {
        assert_value::<bool>(text, json!(expected));
        assert_value::<Option<bool>>(text, json!(expected));
    }
    for text in ["''", "null", "None"] {
        assert_value::<Option<String>>(text, Value::Null);
        assert_value::<Option<u8>>(text, Value::Null);
    }
    assert_value::<Option<String>>("5", json!("5"));
    assert_value::<Vec<u8>>("[1,2]", json!([1, 2]));
    assert_value::<Option<One<u8>>>(r#"{"value":1}"#, json!({ "value": 1 }));
    assert_value::<Method>("card", json!("Card"));
    assert_value::<Method>(r#"{"Transfer":{"days":2}}"#, json!({ "Transfer": { "days": 2 } }));
}

#[test]
fn a_dynamic_value_is_a_number_only_if_no_digit_is_lost() {
    for (text, expected) in [("7", json!(7)), ("007", json!("007")), ("''", json!(""))] {
        assert_value::<Value>(text, expected.clone());
        assert_value::<Untagged<u64, String>>(text, expected.clone());
        assert_value::<Untagged<String, u64>>(text, expected.clone());
        let expected = json!({ "account": "7", "amount": expected });
        assert_decodes_everywhere::<Payment<String, Value>>(
            &format!("account 7 amount {text}"),
            expected,
        );
    }
    assert_value::<Value>("True", json!(true));
    assert_value::<Value>("None", Value::Null);
    assert_value::<Untagged<bool, u8>>("1", json!(1));
}

#[test]
fn an_untagged_enum_takes_the_variant_that_reads_the_fields() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(untagged)]
    enum Event {
        Noted { account: u64, note: String },
        Paid { account: String, amount: u64 },
        Closed { account: u64, closed: bool },
        Opened { account: u64 },
    }
    assert_decodes::<Event>("account 7 note 7", json!({ "account": 7, "note": "7" }));
    assert_decodes::<Event>("account 7 amount 7", json!({ "account": "7", "amount": 7 }));
    assert_decodes::<Event>("account 1 closed 1", json!({ "account": 1, "closed": true }));
    assert_decodes::<Event>("account 07", json!({ "account": 7 }));
    assert_fails::<Event>("amount 7", "did not match any variant");
}

#[test]
fn an_adjacently_tagged_enum_takes_its_content_before_or_after_its_tag() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "type", content = "data")]
    enum Event {
        Paid { account: String, amount: u64 },
        Closed(String),
    }
    let paid = json!({ "type": "Paid", "data": { "account": "7", "amount": 7 } });
    let closed = json!({ "type": "Closed", "data": "7" });
    for (tag, content, expected) in [
        ("Paid", r#"data {"account":"7","amount":7}"#, &paid),
        ("Paid", "data.account 7 data.amount 7", &paid),
        ("Closed", "data 7", &closed),
    ] {
        assert_decodes::<Event>(&format!("type {tag} {content}"), expected.clone());
        assert_decodes::<Event>(&format!("{content} type {tag}"), expected.clone());
    }
}

#[test]
fn a_numeric_tag_is_a_variant_name_and_never_an_index() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "version")]
    enum Versioned {
        #[serde(rename = "1")]
        First,
        #[serde(rename = "2")]
        Second,
    }
    assert_eq!(decode("version 1"), Ok(Flattened { inner: Versioned::First }));
    assert_fails::<Flattened<Versioned>>("version 0", "unknown variant `0`");
    assert_eq!(decode("0 x type closed"), Ok(Tagged::<Payment>::Closed));
}

#[test]
fn dotted_names_fill_nested_structs_lists_and_maps() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Order {
        payment: Option<Payment>,
        items: Vec<One<String>>,
        labels: BTreeMap<String, String>,
    }
    let expected = json!({
        "payment": { "account": "7", "amount": 7 },
        "items": [{ "value": "0" }, { "value": "b" }],
        "labels": { "a.b": "1", "c": "2" },
    });
    for line in [
        "_class a.Order payment.account 7 items.[1].value b payment.amount 7 payment._class a.P \
         items.[0].value 0 labels.[a.b] 1 labels.[c] 2",
        "payment.account 7 payment.amount 7 items[0].value 0 items[1].value b labels.a.b 1 labels.c 2",
    ] {
        assert_decodes_everywhere::<Order>(line, expected.clone());
    }
    let numeric_keys = json!({ "value": { "0": 5 } });
    assert_decodes_everywhere::<One<BTreeMap<String, u8>>>("value.[0] 5", numeric_keys);
    assert_decodes_everywhere::<One<Option<Value>>>(
        "value.a.b 5",
        json!({"value": {"a": {"b": 5}}}),
    );
}

#[test]
fn a_dotted_name_stays_whole_where_the_type_takes_it_whole() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Request {
        #[serde(rename = "http.status")]
        status: Option<String>,
        error: String,
    }
    let expected = json!({ "http.status": "200", "error": "x" });
    assert_decodes_everywhere::<Request>("http.status 200 error x error.code 5", expected);
    assert_decodes::<BTreeMap<String, u8>>("a.b 1 a 2", json!({ "a.b": 1, "a": 2 }));
    assert_decodes::<Value>("a.b 1", json!({ "a.b": 1 }));
}

#[test]
fn ambiguous_or_invalid_fields_are_an_error_that_names_them() {
    assert_fails::<One<Vec<u8>>>("value.[0] 1 value.[2] 3", "value: the list indexes");
    assert_fails::<One<Vec<u8>>>("value.[99999999999] 1", "value: the list indexes");
    assert_fails::<One<Vec<u8>>>("value [1] value.[0] 2", "duplicate field `value`");
    assert_fails::<Tagged<One<Vec<u8>>>>("type Paid value [1] value.[0] 2", "duplicate field");
    assert_fails::<Tagged<One<Option<Vec<u8>>>>>("type Paid value.[1] 2", "value: invalid type");
    assert_fails::<One<Payment>>("value.account 7 value.amount x", "value.amount: invalid value");
    assert_fails::<Tagged<Payment>>("type Paid account x amount x", "amount: invalid type");
    assert_fails::<Tagged<Payment>>("type Paid account 7 amount -1", "amount: invalid value");
    assert_fails::<Tagged<Payment>>("type Paid account 7", "missing field `amount`");
    assert_fails::<Tagged<Payment>>("type Paid account 7 amount NaN", "amount: invalid type");
    assert_fails::<Tagged<Payment>>("type Lost", "unknown variant `Lost`");
    assert_fails::<One<u8>>(&format!("value{} 1", ".a".repeat(100_000)), "value: invalid type");
}

#[test]
fn a_wide_entry_is_decoded_or_refused_at_a_bounded_cost() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Wide {
        amount: u64,
        #[serde(flatten)]
        rest: BTreeMap<String, String>,
    }
    let build_line = |width| {
        (0..width).fold("amount 1".to_owned(), |line, index| line + &format!(" f{index} 1"))
    };
    let rest = (0..200).map(|index| (format!("f{index}"), "1".to_owned())).collect();
    assert_eq!(decode(&build_line(200)), Ok(Wide { amount: 1, rest }));
    assert_fails::<Wide>(&build_line(20_000), "too many fields");
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_mix_of_fields_decodes_in_a_container_as_in_a_plain_struct(
        texts in proptest::collection::vec("[01]|01|True|None|''", 3),
        numbers in proptest::collection::vec("[01]|01", 3),
        flag in "[01]|True",
        order in Just(Vec::from_iter(0..7_usize)).prop_shuffle(),
    ) {
        #[derive(Debug, PartialEq, Deserialize, serde::Serialize)]
        struct Mixed {
            a: String,
            b: Option<String>,
            c: String,
            d: u8,
            e: Option<i64>,
            f: f64,
            g: bool,
        }
        let values = [texts, numbers, vec![flag]].concat();
        let fields = order.iter().map(|&index| format!("{} {}", &"abcdefg"[index..=index], values[index]));
        let line = Vec::from_iter(fields).join(" ");
        assert_decodes_everywhere::<Mixed>(&line, json!(decode::<Mixed>(&line).unwrap()));
    }
}

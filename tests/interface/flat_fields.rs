//! Entries that a plain `XADD` wrote, read as structs with no configuration.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::support::{assert_contains, receive_entry, split_fields};

/// Reads the entry that `XADD s * <line>` writes.
async fn receive_fields<T>(line: &str) -> Result<T, String>
where
    T: DeserializeOwned + Debug + PartialEq + Send + 'static,
{
    receive_entry(|stream| stream, &split_fields(line)).await
}

#[derive(Debug, PartialEq, Deserialize)]
struct One<T> {
    value: T,
}

async fn receive_value<T>(text: &str) -> Result<T, String>
where
    T: DeserializeOwned + Debug + PartialEq + Send + 'static,
{
    receive_fields::<One<T>>(&format!("value {text}")).await.map(|one| one.value)
}

#[derive(Debug, PartialEq, Deserialize)]
struct Payment {
    seq: u64,
    account: String,
    paid: bool,
    note: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Method {
    Card,
    Transfer { days: u8 },
}

#[tokio::test]
async fn fields_fill_a_struct_in_any_order_and_unknown_ones_are_ignored() {
    let payment = || Ok(Payment { seq: 7, account: "acme".into(), paid: true, note: None });
    assert_eq!(receive_fields("seq 7 account acme paid true").await, payment());
    assert_eq!(receive_fields("_class a.B paid true h:id 1 account acme seq 7").await, payment());
}

#[tokio::test]
async fn a_value_is_read_as_the_requested_type() {
    assert_eq!(receive_value("18446744073709551615").await, Ok(u64::MAX));
    assert_eq!(receive_value("-12").await, Ok(-12_i8));
    assert_eq!(receive_value("2.5e1").await, Ok(25.0_f64));
    assert_eq!(receive_value("007").await, Ok(String::from("007")));
    assert_eq!(receive_value("[1,2]").await, Ok(vec![1_u32, 2]));
    assert_eq!(receive_value(r#"{"value":1}"#).await, Ok(One { value: 1_u8 }));
}

#[tokio::test]
async fn booleans_and_enums_are_read_in_any_letter_case() {
    for (text, expected) in [("True", true), ("1", true), ("FALSE", false), ("0", false)] {
        assert_eq!(receive_value(text).await, Ok(expected));
    }
    for text in ["Card", "card", "CARD", "\"Card\""] {
        assert_eq!(receive_value(text).await, Ok(Method::Card));
    }
    assert_eq!(receive_value(r#"{"Transfer":{"days":2}}"#).await, Ok(Method::Transfer { days: 2 }));
}

#[tokio::test]
async fn an_option_is_none_when_its_field_is_empty_or_null() {
    for (text, expected) in [("''", None), ("null", None), ("0", Some(0_u8))] {
        assert_eq!(receive_value(text).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_field_can_choose_the_variant_of_an_enum() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "kind", rename_all = "lowercase")]
    enum Event {
        Paid { cents: u32, account: String },
        Closed,
    }
    let paid = Event::Paid { cents: 5, account: "007".into() };
    assert_eq!(receive_fields("kind paid cents 5 account 007").await, Ok(paid));
    assert_eq!(receive_fields("kind closed").await, Ok(Event::Closed));
}

#[tokio::test]
async fn a_map_gets_every_field_but_the_headers() {
    let map = BTreeMap::from([("a".to_owned(), 1_u32), ("b".to_owned(), 2)]);
    assert_eq!(receive_fields("a 1 h:origin till b 2").await, Ok(map));
}

#[tokio::test]
async fn a_cause_names_the_invalid_field() {
    for (line, expected) in [
        ("seq seven account acme paid true", "seq: invalid value: string \"seven\""),
        ("seq -1 account acme paid true", "seq: invalid value"),
        ("seq 7 account acme paid maybe", "paid: invalid value"),
        ("seq 7 paid true", "missing field `account`"),
        ("seq 7 seq 8 account acme paid true", "duplicate field `seq`"),
    ] {
        assert_contains(receive_fields::<Payment>(line).await.unwrap_err(), expected);
    }
    assert_contains(
        receive_value::<Method>("cash").await.unwrap_err(),
        "value: unknown variant `cash`",
    );
}

#[tokio::test]
async fn a_payload_under_another_name_is_not_taken_for_an_empty_struct() {
    let cause = receive_fields::<One<Option<u8>>>(r#"data {"value":1}"#).await.unwrap_err();
    assert_contains(cause, "only [\"data\"]; name the right one with payload_field(..)");
}

#[tokio::test]
async fn a_payload_under_another_name_points_to_the_fix_whatever_the_type() {
    assert_contains(receive_fields::<u32>("data 1").await.unwrap_err(), "payload_field(..)");
    assert_contains(receive_fields::<Vec<u32>>("data [1]").await.unwrap_err(), "payload_field(..)");
    assert_contains(
        receive_fields::<Method>("data \"Card\"").await.unwrap_err(),
        "payload_field(..)",
    );
}

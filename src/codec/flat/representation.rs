//! The types that a field's text can stand for.

use std::cell::Cell;

use serde::de::{IgnoredAny, Unexpected};

use super::probe::Probe;

/// How a field is presented to a type that gives no type hint.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Representation {
    Text,
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    /// The bits of an `f64`, so that NaN equals itself.
    Float(u64),
    Json,
    /// The name of an enum variant, which the text matches in another letter case.
    Variant(&'static str),
    /// Dotted names with a common first segment, as a list.
    List,
    /// The same, as a map or a struct.
    Map,
    /// The same, as separate fields whose names contain dots.
    Unsplit,
    Probe(Probe),
}

/// The representation that is selected for one field.
pub(super) struct Selection {
    pub current: Cell<Representation>,
    /// Set once the field has been read without a type hint. Until then `current` has no effect.
    pub is_used: Cell<bool>,
}

impl Selection {
    pub fn new(initial: Representation) -> Self {
        Self { current: Cell::new(initial), is_used: Cell::new(false) }
    }

    pub fn mark_used_and_get(&self) -> Representation {
        self.is_used.set(true);
        self.current.get()
    }
}

impl Representation {
    /// The preferred representation. It is a number only if that prints as the same text.
    pub fn infer(bytes: &[u8]) -> Self {
        let Ok(text) = str::from_utf8(bytes) else { return Self::Text };
        if is_null(bytes) {
            return Self::Null;
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return Self::Bool(parse_bool(bytes) == Some(true));
        }
        let is_numeric = matches!(bytes[0], b'-' | b'0'..=b'9');
        let number = is_numeric.then(|| text.parse::<serde_json::Number>().ok()).flatten();
        let number = number.filter(|number| number.to_string() == text);
        number.and_then(|_| Self::list_numbers(text).next()).unwrap_or(Self::Text)
    }

    /// Every representation of `bytes`.
    pub fn list_all(bytes: &[u8]) -> Vec<Self> {
        let mut all = vec![Self::Text];
        all.extend(is_null(bytes).then_some(Self::Null));
        all.extend(str::from_utf8(bytes).into_iter().flat_map(Self::list_numbers));
        all.extend(parse_bool(bytes).map(Self::Bool));
        all.extend(is_json(bytes).then_some(Self::Json));
        all
    }

    /// `Signed` comes first, because serde takes an unsigned enum tag for a variant's index.
    fn list_numbers(text: &str) -> impl Iterator<Item = Self> + use<> {
        let text = text.trim();
        let signed = text.parse().ok().map(Self::Signed);
        let unsigned = text.parse().ok().map(Self::Unsigned);
        [signed, unsigned, text.parse().ok().map(f64::to_bits).map(Self::Float)]
            .into_iter()
            .flatten()
    }

    /// Whether serde would report this representation of `bytes` as `actual`.
    pub fn matches(self, bytes: &[u8], actual: Unexpected<'_>) -> bool {
        match (self, actual) {
            (Self::Text, Unexpected::Str(text)) => bytes == text.as_bytes(),
            (Self::Variant(name), Unexpected::Str(text)) => name == text,
            (Self::Bool(value), Unexpected::Bool(actual)) => value == actual,
            (Self::Signed(value), Unexpected::Signed(actual)) => value == actual,
            (Self::Unsigned(value), Unexpected::Unsigned(actual)) => value == actual,
            (Self::Float(bits), Unexpected::Float(actual)) => bits == actual.to_bits(),
            (Self::Null, Unexpected::Unit)
            | (Self::List | Self::Json, Unexpected::Seq)
            | (Self::Map | Self::Json, Unexpected::Map) => true,
            _ => false,
        }
    }
}

/// Whether `bytes` stand for `None` in an `Option`.
#[inline]
pub(super) fn is_null(bytes: &[u8]) -> bool {
    matches!(bytes, b"" | b"null" | b"None")
}

#[inline]
pub(super) fn parse_bool(bytes: &[u8]) -> Option<bool> {
    let is_any_of = |spellings: [&str; 3]| {
        spellings.iter().any(|text| bytes.trim_ascii().eq_ignore_ascii_case(text.as_bytes()))
    };
    match is_any_of(["true", "1", "yes"]) {
        true => Some(true),
        false => is_any_of(["false", "0", "no"]).then_some(false),
    }
}

/// Whether `bytes` are a JSON list, object or string.
pub(super) fn is_json(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start(), [b'[' | b'{' | b'"', ..])
        && serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// The only variant that equals `text` in any letter case.
pub(super) fn find_variant(text: &str, variants: &[&'static str]) -> Option<&'static str> {
    let mut matching = variants.iter().filter(|variant| variant.eq_ignore_ascii_case(text));
    matching.next().copied().filter(|_| matching.next().is_none())
}

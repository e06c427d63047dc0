//! The error type of flat fields, which logs every error that is constructed.
//!
//! serde discards the errors of untagged variants and of flattened options. It constructs them
//! through this type, so the log still shows which value was rejected.

use std::cell::RefCell;

use serde::de::{self, Expected, Unexpected, value};

thread_local! {
    static REJECTIONS: RefCell<Vec<Rejection>> = const { RefCell::new(Vec::new()) };
}

/// Why a type rejected its input.
#[derive(PartialEq)]
pub(super) enum Rejection {
    /// A value had the wrong type or was out of range.
    Value {
        actual: Actual,
        expected: String,
    },
    /// `name` is none of `variants`.
    Variant {
        name: String,
        variants: &'static [&'static str],
    },
    /// The field with this name is missing or unknown.
    Field(String),
    Other,
}

/// An owned [`Unexpected`].
#[derive(PartialEq)]
pub(super) enum Actual {
    Text(String),
    Other(Unexpected<'static>),
}

impl Actual {
    fn new(unexpected: Unexpected<'_>) -> Self {
        Self::Other(match unexpected {
            Unexpected::Str(text) => return Self::Text(text.into()),
            Unexpected::Bool(value) => Unexpected::Bool(value),
            Unexpected::Signed(value) => Unexpected::Signed(value),
            Unexpected::Unsigned(value) => Unexpected::Unsigned(value),
            Unexpected::Float(value) => Unexpected::Float(value),
            Unexpected::Unit => Unexpected::Unit,
            Unexpected::Seq => Unexpected::Seq,
            Unexpected::Map => Unexpected::Map,
            Unexpected::NewtypeStruct => Unexpected::NewtypeStruct,
            _ => Unexpected::Other(""),
        })
    }

    pub fn as_unexpected(&self) -> Unexpected<'_> {
        match self {
            Self::Text(text) => Unexpected::Str(text),
            Self::Other(other) => *other,
        }
    }
}

#[cold]
pub(super) fn log_rejection(rejection: Rejection) {
    REJECTIONS.with_borrow_mut(|rejections| rejections.push(rejection));
}

/// Returns this thread's rejections since the last call, in order.
#[inline]
pub(super) fn take_rejections() -> Vec<Rejection> {
    REJECTIONS.take()
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct Error(value::Error);

impl Error {
    fn new(rejection: Rejection, error: value::Error) -> Self {
        log_rejection(rejection);
        Self(error)
    }
}

fn reject_value(actual: Unexpected<'_>, expected: &dyn Expected) -> Rejection {
    Rejection::Value { actual: Actual::new(actual), expected: expected.to_string() }
}

impl de::Error for Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(Rejection::Other, de::Error::custom(message))
    }

    fn invalid_type(actual: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(reject_value(actual, expected), de::Error::invalid_type(actual, expected))
    }

    fn invalid_value(actual: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(reject_value(actual, expected), de::Error::invalid_value(actual, expected))
    }

    fn unknown_variant(name: &str, variants: &'static [&'static str]) -> Self {
        let rejection = Rejection::Variant { name: name.into(), variants };
        Self::new(rejection, de::Error::unknown_variant(name, variants))
    }

    fn unknown_field(name: &str, fields: &'static [&'static str]) -> Self {
        Self::new(Rejection::Field(name.into()), de::Error::unknown_field(name, fields))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(Rejection::Field(name.into()), de::Error::missing_field(name))
    }
}

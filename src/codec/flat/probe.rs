//! Placeholder values that show whether a type reads a field.

use serde::de::value::SeqDeserializer;
use serde::de::{IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::error::Error;

/// A value that is nested more deeply than a concrete type would be, so such a type rejects it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Probe {
    is_list: bool,
    depth: u8,
}

impl Probe {
    /// Nested lists. A dynamic type, such as `serde_json::Value`, accepts them.
    pub const LIST: Self = Self { is_list: true, depth: 6 };
    /// Nested newtypes. They are accepted only where the field is ignored.
    pub const NEWTYPE: Self = Self { is_list: false, depth: 6 };
}

impl<'de> Deserializer<'de> for Probe {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Some(depth) = self.depth.checked_sub(1) else { return visitor.visit_unit() };
        let inner = Self { depth, ..self };
        match self.is_list {
            true => visitor.visit_seq(SeqDeserializer::new(std::iter::once(inner))),
            false => visitor.visit_newtype_struct(inner),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Probe {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

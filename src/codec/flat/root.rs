//! The deserializer of a whole entry.

use std::cell::Cell;

use serde::de::{DeserializeSeed, Error as _, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::error::{Error, Rejection, log_rejection};
use super::nested::{build_map, has_dotted_field};
use super::text::{Role, Text};
use super::tree::{Node, has_separator};
use crate::codec::entry::RawEntry;
use crate::codec::missing_payload_error;

#[derive(Clone, Copy)]
pub(super) struct Root<'de> {
    pub entry: &'de RawEntry,
    /// `None` on the fast path, which logs a rejection if the entry needs the tree.
    pub tree: Option<&'de [Node<'de>]>,
    pub has_ignored_field: &'de Cell<bool>,
}

impl Root<'_> {
    fn missing_payload_error(self) -> Error {
        Error::custom(missing_payload_error(self.entry, None))
    }
}

/// Types that fields cannot fill, so their payload must be under another name.
macro_rules! require_payload {
    ($($method:ident($($kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $kind,)* _: V) -> Result<V::Value, Error> {
            Err(self.missing_payload_error())
        }
    )*};
}

impl<'de> Deserializer<'de> for Root<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let is_present = |field: &&str| {
            self.entry.get(field).is_some()
                || self
                    .tree
                    .is_some_and(|tree| tree.iter().any(|node| node.key == field.as_bytes()))
        };
        // A struct of options would otherwise decode, empty, from a payload under another name.
        if !fields.is_empty() && !fields.iter().any(is_present) {
            return Err(self.missing_payload_error());
        }
        if let Some(tree) = self.tree {
            return visitor.visit_map(build_map(tree, |node| has_dotted_field(node, fields)));
        }
        let value = visitor.visit_map(FieldAccess {
            fields: self.entry.iter_without_headers(),
            value: &[],
            has_ignored_field: self.has_ignored_field,
        });
        // A struct that took every field under its whole name has no use for nesting.
        if (fields.is_empty() || self.has_ignored_field.get())
            && self.entry.iter_without_headers().any(|(name, _)| has_separator(name))
        {
            log_rejection(Rejection::Other);
        }
        value
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    require_payload! {
        deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bytes() deserialize_byte_buf()
        deserialize_seq() deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize)
        deserialize_enum(&'static str, &'static [&'static str])
    }

    forward_to_deserialize_any! { option unit unit_struct map identifier ignored_any }
}

/// The fields of the fast path. serde's `MapDeserializer` is measurably slower.
struct FieldAccess<'de, I> {
    fields: I,
    value: &'de [u8],
    has_ignored_field: &'de Cell<bool>,
}

impl<'de, I: Iterator<Item = (&'de [u8], &'de [u8])>> MapAccess<'de> for FieldAccess<'de, I> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        let Some((name, value)) = self.fields.next() else { return Ok(None) };
        self.value = value;
        seed.deserialize(Text(name, Role::Name)).map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(Text(self.value, Role::TypedValue(self.has_ignored_field)))
    }
}

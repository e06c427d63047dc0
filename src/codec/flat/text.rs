//! The deserializer of one field's name or value.

use std::cell::Cell;

use serde::de::{Error as _, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::error::Error;
use super::representation::{Representation, Selection, find_variant, is_null, parse_bool};

/// Text that is parsed as the type that the type hint names.
#[derive(Clone, Copy)]
pub(super) struct Text<'de>(pub &'de [u8], pub Role<'de>);

/// What [`Text`] does when there is no type hint.
#[derive(Clone, Copy)]
pub(super) enum Role<'de> {
    /// It is a string.
    Name,
    /// It fails, so that the entry is decoded again with selections. The flag is set if the
    /// value is ignored.
    TypedValue(&'de Cell<bool>),
    /// It has the selected representation.
    Value(&'de Selection),
}

impl<'de> Text<'de> {
    #[inline]
    fn to_str(self) -> Result<&'de str, Error> {
        str::from_utf8(self.0).map_err(|_| Error::invalid_value(Unexpected::Bytes(self.0), &"text"))
    }

    /// Reads a list, a map or a struct, which producers write as JSON.
    fn read_json<T>(
        self,
        read: impl FnOnce(
            &mut serde_json::Deserializer<serde_json::de::SliceRead<'de>>,
        ) -> serde_json::Result<T>,
    ) -> Result<T, Error> {
        let mut reader = serde_json::Deserializer::from_slice(self.0);
        let value = read(&mut reader).and_then(|value| reader.end().map(|()| value));
        value.map_err(|error| Error::custom(format_args!("as JSON, {error}")))
    }
}

impl<'de> IntoDeserializer<'de, Error> for Text<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parse_numbers {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let text = self.to_str()?;
            match text.trim().parse() {
                Ok(number) => visitor.$visit(number),
                Err(_) => Err(Error::invalid_value(Unexpected::Str(text), &visitor)),
            }
        }
    )*};
}

macro_rules! parse_json {
    ($($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value, Error> {
            self.read_json(|reader| reader.$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for Text<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let representation = match self.1 {
            Role::Name => Representation::Text,
            Role::TypedValue(_) => return Err(Error::custom("no type hint")),
            Role::Value(selection) => selection.mark_used_and_get(),
        };
        match representation {
            Representation::Null => visitor.visit_unit(),
            Representation::Bool(value) => visitor.visit_bool(value),
            Representation::Signed(value) => visitor.visit_i64(value),
            Representation::Unsigned(value) => visitor.visit_u64(value),
            Representation::Float(bits) => visitor.visit_f64(f64::from_bits(bits)),
            Representation::Json => self.read_json(|reader| reader.deserialize_any(visitor)),
            Representation::Variant(name) => visitor.visit_borrowed_str(name),
            _ => self.deserialize_identifier(visitor),
        }
    }

    parse_numbers! {
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32
        deserialize_i64 visit_i64 deserialize_i128 visit_i128 deserialize_u8 visit_u8
        deserialize_u16 visit_u16 deserialize_u32 visit_u32 deserialize_u64 visit_u64
        deserialize_u128 visit_u128 deserialize_f32 visit_f32 deserialize_f64 visit_f64
    }

    parse_json! {
        deserialize_seq()
        deserialize_map()
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match parse_bool(self.0) {
            Some(value) => visitor.visit_bool(value),
            None => Err(Error::invalid_value(Unexpected::Str(self.to_str()?), &visitor)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.to_str()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_bytes(self.0)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Role::Value(selection) = self.1
            && let Representation::Variant(name) = selection.mark_used_and_get()
        {
            return visitor.visit_borrowed_str(name);
        }
        match str::from_utf8(self.0) {
            Ok(name) => visitor.visit_borrowed_str(name),
            Err(_) => visitor.visit_borrowed_bytes(self.0),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if is_null(self.0) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.to_str()?.trim();
        if text.starts_with(['{', '"']) {
            return self.read_json(|reader| reader.deserialize_enum(name, variants, visitor));
        }
        let variant = find_variant(text, variants).unwrap_or(text);
        visitor.visit_enum(variant.into_deserializer())
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Role::TypedValue(is_ignored) = self.1 {
            is_ignored.set(true);
        }
        visitor.visit_unit()
    }

    forward_to_deserialize_any! { unit unit_struct }
}

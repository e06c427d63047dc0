//! The deserializer of a node of the tree, in its selected representation.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Error as _, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::error::Error;
use super::representation::{Representation, Selection};
use super::text::{Role, Text};
use super::tree::{Branch, Node};

/// The map of `nodes`. A branch contributes its dotted names if `is_unsplit` holds for it.
pub(super) fn build_map<'de>(
    nodes: &'de [Node<'de>],
    is_unsplit: impl Fn(&Node<'de>) -> bool,
) -> MapDeserializer<'de, impl Iterator<Item = (Text<'de>, &'de Node<'de>)>, Error> {
    let nodes = nodes.iter().flat_map(move |node| {
        match node.selection.current.get() == Representation::Unsplit || is_unsplit(node) {
            true => node.get_unsplit(),
            false => std::slice::from_ref(node),
        }
    });
    MapDeserializer::new(nodes.map(|node| (Text(node.key, Role::Name), node)))
}

macro_rules! dispatch_by_node_kind {
    ($($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value, Error> {
            match (self.selection.current.get(), &self.branch) {
                (Representation::Probe(probe), _) => probe.$method($($argument,)* visitor),
                (_, Some(branch)) => Nested(branch, &self.selection).$method($($argument,)* visitor),
                (_, None) => Text(self.value, Role::Value(&self.selection)).$method($($argument,)* visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &'de Node<'de> {
    type Error = Error;

    dispatch_by_node_kind! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

impl<'de> IntoDeserializer<'de, Error> for &'de Node<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Whether one of the dotted names of `node` is itself among a struct's `fields`.
pub(super) fn has_dotted_field(node: &Node<'_>, fields: &[&str]) -> bool {
    node.get_unsplit().iter().any(|leaf| fields.iter().any(|field| field.as_bytes() == leaf.key))
}

struct Nested<'de>(&'de Branch<'de>, &'de Selection);

impl<'de> Deserializer<'de> for Nested<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.1.mark_used_and_get() {
            Representation::List => self.deserialize_seq(visitor),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(build_map(&self.0.children, |node| has_dotted_field(node, fields)))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let elements = self.0.sort_by_index().ok_or_else(|| {
            Error::custom("the list indexes must run from 0, with no gap and no duplicate")
        })?;
        SeqDeserializer::new(elements.into_iter()).deserialize_seq(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.0.children.len() != 1 {
            return Err(Error::invalid_length(self.0.children.len(), &"exactly one variant"));
        }
        visitor.visit_enum(MapAccessDeserializer::new(build_map(&self.0.children, |_| false)))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct identifier
    }
}

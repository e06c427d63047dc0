//! Decodes an entry's fields as the fields of a struct, where every value is text.
//!
//! A plain struct names the type of each field, and is decoded in one pass. Dotted names need the
//! [`tree`], and types that give no type hints need [`inference`].

mod error;
mod inference;
mod nested;
mod probe;
mod representation;
mod root;
mod text;
mod tree;

use std::cell::Cell;

use cuestream_actors::Cause;
use serde::de::DeserializeOwned;

use self::error::take_rejections;
use self::inference::{Attempt, Inference};
use self::root::Root;
use super::CodecError;
use super::entry::RawEntry;

pub(super) fn decode<T: DeserializeOwned>(entry: &RawEntry) -> Result<T, CodecError> {
    let result = T::deserialize(Root { entry, tree: None, has_ignored_field: &Cell::new(false) });
    if take_rejections().is_empty() && result.is_ok() {
        return Ok(result?);
    }
    decode_tree(entry)
}

#[inline(never)]
fn decode_tree<T: DeserializeOwned>(entry: &RawEntry) -> Result<T, CodecError> {
    let tree = tree::build_tree(entry.iter_without_headers());
    let root = Root { entry, tree: Some(&tree), has_ignored_field: &Cell::new(false) };
    let decode_once = || {
        let value = T::deserialize(root).ok();
        let variant = value.as_ref().map(std::mem::discriminant);
        (value, Attempt { variant, rejections: take_rejections() })
    };
    let run_attempt = || decode_once().1;
    let inference = Inference::new(&tree, &run_attempt);
    let first = match decode_once() {
        (Some(value), first) if inference.is_final(&first) => return Ok(value),
        (_, first) => first,
    };
    let invalid_node = inference.run(first)?;
    let result = serde_path_to_error::deserialize(root);
    take_rejections();
    result.map_err(|error| match invalid_node {
        // serde loses the path when it buffers.
        Some(node) => {
            let message = format!("{}: {}", String::from_utf8_lossy(node.path), error.inner());
            Cause::new(message, error.into_inner()).into()
        }
        None => error.into(),
    })
}

//! The Redis commands that a handler returns with an ack.

use std::fmt;
use std::sync::Arc;

use redis::{Arg, Pipeline};

use super::entry::OutgoingEntry;

/// Commands in one buffer: each as its argument count, and each argument after its length.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Commands(Arc<[u8]>);

impl Commands {
    /// These commands, and then those of `pipeline`.
    pub fn chain(&self, pipeline: &Pipeline) -> Self {
        let mut packed = Vec::with_capacity(self.0.len() + 128);
        packed.extend_from_slice(&self.0);
        for command in pipeline.cmd_iter() {
            packed.extend(command.args_iter().len().to_le_bytes());
            for argument in command.args_iter() {
                let bytes = if let Arg::Simple(bytes) = argument { bytes } else { b"0" };
                packed.extend(bytes.len().to_le_bytes());
                packed.extend_from_slice(bytes);
            }
        }
        Self(packed.into())
    }

    /// Each command.
    pub fn iter(&self) -> impl Iterator<Item = Arguments<'_>> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let arguments = Arguments { count: take_length(&mut rest)?, packed: rest };
            let mut end = arguments.clone();
            end.by_ref().for_each(drop);
            rest = end.packed;
            Some(arguments)
        })
    }

    pub(crate) fn get_size(&self) -> usize {
        self.0.len()
    }
}

/// Arguments may be secret.
impl fmt::Debug for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.iter().filter_map(|mut it| it.next()).map(String::from_utf8_lossy))
            .finish()
    }
}

fn take_length(packed: &mut &[u8]) -> Option<usize> {
    let length;
    (length, *packed) = packed.split_first_chunk()?;
    Some(usize::from_le_bytes(*length))
}

/// A command's name, and then its arguments.
#[derive(Clone)]
pub struct Arguments<'a> {
    count: usize,
    packed: &'a [u8],
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.count = self.count.checked_sub(1)?;
        let length = take_length(&mut self.packed)?;
        self.packed.split_off(..length)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Arguments<'_> {}

/// What is written in one step with the acks of one delivery.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Writes {
    /// They run first.
    pub commands: Option<Commands>,
    /// They are published unless a command has failed.
    pub follow_ups: Vec<OutgoingEntry>,
}

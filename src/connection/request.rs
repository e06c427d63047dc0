//! Commands in their wire format, ready to be written.

use std::ops::Range;

use bytes::Bytes;
use redis::{Cmd, Pipeline};

use super::resp::ReplyFormat;

/// Commands that are sent together, and whose replies have the same format.
pub(crate) struct EncodedCommands {
    bytes: Bytes,
    /// The offset in `bytes` at which each command starts.
    starts: Vec<usize>,
    pub(super) format: ReplyFormat,
    /// Whether they are to be wrapped in `MULTI` and `EXEC`.
    pub(super) is_transaction: bool,
}

impl EncodedCommands {
    pub fn from_command(command: &Cmd, format: ReplyFormat) -> Self {
        let mut encoder = CommandEncoder::with_capacity(1, 0);
        encoder.push_command(command);
        encoder.finish(format)
    }

    pub fn from_pipeline(pipeline: &Pipeline) -> Self {
        let mut encoder = CommandEncoder::with_capacity(pipeline.len(), 0);
        pipeline.cmd_iter().for_each(|command| encoder.push_command(command));
        Self { is_transaction: pipeline.is_transaction(), ..encoder.finish(ReplyFormat::Value) }
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len()
    }

    /// The bytes of the commands with these indexes.
    pub(super) fn slice(&self, indexes: Range<usize>) -> Bytes {
        let offset = |index| self.starts.get(index).copied().unwrap_or(self.bytes.len());
        self.bytes.slice(offset(indexes.start)..offset(indexes.end))
    }
}

/// Builds [`EncodedCommands`] in one buffer.
pub(crate) struct CommandEncoder {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl CommandEncoder {
    pub fn with_capacity(command_count: usize, byte_count: usize) -> Self {
        Self { bytes: Vec::with_capacity(byte_count), starts: Vec::with_capacity(command_count) }
    }

    pub fn push_command(&mut self, command: &Cmd) {
        self.starts.push(self.bytes.len());
        command.write_packed_command(&mut self.bytes);
    }

    /// Starts a command without a `Cmd`, which would copy each argument twice. The caller must
    /// then call [`Self::push_argument`] `argument_count` times.
    #[inline]
    pub fn start_command(&mut self, name: &str, argument_count: usize) {
        self.starts.push(self.bytes.len());
        self.push_header(b'*', 1 + argument_count);
        self.push_argument(name.as_bytes());
    }

    /// The location of what the current command has so far.
    pub fn get_prefix(&self) -> Range<usize> {
        self.starts.last().copied().unwrap_or(0)..self.bytes.len()
    }

    /// Starts a command with a copy of what [`Self::get_prefix`] has located.
    #[inline]
    pub fn start_with_prefix(&mut self, prefix: &Range<usize>) {
        self.starts.push(self.bytes.len());
        self.bytes.extend_from_within(prefix.clone());
    }

    #[inline(always)]
    pub fn push_argument(&mut self, argument: &[u8]) {
        self.push_header(b'$', argument.len());
        self.bytes.extend_from_slice(argument);
        self.bytes.extend_from_slice(b"\r\n");
    }

    #[inline(always)]
    fn push_header(&mut self, marker: u8, length: usize) {
        // Most lengths have one or two digits, and a copy of a fixed size needs no call.
        if length < 10 {
            self.bytes.extend_from_slice(&[marker, b'0' + length as u8, b'\r', b'\n']);
        } else if length < 100 {
            let (tens, units) = (b'0' + length as u8 / 10, b'0' + length as u8 % 10);
            self.bytes.extend_from_slice(&[marker, tens, units, b'\r', b'\n']);
        } else {
            self.bytes.push(marker);
            self.bytes.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    pub fn finish(self, format: ReplyFormat) -> EncodedCommands {
        EncodedCommands {
            bytes: self.bytes.into(),
            starts: self.starts,
            format,
            is_transaction: false,
        }
    }
}

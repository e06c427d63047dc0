//! Packs a payload as an entry, with no allocation of its own if it is small.

use std::cell::Cell;

use cuestream_actors::{FieldPacker, Fields};

use super::entry::RawEntry;
use super::{CodecError, DEFAULT_FIELD};

/// Consecutive small entries of one thread share a segment, so one that is kept retains this much.
const SEGMENT_BYTES: usize = 4 << 10;
/// A larger entry has its own allocation.
const MAX_SHARED_BYTES: usize = SEGMENT_BYTES / 4;

thread_local! {
    /// The buffer that a payload is serialized to, and the segment that it is then copied to.
    static BUFFERS: Cell<(Vec<u8>, FieldPacker)> = Cell::default();
}

/// An entry whose one field, `field` or the default, holds what `write_payload` appends.
#[inline]
pub(super) fn pack_payload(
    field: Option<&str>,
    write_payload: impl FnOnce(&mut Vec<u8>) -> Result<(), CodecError>,
) -> Result<RawEntry, CodecError> {
    let name = field.unwrap_or(DEFAULT_FIELD).as_bytes();
    // Taken and not borrowed, as a `Serialize` implementation may publish too.
    let (mut payload, mut packer) = BUFFERS.try_with(Cell::take).unwrap_or_default();
    payload.clear();
    write_payload(&mut payload)?;
    let size = 2 * FieldPacker::OVERHEAD + name.len() + payload.len();
    let fields = if size > MAX_SHARED_BYTES {
        Fields::single(name, &payload)
    } else {
        if packer.spare_capacity() < size {
            packer.reallocate(SEGMENT_BYTES);
        }
        packer.push(name);
        packer.push(&payload);
        packer.finish()
    };
    if payload.capacity() > SEGMENT_BYTES {
        payload = Vec::new();
    }
    let _ = BUFFERS.try_with(|buffers| buffers.set((payload, packer)));
    Ok(RawEntry(fields))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pack_bytes(field: Option<&str>, payload: &[u8]) -> RawEntry {
        pack_payload(field, |buffer| Ok(std::io::Write::write_all(buffer, payload)?)).unwrap()
    }

    #[test]
    fn entries_of_any_size_keep_their_payloads_while_later_ones_are_packed() {
        let sizes = (0..2 * SEGMENT_BYTES).step_by(7).flat_map(|size| [size, size % 100]);
        let payloads: Vec<_> = sizes.map(|size| vec![size as u8; size]).collect();
        let entries: Vec<_> = payloads.iter().map(|payload| pack_bytes(None, payload)).collect();
        for (entry, payload) in entries.iter().zip(&payloads) {
            assert_eq!(*entry, RawEntry::from_iter([("_payload", payload)]));
        }
    }

    #[test]
    fn a_nested_or_failed_write_leaves_nothing_in_another_entry() {
        let failed = pack_payload(None, |buffer| {
            buffer.push(b'x');
            Err("invalid".into())
        });
        assert!(failed.is_err());
        let outer = pack_payload(Some("outer"), |buffer| {
            buffer.push(b'a');
            assert_eq!(pack_bytes(Some("inner"), b"c"), RawEntry::from_iter([("inner", "c")]));
            buffer.push(b'b');
            Ok(())
        });
        assert_eq!(outer.unwrap(), RawEntry::from_iter([("outer", "ab")]));
    }
}

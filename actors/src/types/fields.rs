//! An entry's fields, packed into one buffer.

use std::fmt;

use bytes::{BufMut, Bytes, BytesMut};

/// Names and values in their order, each as a four-byte little-endian length and its bytes.
/// Names may repeat and need not be text. Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fields(Bytes);

impl Fields {
    /// Takes bytes that are packed already. A truncated last field is ignored.
    pub fn from_packed(packed: Bytes) -> Self {
        Self(packed)
    }

    /// One field.
    pub fn single(name: &[u8], value: &[u8]) -> Self {
        let mut packed = Vec::with_capacity(2 * FieldPacker::OVERHEAD + name.len() + value.len());
        pack_item(&mut packed, name);
        pack_item(&mut packed, value);
        Self(packed.into())
    }

    /// The packed bytes.
    #[inline]
    pub fn packed(&self) -> &[u8] {
        &self.0
    }

    /// Each name with its value.
    #[inline]
    pub fn iter(&self) -> FieldIter<'_> {
        FieldIter(&self.0)
    }

    /// The first value under `name`.
    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.iter().find(|(field, _)| *field == name).map(|(_, value)| value)
    }

    /// A part of this buffer as fields of its own.
    pub(crate) fn part(&self, part: &[u8]) -> Self {
        Self(self.0.slice_ref(part))
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut packer = FieldPacker::default();
        for (name, value) in pairs {
            packer.push(name.as_ref());
            packer.push(value.as_ref());
        }
        packer.finish()
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map().entries(self.iter().map(|(name, value)| (text(name), text(value)))).finish()
    }
}

/// The names and values of [`Fields`].
#[derive(Clone, Debug)]
pub struct FieldIter<'a>(&'a [u8]);

impl<'a> FieldIter<'a> {
    #[inline]
    fn read_item(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = self.0.split_first_chunk()?;
        let (item, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.0 = rest;
        Some(item)
    }

    /// The packed bytes that are yet to be read.
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for FieldIter<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.read_item()?, self.read_item()?))
    }
}

/// Packs the fields of one entry after another, so that many share one allocation.
#[derive(Debug, Default)]
pub struct FieldPacker(BytesMut);

impl FieldPacker {
    /// What packing adds to each name and each value.
    pub const OVERHEAD: usize = size_of::<u32>();

    /// A packer with a capacity of `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(BytesMut::with_capacity(bytes))
    }

    /// Adds a name or a value; they alternate.
    #[inline]
    pub fn push(&mut self, item: &[u8]) {
        self.push_length(item.len());
        self.push_bytes(item);
    }

    /// Starts a name or a value of `length` bytes, which [`push_bytes`](Self::push_bytes) adds.
    #[inline]
    pub fn push_length(&mut self, length: usize) {
        self.0.extend_from_slice(&(length as u32).to_le_bytes());
    }

    /// Adds a part of the current name or value.
    #[inline]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// The packed size of the current entry so far.
    #[inline]
    pub fn entry_length(&self) -> usize {
        self.0.len()
    }

    /// How many bytes can be added without an allocation.
    #[inline]
    pub fn spare_capacity(&self) -> usize {
        self.0.capacity() - self.0.len()
    }

    /// Moves the current entry to a new buffer of `capacity` bytes. Earlier entries keep theirs.
    pub fn reallocate(&mut self, capacity: usize) {
        let previous = std::mem::replace(&mut self.0, BytesMut::with_capacity(capacity));
        self.0.extend_from_slice(&previous);
    }

    /// Ends an entry.
    #[inline]
    pub fn finish(&mut self) -> Fields {
        Fields(self.0.split().freeze())
    }
}

fn pack_item(buffer: &mut impl BufMut, item: &[u8]) {
    // Redis stores no entry above 1 GiB, so the length fits.
    buffer.put_u32_le(item.len() as u32);
    buffer.put_slice(item);
}

//! An entry's fields and headers, undecoded.

use std::fmt;

use cuestream_actors::Fields;

/// An entry's fields as stored in Redis: ordered, possibly repeated, and possibly not UTF-8.
///
/// A handler that takes `&RawEntry` gets every entry, whatever is in it. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct RawEntry(pub(crate) Fields);

impl RawEntry {
    /// Each field's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.0.iter()
    }

    #[inline]
    pub(super) fn iter_without_headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().filter(|(name, _)| !name.starts_with(Headers::PREFIX.as_bytes()))
    }

    /// The first value under `name`.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.0.get(name.as_ref())
    }

    /// The fields that are headers.
    pub fn headers(&self) -> Headers {
        Headers(self.0.clone())
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for RawEntry {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Self {
        Self(fields.into_iter().collect())
    }
}

impl fmt::Debug for RawEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An entry's headers, each stored as a field `h:<name>`. Names match in any letter case.
#[derive(Clone)]
pub struct Headers(pub(crate) Fields);

impl Headers {
    pub(crate) const PREFIX: &str = "h:";

    /// Each header's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        iter_headers(&self.0)
    }

    /// The value of `name`, if it is present and is UTF-8.
    pub fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(name)?).ok()
    }

    /// The value of `name`.
    pub fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        header(&self.0, name)
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(name, value)| (name, String::from_utf8_lossy(value)));
        f.debug_map().entries(entries).finish()
    }
}

fn iter_headers(fields: &Fields) -> impl Iterator<Item = (&str, &[u8])> {
    fields.iter().filter_map(|(name, value)| {
        Some((str::from_utf8(name.strip_prefix(Headers::PREFIX.as_bytes())?).ok()?, value))
    })
}

#[inline]
pub(crate) fn header<'a>(fields: &'a Fields, name: &str) -> Option<&'a [u8]> {
    iter_headers(fields)
        .find(|(header, _)| header.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

/// A copy of `fields` with the header `name` set to `value`.
pub(crate) fn with_header(fields: &Fields, name: &str, value: &[u8]) -> Fields {
    let name = format!("{}{name}", Headers::PREFIX);
    let others = fields.iter().filter(|(field, _)| !field.eq_ignore_ascii_case(name.as_bytes()));
    others.chain([(name.as_bytes(), value)]).collect()
}

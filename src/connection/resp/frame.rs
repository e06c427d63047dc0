//! RESP framing: length headers, and finding the end of a value without parsing it.

/// A reply that is not valid RESP, does not have the expected shape, or exceeds a limit.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("{element} has length {length}, which exceeds the limit of {limit}")]
    TooLong { element: &'static str, length: u64, limit: usize },
    #[error("invalid value")]
    Value(#[source] redis::RedisError),
}

/// More digits could overflow when the length of a map is doubled.
const MAX_DIGITS: usize = 18;

/// The first line of a string or an aggregate.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub marker: u8,
    /// `None` for a null.
    pub length: Option<u64>,
}

impl Header {
    /// Returns the length, if the header of `element` has this `marker` and is within `limit`.
    #[inline]
    pub fn check_length(
        self,
        marker: u8,
        limit: usize,
        element: &'static str,
    ) -> Result<usize, DecodeError> {
        match self.length {
            Some(length) if self.marker == marker && length <= limit as u64 => Ok(length as usize),
            Some(length) if self.marker == marker => {
                Err(DecodeError::TooLong { element, length, limit })
            }
            _ => Err(DecodeError::Expected(element)),
        }
    }
}

/// Consumes a header if `input` holds all of it.
#[inline(always)]
pub(super) fn read_header(input: &mut &[u8]) -> Result<Option<Header>, DecodeError> {
    let Some((&marker, mut rest)) = input.split_first() else { return Ok(None) };
    let (mut length, mut digit_count) = (0, 0);
    while let [digit @ b'0'..=b'9', tail @ ..] = rest
        && digit_count < MAX_DIGITS
    {
        (length, digit_count, rest) =
            (10 * length + u64::from(digit - b'0'), digit_count + 1, tail);
    }
    if digit_count == 0 && marker != b'_' {
        match rest {
            [] | [b'-'] => return Ok(None),
            [b'-', b'1', tail @ ..] => rest = tail,
            _ => return Err(DecodeError::Expected("a length")),
        }
    }
    if !read_terminator(&mut rest)? {
        return Ok(None);
    }
    *input = rest;
    Ok(Some(Header { marker, length: (digit_count > 0).then_some(length) }))
}

/// Consumes a CRLF. Returns false if more input is needed.
#[inline(always)]
pub(super) fn read_terminator(input: &mut &[u8]) -> Result<bool, DecodeError> {
    match *input {
        [b'\r', b'\n', rest @ ..] => *input = rest,
        [] | [b'\r'] => return Ok(false),
        _ => return Err(DecodeError::Expected("CRLF")),
    }
    Ok(true)
}

/// Skips values of any type. It keeps a count and no stack, so nesting costs no memory.
pub(crate) struct FrameScanner {
    /// Values that have not started yet.
    pending_count: u64,
    position: Position,
}

enum Position {
    BetweenValues,
    InLine,
    InString { remaining_bytes: u64 },
}

impl FrameScanner {
    pub(super) fn new(value_count: u64) -> Self {
        Self { pending_count: value_count, position: Position::BetweenValues }
    }

    /// Skips the keys and values of the attribute whose `header` has been consumed.
    pub(super) fn for_attribute(header: Header) -> Result<Self, DecodeError> {
        Ok(Self::new(2 * header.length.ok_or(DecodeError::Expected("an attribute's length"))?))
    }

    /// Consumes `input` up to the end of the last value. Returns false if more input is needed.
    pub(super) fn skip_values(&mut self, input: &mut &[u8]) -> Result<bool, DecodeError> {
        loop {
            match &mut self.position {
                Position::BetweenValues if self.pending_count == 0 => return Ok(true),
                Position::BetweenValues => {
                    if !self.start_value(input)? {
                        return Ok(false);
                    }
                    continue;
                }
                Position::InLine => {
                    let end = input.windows(2).position(|pair| pair == b"\r\n");
                    // The last byte may be the first half of the CRLF.
                    *input = &input[end.unwrap_or(input.len().saturating_sub(1))..];
                    if end.is_none() {
                        return Ok(false);
                    }
                }
                Position::InString { remaining_bytes } => {
                    let skipped = (input.len() as u64).min(*remaining_bytes);
                    *remaining_bytes -= skipped;
                    *input = &input[skipped as usize..];
                }
            }
            if !read_terminator(input)? {
                return Ok(false);
            }
            self.position = Position::BetweenValues;
        }
    }

    fn start_value(&mut self, input: &mut &[u8]) -> Result<bool, DecodeError> {
        if let [b'+' | b'-' | b':' | b',' | b'#' | b'(' | b'_', ..] = input {
            self.position = Position::InLine;
            self.pending_count -= 1;
            return Ok(true);
        }
        let Some(Header { marker, length }) = read_header(input)? else { return Ok(false) };
        let child_count = match (marker, length) {
            (b'$' | b'*', None) => 0,
            (b'$' | b'!' | b'=', Some(remaining_bytes)) => {
                self.position = Position::InString { remaining_bytes };
                0
            }
            (b'*' | b'~' | b'>', Some(length)) => length,
            (b'%', Some(length)) => 2 * length,
            // An attribute is followed by the value that it describes.
            (b'|', Some(length)) => 2 * length + 1,
            _ => return Err(DecodeError::Expected("a RESP type")),
        };
        self.pending_count = (self.pending_count - 1).saturating_add(child_count);
        Ok(true)
    }
}

//! Standard JSON in and out. jaq alone reads and writes a superset that browsers refuse: comments,
//! `NaN`, byte strings, keys that are not strings and invalid UTF-8.

use std::io::Cursor;

use bytes::Bytes;
use fanwire_model::limits::{MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES};
use jaq_json::Val;
use jaq_json::write::Pp;
use serde::de::IgnoredAny;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("is empty")]
    Empty,
    #[error("is not JSON: it starts with a byte order mark")]
    ByteOrderMark,
    #[error("is not JSON: {0}")]
    Encoding(#[from] std::str::Utf8Error),
    #[error("is not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("is nested more than {MAX_JSON_DEPTH} levels deep")]
    TooDeep,
    #[error("holds a string that is not Unicode: {0}")]
    Surrogate(#[from] jaq_json::read::Error),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("gave more than {MAX_PAYLOAD_BYTES} bytes")]
    TooLarge,
    #[error("gave what JSON cannot hold, such as NaN, infinity, bytes or a key that is no string")]
    NotJson,
}

pub(crate) fn read(json: &[u8]) -> Result<Val, ReadError> {
    validate(json)?;
    if is_too_deep(json) {
        return Err(ReadError::TooDeep);
    }
    Ok(jaq_json::read::parse_single(json)?)
}

/// Does not recurse, so any depth is safe.
fn validate(json: &[u8]) -> Result<(), ReadError> {
    match str::from_utf8(json)? {
        "" => Err(ReadError::Empty),
        text if text.starts_with('\u{feff}') => Err(ReadError::ByteOrderMark),
        text => Ok(serde_json::from_str(text).map(|IgnoredAny| ())?),
    }
}

/// `json` must be valid.
fn is_too_deep(json: &[u8]) -> bool {
    // Most messages have too few brackets to matter, and counting them is far faster than lexing.
    if memchr::memchr2_iter(b'[', b'{', json).nth(MAX_JSON_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string) = (0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' | b'{' if depth == MAX_JSON_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    false
}

/// Prints into a buffer of the largest payload's size, so that a huge value is given up early.
pub(crate) struct Writer(Box<[u8]>);

impl Writer {
    pub fn new() -> Self {
        Self(vec![0; MAX_PAYLOAD_BYTES].into())
    }

    pub fn write(&mut self, value: &Val) -> Result<Bytes, WriteError> {
        let mut cursor = Cursor::new(&mut *self.0);
        jaq_json::write::write(&mut cursor, &Pp::default(), 0, value)
            .map_err(|_full| WriteError::TooLarge)?;
        let length = cursor.position() as usize;
        let json = &self.0[..length];
        validate(json).map_err(|_| WriteError::NotJson)?;
        Ok(Bytes::copy_from_slice(json))
    }
}

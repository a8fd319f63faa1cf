//! Records of a topic that is not Fanwire's, in which no header means anything to it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::{Map, Value};

use crate::Record;

/// The headers become `meta`: a JSON object of text, or of base64 where a value is not UTF-8.
pub fn decode<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) -> Record {
    let headers = headers.map(|(name, value)| {
        let value = str::from_utf8(value).map_or_else(|_| STANDARD.encode(value), str::to_owned);
        (String::from_utf8_lossy(name).into_owned(), Value::from(value))
    });
    Record {
        key: key.map(Bytes::copy_from_slice),
        value: value.map(Bytes::copy_from_slice),
        meta: Some(Value::from(Map::from_iter(headers)).to_string().into()),
        ..Record::default()
    }
}

//! A payload as filters see it.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// JSON that is parsed a level at a time, once, and only where a filter looks. So a value that a
/// parser would refuse, such as half an emoji or `1e999`, hides nothing but itself.
pub struct Fields<'a> {
    json: &'a [u8],
    /// Known of a part, since the whole was checked first.
    is_json: bool,
    parsed: OnceCell<Option<Level<'a>>>,
}

enum Level<'a> {
    /// Keys are bytes, since they need not be Unicode either.
    Object(BTreeMap<Bytes, Fields<'a>>),
    Array(Vec<Fields<'a>>),
    Scalar(Value),
}

impl<'a> Fields<'a> {
    pub fn of(json: &'a [u8]) -> Self {
        Self { json, is_json: false, parsed: OnceCell::new() }
    }

    /// The number, string, boolean or null at `path`.
    pub(crate) fn get(&self, path: &[String]) -> Option<&Value> {
        match (self.parsed.get_or_init(|| self.parse()).as_ref()?, path) {
            (Level::Scalar(value), []) => Some(value),
            (Level::Object(members), [key, rest @ ..]) => members.get(key.as_bytes())?.get(rest),
            (Level::Array(items), [key, rest @ ..]) => {
                items.get(key.parse::<usize>().ok()?)?.get(rest)
            }
            _ => None,
        }
    }

    fn parse(&self) -> Option<Level<'a>> {
        // Keys that are read as bytes would let any bytes through.
        if !self.is_json {
            serde_json::from_slice::<&RawValue>(self.json).ok()?;
        }
        let level = match self.json.trim_ascii_start().first()? {
            b'{' => serde_json::from_slice(self.json).map(Level::Object),
            b'[' => serde_json::from_slice(self.json).map(Level::Array),
            _ => serde_json::from_slice(self.json).map(Level::Scalar),
        };
        level.ok()
    }
}

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(json)
            .map(|raw| Self { is_json: true, ..Self::of(raw.get().as_bytes()) })
    }
}

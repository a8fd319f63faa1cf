//! Reading a stranger's JSON into a [`Value`].
//!
//! `Value`'s own parser takes one key as a sign that the string beside it is JSON, and parses that
//! with a fresh limit on depth. Such strings nest, so a small text could overflow the stack.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const RESERVED_KEY_PREFIX: &str = "$serde_json::private::";

/// A value that is at most 128 deep, and means no more than its text says.
pub struct Bounded(pub Value);

pub fn parse(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json).map(|Bounded(value)| value)
}

impl<'de> Deserialize<'de> for Bounded {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(Builder).map(Self)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut json: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Bounded(item)) = json.next_element()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut json: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some((key, Bounded(value))) = json.next_entry::<String, _>()? {
            // Refused, not kept, so that a text which passes here is safe for any other parser.
            if key.starts_with(RESERVED_KEY_PREFIX) {
                return Err(de::Error::custom(format_args!("the key `{key}` is reserved")));
            }
            members.insert(key, value);
        }
        Ok(Value::Object(members))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_string_that_would_be_parsed_again_is_read_differently() {
        let plain = r#"{"a":[null,true,-1,18446744073709551615,0.5,"\u00e4"],"b":{}}"#;
        assert_eq!(parse(plain.as_bytes()).unwrap(), plain.parse::<Value>().unwrap());

        let wrapped = r#"[{"\u0024serde_json::private::RawValue":"[[1]]"}]"#;
        assert_eq!(wrapped.parse::<Value>().unwrap()[0][0][0], 1);
        assert!(parse(wrapped.as_bytes()).unwrap_err().to_string().contains("reserved"));
    }
}

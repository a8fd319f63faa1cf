//! Decoding an AMQP value only if it is shallow.
//!
//! The library's decoder recurses without limit, so one deep message would overflow the stack at
//! each of its redeliveries.

use fe2o3_amqp::types::primitives::{LazyValue, Value};
use serde::de::{Deserialize, Deserializer, Error};

const MAX_DEPTH: usize = 64;
/// Precedes a descriptor, which is itself a value.
const DESCRIBED: u8 = 0x00;

pub struct Shallow(pub Value);

impl<'de> Deserialize<'de> for Shallow {
    fn deserialize<D: Deserializer<'de>>(amqp: D) -> Result<Self, D::Error> {
        let encoded = LazyValue::deserialize(amqp)?;
        Walk(encoded.as_slice()).value(MAX_DEPTH).ok_or_else(|| {
            D::Error::custom(format_args!("it is malformed, or nested over {MAX_DEPTH} deep"))
        })?;
        serde_amqp::from_slice(encoded.as_slice()).map(Self).map_err(D::Error::custom)
    }
}

/// The bytes not yet passed. Each method gives `None` where they end or `depth` runs out.
struct Walk<'a>(&'a [u8]);

impl Walk<'_> {
    fn value(&mut self, depth: usize) -> Option<()> {
        let (code, depth) = self.constructor(depth)?;
        self.data(code, depth)
    }

    fn constructor(&mut self, mut depth: usize) -> Option<(u8, usize)> {
        loop {
            match *self.0.split_off_first()? {
                DESCRIBED => depth = depth.checked_sub(1)?,
                code => return Some((code, depth)),
            }
            self.value(depth)?;
        }
    }

    /// A format code's high four bits give its category and width.
    fn data(&mut self, code: u8, depth: usize) -> Option<()> {
        let width = if code & 0x10 == 0 { 1 } else { 4 };
        match code >> 4 {
            0x4 => Some(()),
            fixed @ 0x5..=0x9 => self.skip(1 << (fixed - 5)),
            0xa | 0xb => self.number(width).and_then(|length| self.skip(length)),
            0xc | 0xd => {
                let (count, depth) = (self.count(width)?, depth.checked_sub(1)?);
                (0..count).try_for_each(|_| self.value(depth))
            }
            0xe | 0xf => {
                let count = self.count(width)?;
                let (code, depth) = self.constructor(depth.checked_sub(1)?)?;
                // Items of no width would make any count cost nothing to claim.
                let count = if code >> 4 == 0x4 { 0 } else { count };
                (0..count).try_for_each(|_| self.data(code, depth))
            }
            _ => None,
        }
    }

    /// It follows the size, which the decoder does not go by either.
    fn count(&mut self, width: usize) -> Option<usize> {
        self.skip(width)?;
        self.number(width)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        let bytes = self.0.split_off(..width)?;
        Some(bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn skip(&mut self, length: usize) -> Option<()> {
        self.0.split_off(..length).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lists(depth: u32) -> Vec<u8> {
        let head =
            |inner: u32| [&[0xd0][..], &(5 + 9 * inner).to_be_bytes(), &[0, 0, 0, 1]].concat();
        (0..depth).rev().flat_map(head).chain([0x40]).collect()
    }

    #[test]
    fn a_deep_value_is_refused_and_any_other_is_decoded() {
        let decode = |bytes: &[u8]| serde_amqp::from_slice(bytes).map(|Shallow(value)| value);
        let array = Value::Array(vec![Value::Long(1 << 40), Value::Long(-1 << 40)].into());
        let map = [("a".repeat(300).into(), array), (Value::Null, Value::Double(0.5.into()))];
        let value = Value::List(vec![Value::Map(map.into_iter().collect()), Value::Bool(true)]);
        assert_eq!(decode(&serde_amqp::to_vec(&value).unwrap()).unwrap(), value);

        assert!(decode(&lists(64)).is_ok());
        for depth in [65, 100_000] {
            assert!(decode(&lists(depth)).unwrap_err().to_string().contains("over 64 deep"));
        }
    }
}

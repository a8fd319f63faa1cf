//! Finds the field that a condition first compares with constants, so that a caller with many
//! conditions can look the field's value up instead of running each.

use std::borrow::Cow;

use crate::eval::Context;
use crate::tree::{Kind, Node};
use crate::value::{Operator, Value};

/// Past this, two spellings of one integer may round to different floats.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// A condition gives `false`, and no error, if `field` can be read and has none of `values`.
#[derive(Debug, PartialEq, Eq)]
pub struct Guard {
    pub field: Field,
    pub values: Vec<Scalar<'static>>,
}

/// Such as `.a.b` or `$meta.routing_key`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Field {
    /// Its position in the [`Context`]. With none, the keys lead from the input.
    variable: Option<usize>,
    keys: Vec<String>,
}

/// Equal values have equal scalars. So do a few numbers that are not quite equal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Number { bits: u64 },
    String(Cow<'a, str>),
}

impl<'a> Scalar<'a> {
    pub fn of(value: &'a Value) -> Option<Self> {
        Some(match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            // The sum makes -0 into 0.
            Value::Number(number) => Self::Number { bits: (number.to_f64() + 0.0).to_bits() },
            Value::String(text) => Self::String(Cow::Borrowed(text)),
            Value::Array(_) | Value::Object(_) => return None,
        })
    }
}

impl Field {
    /// `None` where jq would raise an error.
    pub fn read<'v, 'a>(&self, input: &'v Value<'a>, context: Context<'a>) -> Option<&'v Value<'a>>
    where
        'a: 'v,
    {
        let root = self.variable.map_or(Some(input), |position| context.variables.get(position))?;
        self.keys.iter().try_fold(root, |value, key| match value {
            Value::Object(object) => Some(object.get(key).unwrap_or(&Value::Null)),
            Value::Null => Some(value),
            _ => None,
        })
    }
}

pub(crate) fn guard(node: &Node) -> Option<Guard> {
    match &node.kind {
        Kind::Operator(Operator::Equal, left, right) => {
            let compare = |field, value| {
                Some(Guard { field: self::field(field)?, values: vec![constant(value)?] })
            };
            compare(left, right).or_else(|| compare(right, left))
        }
        // Only the left: it runs first, and may raise an error.
        Kind::And(left, _) => guard(left),
        Kind::Or(left, right) => {
            let (mut either, other) = guard(left).zip(guard(right))?;
            either.values.extend(other.values);
            (either.field == other.field).then_some(either)
        }
        _ => None,
    }
}

fn field(node: &Node) -> Option<Field> {
    let (mut outer, keys) = match &node.kind {
        Kind::Identity => return Some(Field { variable: None, keys: Vec::new() }),
        Kind::Global(at) => return Some(Field { variable: Some(*at), keys: Vec::new() }),
        Kind::Index { target, key, .. } => (field(target)?, vec![key.constant()?.as_str()?.into()]),
        Kind::Pipe(left, right) => {
            (field(left)?, field(right).filter(|it| it.variable.is_none())?.keys)
        }
        _ => return None,
    };
    outer.keys.extend(keys);
    Some(outer)
}

fn constant(node: &Node) -> Option<Scalar<'static>> {
    let value =
        node.constant().filter(|it| it.as_f64().is_none_or(|it| it.abs() < MAX_EXACT_FLOAT))?;
    Some(match Scalar::of(value)? {
        Scalar::Null => Scalar::Null,
        Scalar::Bool(flag) => Scalar::Bool(flag),
        Scalar::Number { bits } => Scalar::Number { bits },
        Scalar::String(text) => Scalar::String(text.into_owned().into()),
    })
}

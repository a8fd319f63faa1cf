//! Filters, against a plain reading of the protocol. The input is a filter's line, then a payload.

#![no_main]

use std::cmp::Ordering::{self, Equal, Greater, Less};

use fanwire_model::{Fields, Filter, json};
use serde_json::Value;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.splitn(2, |&byte| byte == b'\n');
    let (text, payload) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    let Ok(filter) = serde_json::from_slice::<Filter>(text) else { return };

    let written: Value = serde_json::from_slice(text).unwrap();
    assert!(terms(&written) <= 64);
    let parsed = json::parse(payload).ok();
    assert!(parsed.is_none() || parsed == serde_json::from_slice(payload).ok());
    let accepts = filter.accepts(&Fields::of(payload));
    // JSON that no `Value` can hold, such as `1e999`, is beyond the plain reading.
    if parsed.is_some() || serde_json::from_slice::<&RawValue>(payload).is_err() {
        assert_eq!(accepts, holds(&written, parsed.as_ref()));
    }
});

fn group<'a>(filter: &'a Value, name: &str) -> Option<std::slice::Iter<'a, Value>> {
    Some(filter[name].as_array()?.iter())
}

fn terms(filter: &Value) -> usize {
    1 + group(filter, "and").or(group(filter, "or")).map_or(0, |group| group.map(terms).sum())
}

fn holds(filter: &Value, payload: Option<&Value>) -> bool {
    if let Some(mut all) = group(filter, "and") {
        return all.all(|term| holds(term, payload));
    }
    if let Some(mut any) = group(filter, "or") {
        return any.any(|term| holds(term, payload));
    }
    let Some(value) = payload.and_then(|payload| find(payload, &filter["field"])) else {
        return false;
    };
    let equals = |other: &Value| value == other || order(value, other) == Some(Equal);
    filter.as_object().unwrap().iter().all(|(name, operand)| match name.as_str() {
        "field" => true,
        "eq" => equals(operand),
        "in" => operand.as_array().unwrap().iter().any(equals),
        "gt" => matches!(order(value, operand), Some(Greater)),
        "gte" => matches!(order(value, operand), Some(Greater | Equal)),
        "lt" => matches!(order(value, operand), Some(Less)),
        "lte" => matches!(order(value, operand), Some(Less | Equal)),
        other => panic!("`{other}` was accepted"),
    })
}

fn find<'a>(mut value: &'a Value, field: &Value) -> Option<&'a Value> {
    let keys: Vec<&str> = match field.as_str() {
        Some(dotted) => dotted.split('.').collect(),
        None => field.as_array().unwrap().iter().map(|key| key.as_str().unwrap()).collect(),
    };
    for key in keys {
        value =
            if value.is_array() { value.get(key.parse::<usize>().ok()?) } else { value.get(key) }?;
    }
    Some(value)
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    let integer = |value: &Value| value.as_number()?.as_i128();
    match (left.as_str().zip(right.as_str()), integer(left).zip(integer(right))) {
        (Some((left, right)), _) => Some(left.as_bytes().cmp(right.as_bytes())),
        (_, Some((left, right))) => Some(left.cmp(&right)),
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

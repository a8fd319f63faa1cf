//! What a token allows.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::{self, MapAccess, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::channel::{self, NameError};
use crate::{Address, Pattern, Segment};

/// The claims of a verified token.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Claims(Map<String, Value>);

impl Claims {
    /// A claim's value as a name, if it can be one.
    pub fn text_of(value: &Value) -> Option<String> {
        match value {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            // A longer integer is read as a float, and its neighbours as the same one.
            Value::Number(number) if !number.is_f64() => Some(number.to_string()),
            _ => None,
        }
    }

    /// Whether one of the addresses listed in `claim` (`subscribe` or `publish`) contains `wanted`.
    pub fn lists(&self, claim: &str, wanted: &Address) -> bool {
        self.texts(claim)
            .filter_map(|text| text.parse::<Address>().ok())
            .any(|grant| grant.app == wanted.app && grant.pattern.contains(&wanted.pattern))
    }

    /// A claim's value, or each of its values if it is a list.
    fn texts(&self, claim: &str) -> impl Iterator<Item = String> + '_ {
        self.values(claim).iter().filter_map(Self::text_of)
    }

    /// A name that is not a claim itself is a dotted path, as in `realm_access.roles`.
    fn values(&self, claim: &str) -> &[Value] {
        let nested = || {
            let (first, path) = claim.split_once('.')?;
            path.split('.').try_fold(self.0.get(first)?, |value, key| value.get(key))
        };
        self.0.get(claim).or_else(nested).map_or(&[], one_or_many)
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// An entry of an app's `subscribe` or `publish`: a template, or `{ to = template, when = … }`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Grant {
    to: Template,
    /// Each of these claims must be, or list, the value given, or one of a list of them.
    #[serde(default)]
    when: BTreeMap<String, Value>,
}

impl Grant {
    pub fn allows(&self, claims: &Claims, wanted: &Pattern) -> bool {
        let holds = |(claim, expected): (&String, &Value)| {
            one_or_many(expected).iter().any(|value| claims.values(claim).contains(value))
        };
        self.when.iter().all(holds) && self.to.allows(claims, wanted)
    }
}

// By hand, because `untagged` would hide what is wrong with either form.
impl<'de> Deserialize<'de> for Grant {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Forms;
        impl<'de> de::Visitor<'de> for Forms {
            type Value = Grant;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a pattern, or a table with `to` and `when`")
            }

            fn visit_str<E: de::Error>(self, to: &str) -> Result<Grant, E> {
                Ok(Grant { to: to.parse().map_err(E::custom)?, when: BTreeMap::new() })
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Grant, A::Error> {
                let grant = Grant::deserialize(MapAccessDeserializer::new(table))?;
                let mut values = grant.when.values().flat_map(one_or_many);
                if values.any(|value| value.is_object() || value.is_array()) {
                    let why = "`when` compares plain values; quote a dotted claim: \"a.b\" = 1";
                    return Err(de::Error::custom(why));
                }
                Ok(grant)
            }
        }
        input.deserialize_any(Forms)
    }
}

/// A pattern in which a segment may be `{claim}`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Pattern);

impl Template {
    /// Whether `wanted` lies wholly inside a grant that this template gives to `claims`.
    ///
    /// A claim is always a literal segment, whatever it holds. Only the claim values that `wanted`
    /// names are filled in, since all combinations of several list claims could be millions.
    pub fn allows(&self, claims: &Claims, wanted: &Pattern) -> bool {
        let mut wanted_segments = wanted.segments();
        let filled = self.0.as_str().split('/').map(|segment| {
            match (claim_name(segment), wanted_segments.next()) {
                (None, _) => Some(segment),
                (Some(claim), Some(Segment::Literal(name))) => claims
                    .texts(claim)
                    .any(|text| channel::escape_segment(&text) == name)
                    .then_some(name),
                (Some(_), _) => None,
            }
        });
        filled
            .collect::<Option<Vec<&str>>>()
            .and_then(|segments| segments.join("/").parse::<Pattern>().ok())
            .is_some_and(|grant| grant.contains(wanted))
    }
}

fn claim_name(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}').filter(|name| !name.is_empty())
}

impl FromStr for Template {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        if text
            .split('/')
            .any(|segment| claim_name(segment).unwrap_or(segment).contains(['{', '}']))
        {
            return Err(NameError::MisplacedClaim);
        }
        text.parse().map(Self)
    }
}

impl TryFrom<String> for Template {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn allows(template: &str, claims: Value, wanted: &str) -> bool {
        let claims = serde_json::from_value(claims).unwrap();
        template.parse::<Template>().unwrap().allows(&claims, &wanted.parse().unwrap())
    }

    #[test]
    fn a_request_must_lie_wholly_inside_a_grant() {
        assert!(allows("users/{sub}/**", json!({"sub": "ann"}), "users/ann/*/inbox"));
        assert!(allows("users/{sub}/**", json!({"sub": 7}), "users/7"));
        assert!(!allows("users/{sub}/**", json!({"sub": "ann"}), "users/*/inbox"));
        assert!(!allows("users/{sub}/**", json!({}), "users/{sub}/inbox"));
        assert!(!allows("lines/*", json!({}), "lines/**"));
    }

    #[test]
    fn a_list_claim_gives_one_grant_each() {
        let claims = json!({"groups": ["ops", "dev"]});
        assert!(allows("teams/{groups}", claims.clone(), "teams/dev"));
        assert!(!allows("teams/{groups}", claims, "teams/sales"));
    }

    #[test]
    fn a_claim_stays_one_literal_segment() {
        assert!(!allows("users/{sub}", json!({"sub": "**"}), "users/**"));
        assert!(!allows("users/{sub}/**", json!({"sub": "ann/inbox"}), "users/ann/inbox"));
        assert!(allows("users/{sub}", json!({"sub": "ann/inbox"}), "users/ann%2Finbox"));
    }

    #[test]
    fn a_conditional_grant_needs_every_claim_that_it_names() {
        let grant =
            json!({"to": "ops/**", "when": {"realm.roles": ["admin", "sre"], "verified": true}});
        let grant: Grant = serde_json::from_value(grant).unwrap();
        let allows = |claims| {
            grant.allows(&serde_json::from_value(claims).unwrap(), &"ops/a".parse().unwrap())
        };
        assert!(allows(json!({"realm": {"roles": ["dev", "sre"]}, "verified": true})));
        assert!(allows(json!({"realm.roles": "admin", "verified": true})));
        assert!(!allows(json!({"realm": {"roles": ["dev"]}, "verified": true})));
        assert!(!allows(json!({"realm.roles": "admin", "verified": "true"})));
        assert!(!allows(json!({"realm.roles": "admin"})));
    }

    #[test]
    fn a_claim_inside_a_segment_is_refused() {
        assert_eq!("user-{sub}".parse::<Template>(), Err(NameError::MisplacedClaim));
    }

    #[test]
    fn listed_addresses_grant_only_their_own_app_and_action() {
        let claims: Claims =
            serde_json::from_value(json!({"subscribe": ["chat:teams/*"]})).unwrap();
        assert!(claims.lists("subscribe", &"chat:teams/ops".parse().unwrap()));
        assert!(!claims.lists("subscribe", &"mail:teams/ops".parse().unwrap()));
        assert!(!claims.lists("publish", &"chat:teams/ops".parse().unwrap()));
    }
}

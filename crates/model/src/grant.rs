//! What a token allows.

use std::str::FromStr;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::channel::{self, NameError};
use crate::{Address, Pattern, Segment};

/// The claims of a verified token.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Claims(Map<String, Value>);

impl Claims {
    /// The `sub` claim.
    pub fn user(&self) -> Option<String> {
        self.0.get("sub").and_then(scalar_text)
    }

    pub fn get(&self, claim: &str) -> Option<&Value> {
        self.0.get(claim)
    }

    /// Whether one of the addresses listed in `claim` (`subscribe` or `publish`) contains `wanted`.
    pub fn lists(&self, claim: &str, wanted: &Address) -> bool {
        self.texts(claim)
            .filter_map(|text| text.parse::<Address>().ok())
            .any(|grant| grant.app == wanted.app && grant.pattern.contains(&wanted.pattern))
    }

    /// A claim's value, or each of its values if it is a list.
    fn texts(&self, claim: &str) -> impl Iterator<Item = String> + '_ {
        let values = match self.0.get(claim) {
            Some(Value::Array(list)) => list.as_slice(),
            Some(single) => std::slice::from_ref(single),
            None => &[],
        };
        values.iter().filter_map(scalar_text)
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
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

//! Signs the tokens that an edge accepts.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fanwire_config::Secret;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Map, Value};

use crate::time::unix_ms;

pub fn sign(mut claims: Map<String, Value>, lifetime: Duration, secret: &Secret) -> Result<String> {
    let expiry = SystemTime::now().checked_add(lifetime).context("the lifetime is too long")?;
    claims.insert("exp".into(), (unix_ms(expiry) / 1000).into());
    let key = EncodingKey::from_secret(secret.expose().as_bytes())?;
    Ok(jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key)?)
}

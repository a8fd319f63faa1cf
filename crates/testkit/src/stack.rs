//! The part of a config file that names servers and keys, and tokens to go with it.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::Value;

use crate::{shared, unique};

pub const JWT_SECRET: &str = "a secret for tests, long enough for HS256";
pub const PUBLISH_KEY: &str = "a-publish-key-for-tests-and-nothing-else";
pub const ADMIN_KEY: &str = "an-admin-key-for-tests-and-nothing-else";

/// Signs `claims` with [`JWT_SECRET`]. Unless they have an `exp`, the token lasts a day.
pub fn token(mut claims: Value) -> Result<String> {
    if claims.get("exp").is_none() {
        claims["exp"] = (SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + 86_400).into();
    }
    let key = EncodingKey::from_secret(JWT_SECRET.as_bytes())?;
    Ok(jsonwebtoken::encode(&Header::default(), &claims, &key)?)
}

/// The servers under one deployment. Change a field to leave one out or to use a private one.
#[derive(Debug, Clone)]
pub struct Stack {
    /// Starts the name of each topic.
    pub prefix: String,
    pub kafka: Option<String>,
    pub mongodb: Option<String>,
    pub redis: Option<String>,
}

impl Stack {
    /// No servers, for `fanwire run`.
    pub fn embedded() -> Self {
        Self { prefix: "fanwire".into(), kafka: None, mongodb: None, redis: None }
    }

    /// The shared Kafka, MongoDB and Redis, under a topic prefix and a database of its own.
    pub fn shared() -> Self {
        let prefix = unique("test");
        Self {
            kafka: Some(shared::kafka()),
            mongodb: Some(shared::mongodb(&prefix)),
            redis: Some(shared::redis()),
            prefix,
        }
    }

    pub fn app_topic(&self, app: &str) -> String {
        format!("{}.app.{app}", self.prefix)
    }

    pub fn journal_topic(&self, source: &str) -> String {
        format!("{}.raw.{source}", self.prefix)
    }

    pub fn dead_topic(&self) -> String {
        format!("{}.dead", self.prefix)
    }

    /// A whole config file: the servers and keys, then `rest`. They are written as dotted keys, so
    /// `rest` may begin with more of those, such as `edge.heartbeat = "1s"`.
    pub fn config(&self, rest: &str) -> String {
        let settings = [
            ("kafka.brokers", self.kafka.as_deref()),
            ("kafka.topic_prefix", self.kafka.as_ref().and(Some(self.prefix.as_str()))),
            ("mongodb.url", self.mongodb.as_deref()),
            ("redis.url", self.redis.as_deref()),
            ("auth.jwt_secret", Some(JWT_SECRET)),
            ("auth.publish_key", Some(PUBLISH_KEY)),
            ("auth.admin_key", Some(ADMIN_KEY)),
        ];
        let lines = settings
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key} = {}\n", toml::Value::from(value?))));
        lines.collect::<String>() + rest
    }
}

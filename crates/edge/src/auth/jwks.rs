//! An identity provider's public keys, kept fresh.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use parking_lot::RwLock;
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

/// How long a key that the provider has withdrawn may still be accepted.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Anyone can cause a fetch with an unknown `kid`, so this bounds what the provider sees.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 1 << 20;

pub struct Jwks {
    shared: Arc<Shared>,
    _refresher: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    keys: RwLock<Vec<(Option<String>, Arc<DecodingKey>)>>,
    wanted: Notify,
    fetches: watch::Sender<Fetches>,
}

#[derive(Default)]
struct Fetches {
    begun: u64,
    ended: u64,
    last_succeeded: bool,
}

impl Jwks {
    pub fn start(url: String) -> Self {
        let shared = Arc::<Shared>::default();
        let refresher = tokio::spawn(keep_fresh(url, Arc::clone(&shared)));
        Self { shared, _refresher: AbortOnDropHandle::new(refresher) }
    }

    /// The keys that may have signed a token with this header: all of its kind if it names none.
    pub fn keys_for(&self, header: &Header) -> Vec<Arc<DecodingKey>> {
        let keys = self.shared.keys.read();
        let fitting = keys.iter().filter(|(id, key)| {
            key.family() == header.alg.family() && (header.kid.is_none() || *id == header.kid)
        });
        fitting.map(|(_, key)| Arc::clone(key)).collect()
    }

    /// Waits for a fetch that begins after this call.
    pub async fn refresh(&self) {
        let mut fetches = self.shared.fetches.subscribe();
        let begun = fetches.borrow().begun;
        self.shared.wanted.notify_one();
        let _never_closed = fetches.wait_for(|fetches| fetches.ended > begun).await;
    }

    pub fn is_reachable(&self) -> bool {
        self.shared.fetches.borrow().last_succeeded
    }
}

/// Fetches the key set once, as an edge would.
pub async fn count_signing_keys(url: &str) -> anyhow::Result<usize> {
    Ok(fetch(url).await?.len())
}

/// While the provider is down, the keys last fetched stay in force.
async fn keep_fresh(url: String, shared: Arc<Shared>) {
    let mut was_failing = false;
    loop {
        shared.fetches.send_modify(|fetches| fetches.begun += 1);
        let fetched = fetch(&url).await.map(|keys| *shared.keys.write() = keys);
        if let (Err(error), false) = (&fetched, was_failing) {
            tracing::warn!(error = format!("{error:#}"), "cannot fetch `auth.jwks_url`");
        }
        was_failing = fetched.is_err();
        shared.fetches.send_modify(|fetches| {
            (fetches.ended, fetches.last_succeeded) = (fetches.begun, !was_failing)
        });
        sleep(MIN_INTERVAL).await;
        let _wanted_or_due =
            timeout(if was_failing { MIN_INTERVAL } else { MAX_AGE }, shared.wanted.notified())
                .await;
    }
}

async fn fetch(url: &str) -> anyhow::Result<Vec<(Option<String>, Arc<DecodingKey>)>> {
    /// Each key is parsed apart, so that one of an unknown kind does not spoil the rest.
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<serde_json::Value>,
    }

    // A redirect must not lead from https to http.
    let client = reqwest::Client::builder()
        .timeout(FETCH_TIMEOUT)
        .https_only(url.starts_with("https:"))
        .build()?;
    let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let mut response = response.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_BYTES, "the key set is larger than {MAX_BYTES} bytes");
    }
    let keys = serde_json::from_slice::<KeySet>(&body)?.keys.into_iter().filter_map(|json| {
        let jwk = serde_json::from_value::<Jwk>(json).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        // A shared secret that has been published is no secret.
        let is_for_signatures = key.family() != AlgorithmFamily::Hmac
            && matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        is_for_signatures.then(|| (jwk.common.key_id, Arc::new(key)))
    });
    Ok(keys.collect())
}

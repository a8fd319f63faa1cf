//! What every part of the edge shares.

use std::sync::Arc;

use fanwire_config::Config;
use fanwire_log::Log;
use fanwire_model::wire::{ErrorCode, Refusal};
use fanwire_store::{CacheSettings, Recall, RecallError, Store};

use crate::apps::Apps;
use crate::token::Verifier;

pub struct Context {
    pub config: Arc<Config>,
    pub apps: Apps,
    pub tokens: Verifier,
    pub log: Log,
    recall: Option<Recall>,
}

impl Context {
    pub fn new(config: Arc<Config>, log: Log, store: Option<Store>) -> anyhow::Result<Self> {
        let cache =
            CacheSettings { max_bytes: config.edge.cache_bytes, ttl: config.edge.cache_ttl };
        Ok(Self {
            apps: Apps::new(&config),
            tokens: Verifier::new(&config.auth)?,
            recall: store.map(|store| Recall::new(log.clone(), store, cache)),
            log,
            config,
        })
    }

    pub fn recall(&self) -> Result<&Recall, Refusal> {
        self.recall.as_ref().ok_or_else(|| {
            let why = "snapshots and history need `mongodb` in the edge's config";
            ErrorCode::Unavailable.because(why).permanently()
        })
    }
}

/// What a client is told of a failed snapshot or history request.
pub fn recall_refusal(error: RecallError) -> Refusal {
    match error {
        RecallError::BadRequest(why) => ErrorCode::BadRequest.because(why),
        RecallError::TooLarge(why) => ErrorCode::TooLarge.because(why),
        RecallError::Unavailable(cause) => {
            // The cause names our servers, which are no business of a client's.
            tracing::debug!(cause, "a snapshot or history request failed");
            ErrorCode::Unavailable.because("the archive cannot be read just now")
        }
    }
}

//! The cache that most services have, for comparison: look in memory, then in Redis, then in
//! MongoDB, and keep what was found for a while. Whoever misses, loads.
//!
//! Unlike Fanwire's, it does not ask the log for what is new, so its hits are cheaper and may be stale.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use mongodb::Collection;
use mongodb::bson::{RawDocumentBuf, doc};
use mongodb::options::ClientOptions;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig};

const KEY: &str = "plain";
/// As many as an edge has.
const MONGODB_CONNECTIONS: u32 = 64;

type Payloads = Arc<[String]>;

pub struct PlainCache {
    memory: Mutex<Option<(Payloads, Instant)>>,
    redis: MultiplexedConnection,
    latest: Collection<RawDocumentBuf>,
    ttl: Duration,
}

impl PlainCache {
    pub async fn connect(mongodb_url: &str, redis_url: &str, ttl: Duration) -> Result<Self> {
        let mut options = ClientOptions::parse(mongodb_url).await?;
        options.max_pool_size = Some(MONGODB_CONNECTIONS);
        let database = mongodb::Client::with_options(options)?.default_database();
        let latest = database.context("the URL names no database")?.collection("latest");
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let redis = redis::Client::open(redis_url)?;
        let redis = redis.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok(Self { memory: Mutex::default(), redis, latest, ttl })
    }

    pub async fn snapshot(&self) -> Result<Payloads> {
        if let Some((payloads, loaded)) = &*self.memory.lock()
            && loaded.elapsed() < self.ttl
        {
            return Ok(Arc::clone(payloads));
        }
        let payloads = self.load().await?;
        *self.memory.lock() = Some((Arc::clone(&payloads), Instant::now()));
        Ok(payloads)
    }

    async fn load(&self) -> Result<Payloads> {
        let mut redis = self.redis.clone();
        if let Some(json) = redis.get::<_, Option<String>>(KEY).await? {
            return Ok(serde_json::from_str(&json)?);
        }
        let documents: Vec<_> = self.latest.find(doc! {}).await?.try_collect().await?;
        let payload =
            |it: &RawDocumentBuf| Ok(str::from_utf8(it.get_binary("payload")?.bytes)?.into());
        let payloads: Payloads = documents.iter().map(payload).collect::<Result<_>>()?;
        let (json, ttl_ms) = (serde_json::to_string(&payloads)?, self.ttl.as_millis().try_into()?);
        let () = redis.pset_ex(KEY, json, ttl_ms).await?;
        Ok(payloads)
    }
}

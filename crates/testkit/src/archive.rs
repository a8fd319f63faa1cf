//! The archive, read from its servers directly.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use mongodb::Database;
use mongodb::bson::{RawDocumentBuf, doc};
use redis::AsyncCommands;

/// A stream is named `app:<app>` or `raw:<source>`.
pub struct Archive {
    database: Database,
}

/// A document of `messages` or `latest`.
#[derive(Debug)]
pub struct ArchivedRow {
    pub channel: Option<String>,
    pub offset: i64,
    pub payload: Option<Vec<u8>>,
}

impl Archive {
    pub async fn connect(mongodb_url: &str) -> Result<Self> {
        let client = mongodb::Client::with_uri_str(mongodb_url).await?;
        Ok(Self { database: client.default_database().context("the URL names no database")? })
    }

    /// How many of the log's records the archiver says it has dealt with, over all partitions.
    pub async fn checkpointed(&self, stream: &str) -> Result<u64> {
        let checkpoints = self.database.collection::<RawDocumentBuf>("checkpoints");
        let checkpoints: Vec<_> =
            checkpoints.find(doc! {"stream": stream}).await?.try_collect().await?;
        checkpoints.iter().map(|checkpoint| Ok(checkpoint.get_i64("next")?.unsigned_abs())).sum()
    }

    /// Visits a stream's documents, in no particular order.
    pub async fn scan(
        &self,
        collection: &str,
        stream: &str,
        mut visit: impl FnMut(ArchivedRow),
    ) -> Result<()> {
        let collection = self.database.collection::<RawDocumentBuf>(collection);
        let mut documents = collection.find(doc! {"stream": stream}).await?;
        while let Some(document) = documents.try_next().await? {
            visit(ArchivedRow {
                channel: document.get_str("channel").ok().map(String::from),
                offset: document.get_i64("offset")?,
                payload: document.get_binary("payload").ok().map(|binary| binary.bytes.into()),
            });
        }
        Ok(())
    }

    /// What Redis holds for each channel of an app: a header, then the latest payload.
    pub async fn cached(&self, redis_url: &str, app: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut redis = redis::Client::open(redis_url)?.get_multiplexed_async_connection().await?;
        let pattern = format!("fanwire:v1:{}:app:{app}:*:latest", self.database.name());
        let keys: Vec<String> = redis.keys(&pattern).await?;
        let key = keys.first().with_context(|| format!("Redis has no {pattern}"))?;
        let fields: BTreeMap<String, Vec<u8>> = redis.hgetall(key).await?;
        let channels = fields.into_iter();
        Ok(channels
            .filter_map(|(field, value)| Some((field.strip_prefix("c:")?.into(), value)))
            .collect())
    }
}

//! Loads of the hot snapshot, from MongoDB's and Redis's own statistics.

use std::fmt;
use std::ops::Sub;

use anyhow::Result;
use fanwire_testkit::Server;
use mongodb::Database;
use mongodb::bson::doc;
use redis::InfoDict;
use redis::aio::MultiplexedConnection;

#[derive(Debug, Clone, Copy)]
pub struct Loads {
    /// Queries of the `latest` collection.
    mongodb: u64,
    /// `GET` commands.
    redis: u64,
}

impl Loads {
    /// At the busier level.
    pub fn most(self) -> u64 {
        self.mongodb.max(self.redis)
    }
}

impl Sub for Loads {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { mongodb: self.mongodb - earlier.mongodb, redis: self.redis - earlier.redis }
    }
}

impl fmt::Display for Loads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at MongoDB, {} at Redis", self.mongodb, self.redis)
    }
}

pub struct Servers {
    admin: Database,
    collection: String,
    redis: MultiplexedConnection,
}

impl Servers {
    pub async fn connect(mongodb: &Server, database: &str, redis: &Server) -> Result<Self> {
        Ok(Self {
            admin: mongodb::Client::with_uri_str(mongodb.url()).await?.database("admin"),
            collection: format!("{database}.latest"),
            redis: redis::Client::open(redis.url())?.get_multiplexed_async_connection().await?,
        })
    }

    pub async fn empty_redis(&self) -> Result<()> {
        Ok(redis::cmd("FLUSHALL").exec_async(&mut self.redis.clone()).await?)
    }

    /// Since the servers started.
    pub async fn loads(&self) -> Result<Loads> {
        let top = self.admin.run_command(doc! { "top": 1 }).await?;
        let usage = top.get_document("totals")?.get_document(&self.collection)?;
        let count = usage.get_document("queries")?.get("count").cloned().unwrap_or_default();

        let mut redis = self.redis.clone();
        let info: InfoDict = redis::cmd("INFO").arg("commandstats").query_async(&mut redis).await?;
        // A command that was never called has no line.
        let gets: String = info.get("cmdstat_get").unwrap_or_else(|| "calls=0".into());
        let calls = gets.trim_start_matches("calls=").split(',').next().unwrap_or_default();
        Ok(Loads { mongodb: mongodb::bson::from_bson(count)?, redis: calls.parse()? })
    }
}

//! Trying a server with the commands that Fanwire needs, in forms that change nothing.

use crate::Endpoint;
use crate::archive::MongoArchive;
use crate::error::Result;
use crate::mirror::Mirror;

/// Gives the database's name.
pub async fn mongodb(mongodb: Endpoint<'_>) -> Result<String> {
    MongoArchive::probe(mongodb).await
}

pub async fn redis(redis: Endpoint<'_>, mongodb: Endpoint<'_>) -> Result<()> {
    Mirror::new(redis, MongoArchive::new(mongodb)?.database_name())?.probe().await
}

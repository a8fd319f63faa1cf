//! The two places that a lane writes to.

use std::sync::Arc;

use async_trait::async_trait;
use fanwire_log::Extent;
use fanwire_model::Partition;
use tokio::sync::Mutex;

use crate::archive::Archive;
use crate::batch::Batch;
use crate::error::Result;
use crate::mirror::Mirror;
use crate::progress::Mark;
use crate::stream::Shelf;

/// Up to this many offsets behind, Redis catches up from the log without asking the archive.
const MAX_REPLAY: u64 = 10_000;

#[async_trait]
pub(super) trait Sink: Send + Sync {
    fn name(&self) -> &'static str;

    /// Makes ready to write, and returns where to read from. If that is before the log's start,
    /// the records between are beyond recovery.
    async fn resume(&self, shelf: &Shelf, partition: Partition, log: &Extent) -> Result<Mark>;

    async fn checkpoint(&self, shelf: &Shelf, partition: Partition) -> Result<Mark>;

    async fn write(&self, shelf: &Shelf, batch: &Batch) -> Result<()>;
}

pub(super) struct ArchiveSink(pub Arc<dyn Archive>);

#[async_trait]
impl Sink for ArchiveSink {
    fn name(&self) -> &'static str {
        "archive"
    }

    async fn resume(&self, shelf: &Shelf, partition: Partition, _: &Extent) -> Result<Mark> {
        self.0.prepare().await?;
        self.checkpoint(shelf, partition).await
    }

    async fn checkpoint(&self, shelf: &Shelf, partition: Partition) -> Result<Mark> {
        Ok(self.0.progress(shelf).await?.get(partition))
    }

    async fn write(&self, shelf: &Shelf, batch: &Batch) -> Result<()> {
        self.0.write(shelf, batch).await
    }
}

pub(super) struct MirrorSink {
    mirror: Arc<Mirror>,
    archive: Arc<dyn Archive>,
    /// One refill serves every partition, so lanes take turns to find out if it is still needed.
    refilling: Mutex<()>,
}

impl MirrorSink {
    pub fn new(mirror: Arc<Mirror>, archive: Arc<dyn Archive>) -> Self {
        Self { mirror, archive, refilling: Mutex::default() }
    }
}

#[async_trait]
impl Sink for MirrorSink {
    fn name(&self) -> &'static str {
        "redis"
    }

    async fn resume(&self, shelf: &Shelf, partition: Partition, log: &Extent) -> Result<Mark> {
        let _turn = self.refilling.lock().await;
        let mirrored = self.checkpoint(shelf, partition).await?;
        let log_suffices = mirrored.next >= log.start.get(partition);
        if log_suffices && log.end.get(partition).saturating_sub(mirrored.next) <= MAX_REPLAY {
            return Ok(mirrored);
        }
        match self.archive.progress(shelf).await {
            Ok(archived) if archived.get(partition).next > mirrored.next => {
                tracing::info!(stream = %shelf.stream, "refilling Redis from the archive");
                self.mirror.refill(shelf, &*self.archive, &archived).await?;
                Ok(archived.get(partition))
            }
            Err(error) if !log_suffices => Err(error),
            _ => Ok(mirrored),
        }
    }

    async fn checkpoint(&self, shelf: &Shelf, partition: Partition) -> Result<Mark> {
        Ok(self.mirror.progress(shelf, partition).await?.get(partition))
    }

    async fn write(&self, shelf: &Shelf, batch: &Batch) -> Result<()> {
        self.mirror.write(shelf, batch).await
    }
}

//! Reading a partition a page at a time, as a follower would see it, but holding no consumer and
//! no records between pages. So there can be one for each app.

use std::slice;
use std::sync::Arc;

use fanwire_model::{Cursor, Epoch, Partition, Position};

use crate::pool::EpochPartition;
use crate::reader::{Reader, SharedDeduplicator};
use crate::topics::SHAPE_MAX_AGE;
use crate::{Followed, LogError, Page, Result};

/// A caller that reads at more places by turns may have to look back again at each.
const MAX_PLACES: usize = 16;

pub struct PartitionReader {
    reader: Arc<Reader>,
    topic: Arc<str>,
    partition: Partition,
    /// The most recently used comes first.
    deduplicators: Vec<Arc<SharedDeduplicator>>,
}

impl PartitionReader {
    pub(crate) fn new(reader: Arc<Reader>, topic: &str, partition: Partition) -> Self {
        Self { reader, topic: topic.into(), partition, deduplicators: Vec::new() }
    }

    /// The page that starts at `from`, up to the record that reaches `max_bytes`. At the end of the
    /// partition it is empty, and names the leader under which `from` was found to hold.
    pub async fn read(
        &mut self,
        epoch: &Epoch,
        from: Position,
        max_bytes: usize,
    ) -> Result<Followed> {
        let (topic, partition) = (self.topic.clone(), self.partition);
        let source = EpochPartition { topic, epoch: epoch.clone(), partition };
        match self.page(&source, from, max_bytes).await {
            Ok(Some(page)) => Ok(Followed::Page(page)),
            Ok(None) | Err(LogError::Expired { .. } | LogError::Ahead { .. }) => {
                let (reason, to) = self.reader.move_into_range(&source, from).await?;
                Ok(Followed::Gap { reason, cursor: Cursor::at(source.epoch, partition, to) })
            }
            Err(LogError::Recreated) => {
                let past = slice::from_ref(epoch);
                let cursor =
                    self.reader.start_over(&self.topic, past, |it| it == partition).await?;
                Ok(Followed::Gap { reason: epoch.gap_to(&cursor.epoch), cursor })
            }
            Err(error) => Err(error),
        }
    }

    /// `None` if `from` lies in a stretch that the partition has lost.
    async fn page(
        &mut self,
        source: &EpochPartition,
        from: Position,
        max_bytes: usize,
    ) -> Result<Option<Page>> {
        let reader = &self.reader;
        let mut page = reader.pool.read(source, from.next, max_bytes).await?;
        if page.range.is_empty() {
            // That was found out by asking for the extent.
            let extent = reader.topics.extent(&source.topic, SHAPE_MAX_AGE).await?;
            let bounds = extent.bounds(source.partition);
            page.leader_epoch = bounds.leader_epoch;
            return Ok(reader
                .truncations
                .find(source, bounds, from)
                .await?
                .is_none()
                .then_some(page));
        }
        if !reader.follows(source, from, &page).await? {
            return Ok(None);
        }
        let used = reader.prepare(source, &mut page).await?;
        self.deduplicators.retain(|other| !Arc::ptr_eq(other, &used));
        self.deduplicators.insert(0, used);
        self.deduplicators.truncate(MAX_PLACES);
        Ok(Some(page))
    }
}

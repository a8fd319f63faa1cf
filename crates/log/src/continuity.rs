//! Whether reading can go on from a position, and if not, where it goes on from instead.

use std::time::Duration;

use fanwire_model::wire::GapReason;
use fanwire_model::{Cursor, Epoch, Partition, Position};

use crate::pool::EpochPartition;
use crate::reader::Reader;
use crate::{LogError, Page, Result};

impl Reader {
    /// A new leader's first record follows what has been `read` only if it has kept all of that.
    pub async fn follows(
        &self,
        source: &EpochPartition,
        mut read: Position,
        page: &Page,
    ) -> Result<bool> {
        let EpochPartition { topic, epoch, partition } = source;
        for entry in &page.entries {
            if read.leader_epoch.is_some_and(|known| entry.leader_epoch > known) {
                let bounds = self.topics.bounds(topic, epoch, *partition).await?;
                if self.truncations.find(source, bounds, read).await?.is_some() {
                    return Ok(false);
                }
            }
            let leader_epoch = read.leader_epoch.max(Some(entry.leader_epoch));
            read = Position { next: entry.offset + 1, leader_epoch };
        }
        Ok(true)
    }

    /// For a position that the partition does not hold.
    pub async fn move_into_range(
        &self,
        source: &EpochPartition,
        position: Position,
    ) -> Result<(GapReason, Position)> {
        let bounds = self.topics.bounds(&source.topic, &source.epoch, source.partition).await?;
        let (reason, next) = match self.truncations.find(source, bounds, position).await? {
            Some(cut) => (GapReason::Truncated, cut),
            None if position.next < bounds.start => (GapReason::Expired, bounds.start),
            None if position.next > bounds.end => (GapReason::Ahead, bounds.end),
            None => return Err(LogError::unavailable("the partition's bounds are moving")),
        };
        Ok((
            reason,
            Position { next, leader_epoch: position.leader_epoch.max(bounds.leader_epoch) },
        ))
    }

    /// The start of the topic's new life, in the partitions that are `wanted`. A broker that lags
    /// behind may still tell of a `past` one, which is no reason to go back to it.
    pub async fn start_over(
        &self,
        topic: &str,
        past: &[Epoch],
        wanted: impl Fn(Partition) -> bool,
    ) -> Result<Cursor> {
        let extent = self.topics.extent(topic, Duration::ZERO).await?;
        if past.contains(&extent.epoch) {
            return Err(LogError::unavailable("the brokers disagree about the topic"));
        }
        let next = || extent.start.iter().filter(|&(partition, _)| wanted(partition));
        let leader_epochs = next().map(|(it, _)| (it, extent.leader_epochs.get(it))).collect();
        Ok(Cursor { epoch: extent.epoch.clone(), next: next().collect(), leader_epochs })
    }
}

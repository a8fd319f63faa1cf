//! Deleting the records of a compacted topic that a later one of the same key has replaced.

use std::collections::HashMap;

use rusqlite::Connection;

use super::catalog::{Catalog, PartitionState};
use super::schema::position;
use crate::Result;

/// Less growth than this is not worth a pass.
const MIN_GROWTH_BYTES: i64 = 64 << 10;

/// Passes over a partition each time that it has doubled, so each record pays a constant share.
#[derive(Default)]
pub struct Compactor {
    /// By partition id: the size that the last pass left.
    compacted_bytes: HashMap<i64, i64>,
}

impl Compactor {
    pub fn run(
        &mut self,
        connection: &mut Connection,
        catalog: &Catalog,
        now_ms: i64,
    ) -> Result<()> {
        for (name, topic) in catalog.snapshot().into_iter().filter(|(_, topic)| topic.compact) {
            for (partition, before) in (0..).zip(topic.partitions) {
                let compacted_bytes = self.compacted_bytes.entry(before.id).or_default();
                if before.size_bytes >= 2 * *compacted_bytes + MIN_GROWTH_BYTES {
                    let after =
                        compact(connection, before, now_ms.saturating_sub(topic.retention_ms))?;
                    *compacted_bytes = after.size_bytes;
                    catalog.update(&name, partition, after);
                }
            }
        }
        Ok(())
    }
}

fn compact(
    connection: &mut Connection,
    mut partition: PartitionState,
    oldest_tombstone_ms: i64,
) -> Result<PartitionState> {
    let [first, next] =
        [partition.offsets.start, partition.offsets.end].map(|at| position(partition.id, at));
    let transaction = connection.transaction()?;
    transaction.execute(
        "DELETE FROM log_records WHERE position >= ?1 AND position < ?2 AND (
             value IS NULL AND timestamp_ms < ?3 OR position NOT IN (
                 SELECT max(position) FROM log_records
                 WHERE position >= ?1 AND position < ?2 GROUP BY key))",
        [first, next, oldest_tombstone_ms],
    )?;
    partition.size_bytes = transaction.query_row(
        "SELECT coalesce(sum(size_bytes), 0) FROM log_records WHERE position >= ? AND position < ?",
        [first, next],
        |row| row.get(0),
    )?;
    partition.save(&transaction)?;
    transaction.commit()?;
    Ok(partition)
}

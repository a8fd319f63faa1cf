//! Reading the last few records of a partition.

use std::ops::Range;

use fanwire_log::{Entry, Extent, Log, LogError, Result};
use fanwire_model::{Offset, Partition};

const PAGE_BYTES: usize = 256 << 10;

/// The last `count` offsets that the partition holds before `before`.
pub fn last(extent: &Extent, partition: Partition, before: Offset, count: u64) -> Range<Offset> {
    let end = extent.end.get(partition).min(before);
    end.saturating_sub(count).max(extent.start.get(partition))..end
}

/// The messages at `offsets`, oldest first, less any that expire meanwhile.
pub async fn read(
    log: &Log,
    topic: &str,
    extent: &Extent,
    partition: Partition,
    mut offsets: Range<Offset>,
) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    while !offsets.is_empty() {
        match log.fetch(topic, &extent.epoch, partition, offsets.start, PAGE_BYTES).await {
            Ok(page) if page.range.is_empty() => break,
            Ok(page) => {
                let is_wanted = |entry: &Entry| entry.offset < offsets.end && !entry.record.gap;
                entries.extend(page.entries.into_iter().filter(is_wanted));
                offsets.start = page.range.end;
            }
            Err(LogError::Expired { start }) => offsets.start = start,
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

//! Reads ranges of a topic as it stood at one moment, forwards or backwards.

use std::ops::Range;

use fanwire_model::{Offset, Partition};

use crate::{Entry, Extent, Log, LogError, Page, Result};

const PAGE_BYTES: usize = 256 << 10;
const FIRST_WINDOW_OFFSETS: u64 = 256;

/// One epoch of a topic, as far as it reached when it was opened.
pub struct TopicReader<'a> {
    log: &'a Log,
    name: &'a str,
    pub extent: Extent,
}

/// Whether a reading shows the records that subscribers never see.
#[derive(Clone, Copy)]
pub enum Duplicates {
    Dropped,
    Kept,
}

pub struct Reading<'a> {
    topic: &'a TopicReader<'a>,
    partition: Partition,
    duplicates: Duplicates,
    unread: Range<Offset>,
    page: std::vec::IntoIter<Entry>,
}

impl<'a> TopicReader<'a> {
    pub async fn open(log: &'a Log, name: &'a str) -> Result<Self> {
        Ok(Self::at(log, name, log.extent(name).await?))
    }

    pub fn at(log: &'a Log, name: &'a str, extent: Extent) -> Self {
        Self { log, name, extent }
    }

    pub fn partitions(&self) -> Range<Partition> {
        0..self.extent.end.len() as Partition
    }

    pub fn held(&self, partition: Partition) -> Range<Offset> {
        self.extent.start.get(partition)..self.extent.end.get(partition)
    }

    /// What the partition holds from `from_ms` on, or with no time, all of it.
    pub async fn since(&self, partition: Partition, from_ms: Option<i64>) -> Result<Range<Offset>> {
        let held = self.held(partition);
        let Some(from_ms) = from_ms else { return Ok(held) };
        let start = self.log.offset_at(self.name, &self.extent.epoch, partition, from_ms).await?;
        Ok(start.clamp(held.start, held.end)..held.end)
    }

    /// The last `count` offsets that the partition holds before `before`.
    pub fn last(&self, partition: Partition, before: Offset, count: u64) -> Range<Offset> {
        let held = self.held(partition);
        let end = held.end.min(before);
        end.saturating_sub(count).max(held.start)..end
    }

    /// The messages at `offsets`, oldest first, less any that expire meanwhile.
    pub fn read(
        &self,
        partition: Partition,
        offsets: Range<Offset>,
        duplicates: Duplicates,
    ) -> Reading<'_> {
        let unread = offsets.start..offsets.end.min(self.held(partition).end);
        Reading { topic: self, partition, duplicates, unread, page: Default::default() }
    }

    pub async fn get(
        &self,
        partition: Partition,
        offset: Offset,
        duplicates: Duplicates,
    ) -> Result<Option<Entry>> {
        self.read(partition, offset..offset.saturating_add(1), duplicates).next().await
    }

    /// The newest record that is `wanted`. It is sought backwards, in growing windows.
    pub async fn newest(
        &self,
        partition: Partition,
        mut within: Range<Offset>,
        duplicates: Duplicates,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Option<Entry>> {
        within.start = within.start.max(self.held(partition).start);
        let (mut newest, mut window) = (None, FIRST_WINDOW_OFFSETS);
        while newest.is_none() && !within.is_empty() {
            let start = within.end.saturating_sub(window).max(within.start);
            let mut reading = self.read(partition, start..within.end, duplicates);
            while let Some(entry) = reading.next().await? {
                newest = Some(entry).filter(&wanted).or(newest);
            }
            (within.end, window) = (start, window.saturating_mul(8));
        }
        Ok(newest)
    }

    /// The page at `from`, which must lie before the end. Its range is never empty.
    pub async fn page(
        &self,
        partition: Partition,
        from: Offset,
        duplicates: Duplicates,
    ) -> Result<Page> {
        let (Self { log, name, .. }, epoch) = (self, &self.extent.epoch);
        let page = match duplicates {
            Duplicates::Dropped => log.fetch(name, epoch, partition, from, PAGE_BYTES).await,
            Duplicates::Kept => log.fetch_stored(name, epoch, partition, from, PAGE_BYTES).await,
        };
        match page {
            Err(LogError::Expired { start }) => Ok(Page::empty(partition, from..start)),
            Ok(page) if page.range.is_empty() => {
                Err(LogError::Unavailable(format!("{name} is not readable to its end")))
            }
            page => page,
        }
    }
}

impl Reading<'_> {
    pub async fn next(&mut self) -> Result<Option<Entry>> {
        loop {
            let end = self.unread.end;
            if let Some(entry) = self.page.find(|entry| entry.offset < end && !entry.record.gap) {
                return Ok(Some(entry));
            }
            if self.unread.is_empty() {
                return Ok(None);
            }
            let page = self.topic.page(self.partition, self.unread.start, self.duplicates).await?;
            (self.unread.start, self.page) = (page.range.end, page.entries.into_iter());
        }
    }

    /// For a short stretch only.
    pub async fn all(mut self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while let Some(entry) = self.next().await? {
            entries.push(entry);
        }
        Ok(entries)
    }
}

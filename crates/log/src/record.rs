//! Records, and the pages in which readers hand them out.

use std::ops::Range;

use bytes::Bytes;
use fanwire_model::{Message, Offset, Partition, channel};

use crate::headers;

/// With Kafka's own framing, this still fits the 1,048,588 bytes that a stock broker accepts.
pub const MAX_RECORD_BYTES: usize = 1_040_000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Bytes>,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    pub id: Option<Bytes>,
    /// The scope of the id, such as `user:ann` or `source:buses`. `None` for outside producers.
    pub publisher: Option<String>,
    pub user: Option<String>,
    pub redelivered: bool,
    /// JSON: `$meta` on a journal record, the description on a dead letter.
    pub meta: Option<Bytes>,
    pub stamp: Option<Stamp>,
    /// A mark, not a message: something that belongs here cannot be delivered.
    pub gap: bool,
}

impl Record {
    /// Key, value and headers together, which [`MAX_RECORD_BYTES`] limits.
    pub fn size_bytes(&self) -> usize {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        len(&self.key) + len(&self.value) + headers::size_bytes(self)
    }
}

/// The journal record that a formatter made this one from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// Names a run of records that are written in journal order, so that `offset` must advance.
    pub series: u64,
    /// In the journal.
    pub offset: Offset,
    /// The writer's certificate: no record before this offset of the partition written to has a
    /// stamp of this series at or past `offset`. Readers look no further back. Zero is always true.
    pub basis: Offset,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub partition: Partition,
    pub offset: Offset,
    pub timestamp_ms: i64,
    pub record: Record,
}

impl Entry {
    pub fn into_message(self) -> Message {
        Message {
            channel: channel::from_key(self.record.key.as_deref()).into_owned(),
            partition: self.partition,
            offset: self.offset,
            timestamp_ms: self.timestamp_ms,
            payload: self.record.value,
            user: self.record.user,
            redelivered: self.record.redelivered,
        }
    }

    /// What the entry counts towards a page's size. Even an empty record takes memory.
    pub(crate) fn weight_bytes(&self) -> usize {
        size_of::<Self>() + self.record.size_bytes()
    }
}

/// Everything that is to be delivered in `range`, which may be nothing. Consecutive pages of a
/// partition are contiguous, across offsets that hold no record too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page {
    pub partition: Partition,
    pub range: Range<Offset>,
    pub entries: Vec<Entry>,
}

impl Page {
    pub(crate) fn empty(partition: Partition, at: Offset) -> Self {
        Self { partition, range: at..at, entries: Vec::new() }
    }

    /// Cuts off what lies at or past `end`.
    pub(crate) fn truncate(&mut self, end: Offset) {
        self.range.end = self.range.end.min(end);
        self.entries.retain(|entry| entry.offset < end);
    }
}

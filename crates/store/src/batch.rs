//! The unit of writing.

use std::collections::HashSet;

use fanwire_model::{Offset, Partition};

use crate::progress::Mark;
use crate::row::Row;
use crate::stream::{Stream, StreamKind};

/// An unbroken stretch of one partition. Writing it again, or late, changes nothing.
#[derive(Debug, Clone)]
pub(crate) struct Batch {
    pub partition: Partition,
    /// A store whose checkpoint stands before this refuses to move it, as it would then run ahead
    /// of the data.
    pub from: Offset,
    pub to: Mark,
    /// In log order.
    pub rows: Vec<Row>,
}

impl Batch {
    pub fn starting_at(partition: Partition, mark: Mark) -> Self {
        Self { partition, from: mark.next, to: mark, rows: Vec::new() }
    }

    /// The rows that are still within the stream's retention.
    pub fn history(&self, stream: &Stream) -> impl Iterator<Item = &Row> + use<'_> {
        let floor_ms = stream.history_floor_ms();
        self.rows.iter().filter(move |row| row.message.timestamp_ms >= floor_ms)
    }

    /// The last row of each channel.
    pub fn latest(&self, stream: &Stream) -> impl Iterator<Item = &Row> + use<'_> {
        let has_channels = stream.kind == StreamKind::App;
        let mut seen = HashSet::new();
        self.rows.iter().rev().filter(move |row| has_channels && seen.insert(&row.message.channel))
    }
}

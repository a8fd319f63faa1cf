//! The protocol buffers that are kept in Redis. Their format version is part of each key.

use bytes::Bytes;
use fanwire_model::{Message, Partition};

use crate::progress::Mark;
use crate::row::Row;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredRow {
    #[prost(int64, tag = "1")]
    clock_ms: i64,
    #[prost(uint32, tag = "2")]
    partition: u32,
    #[prost(uint64, tag = "3")]
    offset: u64,
    #[prost(int64, tag = "4")]
    timestamp_ms: i64,
    #[prost(string, tag = "5")]
    channel: String,
    #[prost(string, optional, tag = "6")]
    user: Option<String>,
    #[prost(bool, tag = "7")]
    redelivered: bool,
    #[prost(bytes = "bytes", optional, tag = "8")]
    payload: Option<Bytes>,
}

impl From<&Row> for StoredRow {
    fn from(row: &Row) -> Self {
        let Message { channel, partition, offset, timestamp_ms, payload, user, redelivered } =
            row.message.clone();
        let clock_ms = row.clock_ms;
        Self { clock_ms, partition, offset, timestamp_ms, channel, user, redelivered, payload }
    }
}

impl From<StoredRow> for Row {
    fn from(stored: StoredRow) -> Self {
        let StoredRow { partition, offset, timestamp_ms, channel, user, redelivered, .. } = stored;
        let payload = stored.payload;
        let message =
            Message { channel, partition, offset, timestamp_ms, payload, user, redelivered };
        Self { clock_ms: stored.clock_ms, message }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredMark {
    #[prost(uint32, tag = "1")]
    partition: u32,
    #[prost(uint64, tag = "2")]
    next: u64,
    #[prost(int64, tag = "3")]
    clock_ms: i64,
    #[prost(int64, tag = "4")]
    skew_ms: i64,
}

impl From<(Partition, Mark)> for StoredMark {
    fn from((partition, Mark { next, clock_ms, skew_ms }): (Partition, Mark)) -> Self {
        Self { partition, next, clock_ms, skew_ms }
    }
}

impl From<StoredMark> for (Partition, Mark) {
    fn from(StoredMark { partition, next, clock_ms, skew_ms }: StoredMark) -> Self {
        (partition, Mark { next, clock_ms, skew_ms })
    }
}

/// A whole snapshot or page of history, and the place in the log that it is true as of.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredView {
    #[prost(message, repeated, tag = "1")]
    pub marks: Vec<StoredMark>,
    /// Newest first. A snapshot has one.
    #[prost(message, repeated, tag = "2")]
    pub shelves: Vec<StoredShelf>,
    /// Where a page of history was cut, if it is not the last.
    #[prost(string, optional, tag = "3")]
    pub before: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredShelf {
    #[prost(sfixed64, tag = "1")]
    pub id: i64,
    #[prost(message, repeated, tag = "2")]
    pub rows: Vec<StoredRow>,
}

#[cfg(test)]
mod tests {
    use prost::Message as _;

    use super::*;
    use crate::testing::message;

    #[test]
    fn a_version_1_view_is_written_as_released() {
        let row = Row { clock_ms: 4, message: message("a", 1, 2, 3, Some(b"x")) };
        let view = StoredView {
            marks: vec![(1, Mark { next: 3, clock_ms: 4, skew_ms: 1 }).into()],
            shelves: vec![StoredShelf { id: 7, rows: vec![(&row).into()] }],
            before: Some("b".into()),
        };
        let marks = "0a080801100318042001";
        let shelves = "1219090700000000000000120e08041001180220032a0161420178";
        assert_eq!(hex::encode(view.encode_to_vec()), format!("{marks}{shelves}1a0162"));
    }
}

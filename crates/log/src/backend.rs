//! What Kafka and SQLite each provide.

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;
use fanwire_model::{Cursor, Epoch, LeaderEpoch, Offset, Partition, TopicSpec};
use tokio::sync::watch;

use crate::delivery::Delivery;
use crate::group::{Member, Members, Subscriptions};
use crate::{Checkpoint, LogError, MAX_RECORD_BYTES, Page, Record, Result};

pub(crate) type TopicSettings = BTreeMap<String, String>;

/// A request makes one attempt, and is cancel-safe. Callers add retries and a deadline.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Creates the topic if it is missing and `spec` allows that.
    async fn prepare(&self, spec: &TopicSpec) -> Result<()>;

    /// Kafka's settings of a topic. There are none if they may not be read.
    async fn topic_settings(&self, _topic: &str) -> Result<TopicSettings> {
        Ok(TopicSettings::new())
    }

    /// Changes one of those, and leaves the rest. A refusal is [`LogError::Invalid`].
    async fn alter_topic(&self, _topic: &str, name: &str, _value: &str) -> Result<()> {
        Err(LogError::Invalid(format!("this log has no setting {name}")))
    }

    async fn topic_names(&self) -> Result<Vec<String>>;

    /// Deletes the topic and the checkpoints on it. One that is missing is no error.
    async fn delete_topic(&self, topic: &str) -> Result<()>;

    /// Deletes the checkpoints or the group of this name, on every topic.
    async fn delete_group(&self, name: &str) -> Result<()>;

    async fn shape(&self, topic: &str) -> Result<Shape>;

    /// Of each of `partitions`, in order.
    async fn bounds(&self, topic: &str, partitions: Range<Partition>) -> Result<Vec<Bounds>>;

    /// The largest record that the topic takes, as far as is known. Never blocks.
    fn max_record_bytes(&self, _topic: &str) -> usize {
        MAX_RECORD_BYTES
    }

    /// Brings [`Self::max_record_bytes`] up to date, if the log answers.
    async fn refresh_limits(&self, _topic: &str) {}

    /// The first offset whose timestamp is at least `timestamp_ms`, if there is one.
    async fn offset_at(
        &self,
        topic: &str,
        partition: Partition,
        timestamp_ms: i64,
    ) -> Result<Option<Offset>>;

    fn scanner(&self, access: Access) -> Box<dyn Scanner>;

    fn sink(&self, purpose: Purpose) -> Result<Box<dyn Sink>>;

    /// Fails while the log is known to take no writes, though it can be read.
    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Is in `group` whenever there are subscriptions, until the result is dropped.
    fn join(&self, group: &str, _: watch::Receiver<Subscriptions>) -> watch::Receiver<Members>;

    async fn members(&self, group: &str) -> Result<Vec<Member>>;

    async fn load_checkpoint(&self, key: CheckpointKey<'_>) -> Result<Option<Checkpoint>>;

    async fn save_checkpoint(&self, key: CheckpointKey<'_>, checkpoint: &Checkpoint) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shape {
    pub epoch: Epoch,
    pub partitions: u32,
}

/// The offsets that can be read in a partition, by its leader's word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub start: Offset,
    pub end: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
}

impl Bounds {
    /// Without what lies before `start`.
    pub fn starting_at(self, start: Offset) -> Self {
        Self { start: self.start.max(start.min(self.end)), ..self }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct CheckpointKey<'a> {
    pub name: &'a str,
    pub topic: &'a str,
    pub partition: Partition,
}

/// How a scanner will be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It seeks once, then mostly waits at the end.
    Following,
    /// It seeks often, and must find the end quickly.
    Random,
}

/// Reads records as they are stored, duplicates included. After an error, or a call that was
/// cancelled, it is fit only to be dropped.
#[async_trait]
pub(crate) trait Scanner: Send {
    /// Moves to the partitions that `cursor` names. No record of another epoch is ever read.
    async fn seek(&mut self, topic: &str, cursor: &Cursor) -> Result<()>;

    /// Stops reading ahead until the next seek.
    fn park(&mut self);

    /// Waits until there is something to report, and stops after the record that reaches
    /// `max_bytes`. Having reached the end is reported at least once after each seek or advance.
    async fn scan(&mut self, max_bytes: usize) -> Result<Scan, ScanError>;
}

#[derive(Debug, Default)]
pub(crate) struct Scan {
    /// At most one for each partition.
    pub pages: Vec<Page>,
    /// For [`Access::Random`]: the scanner stood at the end, at some moment since its seek.
    pub at_end: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum ScanError {
    /// The position seems to lie before the partition's start, beyond its end, or in a stretch
    /// that it has lost.
    OutOfRange(Partition),
    Failed(LogError),
}

impl From<LogError> for ScanError {
    fn from(error: LogError) -> Self {
        Self::Failed(error)
    }
}

/// Writes records in the order of the calls, and retries for as long as that can help.
pub(crate) trait Sink: Send + Sync {
    /// Never blocks: the writer has already made room. With the record comes its size.
    fn send(&self, topic: &str, partition: Partition, record: (Record, usize), delivery: Delivery);
}

/// Whom a sink writes for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Callers who await an answer, so a full disk refuses their records instead of holding them.
    Publishing,
    /// One whose records do no harm by landing after it has gone.
    Working,
    /// One that hands its messages to another replica as it goes, so none of them may land later.
    Relaying,
}

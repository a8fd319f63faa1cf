//! What a role needs of a topic.

use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicSpec {
    pub name: String,
    /// Whether the topic may be created, with the settings below, if it is missing.
    pub create: bool,
    pub partitions: u32,
    pub retention: Duration,
    /// For each partition.
    pub retention_bytes: Option<u64>,
    /// Keep each key's last record for ever. `retention` then applies to tombstones alone.
    pub compact: bool,
}

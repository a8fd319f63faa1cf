//! Checkpoints: what workers keep in the log about their own progress.

use std::time::Duration;

use fanwire_model::Offset;

/// Kafka expires the offsets of a group that has no members and commits nothing.
pub const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(600);

/// With its version, this fits the 4,096 bytes that a stock Kafka broker keeps beside an offset.
pub const MAX_CHECKPOINT_STATE_BYTES: usize = 4000;

/// How far a named worker has got in one partition.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub offset: Offset,
    /// The worker's own, of at most [`MAX_CHECKPOINT_STATE_BYTES`].
    pub state: String,
}

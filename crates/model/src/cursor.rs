//! Positions in the log.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub type Partition = u32;
pub type Offset = u64;

/// Where one record stands in its topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Placement {
    #[serde(rename = "p")]
    pub partition: Partition,
    #[serde(rename = "o")]
    pub offset: Offset,
}

/// One life of a topic. A recreated topic reuses offsets, and must not answer to old cursors.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Epoch(Arc<str>);

impl Epoch {
    /// The cursor format's version lives in the epoch, the one part that every client must keep
    /// verbatim.
    const VERSION: &str = "v1";

    /// The epoch of the topic that the log knows by this unique id.
    pub fn of_topic(topic_id: &str) -> Self {
        Self(format!("{}.{topic_id}", Self::VERSION).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Restores an epoch from its [`Epoch::as_str`].
impl From<&str> for Epoch {
    fn from(stored: &str) -> Self {
        Self(stored.into())
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The next offset to read in each partition. One that is missing is read from its beginning,
/// which is how a cursor covers partitions added after it was issued.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Positions(BTreeMap<Partition, Offset>);

impl Positions {
    pub fn get(&self, partition: Partition) -> Offset {
        self.0.get(&partition).copied().unwrap_or(0)
    }

    pub fn set(&mut self, partition: Partition, next: Offset) {
        self.0.insert(partition, next);
    }

    /// Like [`Self::set`], but never moves backwards.
    pub fn advance(&mut self, partition: Partition, next: Offset) {
        let position = self.0.entry(partition).or_default();
        *position = next.max(*position);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Partition, Offset)> + '_ {
        self.0.iter().map(|(&partition, &next)| (partition, next))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether these positions are at or past `other` in every partition.
    pub fn covers(&self, other: &Positions) -> bool {
        other.iter().all(|(partition, next)| self.get(partition) >= next)
    }

    /// How many offsets are left to read before these positions cover `head`.
    pub fn lag_behind(&self, head: &Positions) -> u64 {
        head.iter()
            .map(|(partition, next)| next.saturating_sub(self.get(partition)))
            .fold(0, u64::saturating_add)
    }
}

impl FromIterator<(Partition, Offset)> for Positions {
    fn from_iter<I: IntoIterator<Item = (Partition, Offset)>>(positions: I) -> Self {
        Self(positions.into_iter().collect())
    }
}

/// A reader's place in one topic.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cursor {
    pub epoch: Epoch,
    pub next: Positions,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_cursor_reads_and_writes_as_released() {
        let stored = r#"{"epoch":"v1.abc","next":{"0":120,"1":98}}"#;
        let cursor = Cursor {
            epoch: Epoch::of_topic("abc"),
            next: [(0, 120), (1, 98)].into_iter().collect(),
        };
        assert_eq!(serde_json::from_str::<Cursor>(stored).unwrap(), cursor);
        assert_eq!(serde_json::to_string(&cursor).unwrap(), stored);
    }
}

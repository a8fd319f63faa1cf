//! Where to read a topic from when its group's offsets are missing, or ahead of the journal.
//!
//! Kafka deletes them with their topic or their group. So the source keeps a copy in Fanwire's own
//! log, which tells a new source from one whose offsets are lost or whose topic was recreated.
//! It also goes back with the journal when that is restored from a backup.

use fanwire_log::{DUPLICATE_WINDOW, Entry, Extent, MAX_CHECKPOINT_STATE_BYTES};
use fanwire_model::{Cursor, Epoch, Offset, Partition, Positions};
use serde::{Deserialize, Serialize};
use tracing::warn;
use xxhash_rust::xxh3::xxh3_64;

use super::settings::KafkaSource;
use crate::JournalSink;

#[derive(Serialize, Deserialize)]
struct Backup {
    /// A hash of `brokers`.
    cluster: u64,
    topic: String,
    /// With no positions, if they do not fit.
    cursor: Cursor,
    /// Several replicas were reading, so it trails some of their offsets.
    #[serde(default)]
    is_shared: bool,
    /// As in a checkpoint's [state](super::state::State::journal), for all partitions.
    #[serde(default)]
    journal: Option<Positions>,
}

/// Where a journalled record came from.
#[derive(Deserialize)]
pub struct Origin {
    pub topic: String,
    pub partition: Partition,
    pub offset: Offset,
    pub timestamp_ms: i64,
}

impl Origin {
    pub fn of(entry: &Entry) -> Option<Self> {
        serde_json::from_slice(entry.record.meta.as_deref()?).ok()
    }
}

/// What became of the topic that the source read before.
enum Past {
    Nothing,
    Known(Positions),
    /// It is still there, but the source's place in it is not.
    Unknown,
    Recreated,
    /// The source now names another.
    Replaced,
}

pub struct Start {
    pub next: Positions,
    pub has_gap: bool,
}

pub async fn save_copy(
    journal: &JournalSink,
    settings: &KafkaSource,
    cursor: Cursor,
    (is_shared, earliest): (bool, Positions),
) -> anyhow::Result<()> {
    let mut copy = Backup {
        cluster: cluster(settings),
        topic: settings.topic.clone(),
        cursor,
        is_shared,
        journal: Some(earliest),
    };
    if serde_json::to_string(&copy)?.len() > MAX_CHECKPOINT_STATE_BYTES {
        copy.journal = None;
    }
    if serde_json::to_string(&copy)?.len() > MAX_CHECKPOINT_STATE_BYTES {
        copy.cursor = Cursor::new(copy.cursor.epoch, Positions::default());
    }
    journal.save_checkpoint(&copy).await
}

/// The copy, if it is of this life of the topic, and where in the journal what follows it lies.
pub async fn load_copy(
    journal: &JournalSink,
    epoch: &Epoch,
) -> anyhow::Result<Option<(Cursor, Option<Positions>)>> {
    let copy =
        journal.load_checkpoint::<Backup>().await?.filter(|copy| copy.cursor.epoch == *epoch);
    Ok(copy.map(|copy| (copy.cursor, copy.journal)))
}

/// `first_seen` is where a new source begins.
pub async fn find(
    journal: &JournalSink,
    settings: &KafkaSource,
    topic: &Extent,
    first_seen: &Cursor,
) -> anyhow::Result<Start> {
    let past = find_past(journal, settings, topic).await?;
    let is_same = topic.epoch == first_seen.epoch;
    let as_new = if is_same { &first_seen.next } else { &topic.start };
    let (from, loss) = match &past {
        Past::Nothing => (as_new, None),
        Past::Known(positions) => (positions, None),
        // What it read before may have left the duplicate window.
        Past::Unknown if is_same => (&topic.end, Some("the group's offsets are gone")),
        Past::Unknown | Past::Recreated => (&topic.start, Some("the topic was recreated")),
        Past::Replaced => (as_new, Some("the source's topic was changed")),
    };
    let mut next = topic.start.clone();
    for (partition, offset) in from.iter() {
        match past {
            // The follower reports what has expired since.
            Past::Known(_) => next.set(partition, offset),
            _ => next.advance(partition, offset),
        }
    }
    if let Some(loss) = loss {
        warn!(group = settings.group, "{loss}; marking a gap");
    }
    Ok(Start { next, has_gap: loss.is_some() })
}

/// The copy, if the journal ends near it. A copy far behind the journal was left by a crash of
/// long ago or by another version, and what follows it would be read past the duplicate window.
pub async fn journalled(journal: &JournalSink, epoch: &Epoch) -> anyhow::Result<Option<Cursor>> {
    let copy = journal.load_checkpoint::<Backup>().await?;
    let copy = copy.filter(|copy| !copy.is_shared).map(|copy| copy.cursor);
    let Some(copy) = copy.filter(|copy| copy.epoch == *epoch && !copy.next.is_empty()) else {
        return Ok(None);
    };
    let entries = journal.last_entries().await?.unwrap_or_default();
    let is_near =
        |Origin { partition, offset, .. }| offset < copy.next.get(partition) + DUPLICATE_WINDOW / 2;
    Ok(entries.iter().filter_map(Origin::of).all(is_near).then_some(copy))
}

async fn find_past(
    journal: &JournalSink,
    settings: &KafkaSource,
    topic: &Extent,
) -> anyhow::Result<Past> {
    if let Some(copy) = journal.load_checkpoint::<Backup>().await? {
        let is_same_name = (copy.cluster, &copy.topic) == (cluster(settings), &settings.topic);
        return Ok(match copy.cursor.epoch == topic.epoch {
            true if copy.cursor.next.is_empty() => Past::Unknown,
            true => Past::Known(copy.cursor.next),
            false if is_same_name => Past::Recreated,
            false => Past::Replaced,
        });
    }
    let Some(entries) = journal.last_entries().await? else { return Ok(Past::Nothing) };
    let newest = entries.iter().max_by_key(|entry| entry.timestamp_ms);
    Ok(newest.and_then(|entry| infer(entry, settings, topic)).unwrap_or(Past::Unknown))
}

/// What a journalled record shows, when there is no copy either.
fn infer(entry: &Entry, settings: &KafkaSource, topic: &Extent) -> Option<Past> {
    entry.record.meta.as_ref()?;
    let Some(Origin { topic: name, partition, offset, .. }) = Origin::of(entry) else {
        return Some(Past::Replaced);
    };
    if name != settings.topic {
        return Some(Past::Replaced);
    }
    // An id that the source's own expression made names no epoch.
    let id = entry.record.id.as_deref().and_then(|id| str::from_utf8(id).ok());
    let epoch = id.and_then(|id| id.strip_suffix(&format!(":{partition}:{offset}")));
    let is_other = epoch.is_some_and(|epoch| epoch != topic.epoch.as_str());
    (is_other || offset >= topic.end.get(partition)).then_some(Past::Recreated)
}

fn cluster(settings: &KafkaSource) -> u64 {
    xxh3_64(settings.brokers.as_bytes())
}

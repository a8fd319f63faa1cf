//! Where a reader goes on from, in the partitions that have fallen to it.
//!
//! The last reader may have journalled past its checkpoints, and other replicas may since have
//! pushed those records out of the duplicate window. So they are looked up in the journal, and
//! passed over.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::ensure;
use fanwire_log::{DUPLICATE_WINDOW, Duplicates, Log, LogError, TopicReader};
use fanwire_model::{Cursor, Offset, Partition, Position, Positions};
use futures_util::future::try_join_all;
use tracing::warn;

use super::settings::KafkaSource;
use super::start::{self, Origin};
use super::state::{NOBODY, State};
use crate::JournalSink;

/// A partition's checkpoint. It has no state if an operator has set it.
pub type Saved = (Offset, Option<State>);

/// A record of the topic. Its time tells it from another that has taken its offset.
pub type RecordName = (Partition, Offset, i64);

pub struct Takeover {
    pub from: Cursor,
    /// Up to here, the last reader may have journalled past its checkpoints.
    pub in_doubt: Positions,
    /// The records past `from` that the journal has,
    pub journalled: HashSet<RecordName>,
    /// and where in the journal they lie at the earliest.
    pub journal: Positions,
    /// Where other replicas' partitions begin, if the source is new.
    pub others: Positions,
}

/// Of those `partitions` that have a checkpoint.
pub async fn load(
    cluster: &Log,
    KafkaSource { group, topic, .. }: &KafkaSource,
    partitions: impl IntoIterator<Item = Partition>,
) -> fanwire_log::Result<BTreeMap<Partition, Saved>> {
    let load = |partition| async move {
        let saved = cluster.load_checkpoint(group, topic, partition).await?;
        Ok::<_, LogError>(saved.map(|it| (partition, (it.offset, State::decode(&it.state)))))
    };
    Ok(try_join_all(partitions.into_iter().map(load)).await?.into_iter().flatten().collect())
}

impl Takeover {
    /// `first_seen` is where a new source begins.
    pub async fn find(
        journal: &JournalSink,
        (cluster, settings): (&Log, &KafkaSource),
        own: &BTreeSet<Partition>,
        first_seen: &Cursor,
    ) -> anyhow::Result<Self> {
        let extent = cluster.extent(&settings.topic).await?;
        let all = || (0..).take(extent.end.len());
        let saved = load(cluster, settings, all()).await?;
        // A partition that was added later is read from its beginning.
        let (mut start, mut has_gap) = (extent.start.clone(), false);
        let mut others = Positions::default();
        let (last_copy, copy_mark) = start::load_copy(journal, &extent.epoch).await?.unzip();
        let (last_copy, copy_mark) = (
            BTreeMap::from_iter(last_copy.iter().flat_map(|it| it.next.iter())),
            copy_mark.flatten(),
        );
        // Partition 0 stands for the whole source.
        if !saved.contains_key(&0) {
            ensure!(own.contains(&0), "the reader of partition 0 has yet to say where to begin");
            let found = start::find(journal, settings, &extent, first_seen).await?;
            // A reader saves before it journals, so only now does no checkpoint mean a lost one.
            ensure!(
                load(cluster, settings, [0]).await?.is_empty(),
                "another replica has just begun to read"
            );
            (start, has_gap) = (found.next, found.has_gap);
            let is_unclaimed = |it: &(Partition, _)| {
                !own.contains(&it.0) && !saved.contains_key(&it.0) && !last_copy.contains_key(&it.0)
            };
            others = start.iter().filter(is_unclaimed).collect();
        }
        let copy = start::journalled(journal, &extent.epoch).await?;
        let mut from = Cursor::new(extent.epoch.clone(), Positions::default());
        let (mut in_doubt, mut marks) = (Positions::default(), Vec::new());
        for partition in all().filter(|it| own.contains(it)) {
            let copied = copy.as_ref().filter(|copy| copy.next.iter().any(|it| it.0 == partition));
            let (position, may_repeat) =
                match (saved.get(&partition), copied.map(|it| it.position(partition))) {
                    (None, _) => match last_copy.get(&partition) {
                        Some(&next) => {
                            marks.extend(&copy_mark);
                            (next.into(), true)
                        }
                        None => (start.get(partition).into(), false),
                    },
                    // It holds wherever it is, and is of the topic as it is.
                    (Some(&(offset, None)), _) => (offset.into(), true),
                    (Some((_, Some(state))), _) if state.epoch != extent.epoch => {
                        warn!(partition, "the topic was recreated; marking a gap");
                        has_gap = true;
                        (extent.start.get(partition).into(), false)
                    }
                    (Some(&(next, Some(ref state))), copied) => {
                        let has_crashed = state.reader != NOBODY;
                        marks.extend(state.journal.as_ref().filter(|_| has_crashed));
                        let saved =
                            (Position { next, leader_epoch: state.leader_epoch }, has_crashed);
                        copied
                            .filter(|copied| copied.next < next)
                            .map_or(saved, |copied| (copied, true))
                    }
                };
            from.next.set(partition, position.next);
            from.leader_epochs.advance(partition, position.leader_epoch);
            if may_repeat {
                in_doubt.set(
                    partition,
                    extent.end.get(partition).min(position.next + DUPLICATE_WINDOW),
                );
            }
        }
        if has_gap {
            journal.mark_gap().await?;
        }
        let topic = TopicReader::open(&journal.log, &journal.topic).await?;
        let earliest = earliest(&topic.extent.end, &marks);
        let journalled = journalled(&topic, &earliest, &settings.topic, &from.next).await?;
        Ok(Self { from, in_doubt, journalled, journal: earliest, others })
    }
}

pub fn earliest(one: &Positions, marks: &[&Positions]) -> Positions {
    let earliest = |partition, end| marks.iter().map(|it| it.get(partition)).fold(end, Offset::min);
    one.iter().map(|(partition, end)| (partition, earliest(partition, end))).collect()
}

/// The records of `topic`, at or past `next`, that the journal has from `earliest` on.
async fn journalled(
    journal: &TopicReader<'_>,
    earliest: &Positions,
    topic: &str,
    next: &Positions,
) -> fanwire_log::Result<HashSet<RecordName>> {
    let (next, mut found) = (BTreeMap::from_iter(next.iter()), HashSet::new());
    for (partition, from) in earliest.iter() {
        let mut reading = journal.read(partition, from..Offset::MAX, Duplicates::Kept);
        while let Some(entry) = reading.next().await? {
            let Some(origin) = Origin::of(&entry).filter(|origin| origin.topic == topic) else {
                continue;
            };
            if next.get(&origin.partition).is_some_and(|&next| origin.offset >= next) {
                found.insert((origin.partition, origin.offset, origin.timestamp_ms));
            }
        }
    }
    Ok(found)
}

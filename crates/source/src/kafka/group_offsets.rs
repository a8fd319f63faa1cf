//! How far a reader's partitions are journalled, as the offsets of a consumer group.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use fanwire_log::{Checkpoint, IDLE_SAVE_INTERVAL, Log, Page, TopicWatch};
use fanwire_model::{Cursor, Epoch, LeaderEpochs, Offset, Partition, Placement, Positions};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::settings::KafkaSource;
use super::start;
use super::state::{NOBODY, State};
use super::takeover::{self, RecordName, Takeover, load};
use crate::JournalSink;
use crate::ownership::Ownership;
use crate::relay::Upstream;

const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(100);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Quiet partitions are saved again once a successor would have to search this much of the journal.
const MAX_SEARCH_OFFSETS: u64 = 20_000;

pub struct GroupOffsets<'a> {
    journal: &'a JournalSink,
    cluster: &'a Log,
    settings: &'a KafkaSource,
    journal_watch: TopicWatch,
    topic_watch: TopicWatch,
    epoch: Epoch,
    reader: String,
    in_doubt: Positions,
    /// By the last reader.
    journalled: HashSet<RecordName>,
    ownership: Ownership,
    progress: Mutex<Progress>,
    /// Held while saving, so that an old position cannot overtake a newer one.
    saved: tokio::sync::Mutex<Saved>,
}

struct Saved {
    next: Positions,
    /// The earliest [`State::journal`] among the checkpoints.
    journal: Positions,
    copy: Option<Cursor>,
}

#[derive(Default)]
struct Progress {
    /// Past the last page, and so past trailing transaction markers and aborted records.
    read: Positions,
    /// Past the last record that was read.
    owed: Positions,
    /// Past the last record that is in the log.
    journalled: Positions,
    leader_epochs: LeaderEpochs,
    /// Whatever is unsaved and journalled lies at or past these offsets of the journal.
    journal: Positions,
    /// The next value of that, which holds once the saved positions cover the second.
    next_journal: (Positions, Positions),
}

impl Progress {
    fn positions(&self) -> Positions {
        let position = |(partition, read): (Partition, Offset)| {
            let journalled = self.journalled.get(partition);
            (partition, if journalled < self.owed.get(partition) { journalled } else { read })
        };
        self.read.iter().map(position).collect()
    }

    /// What is read from now on lands past `journal_end`.
    fn advance_journal(&mut self, journal_end: Positions) {
        if self.positions().covers(&self.next_journal.1) {
            self.journal =
                std::mem::replace(&mut self.next_journal, (journal_end, self.read.clone())).0;
        }
    }
}

impl<'a> GroupOffsets<'a> {
    /// Signs the checkpoints of the partitions that are taken over.
    pub async fn new(
        journal: &'a JournalSink,
        (cluster, settings): (&'a Log, &'a KafkaSource),
        Takeover { from, in_doubt, journalled, journal: earliest, others }: Takeover,
    ) -> anyhow::Result<Self> {
        let mut past_journalled = from.next.clone();
        journalled
            .iter()
            .for_each(|&(partition, offset, _)| past_journalled.advance(partition, offset + 1));
        let progress = Progress {
            read: from.next.clone(),
            owed: Positions::default(),
            journalled: from.next.clone(),
            leader_epochs: from.leader_epochs.clone(),
            journal: earliest.clone(),
            next_journal: (earliest.clone(), past_journalled),
        };
        let group_offsets = Self {
            journal,
            cluster,
            settings,
            journal_watch: journal.log.watch(&journal.topic),
            topic_watch: cluster.watch(&settings.topic),
            epoch: from.epoch.clone(),
            reader: format!("{:016x}", fastrand::u64(..)),
            in_doubt,
            journalled,
            ownership: Ownership::default(),
            progress: progress.into(),
            saved: Saved { next: from.next.clone(), journal: earliest, copy: None }.into(),
        };
        group_offsets.save(&Cursor::new(from.epoch.clone(), others), None, NOBODY).await?;
        group_offsets.save_all(from).await?;
        Ok(group_offsets)
    }

    /// Everything before it is in the log.
    pub fn cursor(&self) -> Cursor {
        let progress = self.progress.lock();
        let leader_epochs = progress.leader_epochs.clone();
        Cursor { epoch: self.epoch.clone(), next: progress.positions(), leader_epochs }
    }

    /// Whether the record may be in the journal already.
    pub fn is_in_doubt(&self, place: Placement) -> bool {
        place.offset < self.in_doubt.get(place.partition)
    }

    /// Tells the next reader that nothing is journalled past the checkpoints.
    pub async fn sign_off(&self) -> anyhow::Result<()> {
        self.save_progress(false).await?;
        let saved = self.saved.lock().await;
        if saved.next.covers(&self.in_doubt) {
            self.hold().await?;
            self.save(&Cursor { next: saved.next.clone(), ..self.cursor() }, None, NOBODY).await?;
        }
        Ok(())
    }

    /// Takes out the records that are journalled already. Must come before the rest go to the relay.
    pub fn note(&self, page: &mut Page) {
        page.entries
            .retain(|it| !self.journalled.contains(&(it.partition, it.offset, it.timestamp_ms)));
        let mut progress = self.progress.lock();
        if let Some(last) = page.entries.last() {
            let settled = progress.positions().get(page.partition);
            progress.journalled.set(page.partition, settled);
            progress.owed.set(page.partition, last.offset + 1);
        }
        progress.read.set(page.partition, page.range.end);
        progress.leader_epochs.advance(page.partition, page.leader_epoch);
    }

    /// Saves the progress that no acknowledgement tells of, and keeps Kafka from expiring the rest.
    pub async fn keep_fresh(&self) -> anyhow::Result<Infallible> {
        let mut renewed = Instant::now();
        loop {
            sleep(CHECK_INTERVAL).await;
            let is_old = renewed.elapsed() >= IDLE_SAVE_INTERVAL;
            self.save_progress(is_old).await?;
            if is_old {
                renewed = Instant::now();
            }
        }
    }

    pub async fn skip_to(&self, cursor: Cursor) -> anyhow::Result<()> {
        // A deleted topic takes its checkpoints with it, and so the reader's name.
        if cursor.epoch == self.epoch {
            self.hold().await?;
        } else {
            // So that no record of the old topic is taken for one of the new.
            let end = self.journal.log.extent(&self.journal.topic).await?.end;
            self.progress.lock().journal = end;
        }
        self.save_all(cursor).await
    }

    async fn save_progress(&self, even_unchanged: bool) -> anyhow::Result<()> {
        let mut saved = self.saved.lock().await;
        if let Ok(extent) = self.journal_watch.latest() {
            self.progress.lock().advance_journal(extent.end);
        }
        // In this order: it stays true of any later position.
        let journal = self.progress.lock().journal.clone();
        let cursor = self.cursor();
        let saves_all = even_unchanged || saved.journal.lag_behind(&journal) > MAX_SEARCH_OFFSETS;
        let due = cursor.next.iter().filter(|&(at, next)| saves_all || next != saved.next.get(at));
        let due = Cursor { next: due.collect(), ..cursor.clone() };
        if !due.next.is_empty() {
            self.hold().await?;
            self.save(&due, Some(&journal), &self.reader).await?;
            saved.next.clone_from(&cursor.next);
        }
        if saves_all {
            (saved.journal, saved.copy) = (journal, None);
        }
        self.save_copy(cursor, &mut saved).await
    }

    /// Partition 0 stands for the whole source, so it is saved last.
    async fn save_all(&self, cursor: Cursor) -> anyhow::Result<()> {
        let (mut saved, journal) = (self.saved.lock().await, self.progress.lock().journal.clone());
        for is_first in [false, true] {
            let next = cursor.next.iter().filter(|&(at, _)| (at == 0) == is_first).collect();
            self.save(&Cursor { next, ..cursor.clone() }, Some(&journal), &self.reader).await?;
        }
        saved.journal = journal;
        self.save_copy(cursor, &mut saved).await
    }

    /// Saves each partition that `cursor` names.
    async fn save(
        &self,
        cursor: &Cursor,
        journal: Option<&Positions>,
        reader: &str,
    ) -> anyhow::Result<()> {
        let KafkaSource { group, topic, .. } = self.settings;
        let save = |(partition, offset)| async move {
            let (epoch, leader_epoch) = (cursor.epoch.clone(), cursor.leader_epochs.get(partition));
            let state =
                State { epoch, leader_epoch, journal: journal.cloned(), reader: reader.into() };
            let checkpoint = Checkpoint { offset, state: state.encode() };
            self.cluster.save_checkpoint(group, topic, partition, &checkpoint).await
        };
        try_join_all(Vec::from_iter(cursor.next.iter().map(save))).await?;
        Ok(())
    }

    /// The reader of partition 0 keeps the copy for all.
    async fn save_copy(&self, mut copy: Cursor, saved: &mut Saved) -> anyhow::Result<()> {
        let own = HashSet::<Partition>::from_iter(copy.next.iter().map(|(partition, _)| partition));
        let Some(topic) = self.topic_watch.latest().ok().filter(|_| own.contains(&0)) else {
            return Ok(());
        };
        let others = Vec::from_iter((0..).take(topic.end.len()).filter(|it| !own.contains(it)));
        let is_shared = !others.is_empty();
        let (mut earliest, found) =
            (saved.journal.clone(), load(self.cluster, self.settings, others.clone()).await?);
        // Where another reader's offset is lost, the copy is all that is left of it.
        if found.len() < others.len()
            && let Some((last, mark)) = start::load_copy(self.journal, &copy.epoch).await?
        {
            let lost = last.next.iter().filter(|(partition, _)| others.contains(partition));
            lost.for_each(|(partition, next)| copy.next.set(partition, next));
            earliest = takeover::earliest(&earliest, &Vec::from_iter(&mark));
        }
        for (partition, (offset, state)) in found {
            if state.as_ref().is_none_or(|state| state.epoch == copy.epoch) {
                copy.next.set(partition, offset);
                earliest = takeover::earliest(
                    &earliest,
                    &Vec::from_iter(state.iter().flat_map(|it| &it.journal)),
                );
            }
        }
        if saved.copy.as_ref() != Some(&copy) {
            start::save_copy(self.journal, self.settings, copy.clone(), (is_shared, earliest))
                .await?;
            saved.copy = Some(copy);
        }
        Ok(())
    }

    async fn confirm_turn(&self) -> anyhow::Result<()> {
        let own = Vec::from_iter(self.cursor().next.iter().map(|(partition, _)| partition));
        let saved = load(self.cluster, self.settings, own).await;
        let saved = saved.map_err(|error| anyhow!("cannot load the checkpoint: {error}"))?;
        ensure!(
            saved
                .values()
                .all(|(_, state)| state.as_ref().is_some_and(|it| it.reader == self.reader)),
            "another reader has moved the offsets of group {}",
            self.settings.group
        );
        Ok(())
    }
}

impl Upstream for GroupOffsets<'_> {
    type Tag = Placement;

    async fn hold(&self) -> anyhow::Result<()> {
        self.ownership.hold(|| self.confirm_turn()).await
    }

    async fn acknowledge(&self, places: Vec<Placement>) -> anyhow::Result<()> {
        for Placement { partition, offset } in places {
            self.progress.lock().journalled.set(partition, offset + 1);
        }
        self.save_progress(false).await?;
        sleep(MIN_SAVE_INTERVAL).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_passes_trailing_markers_only_once_every_record_is_journalled() {
        let at = |offset| Positions::from_iter([(0, offset)]);
        let position = |journalled| {
            Progress { read: at(10), owed: at(8), journalled: at(journalled), ..<_>::default() }
                .positions()
                .get(0)
        };
        assert_eq!([0, 7, 8].map(position), [0, 7, 10]);
    }

    #[test]
    fn the_place_in_the_journal_waits_for_all_that_was_read_before_it() {
        let at = |offset| Positions::from_iter([(0, offset)]);
        let mut progress = Progress { read: at(8), owed: at(8), ..Progress::default() };
        let mut after = |journalled, journal_end| {
            progress.journalled = at(journalled);
            progress.advance_journal(at(journal_end));
            progress.journal.get(0)
        };
        assert_eq!([after(2, 500), after(7, 900), after(8, 950)], [0, 0, 500]);
    }
}

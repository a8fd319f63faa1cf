//! Reading an app's topic back, to learn which stamps others have put in it.

use std::ops::Range;

use fanwire_log::{Duplicates, Entry, Extent, Log, LogError, Record, Stamp, TopicReader};
use fanwire_model::{Offset, Partition, Position};
use parking_lot::Mutex;

use super::replay_check::ReplayCheck;
use super::stamp_issuer::StampIssuer;
use crate::lineage::Lineage;

/// How far back in each partition a formatter with no issuer looks for stamps. Unbounded, a new
/// app on a large existing topic would have to read all of it before its first message.
const DISCOVERY_OFFSETS: u64 = 1_000_000;

/// A look at an app's topic, up to its extent.
pub struct Audit<'a>(TopicReader<'a>);

impl<'a> Audit<'a> {
    pub async fn begin(log: &'a Log, topic: &'a str) -> Result<Self, LogError> {
        TopicReader::open(log, topic).await.map(Self)
    }

    pub fn up_to(log: &'a Log, topic: &'a str, extent: Extent) -> Self {
        Self(TopicReader::at(log, topic, extent))
    }

    pub fn extent(&self) -> &Extent {
        &self.0.extent
    }

    pub fn ends(&self) -> Vec<Offset> {
        self.extent().end.iter().map(|(_, end)| end).collect()
    }

    /// Counts the outputs from journal offset `next` on that lie past what `saved` had verified,
    /// in the `partitions` where `verified` has found any.
    pub async fn replay_check(
        &self,
        partitions: &[Partition],
        saved: &StampIssuer,
        verified: &StampIssuer,
        next: Offset,
    ) -> Result<ReplayCheck, LogError> {
        let mut check = ReplayCheck::default();
        for &partition in partitions {
            let (before, now) = (saved.verified_in(partition), verified.verified_in(partition));
            let Some(last) =
                now.highest.filter(|&it| it.offset >= next && Some(it) > before.highest)
            else {
                continue;
            };
            let mut reading = self.0.read(partition, before.to..now.to, Duplicates::Dropped);
            let mut present = 0;
            while let Some(Entry { record, .. }) = reading.next().await? {
                let stamp = record.stamp.filter(|stamp| stamp.series == saved.series());
                present += u64::from(stamp.is_some_and(|stamp| stamp.output.offset >= next));
            }
            check.expect(partition, before.highest, last, present);
        }
        Ok(check)
    }

    /// The journal position just past the furthest output that `issuer` knows of.
    pub async fn furthest_output(
        &self,
        issuer: &StampIssuer,
    ) -> Result<Option<Position>, LogError> {
        let furthest = (0..).zip(issuer.verified()).max_by_key(|(_, verified)| verified.highest);
        let Some((partition, _)) = furthest else { return Ok(None) };
        let is_ours = |stamp: &Stamp| stamp.series == issuer.series();
        let record = self.newest_record(partition, self.recent(partition), is_ours).await?;
        Ok(record.and_then(|Record { stamp, stamp_epoch: leader_epoch, .. }| {
            Some(Position { next: stamp?.output.offset.saturating_add(1), leader_epoch })
        }))
    }

    /// Verifies the partitions in which `issuer` trails by more than `slack` offsets.
    pub async fn verify(&self, issuer: &Mutex<StampIssuer>, slack: u64) -> Result<(), LogError> {
        let known = issuer.lock().clone();
        for (partition, verified) in (0..).zip(known.verified()) {
            let end = self.extent().end.get(partition);
            if end.saturating_sub(verified.to) > slack {
                let is_ours = |stamp: &Stamp| stamp.series == known.series();
                let newest = self.newest(partition, verified.to..end, is_ours).await?;
                issuer.lock().audited(partition, end, newest.map(|stamp| stamp.output));
            }
        }
        Ok(())
    }

    /// Builds an issuer from the topic alone.
    pub async fn discover(&self, lineage: Lineage) -> Result<StampIssuer, LogError> {
        let mut newest = Vec::new();
        for (partition, _) in self.extent().end.iter() {
            let is_ours = |stamp: &Stamp| lineage.width_of(stamp.series).is_some();
            newest.push(self.newest(partition, self.recent(partition), is_ours).await?);
        }
        Ok(StampIssuer::from_stamps(lineage, &self.ends(), &newest))
    }

    fn recent(&self, partition: Partition) -> Range<Offset> {
        let end = self.extent().end.get(partition);
        end.saturating_sub(DISCOVERY_OFFSETS)..end
    }

    async fn newest(
        &self,
        partition: Partition,
        within: Range<Offset>,
        wanted: impl Fn(&Stamp) -> bool,
    ) -> Result<Option<Stamp>, LogError> {
        Ok(self.newest_record(partition, within, wanted).await?.and_then(|record| record.stamp))
    }

    /// Readers drop a stamp that does not advance, so the newest of a series is its highest.
    async fn newest_record(
        &self,
        partition: Partition,
        within: Range<Offset>,
        wanted: impl Fn(&Stamp) -> bool,
    ) -> Result<Option<Record>, LogError> {
        let is_wanted = |entry: &Entry| entry.record.stamp.as_ref().is_some_and(&wanted);
        let newest = self.0.newest(partition, within, Duplicates::Dropped, is_wanted).await?;
        Ok(newest.map(|entry| entry.record))
    }
}

//! Lag in seconds: the age of the oldest record that a reader has yet to handle.
//!
//! So it is zero on an idle topic, however old the last record is, and it grows while the reader
//! is stuck or absent, though nothing more be written.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fanwire_log::{Extent, Log, unix_ms};
use fanwire_model::{Cursor, Offset, Partition};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::catalog::{LAG_MESSAGES, LAG_SECONDS};
use super::{Scrape, in_time};

/// Past this many at once, a lag counts only from the scrape that first saw it.
const MAX_READS: usize = 32;

pub struct Reader<'a> {
    /// The stage, the source and the app.
    pub labels: [&'a str; 3],
    pub topic: &'a str,
    /// Taken before `cursor`, so that what arrives in between does not count.
    pub extent: &'a Extent,
    /// `None` if it cannot be learnt just now. It is then taken to stand where it last did.
    pub cursor: Option<Cursor>,
}

pub struct Lags {
    log: Log,
    /// Keyed by names from the configuration: clients cannot add to it.
    trails: Mutex<HashMap<[String; 3], Trail>>,
    reads: Semaphore,
}

/// What earlier scrapes saw of a reader.
#[derive(Default)]
struct Trail {
    cursor: Option<Cursor>,
    /// An end that the reader has not reached yet, and when the partition was seen to have it.
    unreached: BTreeMap<Partition, (Offset, Instant)>,
}

#[derive(Debug, Default, PartialEq)]
struct Backlog {
    offsets: u64,
    /// The record that has waited longest, as far as scrapes can tell, and for how long at least.
    oldest: Option<(Partition, Offset, Duration)>,
}

impl Lags {
    pub fn new(log: Log) -> Self {
        Self { log, trails: Mutex::default(), reads: Semaphore::new(MAX_READS) }
    }

    /// Reads one record at most, however many partitions the reader is behind in.
    pub async fn report(&self, scrape: &Scrape, reader: Reader<'_>) {
        let Reader { labels, topic, extent, cursor } = reader;
        let key = labels.map(String::from);
        let backlog = self.trails.lock().entry(key).or_default().follow(extent, cursor);
        let Some(Backlog { offsets, oldest }) = backlog else { return };
        let mut lag = Duration::ZERO;
        if let Some((partition, offset, watched)) = oldest {
            let fetch = self.log.fetch_stored(topic, &extent.epoch, partition, offset, 1);
            let page = match self.reads.try_acquire() {
                Ok(_turn) => in_time(fetch).await.and_then(Result::ok),
                Err(_) => None,
            };
            let written_ms = page.and_then(|page| Some(page.entries.first()?.timestamp_ms));
            // An outside producer's record may have no time, or one that lies ahead.
            let age_ms = written_ms.filter(|&ms| ms > 0).map_or(0, |ms| unix_ms() - ms);
            lag = watched.max(Duration::from_millis(age_ms.try_into().unwrap_or(0)));
        }
        scrape.add(&LAG_MESSAGES, labels, offsets);
        scrape.add_seconds(&LAG_SECONDS, labels, lag);
    }
}

impl Trail {
    /// `None` until the reader's place has been known once.
    fn follow(&mut self, extent: &Extent, cursor: Option<Cursor>) -> Option<Backlog> {
        self.cursor = cursor.or(self.cursor.take());
        let cursor = self.cursor.as_ref()?;
        let (now, mut behind) = (Instant::now(), Vec::new());
        for (partition, end) in extent.end.iter() {
            let read = if cursor.epoch == extent.epoch { cursor.next.get(partition) } else { 0 };
            // What has expired is a gap, and no longer a backlog.
            let next = read.max(extent.start.get(partition));
            let is_ahead = |&(old_end, _): &(Offset, Instant)| next < old_end && old_end <= end;
            if !self.unreached.get(&partition).is_some_and(is_ahead) {
                self.unreached.remove(&partition);
            }
            if next < end {
                let (_, since) = *self.unreached.entry(partition).or_insert((end, now));
                behind.push((since, Reverse(end - next), partition, next));
            }
        }
        let oldest = behind.iter().min();
        Some(Backlog {
            offsets: behind.iter().map(|(_, Reverse(offsets), ..)| offsets).sum(),
            oldest: oldest.map(|&(since, _, partition, next)| (partition, next, now - since)),
        })
    }
}

#[cfg(test)]
mod tests {
    use fanwire_model::{Epoch, Positions};

    use super::*;

    fn at(offsets: [Offset; 2]) -> Positions {
        (0..).zip(offsets).collect()
    }

    fn extent(start: [Offset; 2], end: [Offset; 2]) -> Extent {
        Extent {
            epoch: Epoch::of_topic("now"),
            start: at(start),
            end: at(end),
            leader_epochs: <_>::default(),
        }
    }

    fn cursor(topic_id: &str, next: [Offset; 2]) -> Option<Cursor> {
        Some(Cursor::new(Epoch::of_topic(topic_id), at(next)))
    }

    #[test]
    fn a_stuck_partition_is_not_hidden_by_a_busy_one() {
        let mut trail = Trail::default();
        trail.follow(&extent([0, 0], [500, 3]), cursor("now", [100, 2]));
        let backlog = trail.follow(&extent([0, 0], [900, 3]), cursor("now", [800, 2])).unwrap();
        let (partition, offset, watched) = backlog.oldest.unwrap();
        assert_eq!((backlog.offsets, partition, offset), (101, 1, 2));
        assert!(watched > Duration::ZERO);
    }

    #[test]
    fn a_reader_that_cannot_be_asked_stands_where_it_last_did() {
        let mut trail = Trail::default();
        assert_eq!(trail.follow(&extent([0, 0], [5, 0]), None), None);
        trail.follow(&extent([0, 0], [5, 0]), cursor("now", [5, 0]));
        assert_eq!(trail.follow(&extent([0, 0], [5, 0]), None), Some(Backlog::default()));
        assert_eq!(trail.follow(&extent([0, 0], [7, 0]), None).unwrap().offsets, 2);
    }

    #[test]
    fn only_what_the_topic_still_holds_is_a_backlog() {
        let offsets = |extent, cursor| Trail::default().follow(&extent, cursor).unwrap().offsets;
        assert_eq!(offsets(extent([8, 4], [10, 4]), cursor("now", [1, 1])), 2);
        assert_eq!(offsets(extent([0, 0], [3, 0]), cursor("before", [70, 70])), 3);
    }
}

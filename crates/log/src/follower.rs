//! Reading a topic from a cursor onwards, for ever.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fanwire_model::wire::GapReason;
use fanwire_model::{Cursor, Epoch, Partition, Positions};
use fanwire_task::Backoff;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{Access, ScanError, Shape};
use crate::pool::EpochPartition;
use crate::reader::{Reader, SharedDeduplicator};
use crate::topics::{SHAPE_MAX_AGE, Topics};
use crate::{LogError, Page, Result};

const PAGE_BYTES: usize = 256 << 10;

/// Pages that wait for the caller. With more, a busy caller would get many small ones.
const PAGES_AHEAD: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Followed {
    Page(Page),
    /// Reading could not go on from where it was, and goes on from `cursor` instead.
    Gap {
        reason: GapReason,
        cursor: Cursor,
    },
}

/// Dropping it stops the reading.
pub struct Follower {
    followed: mpsc::Receiver<Followed>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    /// Follows the partitions `only`, or else all of them.
    pub(crate) fn spawn(
        reader: Arc<Reader>,
        topic: &str,
        cursor: Cursor,
        only: Option<BTreeSet<Partition>>,
        deduplicators: HashMap<Partition, Arc<SharedDeduplicator>>,
    ) -> Self {
        let (output, followed) = mpsc::channel(PAGES_AHEAD);
        let task = Task {
            reader,
            topic: topic.into(),
            only,
            cursor: Mutex::new(cursor),
            previous_epoch: None,
            deduplicators: Mutex::new(deduplicators),
            output,
        };
        Self { followed, _task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    /// Waits through any outage. Cancel-safe.
    pub async fn next(&mut self) -> Followed {
        match self.followed.recv().await {
            Some(followed) => followed,
            // The runtime is shutting down.
            None => std::future::pending().await,
        }
    }
}

struct Task {
    reader: Arc<Reader>,
    topic: Arc<str>,
    only: Option<BTreeSet<Partition>>,
    /// Just past what has been sent, so that reading can start over from it at any await.
    cursor: Mutex<Cursor>,
    previous_epoch: Option<Epoch>,
    deduplicators: Mutex<HashMap<Partition, Arc<SharedDeduplicator>>>,
    output: mpsc::Sender<Followed>,
}

impl Task {
    async fn run(mut self) {
        let mut backoff = Backoff::default();
        let message = format!("cannot read {}; trying again", self.topic);
        loop {
            if let Err(error) = self.follow().await {
                backoff.pause(&message, error).await;
            }
        }
    }

    /// Reads until the topic changes its shape or there is a gap.
    async fn follow(&mut self) -> Result<()> {
        let shape = self.reader.topics.shape(&self.topic, Duration::ZERO).await?;
        if shape.epoch != self.cursor.get_mut().epoch {
            return self.start_over().await;
        }
        let error = tokio::select! {
            Err(error) = self.pump(&shape) => error,
            partition = self.truncated(&shape.epoch) => ScanError::OutOfRange(partition),
            () = reshaped(&self.reader.topics, &self.topic, &shape) => return Ok(()),
        };
        match error {
            ScanError::OutOfRange(partition) => self.move_into_range(partition).await,
            ScanError::Failed(error) => Err(error),
        }
    }

    async fn pump(&self, shape: &Shape) -> Result<Infallible, ScanError> {
        let (read, followed) = (self.cursor.lock().next.clone(), 0..shape.partitions);
        let next = Positions::from_iter(
            followed.filter(|&it| self.follows(it)).map(|it| (it, read.get(it))),
        );
        if let Some(&partition) = self.only.iter().flatten().next().filter(|_| next.is_empty()) {
            return Err(LogError::missing_partition(&self.topic, partition).into());
        }
        let mut scanner = self.reader.backend.scanner(Access::Following);
        scanner.seek(&self.topic, &Cursor::new(shape.epoch.in_generation(0), next)).await?;
        loop {
            for page in scanner.scan(PAGE_BYTES).await?.pages {
                if !page.range.is_empty() {
                    self.send_page(page).await?;
                }
            }
        }
    }

    async fn send_page(&self, mut page: Page) -> Result<(), ScanError> {
        let (partition, end, leader_epoch) = (page.partition, page.range.end, page.leader_epoch);
        let source = self.source(partition);
        let read = self.cursor.lock().position(partition);
        if !self.reader.follows(&source, read, &page).await? {
            return Err(ScanError::OutOfRange(partition));
        }
        let deduplicator = self.reader.prepare(&source, &mut page).await?;
        self.deduplicators.lock().insert(partition, deduplicator);
        self.output.send(Followed::Page(page)).await.map_err(LogError::unavailable)?;
        let mut cursor = self.cursor.lock();
        cursor.next.set(partition, end);
        cursor.leader_epochs.advance(partition, leader_epoch);
        Ok(())
    }

    /// Resolves once a partition seems to have lost records that have been read. This finds out
    /// even if nothing more is written to it.
    async fn truncated(&self, epoch: &Epoch) -> Partition {
        loop {
            let cursor = self.cursor.lock().clone();
            let extent = self.reader.topics.extent(&self.topic, SHAPE_MAX_AGE / 2).await;
            if let Some(extent) = extent.ok().filter(|extent| extent.epoch == *epoch) {
                for (partition, _) in cursor.leader_epochs.iter() {
                    let (source, bounds) = (self.source(partition), extent.bounds(partition));
                    let position = cursor.position(partition);
                    let found = self.reader.truncations.find(&source, bounds, position).await;
                    if matches!(found, Ok(Some(_))) {
                        return partition;
                    }
                }
            }
            sleep(SHAPE_MAX_AGE).await;
        }
    }

    /// Moves to the start of the topic's new life.
    async fn start_over(&mut self) -> Result<()> {
        let old = self.cursor.get_mut().epoch.clone();
        let past = Vec::from_iter(self.previous_epoch.iter().chain([&old]).cloned());
        let cursor = self.reader.start_over(&self.topic, &past, |it| self.follows(it)).await?;
        let reason = old.gap_to(&cursor.epoch);
        *self.cursor.get_mut() = cursor;
        self.previous_epoch = Some(old);
        self.deduplicators.get_mut().clear();
        self.send_gap(reason).await
    }

    async fn move_into_range(&mut self, partition: Partition) -> Result<()> {
        let (source, position) =
            (self.source(partition), self.cursor.get_mut().position(partition));
        let (reason, to) = self.reader.move_into_range(&source, position).await?;
        let cursor = self.cursor.get_mut();
        cursor.next.set(partition, to.next);
        cursor.leader_epochs.advance(partition, to.leader_epoch);
        self.send_gap(reason).await
    }

    async fn send_gap(&self, reason: GapReason) -> Result<()> {
        let gap = Followed::Gap { reason, cursor: self.cursor.lock().clone() };
        self.output.send(gap).await.map_err(LogError::unavailable)
    }

    fn source(&self, partition: Partition) -> EpochPartition {
        EpochPartition {
            topic: self.topic.clone(),
            epoch: self.cursor.lock().epoch.clone(),
            partition,
        }
    }

    fn follows(&self, partition: Partition) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&partition))
    }
}

/// Resolves once the topic has gained partitions or been replaced.
async fn reshaped(topics: &Topics, topic: &str, known: &Shape) {
    loop {
        sleep(SHAPE_MAX_AGE).await;
        if let Ok(shape) = topics.shape(topic, SHAPE_MAX_AGE / 2).await
            && (shape.epoch != known.epoch || shape.partitions > known.partitions)
        {
            return;
        }
    }
}

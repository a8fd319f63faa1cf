//! Reading a topic from a cursor onwards, for ever.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fanwire_model::wire::GapReason;
use fanwire_model::{Cursor, Epoch, Partition, Positions};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{Access, ScanError, Shape};
use crate::pool::Source;
use crate::reader::Ledger;
use crate::throttle::Throttle;
use crate::topics::SHAPE_MAX_AGE;
use crate::{Log, LogError, Page, Result};

const PAGE_BYTES: usize = 256 << 10;

/// Pages that wait for the caller. With more, a busy caller would get many small ones.
const PAGES_AHEAD: usize = 2;

const RETRY_DELAY: Duration = Duration::from_millis(250);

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
    /// Follows the partition `only`, or else all of them.
    pub(crate) fn spawn(
        log: Log,
        topic: &str,
        cursor: Cursor,
        only: Option<Partition>,
        access: Access,
    ) -> Self {
        let (output, followed) = mpsc::channel(PAGES_AHEAD);
        let task = Task {
            log,
            topic: topic.into(),
            only,
            access,
            cursor,
            previous_epoch: None,
            ledgers: HashMap::new(),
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
    log: Log,
    topic: Arc<str>,
    only: Option<Partition>,
    access: Access,
    /// Just past what has been sent, so that reading can start over from it at any await.
    cursor: Cursor,
    /// A broker that lags behind may still tell of this one, which is no reason to go back to it.
    previous_epoch: Option<Epoch>,
    ledgers: HashMap<Partition, Arc<Ledger>>,
    output: mpsc::Sender<Followed>,
}

impl Task {
    async fn run(mut self) {
        let complaints = Throttle::new();
        loop {
            if let Err(error) = self.follow().await {
                if complaints.allows() {
                    tracing::warn!(topic = &*self.topic, %error, "cannot read; retrying");
                }
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Reads until the topic changes its shape or there is a gap.
    async fn follow(&mut self) -> Result<()> {
        let shape = self.log.topics.shape(&self.topic, Duration::ZERO).await?;
        if shape.epoch != self.cursor.epoch {
            return self.start_over().await;
        }
        let (log, topic) = (self.log.clone(), self.topic.clone());
        let error = tokio::select! {
            Err(error) = self.pump(shape.partitions) => error,
            () = reshaped(&log, &topic, &shape) => return Ok(()),
        };
        match error {
            ScanError::OutOfRange(partition) => self.move_into_range(partition).await,
            ScanError::Failed(error) => Err(error),
        }
    }

    async fn pump(&mut self, partitions: u32) -> Result<Infallible, ScanError> {
        let next = self.select(partitions, &self.cursor.next);
        if let Some(partition) = self.only.filter(|_| next.is_empty()) {
            return Err(LogError::missing_partition(&self.topic, partition).into());
        }
        let mut scanner = self.log.backend.scanner(self.access).await?;
        scanner.seek(&self.topic, &Cursor { epoch: self.cursor.epoch.clone(), next }).await?;
        loop {
            for page in scanner.scan(PAGE_BYTES).await?.pages {
                if !page.range.is_empty() {
                    self.send_page(page).await?;
                }
            }
        }
    }

    async fn send_page(&mut self, mut page: Page) -> Result<()> {
        let (partition, end) = (page.partition, page.range.end);
        let source =
            Source { topic: self.topic.clone(), epoch: self.cursor.epoch.clone(), partition };
        let ledger = self.log.reader.drop_duplicates(&source, &mut page).await?;
        self.ledgers.insert(partition, ledger);
        self.output.send(Followed::Page(page)).await.map_err(LogError::unavailable)?;
        self.cursor.next.set(partition, end);
        Ok(())
    }

    /// Moves to the start of the topic's new life.
    async fn start_over(&mut self) -> Result<()> {
        let extent = self.log.topics.extent(&self.topic).await?;
        if extent.epoch == self.cursor.epoch || Some(&extent.epoch) == self.previous_epoch.as_ref()
        {
            return Err(LogError::unavailable("the brokers disagree about the topic"));
        }
        let next = self.select(extent.start.len() as u32, &extent.start);
        let old = std::mem::replace(&mut self.cursor, Cursor { epoch: extent.epoch, next });
        self.previous_epoch = Some(old.epoch);
        self.ledgers.clear();
        self.send_gap(GapReason::Recreated).await
    }

    async fn move_into_range(&mut self, partition: Partition) -> Result<()> {
        let bounds = self.log.topics.bounds(&self.topic, &self.cursor.epoch, partition).await?;
        let (reason, next) = match self.cursor.next.get(partition) {
            next if next < bounds.start => (GapReason::Expired, bounds.start),
            next if next > bounds.end => (GapReason::Ahead, bounds.end),
            _ => return Err(LogError::unavailable("the partition's bounds are moving")),
        };
        self.cursor.next.set(partition, next);
        self.send_gap(reason).await
    }

    async fn send_gap(&self, reason: GapReason) -> Result<()> {
        let gap = Followed::Gap { reason, cursor: self.cursor.clone() };
        self.output.send(gap).await.map_err(LogError::unavailable)
    }

    /// The positions of those of the topic's partitions that are followed.
    fn select(&self, partitions: u32, positions: &Positions) -> Positions {
        (0..partitions)
            .filter(|&partition| self.only.is_none_or(|only| only == partition))
            .map(|partition| (partition, positions.get(partition)))
            .collect()
    }
}

/// Resolves once the topic has gained partitions or been replaced.
async fn reshaped(log: &Log, topic: &str, known: &Shape) {
    loop {
        sleep(SHAPE_MAX_AGE).await;
        if let Ok(shape) = log.topics.shape(topic, SHAPE_MAX_AGE / 2).await
            && (shape.epoch != known.epoch || shape.partitions > known.partitions)
        {
            return;
        }
    }
}

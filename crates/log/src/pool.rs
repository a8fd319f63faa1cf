//! Random access to stored records, through a few scanners that callers take in turn.

use std::ops::Range;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use fanwire_model::{Cursor, Epoch, Offset, Partition};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::backend::{Access, Backend, ScanError, Scanner};
use crate::topics::{SHAPE_MAX_AGE, Topics, retry_until_timeout};
use crate::{LogError, Page, Result};

const SCANNERS: usize = 4;
const REPLAY_PAGE_BYTES: usize = 2 << 20;

/// An unused scanner stops reading ahead after this long,
const PARK_AFTER: Duration = Duration::from_secs(1);
/// and gives up its connections after this.
const CLOSE_AFTER: Duration = Duration::from_secs(60);

/// One partition of one life of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct EpochPartition {
    pub topic: Arc<str>,
    pub epoch: Epoch,
    pub partition: Partition,
}

pub(crate) struct ScannerPool {
    backend: Arc<dyn Backend>,
    topics: Arc<Topics>,
    turns: Semaphore,
    /// The least recently used comes first.
    idle: Mutex<Vec<Pooled>>,
    start_tidying: Once,
}

struct Pooled {
    scanner: Box<dyn Scanner>,
    /// `None` while parked.
    position: Option<(EpochPartition, Offset)>,
    used: Instant,
}

impl ScannerPool {
    pub fn new(backend: Arc<dyn Backend>, topics: Arc<Topics>) -> Self {
        Self {
            backend,
            topics,
            turns: Semaphore::new(SCANNERS),
            idle: Mutex::default(),
            start_tidying: Once::new(),
        }
    }

    /// The page that starts at `from`. It is empty only if `from` was the end during this call.
    pub async fn read(
        self: &Arc<Self>,
        source: &EpochPartition,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Page> {
        self.start_tidying.call_once(|| drop(tokio::spawn(tidy(Arc::downgrade(self)))));
        let EpochPartition { topic, epoch, partition } = source;
        self.topics.confirm(topic, epoch, *partition, SHAPE_MAX_AGE).await?;
        let start = self.topics.rebuilds.start(topic, epoch, *partition);
        if from < start {
            return Err(LogError::Expired { start });
        }
        let _turn = self.turns.acquire().await.map_err(LogError::unavailable)?;
        retry_until_timeout(|| async {
            match self.try_read(source, from, max_bytes).await {
                Ok(page) => Ok(page),
                Err(error) => Err(self.diagnose(source, from, error).await),
            }
        })
        .await
    }

    /// Visits the records of `range` as they are stored. What has expired counts as empty.
    pub async fn replay(
        self: &Arc<Self>,
        source: &EpochPartition,
        range: Range<Offset>,
        mut visit: impl FnMut(&Page),
    ) -> Result<()> {
        let mut next = range.start;
        while next < range.end {
            let mut page = match self.read(source, next, REPLAY_PAGE_BYTES).await {
                Err(LogError::Expired { start }) => Page::empty(source.partition, next..start),
                Ok(page) if page.range.is_empty() => return Err(LogError::Ahead { end: next }),
                page => page?,
            };
            page.truncate(range.end);
            visit(&page);
            next = page.range.end;
        }
        Ok(())
    }

    async fn try_read(
        &self,
        source: &EpochPartition,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Page, ScanError> {
        let wanted = Some((source.clone(), from));
        let mut pooled = match self.take(&wanted) {
            Some(pooled) => pooled,
            None => {
                let scanner = self.backend.scanner(Access::Random);
                Pooled { scanner, position: None, used: Instant::now() }
            }
        };
        let mut has_sought = false;
        let (page, at_end) = loop {
            if pooled.position != wanted {
                let cursor =
                    Cursor::at(source.epoch.in_generation(0), source.partition, from.into());
                pooled.scanner.seek(&source.topic, &cursor).await?;
                has_sought = true;
            }
            let mut scan = pooled.scanner.scan(max_bytes).await?;
            let page = scan.pages.pop().unwrap_or(Page::empty(source.partition, from..from));
            if !page.range.is_empty() || has_sought && self.is_end(source, from).await? {
                break (page, scan.at_end);
            }
            // It may have found the end long before this call, or have it from a deposed leader.
            pooled.position = None;
        };
        pooled.position = Some((source.clone(), page.range.end));
        if at_end {
            pooled.park();
        }
        pooled.used = Instant::now();
        self.idle.lock().push(pooled);
        Ok(page)
    }

    async fn is_end(&self, source: &EpochPartition, offset: Offset) -> Result<bool> {
        Ok(self.topics.extent(&source.topic, Duration::ZERO).await?.end.get(source.partition)
            <= offset)
    }

    /// Prefers a scanner that is already there, then one that is nowhere. `None` means that there
    /// is room for a new one, which spares those in the middle of someone else's sequence.
    fn take(&self, wanted: &Option<(EpochPartition, Offset)>) -> Option<Pooled> {
        let mut idle = self.idle.lock();
        let is_full = idle.len() > self.turns.available_permits();
        let index = (idle.iter().position(|pooled| pooled.position == *wanted))
            .or_else(|| idle.iter().position(|pooled| pooled.position.is_none()))
            .or(is_full.then_some(0))?;
        Some(idle.remove(index))
    }

    /// A scanner may be going by stale metadata, so only the log's own word is final.
    async fn diagnose(&self, source: &EpochPartition, from: Offset, error: ScanError) -> LogError {
        let bounds = match self.topics.bounds(&source.topic, &source.epoch, source.partition).await
        {
            Ok(bounds) => bounds,
            Err(error) => return error,
        };
        match error {
            _ if from < bounds.start => LogError::Expired { start: bounds.start },
            ScanError::OutOfRange(_) if from > bounds.end => LogError::Ahead { end: bounds.end },
            ScanError::OutOfRange(_) => LogError::unavailable("the partition's bounds are moving"),
            ScanError::Failed(error @ (LogError::Unavailable(_) | LogError::Invalid(_))) => error,
            ScanError::Failed(error) => LogError::unavailable(error),
        }
    }

    fn rest_idle_scanners(&self) {
        let mut idle = self.idle.lock();
        idle.retain(|pooled| pooled.used.elapsed() < CLOSE_AFTER);
        idle.iter_mut().filter(|pooled| pooled.used.elapsed() >= PARK_AFTER).for_each(Pooled::park);
    }
}

impl Pooled {
    fn park(&mut self) {
        self.position = None;
        self.scanner.park();
    }
}

async fn tidy(pool: Weak<ScannerPool>) {
    loop {
        sleep(PARK_AFTER).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.rest_idle_scanners();
    }
}

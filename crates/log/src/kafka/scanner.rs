//! Reading with a consumer that belongs to no group.

use std::sync::Arc;

use async_trait::async_trait;
use fanwire_model::{Cursor, Offset, Partition, Positions};
use rdkafka::error::RDKafkaErrorCode;

use super::consumers::{Assignment, Consumers, SharedConsumer};
use super::native::{self, EventKind};
use super::{Owner, foreign};
use crate::backend::{Access, Scan, ScanError, Scanner};
use crate::headers::{self, Seal};
use crate::{Entry, LogError, Page, Result};

pub struct KafkaScanner {
    consumers: Arc<Consumers>,
    access: Access,
    owner: Owner,
    place: Option<Place>,
    /// Keeps the consumer open while the scanner is parked.
    last_consumer: Option<Arc<SharedConsumer>>,
    /// Met after some records, which are handed out first.
    failure: Option<ScanError>,
}

struct Place {
    assignment: Assignment,
    next: Positions,
}

impl KafkaScanner {
    pub fn new(consumers: Arc<Consumers>, access: Access, owner: Owner) -> Self {
        Self { consumers, access, owner, place: None, last_consumer: None, failure: None }
    }
}

#[async_trait]
impl Scanner for KafkaScanner {
    async fn seek(&mut self, topic: &str, cursor: &Cursor) -> Result<()> {
        self.park();
        let assignment = self.consumers.assign(topic, cursor).await?;
        self.last_consumer = Some(assignment.consumer.clone());
        self.place = Some(Place { assignment, next: cursor.next.clone() });
        Ok(())
    }

    fn park(&mut self) {
        self.place = None;
    }

    async fn scan(&mut self, max_bytes: usize) -> Result<Scan, ScanError> {
        let place =
            self.place.as_mut().ok_or_else(|| LogError::unavailable("scanner is parked"))?;
        let mut scan = Scan::default();
        loop {
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            self.failure = place.drain(&mut scan, max_bytes, self.owner).err();
            let has_news = scan.at_end || !scan.pages.is_empty();
            if !has_news && self.failure.is_none() {
                place.assignment.ready().await?;
                continue;
            }
            match (place.assignment.is_adopted()?, has_news) {
                (_, false) => {}
                (false, true) => {
                    let why = "librdkafka did not say which topic id it reads";
                    return Err(LogError::unavailable(why).into());
                }
                (true, true) => {
                    scan.at_end |= self.access == Access::Random
                        && scan.pages.iter().all(|page| place.has_caught_up(page));
                    return Ok(scan);
                }
            }
        }
    }
}

impl Place {
    /// Takes what librdkafka has queued, without waiting.
    fn drain(&mut self, scan: &mut Scan, max_bytes: usize, owner: Owner) -> Result<(), ScanError> {
        let Self { assignment: Assignment { queue, topic, .. }, next } = self;
        let mut size_bytes = 0;
        while size_bytes < max_bytes
            && let Some(event) = queue.poll()
        {
            match event.kind() {
                EventKind::Message(message) => {
                    let entry = decode(topic, &message, owner);
                    size_bytes += entry.weight_bytes();
                    scan.at_end = false;
                    if let Some(page) = advance(next, scan, entry.partition, entry.offset + 1) {
                        page.push(entry);
                    }
                }
                // This is what moves a position past transaction markers and compacted records.
                EventKind::End { partition, offset } => {
                    scan.at_end = true;
                    advance(next, scan, partition, offset);
                }
                EventKind::PartitionError {
                    partition,
                    code: RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::LogTruncation,
                    ..
                } => return Err(ScanError::OutOfRange(partition)),
                EventKind::PartitionError {
                    code: RDKafkaErrorCode::TopicAuthorizationFailed,
                    reason,
                    ..
                } => {
                    return Err(LogError::Invalid(format!("Kafka: {reason}")).into());
                }
                // After some, such as a corrupt batch, librdkafka would skip ahead.
                EventKind::PartitionError { reason, .. }
                | EventKind::ClientError { reason, .. } => {
                    return Err(LogError::Unavailable(format!("Kafka: {reason}")).into());
                }
                EventKind::Log { .. } | EventKind::Other => {}
            }
        }
        Ok(())
    }

    /// Whether the broker's last response was read to its end, which is known sooner than the
    /// [`EventKind::End`] that takes another request.
    fn has_caught_up(&self, page: &Page) -> bool {
        self.assignment.last_known_end(page.partition).is_some_and(|end| page.range.end >= end)
    }
}

fn decode(topic: &str, message: &native::Message<'_>, owner: Owner) -> Entry {
    let partition = message.partition();
    let (key, value, all) = (message.key(), message.value(), message.headers());
    let (timestamp_ms, is_brokers_time) = message.timestamp();
    let (record, has_foreign_clock) = match owner {
        Owner::Fanwire => {
            let seal = Seal::new(topic, partition);
            let (record, is_ours) = headers::decode(key, value, all, seal);
            (record, !is_brokers_time && !is_ours)
        }
        // Its timestamp is only data, for `$meta`.
        Owner::Other => (foreign::decode(key, value, all), false),
    };
    let (offset, leader_epoch) = (message.offset(), message.leader_epoch());
    Entry { partition, offset, leader_epoch, timestamp_ms, has_foreign_clock, record }
}

/// Extends the partition's page to `next`, unless it has already been read that far.
fn advance<'a>(
    read: &mut Positions,
    scan: &'a mut Scan,
    partition: Partition,
    next: Offset,
) -> Option<&'a mut Page> {
    let from = Some(read.get(partition)).filter(|&from| from < next)?;
    read.set(partition, next);
    let page = match scan.pages.iter().rposition(|page| page.partition == partition) {
        Some(index) => &mut scan.pages[index],
        None => scan.pages.push_mut(Page::empty(partition, from..from)),
    };
    page.range.end = next;
    Some(page)
}

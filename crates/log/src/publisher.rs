//! Writing for many independent callers.

use std::collections::HashMap;
use std::sync::Arc;

use fanwire_model::Partition;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::backend::{Backend, Purpose};
use crate::topics::{SHAPE_MAX_AGE, Topics};
use crate::{Receipt, Record, Result, Writer};

/// The partition that Kafka's Java producer picks for `key`.
pub fn partition_for(key: &[u8], partitions: u32) -> Partition {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % partitions.max(1)
}

fn partition_of(record: &Record, partitions: u32) -> Partition {
    record.key.as_ref().map_or(0, |key| partition_for(key, partitions))
}

/// A shared [`Writer`] that picks partitions by key, and is replaced when it fails.
#[derive(Clone)]
pub struct Publisher(Arc<Shared>);

struct Shared {
    backend: Arc<dyn Backend>,
    topics: Arc<Topics>,
    writer: Mutex<Option<Arc<Writer>>>,
    partitions: Mutex<HashMap<String, Count>>,
}

struct Count {
    partitions: u32,
    asked: Instant,
}

impl Publisher {
    pub(crate) fn new(backend: Arc<dyn Backend>, topics: Arc<Topics>) -> Self {
        let (writer, partitions) = Default::default();
        let publisher = Self(Arc::new(Shared { backend, topics, writer, partitions }));
        // A Kafka producer takes a moment to get going, which the first caller should not wait for.
        let _or_at_the_first_call = publisher.writer();
        publisher
    }

    /// Waits for room, for as long as the log is down: callers add a timeout. Cancel-safe.
    /// A record with no key goes to partition 0.
    pub async fn publish(&self, topic: &str, record: Record) -> Result<Receipt> {
        let partition = partition_of(&record, self.partitions(topic).await?);
        self.writer()?.append(topic, partition, record).await
    }

    /// Through one writer, so that a failure cannot let later records land without earlier ones.
    pub async fn publish_all(&self, topic: &str, records: Vec<Record>) -> Result<Vec<Receipt>> {
        let (partitions, writer) = (self.partitions(topic).await?, self.writer()?);
        let mut receipts = Vec::with_capacity(records.len());
        for record in records {
            receipts.push(writer.append(topic, partition_of(&record, partitions), record).await?);
        }
        Ok(receipts)
    }

    async fn partitions(&self, topic: &str) -> Result<u32> {
        match self.known_partitions(topic) {
            Some(partitions) => Ok(partitions),
            None => self.count_partitions(topic).await,
        }
    }

    pub(crate) fn writer(&self) -> Result<Arc<Writer>> {
        let (mut current, backend) = (self.0.writer.lock(), &self.0.backend);
        match &*current {
            Some(writer) if !writer.has_failed() => Ok(writer.clone()),
            _ => Ok(current
                .insert(Writer::new(backend.clone(), Purpose::Publishing)?.into())
                .clone()),
        }
    }

    /// An old count is renewed in the background, so that publishing never waits for metadata twice.
    fn known_partitions(&self, topic: &str) -> Option<u32> {
        let mut counts = self.0.partitions.lock();
        let count = counts.get_mut(topic)?;
        if count.asked.elapsed() > SHAPE_MAX_AGE {
            count.asked = Instant::now();
            let (publisher, topic) = (self.clone(), topic.to_owned());
            tokio::spawn(async move { publisher.count_partitions(&topic).await });
        }
        Some(count.partitions)
    }

    async fn count_partitions(&self, topic: &str) -> Result<u32> {
        let partitions = self.0.topics.shape(topic, SHAPE_MAX_AGE).await?.partitions;
        let count = Count { partitions, asked: Instant::now() };
        self.0.partitions.lock().insert(topic.to_owned(), count);
        Ok(partitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_follow_javas_murmur2() {
        // Java hashes these keys to -973932308 and 479470107.
        assert_eq!(partition_for(b"21", 1000), (-973_932_308_i32 & i32::MAX) as u32 % 1000);
        assert_eq!(partition_for(b"abc", 1000), 107);
    }
}

//! Topics and their offsets, all through one client.

use std::ops::Range;
use std::time::Duration;

use fanwire_model::{Offset, Partition, TopicSpec};
use parking_lot::Mutex;
use rdkafka::admin::{AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};
use tokio::task::spawn_blocking;

use super::KafkaSettings;
use super::contacts::Contacts;
use super::native::{Description, Requests};
use crate::{LogError, Result};

/// Short, so that a caller has time to try another broker after meeting a frozen one.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);

/// Creating is slow on a busy cluster, and a second attempt would only queue behind the first.
const CREATE_TIMEOUT: Duration = Duration::from_secs(4);

const DEFAULT_REPLICATION: usize = 3;

/// A stock broker's limit, which the cluster's own default may be below.
const MAX_MESSAGE_BYTES: u64 = 1_048_588;

/// Kafka deletes whole segments, so they must be small beside what is retained.
const SEGMENTS_RETAINED: u64 = 8;
const SEGMENT_MS: Range<u64> = 60_000..7 * 24 * 3_600_000;
const SEGMENT_BYTES: Range<u64> = 2 << 20..1 << 30;

pub struct Admin {
    requests: Requests,
    contacts: Mutex<Contacts>,
}

impl Admin {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let requests = Requests::new(&settings.for_admin(), ATTEMPT_TIMEOUT)?;
        Ok(Self { requests, contacts: Mutex::new(Contacts::new()) })
    }

    pub async fn describe(&self, topic: &str) -> Result<Description> {
        let broker = self.contacts.lock().current();
        let answer = self.requests.describe_topic(topic, broker).await;
        match (&answer, broker) {
            (Ok(topic), _) => self.contacts.lock().learn(&topic.brokers_in_sync),
            (Err(LogError::Unavailable(_)), Some(broker)) => self.contacts.lock().forget(broker),
            _ => {}
        }
        answer
    }

    pub async fn bounds(
        &self,
        topic: &str,
        partitions: Range<Partition>,
    ) -> Result<Vec<Range<Offset>>> {
        let (starts, ends) = tokio::try_join!(
            self.offsets(topic, partitions.clone(), KafkaOffset::Beginning),
            self.offsets(topic, partitions, KafkaOffset::End),
        )?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }

    pub async fn offset_at(
        &self,
        topic: &str,
        partition: Partition,
        timestamp_ms: i64,
    ) -> Result<Option<Offset>> {
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition_offset(
            topic,
            partition.cast_signed(),
            KafkaOffset::Offset(timestamp_ms),
        )?;
        Ok(self.requests.list_offsets(wanted).await?.remove(&partition))
    }

    async fn offsets(
        &self,
        topic: &str,
        partitions: Range<Partition>,
        which: KafkaOffset,
    ) -> Result<Vec<Offset>> {
        let mut wanted = TopicPartitionList::new();
        for partition in partitions.clone() {
            wanted.add_partition_offset(topic, partition.cast_signed(), which)?;
        }
        let found = self.requests.list_offsets(wanted).await?;
        let leaderless = |partition| format!("partition {partition} of {topic} has no leader");
        partitions
            .map(|at| found.get(&at).copied().ok_or_else(|| LogError::Unavailable(leaderless(at))))
            .collect()
    }

    pub async fn create(&self, spec: &TopicSpec, replication: Option<u16>) -> Result<()> {
        let replicas = match replication {
            Some(replicas) => replicas.into(),
            None => self.count_brokers(&spec.name).await?.min(DEFAULT_REPLICATION),
        };
        let settings = topic_settings(spec, replicas);
        let partitions = i32::try_from(spec.partitions).unwrap_or(i32::MAX);
        let topic = NewTopic {
            config: settings.iter().map(|(name, value)| (*name, value.as_str())).collect(),
            ..NewTopic::new(&spec.name, partitions, TopicReplication::Fixed(replicas as i32))
        };
        let options = AdminOptions::new()
            .request_timeout(Some(CREATE_TIMEOUT))
            .operation_timeout(Some(CREATE_TIMEOUT));
        match self.requests.client().create_topics([&topic], &options).await?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
            Some(Err((name, code))) => {
                return Err(LogError::Unavailable(format!("cannot create topic {name}: {code}")));
            }
            _ => tracing::info!(topic = spec.name, partitions, replicas, "created a topic"),
        }
        Ok(())
    }

    /// Asks about one topic, since asking about none lists them all.
    async fn count_brokers(&self, topic: &str) -> Result<usize> {
        let (requests, topic) = (self.requests.clone(), topic.to_owned());
        spawn_blocking(move || {
            let client = requests.client().inner();
            Ok(client.fetch_metadata(Some(&topic), ATTEMPT_TIMEOUT)?.brokers().len())
        })
        .await?
    }

    /// A topic that someone else created may lose what it has confirmed. That is their choice to
    /// make, and Fanwire may not even be allowed to look, so this only warns.
    pub async fn warn_if_fragile(&self, spec: &TopicSpec, replicas: usize) {
        let topic = spec.name.as_str();
        let options = AdminOptions::new().request_timeout(Some(ATTEMPT_TIMEOUT / 2));
        let resource = ResourceSpecifier::Topic(topic);
        let answer = self.requests.client().describe_configs([&resource], &options).await;
        for entry in answer.into_iter().flatten().flatten().flat_map(|config| config.entries) {
            let (name, value) = (entry.name.as_str(), entry.value.unwrap_or_default());
            let risk = match name {
                "min.insync.replicas" if replicas >= 3 && value == "1" => "lose confirmed records",
                "unclean.leader.election.enable" if value == "true" => "lose confirmed records",
                "cleanup.policy" if spec.compact && value != "compact" => "forget what must last",
                "max.message.bytes" if value.parse().is_ok_and(|max: u64| max < 1 << 20) => {
                    "refuse large records and batches"
                }
                _ => continue,
            };
            tracing::warn!(topic, "with {name}={value}, the topic can {risk}");
        }
    }
}

fn topic_settings(spec: &TopicSpec, replicas: usize) -> Vec<(&'static str, String)> {
    let signed = |limit: u128| i64::try_from(limit).unwrap_or(-1);
    let retention_ms = signed(spec.retention.as_millis());
    let retention_bytes = spec.retention_bytes.map_or(-1, |bytes| signed(bytes.into()));
    let segment = |retained: i64, range: Range<u64>| {
        (retained.cast_unsigned() / SEGMENTS_RETAINED).clamp(range.start, range.end).to_string()
    };
    vec![
        ("cleanup.policy", if spec.compact { "compact" } else { "delete" }.into()),
        ("min.insync.replicas", if replicas >= 3 { "2" } else { "1" }.into()),
        ("unclean.leader.election.enable", "false".into()),
        ("message.timestamp.type", "LogAppendTime".into()),
        ("max.message.bytes", MAX_MESSAGE_BYTES.to_string()),
        (
            if spec.compact { "delete.retention.ms" } else { "retention.ms" },
            retention_ms.to_string(),
        ),
        ("retention.bytes", retention_bytes.to_string()),
        ("segment.ms", segment(retention_ms, SEGMENT_MS)),
        ("segment.bytes", segment(retention_bytes, SEGMENT_BYTES)),
    ]
}

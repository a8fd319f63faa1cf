//! Topics and their offsets, all through one client.

use std::ops::Range;
use std::time::Duration;

use fanwire_model::{Offset, Partition, TopicSpec};
use parking_lot::Mutex;
use rdkafka::admin::{AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};

use super::KafkaSettings;
use super::contacts::Contacts;
use super::native::{Description, Requests};
use crate::{LogError, Result};

/// Creating is slow on a busy cluster, and a second attempt would only queue behind the first.
const CREATE_TIMEOUT: Duration = Duration::from_secs(4);

pub const DEFAULT_REPLICATION: u16 = 3;

/// A stock broker's limit, which the cluster's own default may be below.
const MAX_MESSAGE_BYTES: u64 = 1_048_588;

/// Kafka deletes whole segments, so they must be small beside what is retained.
const SEGMENTS_RETAINED: u64 = 8;
const SEGMENT_MS: Range<u64> = 60_000..7 * 24 * 3_600_000;
const SEGMENT_BYTES: Range<u64> = 2 << 20..1 << 30;

pub struct Admin {
    pub requests: Requests,
    timeout: Duration,
    contacts: Mutex<Contacts>,
}

impl Admin {
    pub fn new(settings: &KafkaSettings, timeout: Duration) -> Result<Self> {
        let requests = Requests::new(&settings.for_admin(), timeout)?;
        Ok(Self { requests, timeout, contacts: Mutex::new(Contacts::new()) })
    }

    /// Two brokers are asked. One that has just thawed still names itself the leader of partitions
    /// that have moved on without it, and would then be asked where they end.
    pub async fn describe(&self, topic: &str) -> Result<Description> {
        let (broker, witness) = {
            let mut contacts = self.contacts.lock();
            (contacts.current(), contacts.witness())
        };
        let second_opinion = async { self.ask(topic, Some(witness?)).await.ok() };
        let (answer, second_opinion) = tokio::join!(self.ask(topic, broker), second_opinion);
        let (answer, mut contacts) = (answer?, self.contacts.lock());
        if second_opinion.is_some_and(|other| are_at_odds(&answer, &other)) {
            broker.into_iter().chain(witness).for_each(|either| contacts.forget(either));
            return Err(LogError::Unavailable(format!("the leaders of {topic} are changing")));
        }
        contacts.learn(&answer.brokers_in_sync);
        Ok(answer)
    }

    async fn ask(&self, topic: &str, broker: Option<i32>) -> Result<Description> {
        let answer = self.requests.describe_topic(topic, broker).await;
        if let (Err(LogError::Unavailable(_)), Some(broker)) = (&answer, broker) {
            self.contacts.lock().forget(broker);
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
        let (topic, partitions) = (&spec.name, spec.partitions);
        match self.request_topic(spec, replication, false).await? {
            Ok(replicas) => tracing::info!(topic, partitions, replicas, "created a topic"),
            Err(RDKafkaErrorCode::TopicAlreadyExists) => {}
            Err(code) => {
                return Err(LogError::Unavailable(format!("cannot create topic {topic}: {code}")));
            }
        }
        Ok(())
    }

    /// Gives the number of replicas, or why the cluster refuses.
    ///
    /// By default it asks for three and then for fewer, rather than count the brokers: one that is
    /// restarting is not listed, and yet takes a replica.
    pub async fn request_topic(
        &self,
        spec: &TopicSpec,
        replication: Option<u16>,
        is_rehearsal: bool,
    ) -> Result<Result<u16, RDKafkaErrorCode>> {
        let partitions = i32::try_from(spec.partitions).unwrap_or(i32::MAX);
        let options = AdminOptions::new()
            .validate_only(is_rehearsal)
            .request_timeout(Some(CREATE_TIMEOUT))
            .operation_timeout(Some(CREATE_TIMEOUT));
        for replicas in replication.map_or(1..=DEFAULT_REPLICATION, |only| only..=only).rev() {
            let settings = topic_settings(spec, replicas);
            let topic = NewTopic {
                config: settings.iter().map(|(name, value)| (*name, value.as_str())).collect(),
                ..NewTopic::new(&spec.name, partitions, TopicReplication::Fixed(replicas.into()))
            };
            match self.requests.client().create_topics([&topic], &options).await?.pop() {
                Some(Err((_, RDKafkaErrorCode::InvalidReplicationFactor))) => {}
                Some(Err((_, code))) => return Ok(Err(code)),
                _ => return Ok(Ok(replicas)),
            }
        }
        Ok(Err(RDKafkaErrorCode::InvalidReplicationFactor))
    }

    /// What an existing topic's settings put at risk. `None` if they cannot be read.
    pub async fn risks(&self, spec: &TopicSpec, replicas: usize) -> Option<Vec<String>> {
        let options = AdminOptions::new().request_timeout(Some(self.timeout / 2));
        let resource = ResourceSpecifier::Topic(&spec.name);
        let answer = self.requests.client().describe_configs([&resource], &options).await;
        // A refusal comes as a topic with no settings.
        let entries = Some(answer.ok()?.pop()?.ok()?.entries).filter(|all| !all.is_empty())?;
        let risks = entries.into_iter().filter_map(|entry| {
            let (name, value) = (entry.name.as_str(), entry.value.unwrap_or_default());
            let risk = match name {
                "min.insync.replicas" if replicas >= 3 && value == "1" => "lose confirmed records",
                "unclean.leader.election.enable" if value == "true" => "lose confirmed records",
                "cleanup.policy" if spec.compact && value != "compact" => "forget what must last",
                "max.message.bytes" if value.parse().is_ok_and(|max: u64| max < 1 << 20) => {
                    "refuse large records and batches"
                }
                _ => return None,
            };
            Some(format!("with {name}={value}, the topic can {risk}"))
        });
        Some(risks.collect())
    }
}

/// What Fanwire creates a topic with.
pub fn topic_settings(spec: &TopicSpec, replicas: u16) -> Vec<(&'static str, String)> {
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

/// A broker that has yet to hear of a new topic or partition is only late, not wrong.
fn are_at_odds(one: &Description, other: &Description) -> bool {
    one.shape.epoch == other.shape.epoch
        && one.leaders.iter().zip(&other.leaders).any(|(one, other)| one != other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brokers_are_at_odds_only_over_who_leads_a_partition_that_both_know() {
        let topic = |id: &str, leaders: &[i32]| Description {
            shape: crate::backend::Shape { epoch: id.into(), partitions: leaders.len() as u32 },
            replicas: 3,
            brokers_in_sync: [1, 2, 3].into(),
            leaders: leaders.iter().copied().map(Some).collect(),
        };
        let others = [topic("a", &[1, 3]), topic("a", &[1, 2]), topic("a", &[1]), topic("b", &[3])];
        let at_odds = others.map(|other| are_at_odds(&topic("a", &[1, 2]), &other));
        assert_eq!(at_odds, [true, false, false, false]);
    }
}

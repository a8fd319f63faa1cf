//! Topics and their offsets, all through one client, and many to a request.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_model::{Offset, Partition, Position, TopicSpec};
use parking_lot::Mutex;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use rdkafka::{ClientConfig, Offset as KafkaOffset, TopicPartitionList};

use super::KafkaSettings;
use super::batcher::Batcher;
use super::contacts::Contacts;
use super::native::{Description, Requests};
use crate::backend::{Bounds, TopicSettings};
use crate::{LogError, Result};

/// After an outage, librdkafka can go on waiting for a controller though the cluster is back. So a
/// client that has had no answer for this long is replaced.
const MAX_SILENCE: Duration = Duration::from_secs(6);

pub struct Admin {
    config: ClientConfig,
    client: Mutex<Client>,
    timeout: Duration,
    contacts: Mutex<Contacts>,
    descriptions: Batcher<(), String, Description>,
    /// By their partitions' leaders, so that a silent broker holds up only its own topics.
    bounds: Batcher<BTreeSet<Option<i32>>, Partitions, Vec<Bounds>>,
    /// As last described. Keyed by the topics of the configuration: clients cannot add to it.
    leaders: Mutex<HashMap<String, Vec<Option<i32>>>>,
}

type Partitions = (String, Range<Partition>);

struct Client {
    requests: Requests,
    failing_since: Option<Instant>,
}

impl Admin {
    pub fn new(settings: &KafkaSettings, timeout: Duration) -> Result<Self> {
        let config = settings.for_admin();
        let client = Client { requests: Requests::new(&config, timeout)?, failing_since: None };
        let (client, contacts) = (client.into(), Contacts::new().into());
        let (descriptions, bounds, leaders) = Default::default();
        Ok(Self { config, client, timeout, contacts, descriptions, bounds, leaders })
    }

    pub fn requests(&self) -> Requests {
        self.client.lock().requests.clone()
    }

    pub async fn describe(self: &Arc<Self>, topic: &str) -> Result<Description> {
        let admin = self.clone();
        self.descriptions.ask((), topic.into(), move |all| admin.clone().describe_all(all)).await
    }

    /// Two brokers are asked. One that has just thawed still names itself the leader of partitions
    /// that have moved on without it, and would then be asked where they end.
    async fn describe_all(
        self: Arc<Self>,
        topics: Vec<String>,
    ) -> Result<Vec<Result<Description>>> {
        let (broker, witness) = {
            let mut contacts = self.contacts.lock();
            (contacts.current(), contacts.witness())
        };
        let distinct = Vec::from_iter(BTreeSet::from_iter(topics.iter().map(String::as_str)));
        let second_opinions = async { self.ask(&distinct, Some(witness?)).await.ok() };
        let (answers, second_opinions) = tokio::join!(self.ask(&distinct, broker), second_opinions);
        let (answers, second_opinions) = (answers?, second_opinions.unwrap_or_default());
        let (mut contacts, mut leaders) = (self.contacts.lock(), self.leaders.lock());
        let judge = |topic: String| {
            leaders.remove(&topic);
            let answer = answers.get(&topic).ok_or_else(|| unanswered(&topic))?.clone()?;
            if matches!(second_opinions.get(&topic), Some(Ok(other)) if are_at_odds(&answer, other))
            {
                broker.into_iter().chain(witness).for_each(|either| contacts.forget(either));
                return Err(LogError::Unavailable(format!("the leaders of {topic} are changing")));
            }
            contacts.learn(&answer.brokers_in_sync);
            leaders.insert(topic, answer.leaders.clone());
            Ok(answer)
        };
        Ok(topics.into_iter().map(judge).collect())
    }

    async fn ask(
        &self,
        topics: &[&str],
        broker: Option<i32>,
    ) -> Result<HashMap<String, Result<Description>>> {
        let answer = self.requests().describe_topics(topics, broker).await;
        let mut client = self.client.lock();
        if answer.is_ok() {
            client.failing_since = None;
            return answer;
        }
        if let Some(broker) = broker {
            self.contacts.lock().forget(broker);
        }
        if client.failing_since.get_or_insert_with(Instant::now).elapsed() > MAX_SILENCE {
            let requests = Requests::new(&self.config, self.timeout)?;
            *client = Client { requests, failing_since: None };
        }
        answer
    }

    pub async fn bounds(
        self: &Arc<Self>,
        topic: &str,
        partitions: Range<Partition>,
    ) -> Result<Vec<Bounds>> {
        let leaders = self.leaders.lock().get(topic).map_or_else(BTreeSet::new, |leaders| {
            partitions.clone().map(|at| leaders.get(at as usize).copied().flatten()).collect()
        });
        let (admin, question) = (self.clone(), (topic.into(), partitions));
        self.bounds.ask(leaders, question, move |all| admin.clone().all_bounds(all)).await
    }

    async fn all_bounds(
        self: Arc<Self>,
        wanted: Vec<Partitions>,
    ) -> Result<Vec<Result<Vec<Bounds>>>> {
        let places = wanted.iter().flat_map(|(topic, all)| all.clone().map(move |at| (topic, at)));
        let distinct = BTreeSet::from_iter(places);
        let list = async |which| {
            let mut list = TopicPartitionList::with_capacity(distinct.len());
            for (topic, partition) in &distinct {
                list.add_partition(topic, partition.cast_signed());
            }
            list.set_all_offsets(which)?;
            self.requests().list_offsets(list).await
        };
        let (starts, ends) =
            tokio::try_join!(list(KafkaOffset::Beginning), list(KafkaOffset::End))?;
        let bounds = |place: (String, Partition)| {
            let [start, end] = [&starts, &ends].map(|found| -> Result<Position> {
                let (topic, partition) = &place;
                let leaderless = || format!("partition {partition} of {topic} has no leader");
                let found = found.get(&place).ok_or_else(|| unanswered(topic))?.clone()?;
                found.ok_or_else(|| LogError::Unavailable(leaderless()))
            });
            // The end comes with the epoch of the leader that answered.
            let (start, Position { next: end, leader_epoch }) = (start?.next, end?);
            Ok(Bounds { start, end: end.max(start), leader_epoch })
        };
        let answer =
            |(topic, all): &Partitions| all.clone().map(|at| bounds((topic.clone(), at))).collect();
        Ok(wanted.iter().map(answer).collect())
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
        let found = self.requests().list_offsets(wanted).await?.into_values().next();
        Ok(found.ok_or_else(|| unanswered(topic))??.map(|found| found.next))
    }

    /// A refusal comes as a topic with no settings.
    pub async fn settings(&self, topic: &str) -> Result<TopicSettings> {
        let options = AdminOptions::new().request_timeout(Some(self.timeout));
        let resource = ResourceSpecifier::Topic(topic);
        let answer = self.requests().client().describe_configs([&resource], &options).await?;
        let entries = answer.into_iter().flatten().flat_map(|found| found.entries);
        Ok(entries.map(|entry| (entry.name, entry.value.unwrap_or_default())).collect())
    }

    /// What an existing topic's settings put at risk. `None` if they cannot be read.
    pub async fn risks(&self, spec: &TopicSpec, replicas: usize) -> Option<Vec<String>> {
        let settings = tokio::time::timeout(self.timeout / 2, self.settings(&spec.name)).await;
        let settings = settings.ok()?.ok().filter(|all| !all.is_empty())?;
        let risks = settings.into_iter().filter_map(|(name, value)| {
            let risk = match name.as_str() {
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

fn unanswered(topic: &str) -> LogError {
    LogError::Unavailable(format!("Kafka's answer leaves out {topic}"))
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

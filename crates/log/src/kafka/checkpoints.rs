//! Checkpoints, as the committed offsets of consumer groups that have no members.
//!
//! One client serves all the groups. It can neither give up a request nor forget a coordinator that
//! has moved, so in either case it is closed, and the next request makes another.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fanwire_model::Partition;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::KafkaSettings;
use super::batcher::Batcher;
use super::diagnostics::report_event;
use super::native::{Committed, Consumer, OffsetError};
use crate::backend::CheckpointKey;
use crate::{Checkpoint, LogError, Result};

const VERSION: &str = "1";
const TIMEOUT: Duration = Duration::from_secs(3);
const MIN_CLIENT_LIFETIME: Duration = Duration::from_millis(500);
const CLOSE_IDLE_AFTER: Duration = Duration::from_secs(30);

/// A group's name, and whether the request saves.
type Kind = (String, bool);
/// A topic and a partition.
type Place = (String, Partition);

pub struct Checkpoints {
    settings: Arc<KafkaSettings>,
    client: Mutex<Weak<Client>>,
    batcher: Batcher<Kind, (Place, Option<Committed>), Option<Committed>>,
}

struct Client {
    consumer: Consumer,
    created: Instant,
    used: Notify,
    closed: CancellationToken,
}

impl Checkpoints {
    pub fn new(settings: Arc<KafkaSettings>) -> Arc<Self> {
        let (client, batcher) = Default::default();
        Arc::new(Self { settings, client, batcher })
    }

    pub async fn load(self: &Arc<Self>, key: CheckpointKey<'_>) -> Result<Option<Checkpoint>> {
        let Some((offset, metadata)) = self.ask(key, None).await? else { return Ok(None) };
        Ok(Some(Checkpoint { offset, state: state_of(key.name, &metadata)?.to_owned() }))
    }

    pub async fn save(
        self: &Arc<Self>,
        key: CheckpointKey<'_>,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        let committed = (checkpoint.offset, format!("{VERSION}:{}", checkpoint.state));
        self.ask(key, Some(committed)).await.map(drop)
    }

    async fn ask(
        self: &Arc<Self>,
        CheckpointKey { name, topic, partition }: CheckpointKey<'_>,
        save: Option<Committed>,
    ) -> Result<Option<Committed>> {
        let (this, kind) = (self.clone(), (name.to_owned(), save.is_some()));
        let question = ((topic.to_owned(), partition), save);
        self.batcher
            .ask(kind.clone(), question, move |all| this.clone().request(kind.clone(), all))
            .await
    }

    async fn request(
        self: Arc<Self>,
        (group, saves): Kind,
        questions: Vec<(Place, Option<Committed>)>,
    ) -> Result<Vec<Result<Option<Committed>>>> {
        let mut list = TopicPartitionList::new();
        // Of two saves to one place, the later counts.
        for ((topic, partition), save) in
            BTreeMap::from_iter(questions.iter().map(|(at, it)| (at, it)))
        {
            let mut element = list.add_partition(topic, partition.cast_signed());
            if let Some((offset, metadata)) = save {
                element.set_offset(KafkaOffset::Offset(offset.cast_signed()))?;
                element.set_metadata(metadata);
            }
        }
        let client = self.client(&group)?;
        let request = async {
            let Client { consumer, .. } = &*client;
            if saves {
                consumer.commit(&group, list).await
            } else {
                consumer.list_offsets(&group, list).await
            }
        };
        let Some(Ok(answers)) = client.closed.run_until_cancelled(timeout(TIMEOUT, request)).await
        else {
            client.closed.cancel();
            return Err(LogError::Unavailable(format!("Kafka: group {group} does not answer")));
        };
        let answers = answers?;
        if has_moved(&answers) {
            sleep_until(client.created + MIN_CLIENT_LIFETIME).await;
            client.closed.cancel();
        }
        let refusal = |code| LogError::Unavailable(format!("Kafka: group {group}: {code}"));
        let answers = answers.map_err(refusal)?;
        let answer = |(place, _): &(Place, _)| match answers.get(place) {
            Some(answer) => answer.clone().map_err(refusal),
            None => Err(LogError::missing_partition(&place.0, place.1)),
        };
        Ok(questions.iter().map(answer).collect())
    }

    /// A client needs some group to call its own, and takes the first that it is asked about.
    fn client(&self, group: &str) -> Result<Arc<Client>> {
        let mut current = self.client.lock();
        if let Some(client) = current.upgrade().filter(|client| !client.closed.is_cancelled()) {
            client.used.notify_one();
            return Ok(client);
        }
        let consumer = Consumer::new(&self.settings.for_group(group))?;
        let (used, closed) = Default::default();
        let client = Arc::new(Client { consumer, created: Instant::now(), used, closed });
        *current = Arc::downgrade(&client);
        tokio::spawn(client.clone().keep_open());
        Ok(client)
    }
}

impl Client {
    async fn keep_open(self: Arc<Self>) {
        let events = &self.consumer.main_queue;
        loop {
            std::iter::from_fn(|| events.poll()).for_each(|event| report_event(&event.kind()));
            tokio::select! {
                () = self.used.notified() => {}
                () = self.closed.cancelled() => return,
                () = sleep(CLOSE_IDLE_AFTER) => return self.closed.cancel(),
            }
        }
    }
}

/// Whether the broker that was asked is not the group's coordinator.
fn has_moved<T>(answers: &Result<HashMap<Place, Result<T, OffsetError>>, OffsetError>) -> bool {
    let of_partitions = answers.iter().flat_map(HashMap::values).filter_map(|it| it.as_ref().err());
    of_partitions.chain(answers.as_ref().err()).any(|code| {
        use RDKafkaErrorCode::{BrokerTransportFailure, CoordinatorNotAvailable, NotCoordinator};
        matches!(code, NotCoordinator | CoordinatorNotAvailable | BrokerTransportFailure)
    })
}

fn state_of<'a>(name: &str, metadata: &'a str) -> Result<&'a str> {
    match metadata.split_once(':') {
        Some((VERSION, state)) => Ok(state),
        // Kafka's own tools leave no metadata when they move a group's offset.
        None if metadata.is_empty() => Ok(""),
        _ => Err(LogError::Invalid(format!(
            "checkpoint {name} is not of format version {VERSION}, which this Fanwire reads"
        ))),
    }
}

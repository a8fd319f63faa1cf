//! The consumers that scanners share, so that a thousand topics take no more threads than eight.
//!
//! librdkafka fetches by topic id, but when a topic is recreated it adopts the new id and carries
//! on at the old offset, with no error. No amount of asking the brokers closes that race. The one
//! sign is a debug line, which is queued before anything is fetched under the new id. So records
//! count only if, after they were taken, such a line has named the expected id and
//! none has named another.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use fanwire_model::{Cursor, Epoch, Offset, Partition};
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use tokio::sync::SetOnce;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::diagnostics::report_event;
use super::native::{Consumer, EventKind, Fetching, Queue, Topic, epoch_of};
use crate::{LogError, Result};

/// Each fetch names all of its consumer's partitions, so several small consumers cost less for a
/// message than one large one.
pub struct Consumers {
    config: ClientConfig,
    /// There are more only while none of these may read what is asked for.
    wanted: usize,
    open: tokio::sync::Mutex<Vec<Weak<SharedConsumer>>>,
}

/// It closes once nobody holds it.
pub struct SharedConsumer {
    state: Arc<State>,
    _events: AbortOnDropHandle<()>,
}

struct State {
    /// Every topic that it has read. Kept across seeks, which then need no metadata.
    topics: Mutex<HashMap<String, TopicState>>,
    fatal_error: SetOnce<String>,
    consumer: Consumer,
}

struct TopicState {
    handle: Arc<Topic>,
    /// The one life of the topic that this consumer is for.
    epoch: Epoch,
    /// Whether each life that librdkafka has said it reads is that one. `None` until it has said.
    is_adopted: Option<bool>,
    taken: HashSet<Partition>,
}

/// Some partitions of one topic, which are fetched into a queue until this is dropped.
pub struct Assignment {
    fetching: Vec<Fetching>,
    pub queue: Queue,
    pub topic: String,
    partitions: Vec<Partition>,
    pub consumer: Arc<SharedConsumer>,
}

impl Consumers {
    pub fn new(config: ClientConfig, wanted: usize) -> Arc<Self> {
        Arc::new(Self { config, wanted, open: <_>::default() })
    }

    pub async fn assign(&self, topic: &str, from: &Cursor) -> Result<Assignment> {
        let mut open = self.open.lock().await;
        open.retain(|consumer| consumer.strong_count() > 0);
        let able = open.iter().filter_map(Weak::upgrade).filter(|it| it.may_read(topic, from));
        let consumer = match able.min_by_key(Arc::strong_count) {
            Some(least_used) if open.len() >= self.wanted => least_used,
            _ => {
                let config = self.config.clone();
                let consumer = spawn_blocking(move || Consumer::new(&config)).await??;
                let consumer = SharedConsumer::new(consumer);
                open.push(Arc::downgrade(&consumer));
                consumer
            }
        };
        consumer.assign(topic, from)
    }
}

impl SharedConsumer {
    fn new(consumer: Consumer) -> Arc<Self> {
        let (topics, fatal_error) = Default::default();
        let state = Arc::new(State { topics, fatal_error, consumer });
        let events = AbortOnDropHandle::new(tokio::spawn(state.clone().take_events_forever()));
        Arc::new(Self { state, _events: events })
    }

    fn may_read(&self, topic: &str, from: &Cursor) -> bool {
        let is_free = |known: &TopicState| {
            known.epoch == from.epoch
                && known.is_adopted != Some(false)
                && from.next.iter().all(|(at, _)| !known.taken.contains(&at))
        };
        !self.state.fatal_error.initialized()
            && self.state.topics.lock().get(topic).is_none_or(is_free)
    }

    fn assign(self: Arc<Self>, topic: &str, from: &Cursor) -> Result<Assignment> {
        let state = self.state.clone();
        let mut assignment = Assignment {
            fetching: Vec::new(),
            queue: state.consumer.new_queue()?,
            topic: topic.to_owned(),
            partitions: from.next.iter().map(|(partition, _)| partition).collect(),
            consumer: self,
        };
        let handle = {
            let mut topics = state.topics.lock();
            let known = match topics.get_mut(topic) {
                Some(known) => known,
                None => {
                    let (handle, epoch) = (state.consumer.topic(topic)?.into(), from.epoch.clone());
                    let new = TopicState { handle, epoch, is_adopted: None, taken: HashSet::new() };
                    topics.entry(topic.to_owned()).or_insert(new)
                }
            };
            known.taken.extend(&assignment.partitions);
            known.handle.clone()
        };
        for (partition, next) in from.next.iter() {
            let fetching = state.consumer.start(&handle, partition, next, &assignment.queue)?;
            assignment.fetching.push(fetching);
        }
        Ok(assignment)
    }
}

impl State {
    async fn take_events_forever(self: Arc<Self>) {
        loop {
            self.take_events(&mut self.topics.lock());
            self.consumer.main_queue.ready().await;
        }
    }

    /// Under the lock, so that no line is out of the queue and not yet in `topics`.
    fn take_events(&self, topics: &mut HashMap<String, TopicState>) {
        while let Some(event) = self.consumer.main_queue.poll() {
            let event = event.kind();
            report_event(&event);
            match event {
                EventKind::ClientError { reason, is_fatal: true } => {
                    let _or_set_already = self.fatal_error.set(reason.into());
                }
                EventKind::Log { text, .. } => {
                    if let Some((topic, epoch)) = adoption(&text)
                        && let Some(known) = topics.get_mut(topic)
                    {
                        known.is_adopted =
                            Some(known.is_adopted != Some(false) && epoch == known.epoch);
                    }
                }
                _ => {}
            }
        }
    }
}

impl Assignment {
    /// Whether all that has been taken from the queue is of the expected life of the topic. `false`
    /// if librdkafka has yet to say.
    pub fn is_adopted(&self) -> Result<bool> {
        let state = &self.consumer.state;
        let mut topics = state.topics.lock();
        state.take_events(&mut topics);
        match topics.get(&self.topic).and_then(|known| known.is_adopted) {
            Some(false) => Err(LogError::Recreated),
            adopted => Ok(adopted.is_some()),
        }
    }

    /// After a poll that found nothing, waits until another may find something.
    pub async fn ready(&self) -> Result<()> {
        tokio::select! {
            () = self.queue.ready() => Ok(()),
            reason = self.consumer.state.fatal_error.wait() => {
                Err(LogError::Unavailable(format!("Kafka: {reason}")))
            }
        }
    }

    /// As of the last fetch response.
    pub fn last_known_end(&self, partition: Partition) -> Option<Offset> {
        self.consumer.state.topics.lock().get(&self.topic)?.handle.last_known_end(partition)
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.fetching.clear();
        if let Some(known) = self.consumer.state.topics.lock().get_mut(&self.topic) {
            known.taken.retain(|partition| !self.partitions.contains(partition));
        }
    }
}

/// Reads "Topic NAME changed id from OLD to NEW", which librdkafka says of the first id too.
fn adoption(line: &str) -> Option<(&str, Epoch)> {
    let (before, ids) = line.split_once(" changed id from ")?;
    Some((before.rsplit_once("Topic ")?.1, epoch_of(ids.split_once(" to ")?.1)))
}

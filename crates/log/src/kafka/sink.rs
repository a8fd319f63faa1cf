//! Writing for any number of writers and topics, through a few producers.
//!
//! A topic that is merely stuck holds up no other, since each partition has its own send window.
//! But a record that Kafka refuses is the end of its producer. That one is then retired: it is
//! given nothing new, and closes once the other partitions have their answers. The topic at fault
//! goes through a spare producer for a while, where it can disturb only its like.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fanwire_model::{Partition, Placement};
use hashbrown::HashMap;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};

use super::producer::{Listener, Producer, ProducerId};
use super::send_window::SendWindow;
use super::size_limits::SizeLimits;
use crate::backend::Sink;
use crate::delivery::Delivery;
use crate::headers::{self, Seal};
use crate::{LogError, Record, Result};

/// Partitions are dealt to producers this many at a time. Each wave is a request of its own, which a
/// broker takes one at a time from each producer, and for which that goes through all of its partitions.
const PARTITIONS_PER_PRODUCER: usize = 8;
const PRODUCERS: usize = 4;
const QUARANTINE: Duration = Duration::from_secs(30);
/// How long a retired producer waits for answers.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// One writer's way to the producers.
pub struct KafkaSink {
    shared: Arc<Shared>,
    /// Its records that are still held are abandoned along with this.
    is_open: Arc<()>,
    opened_at: Instant,
}

/// Dropping it abandons all that is unconfirmed.
pub struct Shared {
    limits: SizeLimits,
    state: Mutex<State>,
}

struct State {
    producers: Producers,
    /// Keyed by the topics of the configuration: clients cannot add to it.
    topics: HashMap<String, HashMap<Partition, Target>>,
}

struct Producers {
    config: ClientConfig,
    listener: Weak<Shared>,
    /// The last is for partitions in quarantine. Each starts when it is needed.
    current: [Option<Producer>; PRODUCERS + 1],
    /// How many have been written to.
    targets: usize,
    retired: HashMap<ProducerId, Instant>,
    last_id: ProducerId,
}

/// One partition of a topic.
struct Target {
    window: SendWindow<Outgoing>,
    /// The place of its producer among the current ones, unless it is in quarantine.
    home: usize,
    /// The one that has `in_flight`, or had the last wave.
    producer: Option<ProducerId>,
    in_flight: VecDeque<Delivery>,
    /// The number of the oldest of those.
    settled: usize,
    /// Told to `in_flight` once the producer has closed, so that no retry can pass what it holds.
    failure: Option<LogError>,
    /// It is in quarantine until a record is confirmed well after this.
    refused_at: Option<Instant>,
    /// When the newest sink that has written to it was opened.
    newest_sink: Option<Instant>,
}

/// Made ready before it is held, so that a whole wave is handed over within the linger.
struct Outgoing {
    record: Record,
    headers: Option<OwnedHeaders>,
    delivery: Delivery,
    sink: Weak<()>,
}

impl Outgoing {
    fn is_wanted(&self) -> bool {
        self.sink.strong_count() > 0 && self.delivery.earlier_failure().is_none()
    }
}

impl Shared {
    pub fn new(config: ClientConfig, limits: SizeLimits) -> Arc<Self> {
        Arc::new_cyclic(|listener| {
            let (current, retired, topics) = Default::default();
            let producers = Producers {
                config,
                listener: listener.clone(),
                current,
                retired,
                last_id: 0,
                targets: 0,
            };
            Self { limits, state: State { producers, topics }.into() }
        })
    }

    /// Starts the producer, which takes a moment that the first record should not wait for.
    pub fn sink(self: Arc<Self>) -> Result<KafkaSink> {
        self.state.lock().producers.get(0)?;
        Ok(KafkaSink { shared: self, is_open: Arc::default(), opened_at: Instant::now() })
    }
}

impl Sink for KafkaSink {
    fn send(
        &self,
        topic: &str,
        partition: Partition,
        (record, size_bytes): (Record, usize),
        delivery: Delivery,
    ) {
        let mut headers = Some(OwnedHeaders::new());
        headers::encode(&record, Seal::new(topic, partition), |key, value| {
            headers = headers.take().map(|all| all.insert(Header { key, value: Some(value) }));
        });
        let now = Instant::now();
        let outgoing = Outgoing { record, headers, delivery, sink: Arc::downgrade(&self.is_open) };
        let State { producers, topics } = &mut *self.shared.state.lock();
        if !outgoing.is_wanted() {
            return;
        }
        let target = topics.entry_ref(topic).or_default().entry(partition);
        let target = target.or_insert_with(|| Target::new(producers.next_home(), now));
        if target.window.holds_nothing() {
            target.window.max_wave_bytes = self.shared.limits.of(topic).batch_bytes;
        }
        target.window.discard(Outgoing::is_wanted);
        // A new writer may be there because the topic is, whose broker then knows no producer.
        if target.newest_sink < Some(self.opened_at) {
            target.newest_sink = Some(self.opened_at);
            target.window.change_producer();
        }
        target.check_producer(producers);
        let admitted = target.window.admit(outgoing, size_bytes, now);
        target.produce(producers, (topic, partition), admitted);
    }
}

impl Listener for Shared {
    fn settled(
        &self,
        id: ProducerId,
        to: (&str, Partition),
        number: usize,
        outcome: Result<Placement, KafkaError>,
    ) {
        let State { producers, topics } = &mut *self.state.lock();
        let target = topics.get_mut(to.0).and_then(|partitions| partitions.get_mut(&to.1));
        let Some(target) = target.filter(|it| it.producer == Some(id) && it.failure.is_none())
        else {
            return;
        };
        match outcome {
            Ok(placement) if number == target.settled => {
                target.settled += 1;
                target.in_flight.pop_front().into_iter().for_each(|it| it.settle(Ok(placement)));
                target.window.confirm();
                if target.in_flight.is_empty() {
                    target.refused_at.take_if(|at| at.elapsed() > QUARANTINE);
                    target.send_next_wave(producers, to);
                }
            }
            Ok(_) => target.fail(
                producers,
                to,
                KafkaError::MessageProduction(RDKafkaErrorCode::Inconsistent),
            ),
            Err(error) => {
                if is_too_large(&error) {
                    let (size_bytes, records) = target.window.wave();
                    self.limits.refused(to.0, size_bytes, records == 1);
                }
                target.fail(producers, to, error);
            }
        }
    }

    fn may_close(&self, id: ProducerId, has_died: bool) -> bool {
        let State { producers, topics } = &mut *self.state.lock();
        if has_died {
            producers.retire(id);
        }
        let awaits = |it: &Target| {
            it.producer == Some(id) && it.failure.is_none() && !it.in_flight.is_empty()
        };
        producers.retired.get(&id).is_some_and(|since| {
            since.elapsed() > DRAIN_TIMEOUT
                || !topics.values().flat_map(HashMap::values).any(awaits)
        })
    }

    fn closed(&self, id: ProducerId) {
        let State { producers, topics } = &mut *self.state.lock();
        producers.retired.remove(&id);
        for (topic, partitions) in topics {
            for (&partition, target) in partitions.iter_mut().filter(|it| it.1.producer == Some(id))
            {
                let error = target.failure.take();
                target.abandon(
                    error.unwrap_or(LogError::unavailable("Kafka did not confirm in time")),
                );
                target.send_next_wave(producers, (topic, partition));
            }
        }
    }
}

impl Producers {
    fn next_home(&mut self) -> usize {
        self.targets += 1;
        (self.targets - 1) / PARTITIONS_PER_PRODUCER % PRODUCERS
    }

    fn get(&mut self, place: usize) -> Result<&Producer> {
        match &mut self.current[place] {
            Some(producer) => Ok(producer),
            vacant => {
                self.last_id += 1;
                Ok(vacant.insert(Producer::start(
                    &self.config,
                    self.last_id,
                    self.listener.clone(),
                )?))
            }
        }
    }

    fn retire(&mut self, id: ProducerId) {
        if self.current.iter_mut().any(|slot| slot.take_if(|it| it.id == id).is_some()) {
            self.retired.insert(id, Instant::now());
        }
    }
}

impl Target {
    fn new(home: usize, now: Instant) -> Self {
        let (producer, in_flight, settled, failure, refused_at, newest_sink) = Default::default();
        Self {
            window: SendWindow::new(now),
            home,
            producer,
            in_flight,
            settled,
            failure,
            refused_at,
            newest_sink,
        }
    }

    fn place(&self) -> usize {
        if self.refused_at.is_some() { PRODUCERS } else { self.home }
    }

    fn check_producer(&mut self, producers: &Producers) {
        let current = &producers.current[self.place()];
        if current.as_ref().is_none_or(|producer| Some(producer.id) != self.producer) {
            self.window.change_producer();
        }
    }

    fn send_next_wave(&mut self, producers: &mut Producers, to: (&str, Partition)) {
        self.check_producer(producers);
        let wave = self.window.release(Instant::now(), Outgoing::is_wanted);
        self.produce(producers, to, wave);
    }

    fn produce(
        &mut self,
        producers: &mut Producers,
        to: (&str, Partition),
        wave: impl IntoIterator<Item = Outgoing>,
    ) {
        let place = self.place();
        for Outgoing { record, mut headers, delivery, .. } in wave {
            let number = self.settled + self.in_flight.len();
            self.in_flight.push_back(delivery);
            if self.failure.is_some() {
                continue;
            }
            let mut send = |target: &mut Self, producers: &mut Producers| {
                let producer = producers.get(place)?;
                target.producer = Some(producer.id);
                Ok(producer.send(to, number, &record, &mut headers))
            };
            let (mut sent, is_alone) = (send(self, producers), self.window.wave().1 == 1);
            // A producer's idea of a topic may be seconds old, and a new one has to ask.
            if matches!(&sent, Ok(Err(error)) if is_unknown(error)) && is_alone {
                self.producer.into_iter().for_each(|id| producers.retire(id));
                self.window.change_producer();
                sent = send(self, producers);
            }
            match sent {
                Ok(Ok(())) => {}
                Ok(Err(error)) => self.fail(producers, to, error),
                // With nothing in flight, nothing else would ever move what is held.
                Err(error) => {
                    self.abandon(error);
                    return self.window.discard(|_| false);
                }
            }
        }
    }

    fn fail(
        &mut self,
        producers: &mut Producers,
        (topic, partition): (&str, Partition),
        error: KafkaError,
    ) {
        use RDKafkaErrorCode::*;
        let code = error.rdkafka_error_code();
        // These befall every record of a producer that has died of another.
        if !matches!(code, Some(Fatal | PurgeQueue | PurgeInflight)) {
            self.refused_at = Some(Instant::now());
        }
        self.failure = Some(match code {
            Some(UnknownTopic | UnknownTopicOrPartition) => LogError::Missing(topic.to_owned()),
            Some(UnknownPartition) => LogError::missing_partition(topic, partition),
            _ => error.into(),
        });
        self.producer.into_iter().for_each(|id| producers.retire(id));
    }

    fn abandon(&mut self, error: LogError) {
        self.settled += self.in_flight.len();
        self.in_flight.drain(..).for_each(|delivery| delivery.settle(Err(error.clone())));
        self.producer = None;
        self.window.fail();
    }
}

fn is_unknown(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{UnknownPartition, UnknownTopic, UnknownTopicOrPartition};
    matches!(
        error.rdkafka_error_code(),
        Some(UnknownPartition | UnknownTopic | UnknownTopicOrPartition)
    )
}

fn is_too_large(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};
    matches!(error.rdkafka_error_code(), Some(MessageSizeTooLarge | MessageBatchTooLarge))
}

//! One idempotent producer, and the thread that hears its confirmations.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fanwire_model::{Offset, Partition, Placement};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::diagnostics::Diagnostics;
use crate::backend::Sink;
use crate::headers::{self, Seal};
use crate::writer::Delivery;
use crate::{LogError, Record, Result};

/// How soon the producer is closed after it is dropped or has failed. Confirmations do not wait.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Emptied by the polling thread, which alone destroys the producer, since that blocks.
type Slot = Mutex<Option<Arc<BaseProducer<Confirmations>>>>;

pub struct KafkaSink {
    producer: Arc<Slot>,
    closing: Arc<AtomicBool>,
}

impl KafkaSink {
    pub fn new(config: &ClientConfig) -> Result<Self> {
        let closing = Arc::new(AtomicBool::new(false));
        let producer: Arc<BaseProducer<_>> =
            Arc::new(config.create_with_context(Confirmations { closing: closing.clone() })?);
        let slot = Arc::new(Mutex::new(Some(producer.clone())));
        let sink = Self { producer: slot.clone(), closing: closing.clone() };
        let poll = move || {
            while !closing.load(Ordering::Relaxed) {
                producer.poll(POLL_INTERVAL);
            }
            slot.lock().take();
            // This purges what is still queued, and fails its deliveries.
            drop(producer);
        };
        thread::Builder::new()
            .name("log-produce".into())
            .spawn(poll)
            .map_err(LogError::unavailable)?;
        Ok(sink)
    }
}

impl Sink for KafkaSink {
    fn send(&self, topic: &str, partition: Partition, record: Record, delivery: Delivery) {
        let Ok(number) = i32::try_from(partition) else {
            return delivery.settle(Err(LogError::missing_partition(topic, partition)));
        };
        let mut all = Some(OwnedHeaders::new());
        headers::encode(&record, Seal::new(topic, partition), |key, value| {
            all = all.take().map(|all| all.insert(Header { key, value: Some(value) }));
        });
        let message = BaseRecord {
            topic,
            partition: Some(number),
            key: record.key.as_deref(),
            payload: record.value.as_deref(),
            timestamp: None,
            headers: all,
            delivery_opaque: Box::new(delivery),
        };
        if let Some(producer) = &*self.producer.lock()
            && let Err((error, message)) = producer.send(message)
        {
            message.delivery_opaque.settle(Err(refusal(error, topic, partition)));
        }
    }
}

impl Drop for KafkaSink {
    fn drop(&mut self) {
        self.closing.store(true, Ordering::Relaxed);
    }
}

struct Confirmations {
    closing: Arc<AtomicBool>,
}

impl ProducerContext for Confirmations {
    type DeliveryOpaque = Box<Delivery>;

    fn delivery(&self, result: &DeliveryResult<'_>, delivery: Box<Delivery>) {
        let outcome = match result {
            Ok(message) => Offset::try_from(message.offset())
                .map(|offset| Placement { partition: message.partition().cast_unsigned(), offset })
                .map_err(|_| LogError::unavailable("Kafka did not say where the record landed")),
            Err((error, message)) => {
                Err(refusal(error.clone(), message.topic(), message.partition().cast_unsigned()))
            }
        };
        if outcome.is_err() {
            self.closing.store(true, Ordering::Relaxed);
        }
        delivery.settle(outcome);
    }
}

impl ClientContext for Confirmations {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        Diagnostics.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Diagnostics.error(error, reason);
    }
}

fn refusal(error: KafkaError, topic: &str, partition: Partition) -> LogError {
    match error.rdkafka_error_code() {
        Some(RDKafkaErrorCode::UnknownTopic | RDKafkaErrorCode::UnknownTopicOrPartition) => {
            LogError::Missing(topic.to_owned())
        }
        Some(RDKafkaErrorCode::UnknownPartition) => LogError::missing_partition(topic, partition),
        _ => error.into(),
    }
}

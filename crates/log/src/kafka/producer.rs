//! One idempotent producer, and the thread that hears its confirmations.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use fanwire_model::{Offset, Partition, Placement};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::diagnostics::Diagnostics;
use crate::{LogError, Record, Result};

/// How soon the producer is closed once it should be. Confirmations do not wait.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Tells one producer from those before and after it.
pub type ProducerId = u64;

/// Is called on the producer's thread. Dropping it closes the producer.
pub trait Listener: Send + Sync {
    /// What became of the record that was sent with `number`.
    fn settled(
        &self,
        id: ProducerId,
        to: (&str, Partition),
        number: usize,
        outcome: Result<Placement, KafkaError>,
    );

    /// `has_died` if it can never write again, which may come about with no record in hand.
    fn may_close(&self, id: ProducerId, has_died: bool) -> bool;

    /// Nothing that it has not confirmed will be sent any more.
    fn closed(&self, id: ProducerId);
}

pub struct Producer {
    pub id: ProducerId,
    /// Its thread alone destroys it, since that blocks.
    client: Weak<BaseProducer<Confirmations>>,
}

impl Producer {
    pub fn start(
        config: &ClientConfig,
        id: ProducerId,
        listener: Weak<dyn Listener>,
    ) -> Result<Self> {
        let context = Confirmations { id, listener: listener.clone() };
        let client: Arc<BaseProducer<_>> = Arc::new(config.create_with_context(context)?);
        let producer = Self { id, client: Arc::downgrade(&client) };
        let poll = move || {
            let has_died = || client.client().fatal_error().is_some();
            while listener.upgrade().is_some_and(|it| !it.may_close(id, has_died())) {
                client.poll(POLL_INTERVAL);
            }
            client.purge(rdkafka::producer::PurgeConfig::default().queue().inflight());
            listener.upgrade().inspect(|listener| listener.closed(id));
        };
        thread::Builder::new()
            .name("log-produce".into())
            .spawn(poll)
            .map_err(LogError::unavailable)?;
        Ok(producer)
    }

    /// Takes the `headers`, unless it fails.
    pub fn send(
        &self,
        (topic, partition): (&str, Partition),
        number: usize,
        record: &Record,
        headers: &mut Option<OwnedHeaders>,
    ) -> Result<(), KafkaError> {
        let message = BaseRecord {
            topic,
            // A negative number would leave the choice to librdkafka.
            partition: Some(i32::try_from(partition).unwrap_or(i32::MAX)),
            key: record.key.as_deref(),
            payload: record.value.as_deref(),
            timestamp: None,
            headers: headers.take(),
            delivery_opaque: number,
        };
        let closed = KafkaError::MessageProduction(RDKafkaErrorCode::PurgeQueue);
        self.client.upgrade().ok_or(closed)?.send(message).map_err(|(error, message)| {
            *headers = message.headers;
            error
        })
    }
}

struct Confirmations {
    id: ProducerId,
    listener: Weak<dyn Listener>,
}

impl ProducerContext for Confirmations {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let (Ok(message) | Err((_, message))) = result;
        let partition = message.partition().cast_unsigned();
        let outcome = match (result, Offset::try_from(message.offset())) {
            (Err((error, _)), _) => Err(error.clone()),
            (Ok(_), Ok(offset)) => Ok(Placement { partition, offset }),
            // This happens when a batch's reply is an error, and the next one's shows that it landed.
            (Ok(_), Err(_)) => Err(KafkaError::MessageProduction(RDKafkaErrorCode::NoOffset)),
        };
        if let Some(listener) = self.listener.upgrade() {
            listener.settled(self.id, (message.topic(), partition), number, outcome);
        }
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

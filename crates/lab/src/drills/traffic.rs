//! A plain Kafka producer that publishes numbered messages to an app.

use std::time::Duration;

use anyhow::Result;
use fanwire_testkit::Stack;
use futures_util::future::try_join_all;
use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::time::{Instant, interval};

use super::APP;
use super::numbering::Layout;

/// Several, so that a cursor is more than one number.
const PARTITIONS: u32 = 4;
const MAX_IN_FLIGHT: u64 = 20_000;
const TICK: Duration = Duration::from_millis(5);

pub struct Traffic {
    stack: Stack,
    layout: Layout,
    producer: FutureProducer,
    /// Messages that Kafka has confirmed, which is the next one's number.
    pub sent: u64,
}

impl Traffic {
    pub fn new(stack: Stack, layout: Layout) -> Result<Self> {
        let producer = ClientConfig::new()
            .set("bootstrap.servers", stack.kafka.as_deref().unwrap_or_default())
            .set("enable.idempotence", "true")
            .set("linger.ms", "1")
            .create()?;
        Ok(Self { stack, layout, producer, sent: 0 })
    }

    /// The config of an edge that serves this traffic. The first to start creates the topic.
    pub fn edge_config(&self, settings: &str) -> String {
        self.stack
            .config(&format!("{settings}\n[apps.{APP}]\npublic = true\npartitions = {PARTITIONS}"))
    }

    /// Publishes as fast as Kafka takes them.
    pub async fn burst(&mut self, messages: u64) -> Result<()> {
        let (topic, end) = (self.stack.app_topic(APP), self.sent + messages);
        while self.sent < end {
            let numbers = self.sent..end.min(self.sent + MAX_IN_FLIGHT);
            let mut deliveries = Vec::new();
            for number in numbers.clone() {
                let (key, payload) = (self.layout.channel_of(number), self.layout.payload(number));
                let record = FutureRecord::to(&topic).key(&key).payload(&payload);
                deliveries.push(self.producer.send_result(record).map_err(|(error, _)| error)?);
            }
            for delivery in try_join_all(deliveries).await? {
                delivery.map_err(|(error, _)| error)?;
            }
            self.sent = numbers.end;
        }
        Ok(())
    }

    /// Publishes at a steady rate, which no edge can slow down.
    pub async fn flow(&mut self, messages: u64, per_second: u64) -> Result<()> {
        let (start, first, mut ticks) = (Instant::now(), self.sent, interval(TICK));
        while self.sent < first + messages {
            ticks.tick().await;
            let due = (start.elapsed().as_secs_f64() * per_second as f64) as u64;
            self.burst(first + due.min(messages) - self.sent).await?;
        }
        Ok(())
    }
}

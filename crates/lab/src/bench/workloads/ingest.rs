//! Draining a full quorum queue: Fanwire into two app topics, and a consumer that only acknowledges.
//!
//! Each consumer has the server's core. No archive is configured, as MongoDB would take its CPU
//! from RabbitMQ, whose pace is what Fanwire is held against.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{Kafka, Node, PATIENCE, Rabbit, Role, ServerKind, Stack, unique};
use futures_util::StreamExt;
use lapin::options::BasicAckOptions;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::bench::machine::Meter;
use crate::bench::report::{Metric, Results, Sample};
use crate::bench::rig::{Rig, Service};

/// Fanwire's default.
const PREFETCH: u16 = 2000;
/// One acknowledgement covers this many messages, which RabbitMQ takes faster than one each.
const ACK_EVERY: usize = 200;
const MESSAGE_BYTES: usize = 250;
/// One vehicle message in this many is late enough for the second app.
const LATE_EVERY: usize = 5;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// `backfill`, since the journal starts to fill before the formatters have started.
const APPS: &str = r#"
[apps.fleet]
source = "buses"
backfill = true
channel = '["vehicles", (.VP.oper // "none"), .VP.veh]'
ttl = "60s"

[apps.delays]
source = "buses"
backfill = true
when = '.VP.desi and .VP.dl and .VP.dl < -120'
channel = '["lines", .VP.desi]'
format = '{vehicle: .VP.veh, late_s: -.VP.dl}'
"#;

pub async fn ingest(rig: &mut Rig, results: &mut Results) -> Result<()> {
    let broker = rig.service(ServerKind::RabbitMq).await?;
    let rabbit = Rabbit::connect(&broker.url).await?;
    let messages: Vec<String> = (0..rig.scaled(100_000) as usize).map(vehicle_message).collect();
    let queue = Queue { broker, name: unique("bench"), messages: messages.len() };
    for _ in 0..rig.runs {
        queue.fill(&rabbit, &messages).await?;
        let [rate, cpu] = drain_by_acknowledging(rig, &queue)?;
        results.add(Metric::AckOnly, rate);
        results.add(Metric::AckOnlyCpu, cpu);
        queue.fill(&rabbit, &messages).await?;
        let [rate, cpu] = drain_by_fanwire(rig, &queue).await?;
        results.add(Metric::Ingest, rate);
        results.add(Metric::IngestCpu, cpu);
    }
    Ok(())
}

pub fn source_config(url: &str, queue: &str) -> String {
    format!("[sources.buses]\ntype = 'rabbitmq'\nurl = '{url}'\nqueue = '{queue}'\n")
}

pub fn vehicle_message(number: usize) -> String {
    let vehicle = number % 1000;
    let (line, operator) = (vehicle % 97, vehicle % 12);
    let delay_s = if number.is_multiple_of(LATE_EVERY) { -180 } else { 15 };
    let head = format!(
        concat!(
            r#"{{"VP":{{"desi":"{}","dir":"1","oper":{},"veh":{},"tsi":{},"spd":8.25,"hdg":{},"#,
            r#""lat":60.{:06},"long":24.{:06},"acc":-0.12,"dl":{},"odo":{},"drst":0,"note":""#,
        ),
        line,
        operator,
        vehicle,
        1_800_000_000 + number / 1000,
        number % 360,
        number * 7919 % 1_000_000,
        number * 6007 % 1_000_000,
        delay_s,
        number,
    );
    format!(r#"{head:.<width$}"}}}}"#, width = MESSAGE_BYTES - 3)
}

struct Queue {
    broker: Service,
    name: String,
    messages: usize,
}

impl Queue {
    /// Makes it anew, so that each consumer finds it in the same state.
    async fn fill(&self, rabbit: &Rabbit, messages: &[String]) -> Result<()> {
        rabbit.channel().queue_delete(self.name.as_str().into(), Default::default()).await?;
        rabbit.declare(&self.name, "quorum").await?;
        for window in messages.chunks(5000) {
            rabbit.publish(&self.name, window).await?;
        }
        Ok(())
    }

    /// Messages a second, and CPU seconds a message.
    fn drained_since(&self, start: Instant, meter: &Meter) -> Result<[Sample; 2]> {
        let (messages, note) = (self.messages as f64, meter.shares()?);
        let values =
            [messages / start.elapsed().as_secs_f64(), meter.spent()?.as_secs_f64() / messages];
        Ok(values.map(|value| Sample { value, note: note.clone() }))
    }
}

/// Timed from the request to consume until the last acknowledgement is sent.
fn drain_by_acknowledging(rig: &Rig, queue: &Queue) -> Result<[Sample; 2]> {
    let drain = || async {
        let rabbit = Rabbit::connect(&queue.broker.url).await?;
        let channel = rabbit.channel();
        channel.basic_qos(PREFETCH, Default::default()).await?;
        let watched = [("consumer", std::process::id()), ("RabbitMQ", queue.broker.pid)];
        let (start, meter) = (Instant::now(), Meter::start(&watched)?);
        let (name, tag) = (queue.name.as_str().into(), "".into());
        let mut deliveries =
            channel.basic_consume(name, tag, Default::default(), Default::default()).await?;
        for left in (0..queue.messages).rev() {
            let delivery = tokio::time::timeout(PATIENCE, deliveries.next()).await?;
            let delivery = delivery.context("RabbitMQ cancelled the consumer")??;
            if left.is_multiple_of(ACK_EVERY) {
                channel
                    .basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true })
                    .await?;
            }
        }
        queue.drained_since(start, &meter)
    };
    // A runtime of its own, so that all of the client's threads are on the server's core.
    let consume = || rig.cores.on_server_core(|| tokio::runtime::Runtime::new()?.block_on(drain()));
    std::thread::scope(|scope| scope.spawn(consume).join().ok()).context("the consumer panicked")?
}

/// Timed from the journal's first record until both app topics are whole.
async fn drain_by_fanwire(rig: &mut Rig, queue: &Queue) -> Result<[Sample; 2]> {
    let (stack, kafka_pid) = rig.kafka_stack().await?;
    let topics = Topics::create(&stack).await?;
    let config = stack.config(&(source_config(&queue.broker.url, &queue.name) + APPS));
    let mut node = Node::new(Role::Ingest, &config)?;
    rig.cores.on_server_core(|| node.spawn())?;
    let pid = node.pid().context("ingest is not running")?;

    topics.await_records(&stack.journal_topic("buses"), 1, &mut node)?;
    let watched = [("ingest", pid), ("RabbitMQ", queue.broker.pid), ("Kafka", kafka_pid)];
    // The first record may have landed just after the poll before.
    let (start, meter) = (Instant::now() - POLL_INTERVAL, Meter::start(&watched)?);
    for (app, due) in [("fleet", queue.messages), ("delays", queue.messages.div_ceil(LATE_EVERY))] {
        let records = topics.await_records(&stack.app_topic(app), due, &mut node)?;
        ensure!(records == due, "{app} has {records} records in place of {due}");
    }
    queue.drained_since(start, &meter)
}

struct Topics(BaseConsumer);

impl Topics {
    /// Makes them as Fanwire would, but beforehand, so that they can be watched from the start.
    async fn create(stack: &Stack) -> Result<Self> {
        let brokers = stack.kafka.as_deref().context("no Kafka")?;
        let kafka = Kafka::connect(brokers)?;
        let topics = Self(ClientConfig::new().set("bootstrap.servers", brokers).create()?);
        for name in
            [stack.journal_topic("buses"), stack.app_topic("fleet"), stack.app_topic("delays")]
        {
            kafka.create_topic(&name, 1).await?;
            fanwire_testkit::eventually(PATIENCE, async || topics.records(&name)).await?;
        }
        Ok(topics)
    }

    fn records(&self, topic: &str) -> Result<usize> {
        Ok(self.0.fetch_watermarks(topic, 0, PATIENCE)?.1.try_into()?)
    }

    fn await_records(&self, topic: &str, at_least: usize, writer: &mut Node) -> Result<usize> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let records = self.records(topic)?;
            if records >= at_least {
                return Ok(records);
            }
            writer.ensure_running()?;
            ensure!(Instant::now() < deadline, "{topic} has only {records} of {at_least} records");
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vehicle_messages_have_the_stated_size_and_share_of_delays() {
        let late = (99_000..100_000).map(vehicle_message).filter(|text| {
            assert_eq!(text.len(), MESSAGE_BYTES);
            let message: serde_json::Value = serde_json::from_str(text).unwrap();
            message["VP"]["dl"].as_i64().unwrap() < -120
        });
        assert_eq!(late.count(), 1000 / LATE_EVERY);
    }
}

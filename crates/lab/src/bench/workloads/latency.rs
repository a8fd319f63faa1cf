//! The whole path: RabbitMQ, journal, formatter, app topic, edge and socket, with the archiver on.
//!
//! Ingest and the edge share the server's core. The four servers behind them share the generator's.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{Rabbit, Role, ServerKind, unique};
use tokio::sync::mpsc;

use super::ingest::source_config;
use crate::bench::generator::{APP, Audience, Dialect, Endpoint, Generator, Load};
use crate::bench::machine::Meter;
use crate::bench::report::{Metric, Results, Sample};
use crate::bench::rig::Rig;
use crate::bench::servers::start_node;

const MAX_LAG: Duration = Duration::from_secs(10);

pub async fn latency(rig: &mut Rig, results: &mut Results) -> Result<()> {
    let broker = rig.service(ServerKind::RabbitMq).await?;
    let mongodb = rig.service(ServerKind::MongoDb).await?;
    let (mut stack, kafka_pid) = rig.kafka_stack().await?;
    stack.mongodb = Some(mongodb.url);
    stack.redis = Some(rig.service(ServerKind::Redis).await?.url);

    let (rabbit, queue) = (Rabbit::connect(&broker.url).await?, unique("bench"));
    rabbit.declare(&queue, "quorum").await?;
    let app = format!("[apps.{APP}]\nsource = 'buses'\nchannel = '.ch'\nsubscribe = ['*']");
    let config = stack.config(&(source_config(&broker.url, &queue) + &app));
    let ingest = start_node(rig, Role::Ingest, &config).await?;
    let edge = start_node(rig, Role::Edge, &config).await?;
    rabbit.await_consumer(&queue).await?;
    let watched = [
        ("ingest less jq", ingest.pid().context("ingest is not running")?),
        ("edge", edge.pid().context("the edge is not running")?),
        ("generator", std::process::id()),
        ("RabbitMQ", broker.pid),
        ("Kafka", kafka_pid),
        ("MongoDB", mongodb.pid),
    ];

    let endpoint = Endpoint { address: edge.edge_address(), dialect: Dialect::Fanwire };
    let mut generator =
        Generator::connect(endpoint, Audience { channels: 100, subscribers_each: 1 })?;
    let rate = 1000.0 * rig.scale;
    let (detour, payloads) = mpsc::channel((rate * MAX_LAG.as_secs_f64()) as usize + 1000);
    generator.publish_through(detour);
    let publisher = tokio::spawn(publish(rabbit, queue, payloads));

    // A p99 needs more messages than one window holds, and the JVM needs some to compile on.
    let load = Load { rate, window: rig.window * 3, max_lag: MAX_LAG };
    generator.run(Load { window: rig.window * 5, ..load })?;
    for _ in 0..rig.runs {
        let meter = Meter::start(&watched)?;
        let trial = generator.run(load)?;
        ensure!(!trial.was_cut_short, "delivery fell {MAX_LAG:?} behind");
        let note = format!("p50 {:.1?}; {}", trial.p50, meter.shares()?);
        results.add(Metric::Latency, Sample { value: trial.p99.as_secs_f64(), note });
    }
    drop(generator);
    publisher.await?
}

async fn publish(
    rabbit: Rabbit,
    queue: String,
    mut payloads: mpsc::Receiver<String>,
) -> Result<()> {
    while let Some(payload) = payloads.recv().await {
        // A subscriber's check says more than the confirm would.
        let _confirm = rabbit.send(&queue, payload.as_bytes(), None).await?;
    }
    Ok(())
}

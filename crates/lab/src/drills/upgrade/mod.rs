//! A fleet of an earlier release is upgraded under load, as the manual says: coordinators, then
//! edges, then ingests, one process at a time.

mod audience;

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{Coordinators, Kafka, Node, Rabbit, Role, Server, ServerKind, Stack, unique};
use futures_util::future::try_join_all;
use tokio::time::{interval, sleep};

use self::audience::{CHANNELS, Reader, check_archive, released_client};
use super::report::Report;
use super::{positive, stack_on};

/// Each is on the source of its name: a RabbitMQ queue, and a Kafka topic.
const APPS: [&str; 2] = ["queue", "topic"];
const BURST_INTERVAL: Duration = Duration::from_millis(50);
/// How long each mix of versions runs. It outlasts a takeover and a few checkpoints.
const STAGE: Duration = Duration::from_secs(8);

#[derive(Debug, clap::Args)]
pub struct Upgrade {
    /// A checkout of the earlier release, in which `cargo build --bins` has been run
    #[arg(long = "upgrade-from", value_name = "FOLDER")]
    pub from: Option<PathBuf>,
    /// Messages a second, through each of two sources
    #[arg(long = "upgrade-rate", default_value_t = 500, value_parser = positive())]
    rate: u64,
}

/// How far the traffic has got.
#[derive(Default)]
struct Traffic {
    sent: Cell<u64>,
    is_stopping: Cell<bool>,
    has_ended: Cell<bool>,
}

impl Upgrade {
    pub async fn run(&self, kafka: &Server, report: &mut Report) -> Result<()> {
        let checkout = std::path::absolute(
            self.from.as_ref().context("name the release with --upgrade-from")?,
        )?;
        report.heading(format_args!(
            "Upgrade: {} messages a second through each of two sources",
            self.rate
        ));
        let (broker, mongodb, redis) = tokio::try_join!(
            Server::start(ServerKind::RabbitMq),
            Server::start(ServerKind::MongoDb),
            Server::start(ServerKind::Redis),
        )?;
        let stack =
            Stack { mongodb: Some(mongodb.url()), redis: Some(redis.url()), ..stack_on(kafka) };
        let (rabbit, producer, input) =
            (Rabbit::connect(&broker.url()).await?, Kafka::connect(&kafka.url())?, unique("input"));
        producer.create_topic(&input, 4).await?;
        let Coordinators { replicas, config } =
            Coordinators::new(&config(&stack, &broker.url(), &input))?;
        let others = [Role::Edge, Role::Edge, Role::Ingest, Role::Ingest]
            .map(|role| Node::new(role, &config));
        let mut nodes = replicas.into_iter().map(Ok).chain(others).collect::<Result<Vec<_>>>()?;
        nodes.iter_mut().for_each(|node| node.take_program_from(&checkout.join("target/debug")));
        try_join_all(nodes.iter_mut().map(Node::restart)).await?;
        rabbit.await_consumer(&input).await?;

        let (edges, traffic) = ([2, 3].map(|at| nodes[at].ws_url()), Traffic::default());
        let mut origins = Vec::new();
        for app in APPS {
            origins.push(Reader::new(app, &edges).await?);
        }
        let read = |first_edge| origins.iter().map(move |origin| (origin.clone(), first_edge));
        let read_all = || {
            try_join_all(read(0).chain(read(1)).map(|(it, edge)| it.read(&edges, edge, &traffic)))
        };
        let in_javascript = released_client(&checkout, &edges[0], &origins[0], &traffic);
        let publish = self.publish((&rabbit, &producer), &input, &traffic);
        let (resumes, (), (), ()) =
            tokio::try_join!(read_all(), in_javascript, publish, upgrade(&mut nodes, &traffic))?;

        let (sent, resumes) = (traffic.sent.get(), resumes.into_iter().sum::<u64>());
        report.promise("resumes from a drained edge", resumes, resumes >= 4);
        report.promise(
            "the release's JavaScript client",
            format_args!("{sent} messages, each once"),
            true,
        );
        read_all().await?;
        report.promise("replays from the release's cursors", "4, each whole", true);
        for app in APPS {
            check_archive(&nodes[2], app, sent).await?;
        }
        report.promise("history and snapshots", "whole", true);
        report.all_delivered(9 * sent);
        nodes.iter_mut().try_for_each(|node| node.ensure_running())
    }

    async fn publish(
        &self,
        (rabbit, kafka): (&Rabbit, &Kafka),
        input: &str,
        traffic: &Traffic,
    ) -> Result<()> {
        let (mut ticks, burst) = (interval(BURST_INTERVAL), self.rate.div_ceil(20));
        while !traffic.is_stopping.get() {
            ticks.tick().await;
            let numbers = traffic.sent.get()..traffic.sent.get() + burst;
            traffic.sent.set(numbers.end);
            let payload = |n| format!(r#"{{"n":{n},"ch":"c{}"}}"#, n % CHANNELS);
            tokio::try_join!(
                rabbit.publish_with_ids(
                    input,
                    numbers.clone().map(|n| (payload(n), Some(n.to_string())))
                ),
                kafka.produce(input, numbers.map(|n| ((n % CHANNELS).to_string(), payload(n)))),
            )?;
        }
        traffic.has_ended.set(true);
        Ok(())
    }
}

async fn upgrade(nodes: &mut [Node], traffic: &Traffic) -> Result<()> {
    let current = Role::Edge.binary()?.with_file_name("");
    for node in nodes {
        sleep(STAGE).await;
        let status = node.stop().await?;
        ensure!(status.success(), "{} ended with {status}", node.name());
        node.take_program_from(&current);
        node.restart().await?;
    }
    sleep(STAGE).await;
    traffic.is_stopping.set(true);
    Ok(())
}

/// Has only keys that the first release knows.
fn config(stack: &Stack, broker: &str, input: &str) -> String {
    let app = |name| {
        format!(
            "[apps.{name}]\nsource = '{name}'\nchannel = '.ch'\npartitions = 2\npublic = true\n"
        )
    };
    stack.config(&format!(
        "edge.drain = '2s'
         [sources.queue]\ntype = 'rabbitmq'\nurl = '{broker}'\nqueue = '{input}'\npartition_by = '.ch'\npartitions = 2
         [sources.topic]\ntype = 'kafka'\ntopic = '{input}'\nbackfill = true
         {}",
        APPS.map(app).concat()
    ))
}

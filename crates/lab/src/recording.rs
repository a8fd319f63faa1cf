//! The pipeline check of the end-to-end tests, on real traffic.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fanwire_testkit::pipeline::{Pipeline, Traffic};
use fanwire_testkit::{Broker, Server, ServerKind, Stack, unique};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Helsinki Region Transport's vehicle positions: one {"VP":{…}} a line
    file: PathBuf,
    /// One run through each: rabbitmq, artemis or classic
    #[arg(
        long = "broker",
        value_name = "BROKER",
        value_delimiter = ',',
        default_value = "rabbitmq"
    )]
    brokers: Vec<Broker>,
    /// Fail unless the file gives the `fleet` app this much
    #[arg(long, value_name = "MESSAGES/CHANNELS")]
    fleet: Option<String>,
    /// Fail unless the file gives the `delays` app this much
    #[arg(long, value_name = "MESSAGES/CHANNELS")]
    delays: Option<String>,
}

pub async fn run(options: Options) -> Result<()> {
    let path = options.file.display();
    let text = std::fs::read_to_string(&options.file).with_context(|| format!("reading {path}"))?;
    let traffic = Traffic::parse(&text).with_context(|| format!("in {path}"))?;
    for ((app, channels), stated) in traffic.apps().into_iter().zip([options.fleet, options.delays])
    {
        let messages: usize = channels.values().map(Vec::len).sum();
        println!("{app}: {messages} messages on {} channels", channels.len());
        if let Some(stated) = stated {
            ensure!(stated == format!("{messages}/{}", channels.len()), "expected {stated}");
        }
    }

    Pipeline::embedded().await?.check(&traffic).await.context("through `fanwire run`")?;
    println!("fanwire run: delivery, history and snapshot are exact");

    let (kafka, mongodb, redis) = tokio::try_join!(
        Server::start(ServerKind::Kafka),
        Server::start(ServerKind::MongoDb),
        Server::start(ServerKind::Redis),
    )?;
    for broker in options.brokers {
        let (server, prefix) = (Server::start(broker.server()).await?, unique("recording"));
        let stack = Stack {
            kafka: Some(kafka.url()),
            mongodb: Some(mongodb.url().replace("/fanwire?", &format!("/{prefix}?"))),
            redis: Some(redis.url()),
            prefix,
        };
        let pipeline = Pipeline::behind(broker, &server.url(), stack).await?;
        pipeline.check(&traffic).await.with_context(|| format!("through {broker:?}"))?;
        println!(
            "{broker:?}, one ingest, two edges: delivery, MongoDB, Redis, history and snapshot are exact"
        );
    }
    Ok(())
}

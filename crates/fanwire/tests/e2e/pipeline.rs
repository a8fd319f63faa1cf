//! From a source to subscribers and the archive, with every server up and with some down.

use std::process::Stdio;

use anyhow::{Result, ensure};
use fanwire_testkit::pipeline::{Pipeline, Traffic};
use fanwire_testkit::{PATIENCE, Rabbit, Server, ServerKind, Stack, eventually, script, shared};
use fastrand::Rng;
use reqwest::{Method, StatusCode};
use tokio::io::AsyncWriteExt;

/// Vehicle positions with all that a parser would change or trip over: numbers that no float holds,
/// nulls, spaces, escapes, keys out of order, and lines that repeat with no id to tell them by.
fn positions(seed: u64, count: usize) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut lines: Vec<String> = Vec::new();
    while lines.len() < count {
        let vehicle = rng.u32(..150);
        let operator = ["null", "6", "18", r#""a/b""#][vehicle as usize % 4];
        let route = ["null", r#""57""#, r#""7B""#, r#""Töölö 1/2""#][rng.usize(..4)];
        let delay = if rng.u8(..10) == 0 { "null".into() } else { rng.i32(-300..100).to_string() };
        let awkward =
            ["-0.00", "60.171690", "1E+2", "123456789012345678901234567890", r#""\u00e4\/""#];
        let (speed, serial) = (awkward[rng.usize(..awkward.len())], rng.u64(..));
        let line = format!(
            r#"{{"VP":{{"veh":{vehicle},"spd":{speed}, "oper":{operator},"desi":{route},"dl":{delay},"odo":null,"a":{serial}}}}}"#
        );
        lines.extend(std::iter::repeat_n(line, if rng.u8(..50) == 0 { 2 } else { 1 }));
    }
    lines.join("\n") + "\n"
}

#[tokio::test]
async fn rabbitmq_traffic_reaches_both_edges_and_the_archive_untouched() -> Result<()> {
    let pipeline = Pipeline::separate(Stack::shared(), &shared::rabbitmq()).await?;
    pipeline.check(&Traffic::parse(&positions(1, 2000))?).await
}

#[tokio::test]
async fn http_traffic_does_the_same_in_one_process_with_no_servers() -> Result<()> {
    Pipeline::embedded().await?.check(&Traffic::parse(&positions(2, 2000))?).await
}

#[tokio::test]
async fn kafkas_console_producer_is_a_publisher() -> Result<()> {
    let pipeline = Pipeline::separate(Stack::shared(), &shared::rabbitmq()).await?;
    let mut client = pipeline.edges()[0].connect(None).await?;
    client.subscribe("fleet:vehicles/**").await?;

    let mut producer = tokio::process::Command::new(script("kafka-class"))
        .arg("org.apache.kafka.tools.ConsoleProducer")
        .args([
            "--bootstrap-server",
            &shared::kafka(),
            "--topic",
            &pipeline.stack.app_topic("fleet"),
        ])
        .args(["--reader-property", "parse.key=true"])
        .stdin(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let records = "vehicles/1/1\t{\"spd\":-0.00}\nvehicles/1/1\tnot JSON\n";
    producer.stdin.take().unwrap().write_all(records.as_bytes()).await?;
    assert!(producer.wait().await?.success());

    let received = client.messages(2).await?;
    let received: Vec<_> =
        received.iter().map(|m| format!("{}\t{}\n", m.channel, m.text())).collect();
    assert_eq!(received.concat(), records);
    Ok(())
}

#[tokio::test]
async fn delivery_goes_on_without_mongodb_and_redis_and_the_archive_catches_up() -> Result<()> {
    let (mut mongodb, mut redis) =
        tokio::try_join!(Server::start(ServerKind::MongoDb), Server::start(ServerKind::Redis))?;
    let stack = Stack { mongodb: Some(mongodb.url()), redis: Some(redis.url()), ..Stack::shared() };
    let pipeline = Pipeline::separate(stack, &shared::rabbitmq()).await?;
    let (before, during) = (positions(3, 300), positions(4, 300));
    pipeline.check(&Traffic::parse(&before)?).await?;

    mongodb.kill();
    redis.stop().await?;
    let mut audience = pipeline.audience().await?;
    pipeline.send(&Traffic::parse(&during)?).await?;
    audience.expect(&Traffic::parse(&during)?).await?;

    tokio::try_join!(mongodb.restart(), redis.restart())?;
    pipeline.expect_archive(&Traffic::parse(&(before + &during))?).await
}

#[tokio::test]
async fn with_kafka_down_nothing_is_acknowledged() -> Result<()> {
    let mut kafka = Server::start(ServerKind::Kafka).await?;
    let stack = Stack { kafka: Some(kafka.url()), mongodb: None, redis: None, ..Stack::shared() };
    let queue = stack.prefix.clone();
    let mut pipeline = Pipeline::separate(stack, &shared::rabbitmq()).await?;
    let rabbit = Rabbit::connect(&shared::rabbitmq()).await?;
    let traffic = Traffic::parse(&positions(5, 300))?;
    let mut audience = pipeline.audience().await?;

    kafka.kill();
    pipeline.send(&traffic).await?;
    // Waiting for this refusal also gives the ingest ample time to acknowledge too early.
    let publish = pipeline.ingest().api(Method::POST, "/v1/apps/fleet/channels/elsewhere");
    assert_eq!(publish.body("{}").send().await?.status(), StatusCode::SERVICE_UNAVAILABLE);

    // RabbitMQ takes back all that a dead consumer had not acknowledged.
    pipeline.ingest().kill();
    eventually(PATIENCE, async || {
        let waiting = rabbit.inspect(&queue).await?.message_count() as usize;
        ensure!(waiting == traffic.lines.len(), "{waiting} messages are back in the queue");
        Ok(())
    })
    .await?;

    tokio::try_join!(kafka.restart(), pipeline.ingest().restart())?;
    audience.expect(&traffic).await
}

//! The Python and Java examples, which know Fanwire only by its topics and queues.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fanwire_testkit::{
    Client, Kafka, Node, PATIENCE, Process, Rabbit, Role, eventually, script, shared, unique,
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::kafka_alone;

/// The start of a minute.
const EPOCH_S: u64 = 1_539_059_520;
const VEHICLES: u64 = 5;

fn in_repository(path: &str) -> String {
    script("..").join(path).display().to_string()
}

fn installed(path: &str) -> Result<PathBuf> {
    let path = PathBuf::from(in_repository(".services/examples")).join(path);
    ensure!(path.exists(), "{} is missing: run scripts/install-examples", path.display());
    Ok(path)
}

/// Each vehicle reports every 10 s. Its mean speed is 10 × vehicle + minute + 2.5.
fn reports(seconds: std::ops::Range<u64>) -> Vec<String> {
    let at = |second: u64| {
        (1..=VEHICLES).map(move |vehicle| {
            let speed = 10 * vehicle + second / 60 + second % 60 / 10;
            report(vehicle, EPOCH_S + second, json!(speed))
        })
    };
    seconds.step_by(10).flat_map(at).collect()
}

fn report(vehicle: u64, second: u64, speed: Value) -> String {
    json!({"VP": {"oper": 18, "veh": vehicle, "tsi": second, "spd": speed}}).to_string()
}

async fn expect_minute(client: &mut Client, minute: u64) -> Result<()> {
    let mut messages = client.messages(VEHICLES as usize).await?;
    messages.sort_by(|a, b| a.channel.cmp(&b.channel));
    for (vehicle, message) in (1..).zip(messages) {
        let speed = (10 * vehicle + minute) as f64 + 2.5;
        let expected = json!({"minute": EPOCH_S + 60 * minute, "speed": speed, "reports": 6});
        assert_eq!(message.channel, format!("vehicles/18/{vehicle}"));
        assert_eq!(message.text().parse::<Value>()?, expected);
    }
    Ok(())
}

/// Kills it if it is running, and waits until it has read its checkpoint.
async fn restart(copy: &mut Process) -> Result<()> {
    let lives = |copy: &Process| copy.log().matches("reading").count();
    let before = lives(copy);
    copy.spawn()?;
    eventually(PATIENCE, async || {
        ensure!(lives(copy) > before, "{}", copy.log());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn two_copies_of_a_processor_deliver_each_average_once_through_kills() -> Result<()> {
    let stack = kafka_alone();
    let apps = "sources.buses.type = 'http'\napps.speeds = { public = true, partitions = 2 }";
    let node = Node::start(Role::All, &stack.config(apps)).await?;
    let mut client = node.connect(None).await?;
    client.subscribe("speeds:**").await?;
    let (kafka, topic) = (Kafka::connect(&shared::kafka())?, stack.app_topic("speeds"));
    let arguments = [
        in_repository("examples/processor/average_speed.py"),
        shared::kafka(),
        stack.journal_topic("buses"),
        topic.clone(),
    ];
    let python = installed("python/bin/python")?;
    let copy = |name| Process::new(name, &python, arguments.clone());
    let (mut first, mut second) = (copy("first")?, copy("second")?);
    tokio::try_join!(restart(&mut first), restart(&mut second))?;

    // A repeat, a report without a speed, one from the far future, and no report at all.
    let mut lines = reports(0..90);
    let noise = [report(1, EPOCH_S + 1, json!(null)), report(1, 1 << 40, json!(1)), "[]".into()];
    let repeat = lines[0].clone();
    lines.splice(7..7, noise.into_iter().chain([repeat]));
    node.feed("buses", &lines).await?;
    expect_minute(&mut client, 0).await?;
    eventually(PATIENCE, async || {
        ensure!(kafka.length(&topic).await? == 2 * VEHICLES, "both copies write");
        Ok(())
    })
    .await?;

    first.kill();
    node.feed("buses", &reports(90..150)).await?;
    expect_minute(&mut client, 1).await?;

    // With both dead in the middle of a minute, its first half has to be read again. The report
    // for a minute that is closed must not open it once more.
    second.kill();
    node.feed("buses", &[report(1, EPOCH_S + 61, json!(99))]).await?;
    node.feed("buses", &reports(150..200)).await?;
    restart(&mut first).await?;
    expect_minute(&mut client, 2).await?;

    tokio::try_join!(restart(&mut first), restart(&mut second))?;
    node.feed("buses", &reports(200..260)).await?;
    expect_minute(&mut client, 3).await
}

async fn run_snippet(file: &str, arguments: &[&str]) -> Result<()> {
    let mut command = Command::new("java");
    if file.ends_with(".py") {
        command = Command::new(installed("python/bin/python")?);
    } else {
        command.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
        command.arg(installed("java")?.join("*"));
    }
    command.arg(in_repository(&format!("examples/publishers/{file}"))).args(arguments);
    let output = tokio::time::timeout(PATIENCE, command.kill_on_drop(true).output()).await??;
    ensure!(output.status.success(), "{file}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

#[tokio::test]
async fn the_publisher_snippets_deliver_once_whichever_language_repeats_a_message() -> Result<()> {
    let (stack, url, queue) = (kafka_alone(), shared::rabbitmq(), unique("raw"));
    let apps = format!(
        "sources.raw = {{ type = 'rabbitmq', url = '{url}', queue = '{queue}' }}
         apps.raw = {{ source = 'raw', channel = '\"all\"', public = true }}
         apps.shop = {{ public = true, partitions = 7 }}"
    );
    let node = Node::start(Role::All, &stack.config(&apps)).await?;
    let (mut shop, mut raw) = (node.connect(None).await?, node.connect(None).await?);
    shop.subscribe("shop:**").await?;
    raw.subscribe("raw:**").await?;
    let rabbit = Rabbit::connect(&url).await?;
    rabbit.await_consumer(&queue).await?;

    let (brokers, topic) = (shared::kafka(), stack.app_topic("shop"));
    for file in ["KafkaPublish.java", "kafka_publish.py"] {
        run_snippet(file, &[&brokers, &topic, "orders/7", "1", "paid"]).await?;
    }
    let last = node.publish("shop", "orders/7", "2").await?;
    assert_eq!(last.offset, 2, "all three chose one partition");

    for file in ["RabbitPublish.java", "rabbitmq_publish.py"] {
        run_snippet(file, &[&url, &queue, "1", "report"]).await?;
        let error = run_snippet(file, &[&url, &unique("nowhere"), "1", "lost"]).await.unwrap_err();
        assert!(
            ["no queue", "Unroutable"].iter().any(|it| error.to_string().contains(it)),
            "{error}"
        );
    }
    rabbit.publish(&queue, &["2"]).await?;

    for client in [&mut shop, &mut raw] {
        let messages = client.messages(2).await?;
        assert_eq!([messages[0].text(), messages[1].text()], ["1", "2"]);
    }
    assert_eq!(Kafka::connect(&brokers)?.length(&stack.journal_topic("raw")).await?, 3);
    Ok(())
}

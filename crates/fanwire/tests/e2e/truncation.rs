//! A log that loses its end and writes those offsets again, or is deleted while no one looks.

use std::fs;

use anyhow::{Result, ensure};
use fanwire_testkit::{
    Archive, Client, Cursor, Kafka, KafkaCluster, Node, PATIENCE, Placement, Role, Stack,
    eventually, shared, unique,
};
use serde_json::json;

use crate::kafka_alone;
use crate::views::{assert_snapshot, brief, frames_until};

const FORMATTED: &str = r#"
    sources.raw = { type = "http" }
    apps.all = { source = "raw", channel = '"c"', public = true }
"#;

async fn subscribe(node: &Node, to: &str, cursor: Option<&Cursor>) -> Result<(Client, u64)> {
    let mut client = node.connect(None).await?;
    let sub = client.subscribe_with(to, json!({"cursor": cursor})).await?;
    Ok((client, sub))
}

/// One record a batch, so that the partition can be cut between any two.
async fn produce(kafka: &Kafka, topic: &str, lines: &[&str]) -> Result<()> {
    for line in lines {
        kafka.produce(topic, line.split_once('=')).await?;
    }
    Ok(())
}

async fn feed(node: &Node, messages: &[&str]) -> Result<()> {
    for message in messages {
        eventually(PATIENCE, async || {
            let request = node.api(reqwest::Method::POST, "/v1/sources/raw");
            let request = request.header("idempotency-key", *message).body(message.to_string());
            Ok(request.send().await?.error_for_status().map(drop)?)
        })
        .await?;
    }
    Ok(())
}

fn at(offset: u64) -> Placement {
    Placement { partition: 0, offset }
}

async fn an_own_topic(cluster: &mut KafkaCluster) -> Result<()> {
    const ALL: &str = "theirs:**";
    let stack = Stack { kafka: Some(cluster.brokers()), ..Stack::shared() };
    let (kafka, topic) = (Kafka::connect(&cluster.brokers())?, "theirs");
    kafka.create_topic(topic, 1).await?;
    let config = stack.config("apps.theirs = { topic = 'theirs', public = true }");
    let node = Node::start(Role::All, &config).await?;
    let (mut live, sub) = subscribe(&node, ALL, None).await?;

    // A new leader that has lost nothing is no gap, live or on a resume.
    produce(&kafka, topic, &["a=kept"]).await?;
    frames_until(&mut live, "a=kept").await?;
    let early = live.cursor(sub).cloned();
    cluster.nodes[0].restart().await?;
    produce(&kafka, topic, &["b=kept", "a=lost", "c=lost"]).await?;
    assert_eq!(frames_until(&mut live, "c=lost").await?, ["b=kept", "a=lost", "c=lost"]);
    let late = live.cursor(sub).cloned();
    for cursor in [&early, &late] {
        let (mut resumed, _) = subscribe(&node, ALL, cursor.as_ref()).await?;
        assert_eq!(resumed.until_live().await?.len(), if *cursor == early { 3 } else { 0 });
    }
    let archive = Archive::connect(&shared::mongodb(&stack.prefix)).await?;
    let is_archived = async |end| {
        ensure!(archive.checkpointed("app:theirs").await? == end);
        Ok(())
    };
    eventually(PATIENCE, async || is_archived(4).await).await?;
    assert_snapshot(&node, ALL, &["a=lost", "b=kept", "c=lost"]).await?;
    assert_snapshot(&node, "theirs:a", &["a=lost"]).await?;

    // By the time that Fanwire looks again, the partition is longer than it was.
    node.freeze()?;
    cluster.truncate(topic, at(2)).await?;
    let kafka = Kafka::connect(&cluster.brokers())?;
    produce(&kafka, topic, &["d=1", "d=2", "d=3"]).await?;
    node.thaw()?;

    let rewritten = ["gap truncated", "d=1", "d=2", "d=3"];
    assert_eq!(frames_until(&mut live, "d=3").await?, rewritten);
    let cold = Node::start(Role::Edge, &config).await?;
    for edge in [&node, &cold] {
        let (mut resumed, _) = subscribe(edge, ALL, late.as_ref()).await?;
        assert_eq!(frames_until(&mut resumed, "d=3").await?, rewritten);
        let (mut resumed, _) = subscribe(edge, ALL, early.as_ref()).await?;
        assert_eq!(frames_until(&mut resumed, "d=3").await?, ["b=kept", "d=1", "d=2", "d=3"]);

        assert_snapshot(edge, ALL, &["a=kept", "b=kept", "d=3"]).await?;
        assert_snapshot(edge, "theirs:a", &["a=kept"]).await?;
        let history = eventually(PATIENCE, async || edge.history(ALL, None).await).await?;
        assert_eq!(brief(history), ["d=3", "d=2", "d=1", "b=kept", "a=kept"]);
    }
    eventually(PATIENCE, async || is_archived(5).await).await
}

async fn a_journal_and_then_its_app(cluster: &mut KafkaCluster) -> Result<()> {
    let stack = Stack { kafka: Some(cluster.brokers()), ..kafka_alone() };
    let config = stack.config(FORMATTED);
    let mut ingest = Node::start(Role::Ingest, &config).await?;
    let edge = Node::start(Role::Edge, &config).await?;
    let (mut live, _) = subscribe(&edge, "all:c", None).await?;
    feed(&ingest, &["1", "2", "3"]).await?;
    frames_until(&mut live, "c=3").await?;

    ingest.kill();
    let journal = stack.journal_topic("raw");
    cluster.truncate(&journal, at(1)).await?;
    let kafka = Kafka::connect(&cluster.brokers())?;
    produce(&kafka, &journal, &["=4", "=5", "=6"]).await?;
    ingest.restart().await?;
    let mut frames = frames_until(&mut live, "c=6").await?;
    // A formatter that died before its checkpoint gives that much again, after the gap.
    frames.retain(|frame| frame != "c=1");
    assert_eq!(frames, ["gap skipped", "c=4", "c=5", "c=6"]);

    // One at a time, so that the partition can be cut between them.
    for number in ["7", "8"] {
        feed(&ingest, &[number]).await?;
        frames_until(&mut live, &format!("c={number}")).await?;
    }
    // What is lost from past the checkpoint is simply written again, with no mark.
    let group = format!("{}.formatted.all", stack.prefix);
    eventually(PATIENCE, async || {
        ensure!(kafka.committed(&group, &journal).await? == Some(kafka.length(&journal).await?));
        Ok(())
    })
    .await?;
    let topic = stack.app_topic("all");
    let end = kafka.length(&topic).await?;
    cluster.truncate(&topic, at(end - 1)).await?;
    assert_eq!(frames_until(&mut live, "c=8").await?, ["gap truncated", "gap skipped", "c=8"]);
    Ok(())
}

/// Another writer's records lie between the outputs, and later fill the offsets that were lost.
async fn an_app_while_its_ingest_is_down(cluster: &mut KafkaCluster) -> Result<()> {
    let stack = Stack { kafka: Some(cluster.brokers()), ..kafka_alone() };
    let (config, topic) = (stack.config(FORMATTED), stack.app_topic("all"));
    let mut ingest = Node::start(Role::Ingest, &config).await?;
    let edge = Node::start(Role::Edge, &config).await?;
    let (mut live, sub) = subscribe(&edge, "all:c", None).await?;
    feed(&ingest, &["1"]).await?;
    frames_until(&mut live, "c=1").await?;
    let before = live.cursor(sub).cloned();
    produce(&Kafka::connect(&cluster.brokers())?, &topic, &["other=1"]).await?;
    feed(&ingest, &["2"]).await?;
    frames_until(&mut live, "c=2").await?;

    ingest.stop().await?;
    cluster.truncate(&topic, at(2)).await?;
    produce(&Kafka::connect(&cluster.brokers())?, &topic, &["other=2", "other=3"]).await?;
    ingest.restart().await?;
    feed(&ingest, &["3"]).await?;
    let (mut resumed, _) = subscribe(&edge, "all:c", before.as_ref()).await?;
    assert_eq!(frames_until(&mut resumed, "c=3").await?, ["gap skipped", "c=2", "c=3"]);

    // A new leader that has lost nothing is no gap.
    cluster.nodes[0].restart().await?;
    feed(&ingest, &["4"]).await?;
    assert_eq!(frames_until(&mut resumed, "c=4").await?, ["c=4"]);
    ingest.stop().await?;
    ingest.restart().await?;
    feed(&ingest, &["5"]).await?;
    assert_eq!(frames_until(&mut resumed, "c=5").await?, ["c=5"]);
    Ok(())
}

async fn a_sources_topic(cluster: &mut KafkaCluster) -> Result<()> {
    let (brokers, topic) = (cluster.brokers(), "orders");
    let kafka = Kafka::connect(&brokers)?;
    kafka.create_topic(topic, 1).await?;
    let source =
        format!("type = 'kafka', brokers = '{brokers}', topic = '{topic}', backfill = true");
    let config = Stack::embedded().config(&FORMATTED.replace(r#"type = "http""#, &source));
    let mut node = Node::start(Role::All, &config).await?;
    let (mut live, sub) = subscribe(&node, "all:c", None).await?;
    produce(&kafka, topic, &["=1", "=2"]).await?;
    frames_until(&mut live, "c=2").await?;
    let cursor = live.cursor(sub).cloned();
    drop(live);
    node.stop().await?;

    cluster.truncate(topic, at(1)).await?;
    produce(&Kafka::connect(&brokers)?, topic, &["=3", "=4"]).await?;
    node.restart().await?;
    let (mut resumed, _) = subscribe(&node, "all:c", cursor.as_ref()).await?;
    assert_eq!(frames_until(&mut resumed, "c=4").await?, ["gap skipped", "c=3", "c=4"]);
    Ok(())
}

#[tokio::test]
async fn a_truncated_partition_gives_a_gap_and_then_what_took_its_offsets() -> Result<()> {
    let mut cluster = KafkaCluster::start(1).await?;
    an_own_topic(&mut cluster).await?;
    a_sources_topic(&mut cluster).await?;
    an_app_while_its_ingest_is_down(&mut cluster).await?;
    a_journal_and_then_its_app(&mut cluster).await
}

/// Copies a stopped node's `data_dir`, or the second time puts that copy back.
fn back_up_or_restore(node: &Node) -> Result<()> {
    let (data, backup) = (node.dir().join("data"), node.dir().join("backup"));
    if backup.exists() {
        fs::remove_dir_all(&data)?;
        return Ok(fs::rename(&backup, &data)?);
    }
    fs::create_dir(&backup)?;
    for file in fs::read_dir(&data)?.collect::<Result<Vec<_>, _>>()? {
        fs::copy(file.path(), backup.join(file.file_name()))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_kafka_source_goes_back_with_a_restored_data_dir() -> Result<()> {
    let (kafka, topic) = (Kafka::connect(&shared::kafka())?, unique("theirs"));
    kafka.create_topic(&topic, 1).await?;
    let source =
        format!("'kafka', brokers = '{}', topic = '{topic}', backfill = true", shared::kafka());
    let config = Stack::embedded().config(&FORMATTED.replace(r#""http""#, &source));
    let mut node = Node::start(Role::All, &config).await?;
    let mut cursors = Vec::new();
    for message in ["c=1", "c=2"] {
        let (mut live, sub) = subscribe(&node, "all:c", cursors.last()).await?;
        produce(&kafka, &topic, &[message]).await?;
        frames_until(&mut live, message).await?;
        cursors.extend(live.cursor(sub).cloned());
        drop(live);
        node.stop().await?;
        back_up_or_restore(&node)?;
        node.restart().await?;
    }
    let (mut before, _) = subscribe(&node, "all:c", cursors.first()).await?;
    produce(&kafka, &topic, &["c=3"]).await?;
    assert_eq!(frames_until(&mut before, "c=3").await?, ["c=2", "c=3"]);
    Ok(())
}

#[tokio::test]
async fn a_restored_data_dir_gives_a_gap_to_cursors_from_after_the_backup() -> Result<()> {
    let mut node = Node::start(Role::All, &Stack::embedded().config(FORMATTED)).await?;
    let mut cursors = Vec::new();
    for message in ["1", "2"] {
        let (mut live, sub) = subscribe(&node, "all:c", cursors.last()).await?;
        feed(&node, &[message]).await?;
        assert_eq!(frames_until(&mut live, &format!("c={message}")).await?.len(), 1);
        cursors.extend(live.cursor(sub).cloned());
        drop(live);
        node.stop().await?;
        back_up_or_restore(&node)?;
        node.restart().await?;
    }
    let (mut before, _) = subscribe(&node, "all:c", cursors.first()).await?;
    feed(&node, &["3", "4"]).await?;
    assert_eq!(frames_until(&mut before, "c=4").await?, ["c=3", "c=4"]);
    let (mut after, _) = subscribe(&node, "all:c", cursors.last()).await?;
    assert_eq!(frames_until(&mut after, "c=4").await?, ["gap truncated", "c=3", "c=4"]);
    Ok(())
}

#[tokio::test]
async fn a_journal_that_is_deleted_while_every_ingest_is_down_gives_a_gap() -> Result<()> {
    let stack = kafka_alone();
    let (config, journal) = (stack.config(FORMATTED), stack.journal_topic("raw"));
    let mut ingest = Node::start(Role::Ingest, &config).await?;
    let edge = Node::start(Role::Edge, &config).await?;
    let (mut live, _) = subscribe(&edge, "all:c", None).await?;
    ingest.stop().await?;

    let kafka = Kafka::connect(&shared::kafka())?;
    produce(&kafka, &journal, &["=1"]).await?;
    kafka.delete_topic(&journal).await?;
    eventually(PATIENCE, async || kafka.create_topic(&journal, 1).await).await?;
    produce(&Kafka::connect(&shared::kafka())?, &journal, &["=2"]).await?;
    ingest.restart().await?;
    feed(&ingest, &["3"]).await?;
    assert_eq!(frames_until(&mut live, "c=3").await?, ["gap skipped", "c=2", "c=3"]);

    ingest.stop().await?;
    ingest.restart().await?;
    feed(&ingest, &["4"]).await?;
    assert_eq!(frames_until(&mut live, "c=4").await?, ["c=4"]);
    Ok(())
}

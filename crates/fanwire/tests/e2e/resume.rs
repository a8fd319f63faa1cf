//! Cursors, gaps and slow clients, on real Kafka.

use std::ops::Range;

use anyhow::Result;
use fanwire_testkit::{
    Client, Kafka, Message, Node, PATIENCE, Placement, Role, Stack, eventually, shared,
};
use serde_json::{Value, json};

struct Fleet {
    config: String,
    topic: String,
    kafka: Kafka,
}

impl Fleet {
    fn new(settings: &str) -> Result<Self> {
        let stack = Stack { mongodb: None, redis: None, ..Stack::shared() };
        Ok(Self {
            config: stack.config(&format!("{settings}\napps.news.public = true")),
            topic: stack.app_topic("news"),
            kafka: Kafka::connect(&shared::kafka())?,
        })
    }

    async fn edge(&self) -> Result<Node> {
        Node::start(Role::Edge, &self.config).await
    }

    /// Publishes each number on channel `n/<number % 10>`, padded to `bytes`.
    async fn publish(&self, numbers: Range<usize>, bytes: usize) -> Result<()> {
        let records = numbers.map(|n| (format!("n/{}", n % 10), format!("#{n:0bytes$}")));
        self.kafka.produce(&self.topic, records).await.map(drop)
    }
}

fn numbers(messages: Vec<Message>) -> Vec<usize> {
    messages.iter().map(|message| message.text()[1..].parse().unwrap()).collect()
}

fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers
}

async fn resume(edge: &Node, to: &str, options: Value) -> Result<Client> {
    let mut client = edge.connect(None).await?;
    client.subscribe_with(to, options).await?;
    Ok(client)
}

async fn cursor_now(edge: &Node) -> Result<Value> {
    let request = json!({"op": "subscribe", "to": "news:**"});
    Ok(edge.connect(None).await?.request(request).await?["cursor"].take())
}

#[tokio::test]
async fn a_cursor_resumes_from_memory_and_on_a_new_edge_from_the_log() -> Result<()> {
    let fleet = Fleet::new("apps.news.partitions = 3")?;
    let first = fleet.edge().await?;
    let cursor = cursor_now(&first).await?;
    fleet.publish(0..20_000, 100).await?;

    let second = fleet.edge().await?;
    let mut clients = Vec::new();
    for edge in [&first, &second] {
        clients.push(resume(edge, "news:n/3", json!({"cursor": cursor})).await?);
        let mut all = resume(edge, "news:n/*", json!({"cursor": cursor})).await?;
        assert_eq!(sorted(numbers(all.messages(20_000).await?)), Vec::from_iter(0..20_000));
    }
    fleet.publish(20_000..20_100, 100).await?;
    for mut client in clients {
        assert_eq!(numbers(client.messages(2010).await?), Vec::from_iter((3..20_100).step_by(10)));
    }
    Ok(())
}

#[tokio::test]
async fn a_cursor_that_cannot_be_honoured_gets_a_gap_with_its_reason() -> Result<()> {
    let fleet = Fleet::new("")?;
    let cursor = cursor_now(&fleet.edge().await?).await?;
    fleet.publish(0..10, 1).await?;
    fleet.kafka.trim(&fleet.topic, Placement { partition: 0, offset: 6 }).await?;
    let edge = fleet.edge().await?;

    let mut client = resume(&edge, "news:**", json!({"cursor": cursor})).await?;
    assert_eq!(client.expect("gap").await?["reason"], "expired");
    assert_eq!(numbers(client.until_live().await?), [6, 7, 8, 9]);

    let beyond = json!({"epoch": cursor["epoch"], "next": {"0": 11}});
    let mut client = resume(&edge, "news:**", json!({"cursor": beyond})).await?;
    let gap = client.expect("gap").await?;
    assert_eq!((&gap["reason"], &gap["cursor"]["next"]), (&json!("ahead"), &json!({"0": 10})));
    client.expect("live").await?;

    // The new topic grows past the old cursor, so offsets alone could not tell them apart.
    edge.freeze()?;
    fleet.kafka.delete_topic(&fleet.topic).await?;
    eventually(PATIENCE, async || fleet.kafka.create_topic(&fleet.topic, 1).await).await?;
    Fleet { kafka: Kafka::connect(&shared::kafka())?, ..fleet }.publish(100..120, 1).await?;
    edge.thaw()?;
    assert_eq!(client.expect("gap").await?["reason"], "recreated");
    assert_eq!(numbers(client.messages(20).await?), Vec::from_iter(100..120));
    let mut client = resume(&edge, "news:**", json!({"cursor": cursor})).await?;
    assert_eq!(client.expect("gap").await?["reason"], "recreated");
    assert_eq!(numbers(client.until_live().await?), Vec::from_iter(100..120));
    Ok(())
}

#[tokio::test]
async fn added_partitions_lose_nothing_live_or_on_resume() -> Result<()> {
    let mut fleet = Fleet::new("")?;
    let edge = fleet.edge().await?;
    let cursor = cursor_now(&edge).await?;
    let live = resume(&edge, "news:**", json!({})).await?;

    fleet.kafka.grow_topic(&fleet.topic, 4).await?;
    let mut published = 0;
    eventually(PATIENCE, async || {
        fleet.kafka = Kafka::connect(&shared::kafka())?;
        fleet.publish(published..published + 10, 1).await?;
        published += 10;
        let records = fleet.kafka.records(&fleet.topic).await?;
        anyhow::ensure!(records.iter().any(|record| record.placement.partition > 0));
        Ok(())
    })
    .await?;
    for mut client in [live, resume(&edge, "news:**", json!({"cursor": cursor})).await?] {
        assert_eq!(
            sorted(numbers(client.messages(published).await?)),
            Vec::from_iter(0..published)
        );
    }
    Ok(())
}

#[tokio::test]
async fn pings_advance_a_quiet_cursor() -> Result<()> {
    let fleet = Fleet::new("edge.heartbeat = \"1s\"")?;
    let edge = fleet.edge().await?;
    let mut client = edge.connect(None).await?;
    let sub = client.subscribe("news:quiet").await?;
    fleet.publish(0..50, 1).await?;
    eventually(PATIENCE, async || {
        client.recv().await?;
        anyhow::ensure!(client.cursor(sub).unwrap().next[&0] == 50);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_stalled_client_outlasts_heartbeats_and_the_tail_and_then_gets_everything() -> Result<()>
{
    let fleet = Fleet::new("edge.heartbeat = \"2s\"\nedge.tail_size = \"1MiB\"")?;
    let edge = fleet.edge().await?;
    let mut stalled = resume(&edge, "news:**", json!({})).await?;
    let mut latest = resume(&edge, "news:**", json!({"mode": "latest"})).await?;
    let mut healthy = resume(&edge, "news:**", json!({})).await?;

    let (published, received) =
        tokio::join!(fleet.publish(0..10_000, 2000), healthy.messages(10_000));
    published?;
    assert_eq!(numbers(received?), Vec::from_iter(0..10_000));
    // More pings than a dead peer is allowed.
    for _ in 0..5 {
        healthy.recv().await?;
    }

    let mut conflated = Vec::new();
    while conflated.last() != Some(&9999) {
        conflated.extend(numbers(latest.messages(1).await?));
    }
    assert!(conflated.is_sorted() && conflated.len() < 5000, "{} messages", conflated.len());
    assert!(conflated.ends_with(&Vec::from_iter(9990..10_000)));
    assert_eq!(numbers(stalled.messages(10_000).await?), Vec::from_iter(0..10_000));
    Ok(())
}

#[tokio::test]
async fn credit_paces_delivery_and_max_lag_trades_a_backlog_for_a_gap() -> Result<()> {
    let fleet = Fleet::new("")?;
    let edge = fleet.edge().await?;
    let mut witness = resume(&edge, "news:**", json!({})).await?;
    let mut paced = edge.connect(None).await?;
    let sub = paced.subscribe_with("news:**", json!({"credit": 3})).await?;
    let cursor = json!(paced.cursor(sub));
    fleet.publish(0..100, 1).await?;
    witness.messages(100).await?;

    assert_eq!(numbers(paced.messages(3).await?), [0, 1, 2]);
    // Anything sent beyond the credit would come before this answer.
    paced.send(json!({"op": "credit", "ref": 0, "sub": sub, "n": 97})).await?;
    paced.expect("ok").await?;
    assert_eq!(numbers(paced.messages(97).await?), Vec::from_iter(3..100));

    let mut hasty = resume(&edge, "news:**", json!({"cursor": cursor, "max_lag": 0})).await?;
    assert_eq!(hasty.expect("gap").await?["reason"], "lagged");
    hasty.expect("live").await?;
    Ok(())
}

//! Where formatters begin, and how they take over and go on.

use anyhow::{Result, ensure};
use fanwire_testkit::{
    Client, Frame, Message, Node, PATIENCE, Placement, Role, Stack, eventually, shared,
};
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{
    PASS_THROUGH, admin, expect, expect_by_channel, kafka, kafka_alone, numbered, subscriber,
};

async fn ingest_and_edge(config: &str) -> Result<(Node, Node)> {
    tokio::try_join!(Node::start(Role::Ingest, config), Node::start(Role::Edge, config))
}

/// Journals messages as another replica's source would.
async fn journal(stack: &Stack, payloads: &[String]) -> Result<()> {
    let records = payloads.iter().map(|payload| ("", payload));
    kafka()?.produce(&stack.journal_topic("raw"), records).await.map(drop)
}

/// For channels that move to another partition, and so have no order.
async fn expect_in_any_order(client: &mut Client, mut payloads: Vec<String>) -> Result<()> {
    let mut received: Vec<_> =
        client.messages(payloads.len()).await?.iter().map(Message::text).collect();
    received.sort();
    payloads.sort();
    assert_eq!(received, payloads);
    Ok(())
}

#[tokio::test]
async fn a_new_app_starts_from_now_unless_it_backfills() -> Result<()> {
    let stack = kafka_alone();
    let mut ingest = Node::start(Role::Ingest, &stack.config(PASS_THROUGH)).await?;
    ingest.feed("raw", &numbered(0..10)).await?;
    assert!(ingest.stop().await?.success());

    let app = |name, backfill| {
        format!(
            "[apps.{name}]\nsource = 'raw'\nchannel = '.ch'\npublic = true\nbackfill = {backfill}\n"
        )
    };
    let config = stack.config(&(PASS_THROUGH.to_owned() + &app("new", false) + &app("old", true)));
    let edge = Node::start(Role::Edge, &config).await?;
    let (mut new, mut old) =
        (subscriber(&edge, "new:**").await?, subscriber(&edge, "old:**").await?);
    ingest.configure(&config)?;
    ingest.restart().await?;
    ingest.feed("raw", &numbered(10..20)).await?;
    expect(&mut new, &numbered(10..20)).await?;
    expect(&mut old, &numbered(0..20)).await
}

#[tokio::test]
async fn a_clean_stop_hands_over_without_waiting_for_the_session_to_end() -> Result<()> {
    let endless_session = "kafka.properties.session.timeout.ms = '290000'";
    let config = kafka_alone().config(&format!("{endless_session}\n{PASS_THROUGH}"));
    let (mut ingest, edge) = ingest_and_edge(&config).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    ingest.feed("raw", &numbered(0..3)).await?;
    expect(&mut client, &numbered(0..3)).await?;

    assert!(ingest.stop().await?.success());
    ingest.restart().await?;
    ingest.feed("raw", &numbered(3..6)).await?;
    expect(&mut client, &numbered(3..6)).await
}

/// The predecessor is frozen in mid-stream, and thaws after its successor and a foreign producer
/// have both written. An edge that was reading all along and a new one must agree.
#[tokio::test]
async fn a_frozen_formatter_is_replaced_and_repeats_nothing_when_it_thaws() -> Result<()> {
    let stack = kafka_alone();
    let config = stack.config(PASS_THROUGH);
    let (first, edge) = ingest_and_edge(&config).await?;
    let mut warm = subscriber(&edge, "all:*").await?;
    let messages = numbered(0..6000);
    journal(&stack, &messages[..5000]).await?;
    expect(&mut warm, &messages[..1]).await?;
    first.freeze()?;

    let mut second = Node::start(Role::Ingest, &config).await?;
    second.feed("raw", &messages[5000..5500]).await?;
    expect(&mut warm, &messages[1..5500]).await?;
    let foreign = (0..10_000).map(|_| ("foreign/noise", "0"));
    kafka()?.produce(&stack.app_topic("all"), foreign).await?;
    second.publish("all", "c0", "mark").await?;
    expect(&mut warm, &["mark"]).await?;
    let cold_edge = Node::start(Role::Edge, &config).await?;
    let mut cold = subscriber(&cold_edge, "all:*").await?;

    first.thaw()?;
    second.feed("raw", &messages[5500..5750]).await?;
    second.kill();
    first.feed("raw", &messages[5750..]).await?;
    expect(&mut warm, &messages[5500..]).await?;
    expect(&mut cold, &messages[5500..]).await
}

#[tokio::test]
async fn partitions_added_to_either_topic_lose_and_repeat_nothing() -> Result<()> {
    let (stack, kafka) = (kafka_alone(), kafka()?);
    let (mut ingest, edge) = ingest_and_edge(&stack.config(PASS_THROUGH)).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    ingest.feed("raw", &numbered(0..500)).await?;
    expect(&mut client, &numbered(0..500)).await?;
    ingest.kill();

    kafka.grow_topic(&stack.app_topic("all"), 3).await?;
    kafka.grow_topic(&stack.journal_topic("raw"), 2).await?;
    let keyed = numbered(500..1000).into_iter().enumerate();
    let keyed = keyed.map(|(index, payload)| ((index % 7).to_string(), payload));
    let placements = kafka.produce(&stack.journal_topic("raw"), keyed).await?;
    assert!(placements.iter().any(|placement| placement.partition == 1));
    ingest.restart().await?;
    expect_in_any_order(&mut client, numbered(500..1000)).await?;

    // The formatter spreads over the new partitions once its replay is over.
    let mut next = 1000;
    eventually(PATIENCE, async || {
        let messages = numbered(next..next + 7);
        next += 7;
        ingest.feed("raw", &messages).await?;
        let records = kafka.records(&stack.app_topic("all")).await?;
        let is_recent = |value: &[u8]| numbered(1000..next).iter().any(|m| m.as_bytes() == value);
        let mut spread = records.iter().filter(|record| record.placement.partition > 0);
        ensure!(spread.any(|record| record.value.as_deref().is_some_and(is_recent)));
        Ok(())
    })
    .await?;
    expect_in_any_order(&mut client, numbered(1000..next)).await
}

#[tokio::test]
async fn an_app_that_lost_its_checkpoint_resumes_from_its_stamps() -> Result<()> {
    let stack = kafka_alone();
    let (mut ingest, edge) =
        ingest_and_edge(&stack.config(&format!("{PASS_THROUGH}partitions = 3"))).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    ingest.feed("raw", &numbered(0..100)).await?;
    expect_by_channel(&mut client, numbered(0..100)).await?;
    ingest.stop().await?;

    let group = format!("{}.formatted.all", stack.prefix);
    let deleted = admin()?.delete_groups(&[&group], &AdminOptions::new()).await?;
    assert!(deleted[0].is_ok(), "{deleted:?}");
    journal(&stack, &numbered(100..200)).await?;
    ingest.restart().await?;
    expect_by_channel(&mut client, numbered(100..200)).await
}

#[tokio::test]
async fn a_journal_that_expired_or_was_recreated_gives_subscribers_a_gap() -> Result<()> {
    let (stack, kafka) = (kafka_alone(), kafka()?);
    let topic = stack.journal_topic("raw");
    let (mut ingest, edge) = ingest_and_edge(&stack.config(PASS_THROUGH)).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    ingest.stop().await?;
    journal(&stack, &numbered(0..20)).await?;
    kafka.trim(&topic, Placement { partition: 0, offset: 15 }).await?;
    ingest.restart().await?;
    assert_eq!(client.expect("gap").await?["reason"], "skipped");
    expect(&mut client, &numbered(15..20)).await?;

    // Ingest creates it again. Its offsets restart below the stamps in the app's topic.
    kafka.delete_topic(&topic).await?;
    assert_eq!(client.expect("gap").await?["reason"], "skipped");
    journal(&stack, &numbered(20..25)).await?;
    for payload in numbered(20..25) {
        let message = loop {
            // A formatter that is cut off between its mark and its checkpoint marks again.
            if let Frame::Message(message) = client.next().await? {
                break message;
            }
        };
        assert_eq!(message.text(), payload);
    }
    Ok(())
}

#[tokio::test]
async fn an_app_whose_topic_is_missing_holds_up_no_one_and_catches_up() -> Result<()> {
    let (stack, kafka) = (kafka_alone(), kafka()?);
    let topic = format!("{}.theirs", stack.prefix);
    let late =
        format!("{PASS_THROUGH}[apps.late]\nsource = 'raw'\nchannel = '.ch'\ntopic = '{topic}'");
    let mut ingest = Node::new(Role::Ingest, &stack.config(&late))?;
    ingest.spawn()?;
    let edge = Node::start(Role::Edge, &stack.config(PASS_THROUGH)).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    eventually(PATIENCE, async || ingest.feed("raw", &numbered(0..10)).await).await?;
    expect(&mut client, &numbered(0..10)).await?;
    ingest.ready().await?;

    kafka.create_topic(&topic, 1).await?;
    eventually(PATIENCE, async || {
        ensure!(kafka.records(&topic).await?.len() == 10);
        Ok(())
    })
    .await
}

/// Commits the formatter's checkpoint as Kafka's tools would, and returns the one that was there.
fn swap_checkpoint(stack: &Stack, offset: i64, metadata: Option<&str>) -> Result<String> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", shared::kafka())
        .set("group.id", format!("{}.formatted.all", stack.prefix))
        .create()?;
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(&stack.journal_topic("raw"), 0, Offset::Offset(offset))?;
    let old =
        consumer.committed_offsets(list.clone(), PATIENCE)?.elements()[0].metadata().to_owned();
    if let Some(metadata) = metadata {
        list.elements()[0].set_metadata(metadata);
    }
    consumer.commit(&list, CommitMode::Sync)?;
    Ok(old)
}

#[tokio::test]
async fn a_checkpoint_that_kafkas_tools_reset_stops_nothing_and_repeats_nothing() -> Result<()> {
    let stack = kafka_alone();
    let (mut ingest, edge) = ingest_and_edge(&stack.config(PASS_THROUGH)).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    ingest.feed("raw", &numbered(0..10)).await?;
    expect(&mut client, &numbered(0..10)).await?;
    ingest.stop().await?;
    swap_checkpoint(&stack, 3, None)?;
    ingest.restart().await?;
    ingest.feed("raw", &numbered(10..20)).await?;
    expect(&mut client, &numbered(10..20)).await
}

#[tokio::test]
async fn a_changed_channel_across_a_crash_gives_a_gap_and_no_repeat() -> Result<()> {
    let stack = kafka_alone();
    let config = stack.config(&format!("{PASS_THROUGH}partitions = 8"));
    let (mut ingest, edge) = ingest_and_edge(&config).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    ingest.feed("raw", &numbered(0..1)).await?;
    expect(&mut client, &numbered(0..1)).await?;
    ingest.stop().await?;
    let early = swap_checkpoint(&stack, 1, None)?;
    swap_checkpoint(&stack, 1, Some(&early))?;

    ingest.restart().await?;
    ingest.feed("raw", &numbered(1..20)).await?;
    expect_by_channel(&mut client, numbered(1..20)).await?;
    ingest.stop().await?;
    // As a crash would leave it: from before the last outputs.
    swap_checkpoint(&stack, 1, Some(&early))?;
    ingest.configure(&config.replace(r#"".ch""#, r#"'["new", .ch]'"#))?;
    ingest.restart().await?;
    ingest.feed("raw", &numbered(20..21)).await?;
    let (mut gaps, mut messages) = (0, Vec::new());
    while gaps < 8 || messages.is_empty() {
        match client.next().await? {
            Frame::Control(control) if control["op"] == "gap" => gaps += 1,
            Frame::Message(message) => messages.push(message.text()),
            _ => {}
        }
    }
    assert_eq!(messages, numbered(20..21));
    Ok(())
}

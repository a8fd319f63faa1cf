//! On-demand apps: asleep with no subscriber, and honest about what they skip.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use fanwire_testkit::{
    Client, Cursor, Frame, Kafka, Message, Node, PATIENCE, Role, Stack, eventually, shared,
};
use serde_json::json;

use crate::kafka_alone;

/// `eager` shows when the journal has been read far enough for `lazy` to have written too.
fn apps(keep: &str) -> String {
    format!(
        "sources.raw.type = 'http'
         apps.eager = {{ source = 'raw', channel = '\"c\"', public = true }}
         [apps.lazy]
         source = 'raw'
         channel = '\"c\"'
         public = true
         on_demand = true
         keep = '{keep}'
         linger = '200ms'"
    )
}

fn numbered(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|n| n.to_string()).collect()
}

/// A gap on the way is an error.
async fn expect(client: &mut Client, numbers: Range<usize>) -> Result<()> {
    let texts: Vec<_> = client.messages(numbers.len()).await?.iter().map(Message::text).collect();
    ensure!(texts == numbered(numbers), "got {texts:?}");
    Ok(())
}

async fn subscriber(edge: &Node, to: &str, cursor: Option<Cursor>) -> Result<(Client, u64)> {
    let mut client = edge.connect(None).await?;
    let options = cursor.map_or(json!({}), |cursor| json!({"cursor": cursor}));
    let sub = client.subscribe_with(to, options).await?;
    Ok((client, sub))
}

async fn asleep(ingest: &Node, times: usize) -> Result<()> {
    eventually(PATIENCE, async || {
        let seen = ingest.log().matches("asleep, since no edge").count();
        ensure!(seen == times, "it has fallen asleep {seen} times, not {times}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_app_sleeps_wakes_for_a_subscriber_and_marks_what_it_skips() -> Result<()> {
    let (stack, kafka) = (kafka_alone(), Kafka::connect(&shared::kafka())?);
    let config = stack.config(&apps("1ms"));
    let ingest = Node::start(Role::Ingest, &config).await?;
    let start_edge = || Node::start(Role::Edge, &config);
    let (edge, other_edge) = tokio::try_join!(start_edge(), start_edge())?;
    let written = async || kafka.length(&stack.app_topic("lazy")).await;
    let (mut witness, _) = subscriber(&edge, "eager:c", None).await?;
    let mut feed = async |numbers: Range<usize>| {
        ingest.feed("raw", &numbered(numbers.clone())).await?;
        expect(&mut witness, numbers).await
    };
    asleep(&ingest, 1).await?;
    feed(0..100).await?;
    assert_eq!(written().await?, 0);

    let (mut client, sub) = subscriber(&edge, "lazy:c", None).await?;
    feed(100..200).await?;
    expect(&mut client, 100..200).await?;
    let cursor = client.cursor(sub).cloned();
    drop(client);

    asleep(&ingest, 2).await?;
    feed(200..300).await?;
    assert_eq!(written().await?, 101, "one mark, and what was asked for");

    let (mut client, _) = subscriber(&other_edge, "lazy:c", cursor).await?;
    let gap = loop {
        match client.next().await? {
            Frame::Control(control) if control["op"] == "live" => {}
            Frame::Control(control) if control["op"] == "gap" => break control,
            other => bail!("expected a gap, got {other:?}"),
        }
    };
    assert_eq!(gap["reason"], "skipped");
    feed(300..400).await?;
    expect(&mut client, 300..400).await
}

#[tokio::test]
async fn a_short_sleep_skips_nothing_and_gives_no_gap() -> Result<()> {
    let node = Node::start(Role::All, &Stack::embedded().config(&apps("1h"))).await?;
    asleep(&node, 1).await?;
    let (client, sub) = subscriber(&node, "lazy:c", None).await?;
    let cursor = client.cursor(sub).cloned();
    drop(client);
    asleep(&node, 2).await?;
    node.feed("raw", &numbered(0..100)).await?;

    let (mut client, _) = subscriber(&node, "lazy:c", cursor).await?;
    expect(&mut client, 0..100).await
}

#[tokio::test]
async fn what_came_while_a_subscriber_waited_for_ingest_is_not_skipped() -> Result<()> {
    let (stack, kafka) = (kafka_alone(), Kafka::connect(&shared::kafka())?);
    let config = stack.config(&apps("1ms"));
    let mut ingest = Node::start(Role::Ingest, &config).await?;
    let edge = Node::start(Role::Edge, &config).await?;
    asleep(&ingest, 1).await?;
    ingest.stop().await?;

    let (mut client, _) = subscriber(&edge, "lazy:c", None).await?;
    let records = numbered(0..100).into_iter().map(|number| ("", number));
    kafka.produce(&stack.journal_topic("raw"), records).await?;
    ingest.restart().await?;
    expect(&mut client, 0..100).await
}

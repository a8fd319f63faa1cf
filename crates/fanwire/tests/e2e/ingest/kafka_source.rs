//! The `kafka` source, on topics as other people write them.

use std::time::Duration;

use anyhow::{Result, ensure};
use fanwire_testkit::{Kafka, Node, PATIENCE, Placement, Role, Stack, eventually, shared, unique};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, TopicPartitionList};

use super::{
    admin, await_log, expect, expect_by_channel, feed, kafka, kafka_alone, numbered, pass_through,
    subscriber,
};

fn source(topic: &str, keys: &str) -> String {
    format!("type = 'kafka'\ntopic = '{topic}'\n{keys}")
}

fn producer(name: &str, value: &str) -> Result<FutureProducer> {
    Ok(ClientConfig::new().set("bootstrap.servers", shared::kafka()).set(name, value).create()?)
}

async fn send(producer: &FutureProducer, record: FutureRecord<'_, [u8], str>) -> Result<()> {
    producer.send(record, Duration::ZERO).await.map(drop).map_err(|(error, _)| error.into())
}

/// Each is keyed by its channel.
async fn produce(kafka: &Kafka, topic: &str, messages: &[String]) -> Result<()> {
    kafka.produce(topic, messages.iter().map(|line| (&line[..10], line))).await.map(drop)
}

#[tokio::test]
async fn every_codec_key_and_header_arrives_and_nothing_that_was_aborted() -> Result<()> {
    let topic = unique("theirs");
    kafka()?.create_topic(&topic, 1).await?;
    let config = Stack::embedded().config(&format!(
        "[sources.raw]\n{}\nbrokers = '{}'
         [apps.all]\nsource = 'raw'\npublic = true
         channel = '[$meta.routing_key // $meta.key_b64 // \"none\"]'
         format = '[.[:4], $meta.offset, $meta.headers]'",
        source(&topic, "payload = 'text'"),
        shared::kafka()
    ));
    let to = |text| FutureRecord::to(&topic).payload(text);
    send(&producer("acks", "all")?, to("too early")).await?;
    let node = Node::start(Role::All, &config).await?;
    let mut client = subscriber(&node, "all:**").await?;
    await_log(&node, "consuming").await?;

    // librdkafka sends a batch as it is, unless compression makes it smaller.
    let texts = ["gzip", "snappy", "lz4", "zstd"].map(|codec| (codec, format!("{codec:2000}")));
    for (codec, text) in &texts {
        send(&producer("compression.codec", codec)?, to(text)).await?;
    }
    let writer = producer("transactional.id", &topic)?;
    writer.init_transactions(PATIENCE)?;
    writer.begin_transaction()?;
    send(&writer, to("aborted")).await?;
    writer.abort_transaction(PATIENCE)?;
    writer.begin_transaction()?;
    // On a topic of Fanwire's own, this version would make the record a gap.
    let headers = [("fanwire-version", &b"9"[..]), ("trace", b"\xff")].into_iter();
    let headers = headers.fold(OwnedHeaders::new(), |headers, (key, value)| {
        headers.insert(Header { key, value: Some(value) })
    });
    send(&writer, to("kept").key(b"\xff\0").headers(headers)).await?;
    send(&writer, FutureRecord::to(&topic).key(&b"bus"[..])).await?;
    writer.commit_transaction(PATIENCE)?;
    feed(&node, "raw", "fed\n").await?;

    let received = client.messages(7).await?;
    let received = Vec::from_iter(received.iter().map(|m| format!("{} {}", m.channel, m.text())));
    assert_eq!(
        received[..6],
        [
            r#"none ["gzip",1,{}]"#,
            r#"none ["snap",2,{}]"#,
            r#"none ["lz4 ",3,{}]"#,
            r#"none ["zstd",4,{}]"#,
            r#"%2FwA= ["kept",7,{"fanwire-version":"9","trace":"/w=="}]"#,
            "bus (deleted)",
        ]
    );
    assert!(received[6].starts_with(r#"none ["fed","#), "{}", received[6]);
    Ok(())
}

#[tokio::test]
async fn a_compacted_topic_is_backfilled_across_its_holes() -> Result<()> {
    let (kafka, topic) = (kafka()?, unique("theirs"));
    let compacted = NewTopic::new(&topic, 1, TopicReplication::Fixed(1))
        .set("cleanup.policy", "compact")
        .set("segment.ms", "1")
        .set("min.cleanable.dirty.ratio", "0");
    admin()?.create_topics([&compacted], &AdminOptions::new()).await?;
    produce(&kafka, &topic, &numbered(0..70)).await?;
    // A record in a later segment lets the cleaner at the first.
    eventually(PATIENCE, async || {
        produce(&kafka, &topic, &numbered(70..71)).await?;
        let oldest = kafka.records(&topic).await?[0].placement.offset;
        ensure!(oldest == 64, "it is not compacted yet");
        Ok(())
    })
    .await?;

    let config = pass_through(&kafka_alone(), &source(&topic, "backfill = true"));
    let edge = Node::start(Role::Edge, &config).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    let _ingest = Node::start(Role::Ingest, &config).await?;
    expect(&mut client, &numbered(64..71)).await
}

/// The reading replica is killed in mid-stream. Then the topic grows, and later loses records
/// while no replica runs.
#[tokio::test]
async fn a_kill_repeats_nothing_and_what_expired_unread_is_a_gap() -> Result<()> {
    let (kafka, topic, stack) = (kafka()?, unique("theirs"), kafka_alone());
    kafka.create_topic(&topic, 3).await?;
    let keys = "backfill = true\nproperties.session.timeout.ms = 3000";
    let config = pass_through(&stack, &source(&topic, keys));
    let edge = Node::start(Role::Edge, &config).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    let mut ingest = Node::start(Role::Ingest, &config).await?;
    await_log(&ingest, "consuming").await?;

    let (journal, messages) = (stack.journal_topic("raw"), numbered(0..10_000));
    let kill = async {
        while kafka.length(&journal).await? < 1000 {}
        ingest.restart().await
    };
    tokio::try_join!(produce(&kafka, &topic, &messages), kill)?;
    expect_by_channel(&mut client, messages).await?;

    kafka.grow_topic(&topic, 4).await?;
    let to_new = async |text: &str| {
        let record = || FutureRecord::to(&topic).partition(3).payload(text);
        eventually(PATIENCE, async || send(&producer("acks", "all")?, record()).await).await
    };
    let [grown, expired, kept] = <[String; 3]>::try_from(numbered(0..3)).unwrap();
    to_new(&grown).await?;
    expect(&mut client, &[grown]).await?;

    assert!(ingest.stop().await?.success());
    to_new(&expired).await?;
    to_new(&kept).await?;
    kafka.trim(&topic, Placement { partition: 3, offset: 2 }).await?;
    ingest.restart().await?;
    assert_eq!(client.expect("gap").await?["reason"], "skipped");
    expect(&mut client, &[kept]).await
}

#[tokio::test]
async fn replicas_share_the_partitions_and_inherit_a_dead_ones() -> Result<()> {
    let (kafka, topic) = (kafka()?, unique("theirs"));
    kafka.create_topic(&topic, 4).await?;
    let config = pass_through(&kafka_alone(), &source(&topic, "backfill = true"));
    let edge = Node::start(Role::Edge, &config).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    let (mut first, second) =
        tokio::try_join!(Node::start(Role::Ingest, &config), Node::start(Role::Ingest, &config))?;
    eventually(PATIENCE, async || {
        let mut shares = [&first, &second].map(|node| {
            let log = node.log();
            log.rsplit("consuming").next()?.split(['{', '}']).nth(1).map(str::to_owned)
        });
        shares.sort();
        ensure!(shares == ["0, 2", "1, 3"].map(|it| Some(it.to_owned())), "{shares:?}");
        Ok(())
    })
    .await?;

    let messages = numbered(0..6000);
    produce(&kafka, &topic, &messages[..3000]).await?;
    first.kill();
    produce(&kafka, &topic, &messages[3000..]).await?;
    expect_by_channel(&mut client, messages).await?;
    produce(&kafka, &topic, &numbered(6000..6007)).await?;
    expect_by_channel(&mut client, numbered(6000..6007)).await
}

/// The reader dies with its first checkpoint, and others fill the journal before it is replaced.
#[tokio::test]
async fn what_a_dead_reader_journalled_is_not_repeated_from_beyond_the_duplicate_window()
-> Result<()> {
    let (kafka, topic, stack) = (kafka()?, unique("theirs"), kafka_alone());
    kafka.create_topic(&topic, 1).await?;
    let config = pass_through(&stack, &source(&topic, "backfill = true")) + "when = '.n'";
    let (edge, mut ingest) =
        tokio::try_join!(Node::start(Role::Edge, &config), Node::start(Role::Ingest, &config))?;
    let mut client = subscriber(&edge, "all:**").await?;
    await_log(&ingest, "consuming").await?;
    let group: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", shared::kafka())
        .set("group.id", format!("{}.source.raw", stack.prefix))
        .create()?;
    let mut first = TopicPartitionList::new();
    first.add_partition(&topic, 0);
    let first = group.committed_offsets(first, PATIENCE)?;
    produce(&kafka, &topic, &numbered(0..20)).await?;
    expect(&mut client, &numbered(0..20)).await?;

    ingest.stop().await?;
    group.commit(&first, CommitMode::Sync)?;
    for _ in 0..11 {
        kafka.produce(&stack.journal_topic("raw"), vec![("", "{}"); 10_000]).await?;
    }
    produce(&kafka, &topic, &numbered(20..25)).await?;
    ingest.restart().await?;
    expect(&mut client, &numbered(20..25)).await
}

#[tokio::test]
async fn a_late_topic_is_read_whole_and_lost_offsets_lose_nothing() -> Result<()> {
    let (kafka, topic, stack) = (kafka()?, unique("theirs"), kafka_alone());
    let config = pass_through(&stack, &source(&topic, ""));
    let (edge, mut ingest) =
        tokio::try_join!(Node::start(Role::Edge, &config), Node::start(Role::Ingest, &config))?;
    let mut client = subscriber(&edge, "all:**").await?;
    await_log(&ingest, "reach the source's topic").await?;
    ingest.freeze()?;
    kafka.create_topic(&topic, 1).await?;
    produce(&kafka, &topic, &numbered(0..5)).await?;
    ingest.thaw()?;
    expect(&mut client, &numbered(0..5)).await?;

    assert!(ingest.stop().await?.success());
    produce(&kafka, &topic, &numbered(5..6)).await?;
    ingest.configure(&pass_through(&stack, &source(&topic, &format!("group = '{topic}'"))))?;
    ingest.restart().await?;
    expect(&mut client, &numbered(5..6)).await?;

    // With their copy lost too, nothing tells what has been read.
    assert!(ingest.stop().await?.success());
    delete_groups(&[&topic, &copy_group(&stack)]).await?;
    ingest.restart().await?;
    assert_eq!(client.expect("gap").await?["reason"], "skipped");
    produce(&kafka, &topic, &numbered(6..7)).await?;
    expect(&mut client, &numbered(6..7)).await
}

fn copy_group(stack: &Stack) -> String {
    format!("{}.position", stack.journal_topic("raw"))
}

async fn delete_groups(groups: &[&str]) -> Result<()> {
    let deleted = admin()?.delete_groups(groups, &AdminOptions::new()).await?;
    ensure!(deleted.iter().all(Result::is_ok), "{deleted:?}");
    Ok(())
}

/// The topic is recreated before the source has read anything, again after, and again with the copy
/// of its offsets lost. Then the source is given another topic.
#[tokio::test]
async fn a_topic_that_is_recreated_or_changed_while_ingest_is_stopped_is_read() -> Result<()> {
    let (kafka, topic, stack) = (kafka()?, unique("theirs"), kafka_alone());
    kafka.create_topic(&topic, 1).await?;
    let config = pass_through(&stack, &source(&topic, ""));
    let (edge, mut ingest) =
        tokio::try_join!(Node::start(Role::Edge, &config), Node::start(Role::Ingest, &config))?;
    let mut client = subscriber(&edge, "all:**").await?;
    await_log(&ingest, "consuming").await?;
    for life in 1..=4 {
        assert!(ingest.stop().await?.success());
        let name = if life == 4 { unique("theirs") } else { topic.clone() };
        kafka.delete_topic(&topic).await?;
        eventually(PATIENCE, async || kafka.create_topic(&name, 1).await).await?;
        produce(&kafka, &name, &numbered(0..life * 5)).await?;
        match life {
            3 => delete_groups(&[&copy_group(&stack)]).await?,
            4 => ingest.configure(&pass_through(&stack, &source(&name, "backfill = true")))?,
            _ => {}
        }
        ingest.restart().await?;
        assert_eq!(client.expect("gap").await?["reason"], "skipped");
        expect(&mut client, &numbered(0..life * 5)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_replica_reads_and_the_other_takes_over_from_a_frozen_one() -> Result<()> {
    let (kafka, topic) = (kafka()?, unique("theirs"));
    kafka.create_topic(&topic, 1).await?;
    let keys = "backfill = true\nproperties.session.timeout.ms = 3000";
    let config = pass_through(&kafka_alone(), &source(&topic, keys));
    let start = |role| Node::start(role, &config);
    let (edge, a, b) =
        tokio::try_join!(start(Role::Edge), start(Role::Ingest), start(Role::Ingest))?;
    let mut client = subscriber(&edge, "all:**").await?;
    let reader = eventually(PATIENCE, async || {
        let stands_by =
            |node: &Node| node.log().rfind("standing by") > node.log().rfind("consuming");
        ensure!(stands_by(&a) != stands_by(&b), "exactly one should stand by");
        Ok(if stands_by(&a) { &b } else { &a })
    })
    .await?;

    let messages = numbered(0..3000);
    produce(&kafka, &topic, &messages[..1000]).await?;
    reader.freeze()?;
    produce(&kafka, &topic, &messages[1000..2000]).await?;
    expect_by_channel(&mut client, messages[..2000].to_vec()).await?;
    reader.thaw()?;
    produce(&kafka, &topic, &messages[2000..]).await?;
    expect_by_channel(&mut client, messages[2000..].to_vec()).await
}

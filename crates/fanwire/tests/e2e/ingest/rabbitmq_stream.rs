//! The `rabbitmq` source, on a stream.

use anyhow::{Result, ensure};
use fanwire_testkit::{
    Broker, Client, Node, PATIENCE, Rabbit, Role, Stack, eventually, shared, unique,
};
use futures_util::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use rdkafka::admin::AdminOptions;

use super::{admin, await_log, expect, kafka_alone, numbered, pass_through, subscriber};

struct Rig {
    rabbit: Rabbit,
    stream: String,
    stack: Stack,
    config: String,
    ingest: Node,
    client: Client,
    _edge: Node,
}

impl Rig {
    /// Has delivered messages 0 to 9 of a stream with these integer arguments.
    async fn start(arguments: &[(&str, i32)]) -> Result<Self> {
        let (rabbit, stream) = (Rabbit::connect(&shared::rabbitmq()).await?, unique("raw"));
        let mut table = FieldTable::default();
        table.insert("x-queue-type".into(), AMQPValue::LongString("stream".into()));
        for &(name, value) in arguments {
            table.insert(name.into(), AMQPValue::LongInt(value));
        }
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        rabbit.channel().queue_declare(stream.as_str().into(), durable, table).await?;
        let (stack, source) =
            (kafka_alone(), Broker::RabbitMq.source(&shared::rabbitmq(), &stream));
        let config = pass_through(&stack, &format!("{source}\nprefetch = 100"));
        let (edge, ingest) =
            tokio::try_join!(Node::start(Role::Edge, &config), Node::start(Role::Ingest, &config))?;
        let mut client = subscriber(&edge, "all:**").await?;
        await_log(&ingest, "consuming").await?;
        // One at a time, so that a small stream cannot expire any before it is read.
        for message in numbered(0..10).chunks(1) {
            rabbit.publish(&stream, message).await?;
            expect(&mut client, message).await?;
        }
        Ok(Self { rabbit, stream, stack, config, ingest, client, _edge: edge })
    }

    async fn publish(&self, messages: &[String]) -> Result<()> {
        self.rabbit.publish(&self.stream, messages).await
    }

    async fn expect_gap_and(&mut self, messages: &[String]) -> Result<()> {
        assert_eq!(self.client.expect("gap").await?["reason"], "skipped");
        expect(&mut self.client, messages).await
    }
}

#[tokio::test]
async fn a_stream_goes_on_from_its_offset_after_a_stop_a_kill_or_a_lost_checkpoint() -> Result<()> {
    let (mut rig, messages) = (Rig::start(&[]).await?, numbered(0..3000));
    assert!(rig.ingest.stop().await?.success());
    rig.publish(&messages[10..2000]).await?;
    rig.ingest.restart().await?;
    expect(&mut rig.client, &messages[10..200]).await?;
    rig.ingest.restart().await?;
    expect(&mut rig.client, &messages[200..2000]).await?;

    let mut second = Node::start(Role::Ingest, &rig.config).await?;
    await_log(&second, "standing by").await?;
    rig.ingest.kill();
    rig.publish(&messages[2000..2900]).await?;
    expect(&mut rig.client, &messages[2000..2900]).await?;

    assert!(second.stop().await?.success());
    let group = format!("{}.position", rig.stack.journal_topic("raw"));
    assert!(admin()?.delete_groups(&[&group], &AdminOptions::new()).await?[0].is_ok());
    rig.publish(&messages[2900..]).await?;
    rig.ingest.restart().await?;
    expect(&mut rig.client, &messages[2900..]).await?;

    let retried = [(&messages[0], Some("a".into())), (&messages[0], Some("a".into()))];
    rig.rabbit.publish_with_ids(&rig.stream, retried).await?;
    rig.publish(&messages[1..2]).await?;
    expect(&mut rig.client, &messages[..2]).await
}

#[tokio::test]
async fn a_recreated_stream_is_a_gap_and_is_read_from_its_beginning() -> Result<()> {
    let mut rig = Rig::start(&[]).await?;
    let delete = async |rig: &Rig| {
        rig.rabbit.channel().queue_delete(rig.stream.as_str().into(), <_>::default()).await
    };
    assert!(rig.ingest.stop().await?.success());
    delete(&rig).await?;
    rig.rabbit.declare(&rig.stream, "stream").await?;
    rig.publish(&numbered(100..130)).await?;
    rig.ingest.restart().await?;
    rig.expect_gap_and(&numbered(100..130)).await?;

    // Now while it is read, and with fewer messages, which repeat the last ones at their offsets.
    delete(&rig).await?;
    await_log(&rig.ingest, "the stream is gone").await?;
    rig.rabbit.declare(&rig.stream, "stream").await?;
    rig.publish(&numbered(100..103)).await?;
    rig.expect_gap_and(&numbered(100..103)).await
}

#[tokio::test]
async fn a_stream_that_expired_past_the_offset_is_a_gap() -> Result<()> {
    let limits = [("x-max-length-bytes", 1000), ("x-stream-max-segment-size-bytes", 500)];
    let mut rig = Rig::start(&limits).await?;
    assert!(rig.ingest.stop().await?.success());
    for message in numbered(10..60) {
        rig.publish(&[message]).await?;
    }
    let mut from_first = FieldTable::default();
    from_first.insert("x-stream-offset".into(), AMQPValue::LongString("first".into()));
    rig.rabbit.channel().basic_qos(1, <_>::default()).await?;
    eventually(PATIENCE, async || {
        let (name, arguments) = (rig.stream.as_str().into(), from_first.clone());
        let reading =
            rig.rabbit.channel().basic_consume(name, "".into(), <_>::default(), arguments);
        let oldest = reading.await?.next().await.unwrap()?.data;
        ensure!(numbered(20..60).contains(&String::from_utf8(oldest)?), "nothing has expired");
        Ok(())
    })
    .await?;

    rig.ingest.restart().await?;
    rig.expect_gap_and(&[]).await?;
    let (first, all) = (rig.client.message().await?.text(), numbered(20..60));
    let rest = all.iter().position(|message| *message == first).unwrap() + 1;
    expect(&mut rig.client, &all[rest..]).await
}

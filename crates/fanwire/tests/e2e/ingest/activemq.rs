//! The `activemq` source, on each of the two brokers.

use anyhow::Result;
use fanwire_testkit::{Broker, Node, Role, Stack, Stomp, script, shared, unique};

use super::{
    await_log, dead_letters, expect, feed, kafka_alone, numbered, pass_through, subscriber,
};

struct Flavour {
    broker: Broker,
    url: String,
    /// The folder of its jars, and its JMS client among them.
    jars: &'static str,
    factory: &'static str,
}

fn artemis() -> Flavour {
    let factory = "org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory";
    Flavour { broker: Broker::Artemis, url: shared::artemis(), jars: "artemis", factory }
}

fn classic() -> Flavour {
    let factory = "org.apache.activemq.ActiveMQConnectionFactory";
    Flavour { broker: Broker::Classic, url: shared::classic(), jars: "classic", factory }
}

/// A backlog waits in the queue. Of two replicas, the consuming one is frozen in mid-stream and
/// thawed, its successor is killed in mid-stream, and then the first is stopped in mid-stream.
async fn two_replicas_take_turns(Flavour { broker, url, .. }: Flavour, id: &str) -> Result<()> {
    let (producer, queue) = (Stomp::connect(&url).await?, unique("raw"));
    let source = format!("{}\nprefetch = 100\n{id}", broker.source(&url, &queue));
    let config = pass_through(&kafka_alone(), &source);
    let messages = numbered(0..4000);
    producer.publish(&queue, &messages[..100]).await?;
    let edge = Node::start(Role::Edge, &config).await?;
    let mut client = subscriber(&edge, "all:**").await?;
    let mut first = Node::start(Role::Ingest, &config).await?;
    expect(&mut client, &messages[..100]).await?;
    let mut second = Node::start(Role::Ingest, &config).await?;
    await_log(&second, "standing by").await?;

    producer.publish(&queue, &messages[100..1500]).await?;
    expect(&mut client, &messages[100..200]).await?;
    first.freeze()?;
    producer.publish(&queue, &messages[1500..1600]).await?;
    expect(&mut client, &messages[200..1600]).await?;
    first.thaw()?;
    await_log(&first, "standing by").await?;

    producer.publish(&queue, &messages[1600..3900]).await?;
    expect(&mut client, &messages[1600..1700]).await?;
    second.kill();
    expect(&mut client, &messages[1700..2700]).await?;
    assert!(first.stop().await?.success());
    first.restart().await?;
    producer.publish(&queue, &messages[3900..]).await?;
    expect(&mut client, &messages[2700..]).await
}

#[tokio::test]
async fn two_replicas_take_turns_on_artemis() -> Result<()> {
    // Artemis gives a STOMP message no id, where Classic does.
    two_replicas_take_turns(artemis(), "id = '.n'").await
}

#[tokio::test]
async fn two_replicas_take_turns_on_classic() -> Result<()> {
    two_replicas_take_turns(classic(), "").await
}

/// The queue does not exist until the source attaches, and keeps what comes while it is away.
async fn jms_messages_arrive_untouched(flavour: Flavour) -> Result<()> {
    let Flavour { broker, url, jars, factory } = flavour;
    let (stack, queue): (Stack, _) = (kafka_alone(), unique("raw"));
    let config = stack.config(&format!(
        "[sources.raw]\n{}\npayload = 'binary'
         [apps.all]\nsource = 'raw'\npublic = true
         channel = '[$meta.routing_key // \"fed\", $meta.headers.depot, $meta.headers.line | values]'",
        broker.source(&url, &queue)
    ));
    let (mut ingest, edge) =
        tokio::try_join!(Node::start(Role::Ingest, &config), Node::start(Role::Edge, &config))?;
    let mut client = subscriber(&edge, "all:**").await?;
    await_log(&ingest, "consuming").await?;
    ingest.stop().await?;

    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/ingest/JmsProducer.java");
    let address = format!("tcp://{}", url.rsplit('@').next().unwrap());
    let mut producer = tokio::process::Command::new(script("jvm"));
    assert!(producer.args([jars, program, factory, &address, &queue]).status().await?.success());
    let huge = vec![b'7'; 3_000_000];
    Stomp::connect(&url).await?.publish(&queue, &[&huge]).await?;
    feed(&ingest, "raw", "a line\n").await?;
    ingest.restart().await?;

    let text = r#"{"spd":-0.00, "to":"Töölö"}"#.as_bytes();
    for payload in [text, b"\0\xff\n", br#"{"odo":9223372036854775807}"#, b""] {
        let message = client.message().await?;
        assert_eq!(message.payload.as_deref(), Some(payload), "{message:?}");
        assert_eq!(message.channel, "position/Vallila/57");
    }
    expect(&mut client, &["a line"]).await?;
    let letter = dead_letters(&stack, 1).await?.remove(0);
    assert!(letter.payload == huge && letter.reason().contains("too large"), "{}", letter.about);
    Ok(())
}

#[tokio::test]
async fn jms_messages_arrive_untouched_from_artemis() -> Result<()> {
    jms_messages_arrive_untouched(artemis()).await
}

#[tokio::test]
async fn jms_messages_arrive_untouched_from_classic() -> Result<()> {
    jms_messages_arrive_untouched(classic()).await
}

#[tokio::test]
async fn a_wrong_password_is_named_and_not_taken_for_another_replica() -> Result<()> {
    for Flavour { broker, url, .. } in [artemis(), classic()] {
        let source = broker.source(&url.replace("p%40ss", "hunter2"), "raw");
        let node = Node::start(Role::All, &pass_through(&Stack::embedded(), &source)).await?;
        await_log(&node, "the broker refuses").await?;
        assert!(!node.log().contains("hunter2") && !node.log().contains("standing by"));
    }
    Ok(())
}

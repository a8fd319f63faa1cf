//! Apps on topics that others own and write, with all that Kafka allows in them.

use anyhow::{Result, ensure};
use fanwire_testkit::{
    Archive, Client, Cursor, Kafka, Message, Node, PATIENCE, Role, Stack, eventually, shared,
    unique,
};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use serde_json::json;

/// A record's key and payload, and the channel that it should arrive on.
type Foreign<'a> = (Option<&'a [u8]>, Option<&'a [u8]>, &'a str);

/// A message as a subscriber should see it.
#[derive(Clone, PartialEq)]
struct Seen {
    offset: u64,
    channel: String,
    payload: Option<Vec<u8>>,
}

impl std::fmt::Debug for Seen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let payload = self.payload.as_deref().map(String::from_utf8_lossy);
        write!(f, "{} {:.40} {:.40}", self.offset, self.channel, payload.unwrap_or("-".into()))
    }
}

fn seen(messages: Vec<Message>) -> Vec<Seen> {
    let seen = |it: Message| Seen {
        offset: it.placement.unwrap().offset,
        channel: it.channel,
        payload: it.payload,
    };
    messages.into_iter().map(seen).collect()
}

/// One partition, so that all its records have one order.
struct Topic {
    name: String,
    /// What subscribers should have got so far.
    delivered: Vec<Seen>,
}

fn client_config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", shared::kafka());
    config
}

fn producer(settings: &[(&str, &str)]) -> Result<FutureProducer> {
    let mut config = client_config();
    for (name, value) in settings {
        config.set(*name, *value);
    }
    Ok(config.set("enable.idempotence", "true").create()?)
}

impl Topic {
    async fn create(settings: &[(&str, &str)]) -> Result<Self> {
        let name = unique("theirs");
        let admin: AdminClient<_> = client_config().create()?;
        let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(-1));
        let topic = NewTopic { config: settings.into(), ..topic };
        ensure!(admin.create_topics([&topic], &AdminOptions::new()).await?[0].is_ok());
        Ok(Self { name, delivered: Vec::new() })
    }

    async fn serve(&self, stack: &Stack, role: Role) -> Result<Node> {
        let app = format!("apps.theirs = {{ topic = '{}', public = true }}", self.name);
        Node::start(role, &stack.config(&app)).await
    }

    /// Sends one batch.
    async fn send(&self, producer: &FutureProducer, records: &[Foreign<'_>]) -> Result<Vec<Seen>> {
        let mut deliveries = Vec::new();
        for &(key, payload, _) in records {
            let record = FutureRecord { key, payload, ..FutureRecord::to(&self.name) };
            deliveries.push(producer.send_result(record).map_err(|(error, _)| error)?);
        }
        let mut sent = Vec::new();
        for (delivery, (_, payload, channel)) in deliveries.into_iter().zip(records) {
            let offset = delivery.await?.map_err(|(error, _)| error)?.offset.unsigned_abs();
            sent.push(Seen { offset, channel: (*channel).into(), payload: payload.map(Vec::from) });
        }
        Ok(sent)
    }

    async fn send_text(
        &self,
        producer: &FutureProducer,
        key: &str,
        text: &str,
    ) -> Result<Vec<Seen>> {
        self.send(producer, &[(Some(key.as_bytes()), Some(text.as_bytes()), key)]).await
    }

    /// The live subscriber gets these next, and nothing between them.
    async fn expect(&mut self, live: &mut Client, sent: Vec<Seen>) -> Result<()> {
        assert_eq!(seen(live.messages(sent.len()).await?), sent);
        self.delivered.extend(sent);
        Ok(())
    }

    async fn wait_until_archived(&self, stack: &Stack) -> Result<()> {
        let archive = Archive::connect(&shared::mongodb(&stack.prefix)).await?;
        let length = Kafka::connect(&shared::kafka())?.length(&self.name).await?;
        eventually(PATIENCE, async || {
            ensure!(archive.checkpointed("app:theirs").await? >= length);
            Ok(())
        })
        .await
    }

    /// Resumes from every offset, whatever stands there.
    async fn check_resumes(&self, node: &Node, to: &str, epoch: &str) -> Result<()> {
        for next in 0..=self.delivered.last().unwrap().offset {
            let cursor = Cursor { epoch: epoch.into(), next: [(0, next)].into() };
            let mut client = node.connect(None).await?;
            client.subscribe_with(to, json!({"cursor": cursor})).await?;
            let rest = &self.delivered[self.delivered.partition_point(|it| it.offset < next)..];
            assert_eq!(seen(client.messages(rest.len()).await?), rest, "from {next}");
        }
        Ok(())
    }

    async fn check_snapshot_and_history(&self, node: &Node, to: &str) -> Result<()> {
        let newest_first = Vec::from_iter(self.delivered.iter().rev().cloned());
        assert_eq!(seen(node.history(to, None).await?), newest_first);

        let mut latest = newest_first;
        latest.sort_by(|a, b| a.channel.cmp(&b.channel));
        latest.dedup_by(|a, b| a.channel == b.channel);
        latest.retain(|it| it.payload.is_some());
        let mut client = node.connect(None).await?;
        client.subscribe_with(to, json!({"snapshot": true})).await?;
        let rows = client.until_live().await?;
        let expected = latest.iter().map(|it| (&it.channel, &it.payload));
        ensure!(rows.iter().map(|it| (&it.channel, &it.payload)).eq(expected), "{rows:?}");
        Ok(())
    }
}

async fn subscribe(node: &Node, to: &str) -> Result<(Client, String)> {
    let mut client = node.connect(None).await?;
    let sub = client.subscribe(to).await?;
    let epoch = client.cursor(sub).unwrap().epoch.clone();
    Ok((client, epoch))
}

#[tokio::test]
async fn any_key_codec_and_transaction_reads_the_same_every_way() -> Result<()> {
    const ALL: &str = "theirs:**";
    // The larger records below fit only if they really are compressed.
    let mut topic = Topic::create(&[("max.message.bytes", "20000")]).await?;
    let stack = Stack::shared();
    let node = topic.serve(&stack, Role::All).await?;
    let (mut live, epoch) = subscribe(&node, ALL).await?;

    for (codec, bytes) in
        [("gzip", 1_200_000), ("snappy", 25_000), ("lz4", 25_000), ("zstd", 25_000)]
    {
        let settings =
            [("compression.type", codec), ("linger.ms", "100"), ("message.max.bytes", "2000000")];
        let (key, large) = (Some(codec.as_bytes()), vec![b'x'; bytes]);
        let batch = [(key, Some(&large[..]), codec), (key, Some(codec.as_bytes()), codec)];
        let sent = topic.send(&producer(&settings)?, &batch).await?;
        topic.expect(&mut live, sent).await?;
    }

    let plain = producer(&[])?;
    let (long, deep) = ("k".repeat(3000), ["d"; 200].join("/"));
    let odd: [Foreign<'_>; 9] = [
        (None, None, "%"),
        (None, Some(b"no key"), "%"),
        (Some(b"\0\0\0\x2a\xff"), Some(b"\xfe\0"), "%00%00%00%2A%FF"),
        (Some(b"/a//*"), Some(b"{\"n\": -0.00}"), "%/a/%/%2A"),
        (Some(long.as_bytes()), Some(b"1"), &long),
        (Some(deep.as_bytes()), Some(b"2"), &deep),
        (Some(b"empty"), Some(b""), "empty"),
        (Some(b"\x80"), Some(b"3"), "%80"),
        (Some(b"\x80"), None, "%80"),
    ];
    let sent = topic.send(&plain, &odd).await?;
    topic.expect(&mut live, sent).await?;

    let transactional = producer(&[("transactional.id", &topic.name)])?;
    transactional.init_transactions(PATIENCE)?;
    for commits in [true, false] {
        transactional.begin_transaction()?;
        let mut sent = topic.send_text(&transactional, "zstd", &format!("{commits}")).await?;
        let bystander = topic.send_text(&plain, "bystander", &format!("{commits}")).await?;
        sent.extend(topic.send(&transactional, &[(Some(b"lz4"), None, "lz4")]).await?);
        // An open transaction holds back what follows it, and holds up no answer.
        topic.check_snapshot_and_history(&node, ALL).await?;
        if commits {
            transactional.commit_transaction(PATIENCE)?;
            sent.splice(1..1, bystander);
        } else {
            transactional.abort_transaction(PATIENCE)?;
            sent = bystander;
        }
        topic.expect(&mut live, sent).await?;
    }

    // From the first edge's memory, then from the log and the archive.
    topic.check_resumes(&node, ALL, &epoch).await?;
    topic.wait_until_archived(&stack).await?;
    let cold = topic.serve(&Stack { redis: None, ..stack }, Role::Edge).await?;
    topic.check_resumes(&cold, ALL, &epoch).await?;
    topic.check_snapshot_and_history(&cold, ALL).await?;

    let sent = topic.send_text(&plain, "last", "nothing aborted came before this").await?;
    topic.expect(&mut live, sent).await?;
    for channel in ["%", "%00%00%00%2A%FF"] {
        let mut client = node.connect(None).await?;
        client.subscribe_with(&format!("theirs:{channel}"), json!({"snapshot": true})).await?;
        let latest = topic.delivered.iter().rfind(|it| it.channel == channel).unwrap();
        assert_eq!(client.until_live().await?[0].payload, latest.payload);
    }
    Ok(())
}

#[tokio::test]
async fn compaction_leaves_each_channels_latest_value() -> Result<()> {
    const KEYS: &str = "theirs:k/*";
    let mut topic = Topic::create(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ])
    .await?;
    let (stack, kafka) = (Stack::shared(), Kafka::connect(&shared::kafka())?);
    let early = topic.serve(&stack, Role::All).await?;
    let (mut live, epoch) = subscribe(&early, KEYS).await?;

    // Sent together, they share a segment that cannot be cleaned until the next one begins.
    let batching = producer(&[("compression.type", "lz4"), ("linger.ms", "100")])?;
    let changes =
        [("k/a", "1"), ("k/b", "1"), ("k/c", "1"), ("k/a", "2"), ("k/c", ""), ("k/a", "3")];
    let records = changes.map(|(key, value)| {
        (Some(key.as_bytes()), Some(value.as_bytes()).filter(|it| !it.is_empty()), key)
    });
    let sent = topic.send(&batching, &records).await?;
    topic.expect(&mut live, sent).await?;
    topic.wait_until_archived(&stack).await?;

    let survivors = [1, 4, 5];
    eventually(PATIENCE, async || {
        kafka.produce(&topic.name, [("roll", "the segment")]).await?;
        let offsets = kafka.records(&topic.name).await?.into_iter().map(|it| it.placement.offset);
        ensure!(offsets.take(survivors.len()).eq(survivors), "not compacted yet");
        Ok(())
    })
    .await?;
    // What was archived in time stays in history.
    topic.check_snapshot_and_history(&early, KEYS).await?;

    topic.delivered.retain(|it| survivors.contains(&it.offset));
    let stack = Stack::shared();
    let late = topic.serve(&stack, Role::All).await?;
    topic.check_resumes(&late, KEYS, &epoch).await?;
    topic.wait_until_archived(&stack).await?;
    topic.check_snapshot_and_history(&late, KEYS).await
}

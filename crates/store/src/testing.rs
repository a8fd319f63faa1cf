//! What the tests share.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use fanwire_log::{KafkaSettings, Log, Record, TopicSpec, Writer, partition_for};
use fanwire_model::{Cursor, Message, Offset, Partition, Pattern};
use fanwire_testkit::{Kafka, PATIENCE, eventually, shared, unique};
use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::batch::Batch;
use crate::progress::Mark;
use crate::stream::Shelf;
use crate::{CacheSettings, CachedReader, HistoryQuery, Store, Stream, StreamKind};

pub const HOUR: Duration = Duration::from_secs(3600);

/// Keeps history for ever, so that tests may use small timestamps.
pub fn stream() -> Stream {
    let (name, topic) = ("fleet".into(), unique("store"));
    Stream { kind: StreamKind::App, name, topic, history: Duration::MAX, ttl: None }
}

pub fn pattern(text: &str) -> Pattern {
    text.parse().unwrap()
}

pub fn query(text: &str, limit: usize) -> HistoryQuery {
    HistoryQuery { pattern: pattern(text), limit, before: None, from_ms: None, until_ms: None }
}

pub fn message(
    channel: &str,
    partition: Partition,
    offset: Offset,
    timestamp_ms: i64,
    payload: Option<&[u8]>,
) -> Message {
    let (channel, payload) = (channel.to_owned(), payload.map(Bytes::copy_from_slice));
    Message { channel, partition, offset, timestamp_ms, payload, ..Message::default() }
}

/// The messages must be of one partition, in order.
pub fn batch(after: Mark, messages: &[Message]) -> Batch {
    let mut batch = Batch::starting_at(messages[0].partition, after);
    batch.rows = messages.iter().map(|message| batch.to.pass(message.clone())).collect();
    batch
}

/// `channel=payload`, or `channel` alone for a delete.
pub fn brief<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Vec<String> {
    let brief = |Message { channel, payload, .. }: &Message| match payload {
        Some(payload) => format!("{channel}={}", String::from_utf8_lossy(payload)),
        None => channel.clone(),
    };
    messages.into_iter().map(brief).collect()
}

/// A database that all tests share, since creating collections is slow. Their topics differ.
pub async fn shared_store() -> Store {
    Store::mongodb(&shared::mongodb("store_tests"), Some(&shared::redis())).await.unwrap()
}

pub async fn redis(url: &str) -> redis::aio::MultiplexedConnection {
    let patient = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(PATIENCE))
        .set_response_timeout(Some(PATIENCE));
    let client = redis::Client::open(url).unwrap();
    client.get_multiplexed_async_connection_with_config(&patient).await.unwrap()
}

/// One stream, with its log and its store.
pub struct Rig {
    pub log: Log,
    pub store: Store,
    pub stream: Stream,
    partitions: u32,
    writer: Writer,
    directory: TempDir,
}

impl Rig {
    pub async fn embedded(partitions: u32) -> Self {
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("fanwire.db");
        let (log, store) = (Log::embedded(&file).unwrap(), Store::embedded(&file).unwrap());
        Self::new(log, store, stream(), partitions, directory).await
    }

    /// Any store, fed from an embedded log.
    pub async fn with_store(store: Store, partitions: u32) -> Self {
        Self { store, ..Self::embedded(partitions).await }
    }

    /// On a topic that Fanwire did not create, so that producers choose the timestamps.
    pub async fn kafka(partitions: u32) -> Self {
        let (stream, brokers) = (stream(), shared::kafka());
        let kafka = Kafka::connect(&brokers).unwrap();
        kafka.create_topic(&stream.topic, partitions.cast_signed()).await.unwrap();
        let log = Log::kafka(KafkaSettings { brokers, ..<_>::default() }).unwrap();
        Self::new(log, shared_store().await, stream, partitions, TempDir::new().unwrap()).await
    }

    async fn new(
        log: Log,
        store: Store,
        stream: Stream,
        partitions: u32,
        directory: TempDir,
    ) -> Self {
        let writer = log.writer().unwrap();
        let rig = Self { log, store, stream, partitions, writer, directory };
        rig.create_topic().await;
        rig
    }

    async fn create_topic(&self) {
        let (name, partitions) = (self.stream.topic.clone(), self.partitions);
        let retention = 24 * HOUR;
        let spec = TopicSpec {
            name,
            create: true,
            partitions,
            retention,
            retention_bytes: None,
            compact: false,
        };
        self.log.ensure(&spec).await.unwrap();
    }

    /// Reads Kafka as a process that has never seen the topic, and so believes its timestamps.
    pub fn forget_arrivals(&mut self) {
        self.log =
            Log::kafka(KafkaSettings { brokers: shared::kafka(), ..<_>::default() }).unwrap();
    }

    /// Moves to an empty embedded log, in which the topic has a new epoch.
    pub async fn recreate_topic(&mut self) {
        self.log = Log::embedded(&self.directory.path().join(unique("log"))).unwrap();
        self.writer = self.log.writer().unwrap();
        self.create_topic().await;
    }

    pub async fn shelf(&self) -> Shelf {
        self.stream.shelf(&self.log.extent(&self.stream.topic).await.unwrap().epoch)
    }

    pub fn cached_reader(&self, ttl: Duration) -> CachedReader {
        CachedReader::new(
            self.log.clone(),
            self.store.clone(),
            CacheSettings { max_bytes: 256 << 20, ttl },
        )
    }

    /// Runs until the guard is dropped. Each is alone in its group, so all take every partition.
    pub fn archiver(&self) -> DropGuard {
        let (log, store, stop) = (self.log.clone(), self.store.clone(), CancellationToken::new());
        let archiver = crate::Archiver::new(log, store, &unique("group"));
        let (stream, stopped) = (self.stream.clone(), stop.clone());
        tokio::spawn(async move { archiver.archive(stream, Default::default(), stopped).await });
        stop.drop_guard()
    }

    /// Writes lines in the form of [`brief`], and waits until they are acknowledged.
    pub async fn publish(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let record = |line: &str| {
            let (key, value) = line.split_once('=').map_or((line, None), |(k, v)| (k, Some(v)));
            let bytes = |text: &str| Bytes::from(text.to_owned());
            Record { key: Some(bytes(key)), value: value.map(bytes), ..Record::default() }
        };
        self.append(lines.into_iter().map(|line| record(line.as_ref())).collect()).await;
    }

    pub async fn append(&self, records: Vec<Record>) {
        let mut receipts = Vec::new();
        for record in records {
            let partition =
                partition_for(record.key.as_deref().unwrap_or_default(), self.partitions);
            receipts.push(self.writer.append(&self.stream.topic, partition, record).await.unwrap());
        }
        try_join_all(receipts).await.unwrap();
    }

    pub async fn end(&self) -> Cursor {
        self.log.extent(&self.stream.topic).await.unwrap().end_cursor()
    }

    pub async fn until_archived(&self) {
        let (shelf, end) = (self.shelf().await, self.end().await);
        let reached = async || {
            ensure!(self.store.archive.progress(&shelf).await?.positions().covers(&end.next));
            Ok(())
        };
        eventually(PATIENCE, reached).await.unwrap();
    }

    pub async fn until_mirrored(&self) {
        let (shelf, end) = (self.shelf().await, self.end().await);
        let mirror = self.store.mirror.as_ref().unwrap();
        let reached = async || {
            let (_, progress) = mirror.latest(&shelf, "", (0..self.partitions).collect()).await?;
            ensure!(progress.positions().covers(&end.next));
            Ok(())
        };
        eventually(PATIENCE, reached).await.unwrap();
    }

    pub async fn mirrored(&self, channel: &str) -> Vec<String> {
        let (shelf, mirror) = (self.shelf().await, self.store.mirror.as_ref().unwrap());
        let (row, _) = mirror.latest(&shelf, channel, vec![0]).await.unwrap();
        brief(row.iter().map(|row| &row.message))
    }

    /// Every message in the log, each partition in order.
    pub async fn read_log(&self) -> Vec<Message> {
        let (topic, Cursor { epoch, next: ends, .. }) = (&self.stream.topic, self.end().await);
        let mut messages = Vec::new();
        for (partition, end) in ends.iter() {
            let mut next = 0;
            while next < end {
                let page = self.log.fetch(topic, &epoch, partition, next, 1 << 20).await.unwrap();
                next = page.range.end;
                messages.extend(page.entries.into_iter().map(|entry| entry.into_message()));
            }
        }
        messages
    }
}

/// The true snapshot at a cursor, for a log in which channels keep to their partitions.
pub fn state_at(log: &[Message], pattern: &Pattern, cursor: &Cursor) -> Vec<Message> {
    let before = log.iter().filter(|it| it.offset < cursor.next.get(it.partition));
    let matching = before.filter(|it| pattern.matches(&it.channel));
    let latest = BTreeMap::from_iter(matching.map(|it| (&it.channel, it)));
    latest.into_values().filter(|it| it.payload.is_some()).cloned().collect()
}

//! The `kafka` source: an existing topic, read from checkpoints that are kept on its own cluster.
//!
//! A record's place in the topic is its id, so whatever is read again after a crash is dropped as a
//! duplicate. For that the twins must lie within the duplicate window: reading never runs further
//! ahead of the checkpoints than [`ROOM_BYTES`], and one replica reads every partition, so that
//! nothing else fills the journal while a dead one's work waits.

mod bookmarks;

use std::convert::Infallible;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use fanwire_config::KafkaSource;
use fanwire_log::{DUPLICATE_WINDOW, Entry, Followed, KafkaSettings, Log, Membership, Record};
use fanwire_model::{Cursor, Epoch, Offset, Partition, Placement};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::bookmarks::Bookmarks;
use super::inlet::{Inlet, MESSAGE_OVERHEAD_BYTES};
use super::relay::Relay;
use super::{Journal, Raw};
use crate::retry::persist;

const ROOM_BYTES: usize = 16 << 20;
const _: () = assert!(ROOM_BYTES / MESSAGE_OVERHEAD_BYTES < DUPLICATE_WINDOW as usize / 2);

/// The cluster that holds the source's topic.
pub fn connect(settings: &KafkaSource) -> fanwire_log::Result<Log> {
    let properties = settings.properties.iter();
    Log::foreign(KafkaSettings {
        brokers: settings.brokers.clone(),
        properties: properties.map(|(name, value)| (name.clone(), value.expose().into())).collect(),
        replication: None,
    })
}

/// Journals the topic whenever it is this replica's turn, until stopped.
pub async fn run(journal: &Journal, settings: &KafkaSource, stop: &CancellationToken) {
    let connecting = persist("use the source's Kafka settings", || async { connect(settings) });
    let Some(cluster) = stop.run_until_cancelled(connecting).await else { return };
    let mut membership = cluster.join(&format!("{}.turn", settings.group), &settings.topic);
    let reader = Reader { journal, settings, cluster, last_read: Mutex::default() };
    // The group says nothing of a topic that is missing or out of reach.
    let finding = persist("reach the source's topic", || reader.cluster.extent(&settings.topic));
    stop.run_until_cancelled(finding).await;
    while stop.run_until_cancelled(await_turn(&mut membership, true)).await.is_some() {
        let turn = stop.child_token();
        let work = async {
            while !turn.is_cancelled() {
                persist("read from Kafka", || reader.read(&turn)).await;
            }
        };
        let lose_turn = async {
            await_turn(&mut membership, false).await;
            turn.cancel();
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            () = work => {}
            never = lose_turn => match never {},
        }
    }
}

/// Whoever is given the first partition reads them all.
async fn await_turn(membership: &mut Membership, wanted: bool) {
    loop {
        let has_turn = membership.changed().await.contains(&0);
        if !has_turn {
            info!("another replica reads the topic; standing by");
        }
        if has_turn == wanted {
            return;
        }
    }
}

struct Reader<'a> {
    journal: &'a Journal,
    settings: &'a KafkaSource,
    cluster: Log,
    last_read: Mutex<Option<Epoch>>,
}

impl Reader<'_> {
    /// Reads from the checkpoints up to the first gap.
    async fn read(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let taking_over = async {
            let partitions = self.journal.partitions().await?;
            let last_read = self.last_read.lock().clone();
            let bookmarks = Bookmarks::take_over(&self.cluster, self.settings, last_read).await?;
            *self.last_read.lock() = Some(bookmarks.cursor().epoch);
            anyhow::Ok((partitions, bookmarks))
        };
        let Some(taken) = stop.run_until_cancelled(taking_over).await else { return Ok(()) };
        let (partitions, bookmarks) = taken?;
        info!(topic = self.settings.topic, "consuming");
        let (inlet, received) = Inlet::new(ROOM_BYTES);
        let follow =
            async { stop.run_until_cancelled(self.follow(&bookmarks, inlet)).await.transpose() };
        let relay = Relay::new(self.journal, partitions, &bookmarks).run(received, stop);
        let (past_gap, ()) = tokio::select! {
            drained = async { tokio::try_join!(follow, relay) } => drained?,
            Err(error) = bookmarks.keep_fresh() => return Err(error),
        };
        let Some(cursor) = past_gap else { return Ok(()) };
        let skip = async {
            let (writer, mark) =
                (self.journal.log.writer()?, Record { gap: true, ..<_>::default() });
            writer.append(&self.journal.topic, 0, mark).await?.await?;
            bookmarks.skip_to(cursor).await
        };
        stop.run_until_cancelled(skip).await.unwrap_or(Ok(()))
    }

    /// Returns where the topic goes on after its first gap.
    async fn follow(
        &self,
        bookmarks: &Bookmarks<'_>,
        inlet: Inlet<Placement>,
    ) -> anyhow::Result<Cursor> {
        let from = bookmarks.cursor();
        let mut follower = self.cluster.follow(&self.settings.topic, from.clone());
        loop {
            let page = match follower.next().await {
                Followed::Page(page) => page,
                Followed::Gap { reason, cursor } => {
                    warn!(?reason, "the topic lost records before they were read; marking it");
                    return Ok(cursor);
                }
            };
            bookmarks.note(&page);
            for entry in page.entries {
                let place = Placement { partition: entry.partition, offset: entry.offset };
                inlet.send(place, unpack(&self.settings.topic, &from.epoch, entry)).await?;
            }
        }
    }
}

#[derive(Serialize)]
struct Meta<'a> {
    /// The key, if it is text.
    routing_key: Option<&'a str>,
    headers: Option<&'a RawValue>,
    key_b64: Option<String>,
    topic: &'a str,
    partition: Partition,
    offset: Offset,
    timestamp_ms: i64,
}

fn unpack(topic: &str, epoch: &Epoch, entry: Entry) -> Raw {
    let Entry { partition, offset, timestamp_ms, record } = entry;
    let key = record.key.as_deref();
    let meta = Meta {
        routing_key: key.and_then(|key| str::from_utf8(key).ok()),
        headers: record.meta.as_deref().and_then(|json| serde_json::from_slice(json).ok()),
        key_b64: key.map(|key| STANDARD.encode(key)),
        topic,
        partition,
        offset,
        timestamp_ms,
    };
    Raw {
        meta: serde_json::to_vec(&meta).ok().map(Bytes::from),
        // A recreated topic uses its offsets again.
        id: Some(format!("{epoch}:{partition}:{offset}").into()),
        payload: record.value,
        ..Raw::default()
    }
}

//! Deletes what has passed a stream's retention, which reads hide before that, to the millisecond.
//! It also keeps an archive that has a size limit within it.
//!
//! Nothing stored says when it expires, so a changed setting applies to old messages too.

use std::sync::Arc;
use std::time::Duration;

use fanwire_log::{Log, unix_ms};
use fanwire_model::Positions;
use fanwire_task::Pacer;
use tokio::time::{sleep, timeout};

use super::ArchiverError;
use crate::archive::{Archive, Channels};
use crate::mirror::HASH_LIFETIME;
use crate::row::{Rank, Row};
use crate::stream::{Stream, StreamKind, millis};

const INTERVAL: Duration = Duration::from_secs(60);
const SIZE_INTERVAL: Duration = Duration::from_secs(5);
/// Finding spent channels reads every latest value.
const CHANNELS_INTERVAL: Duration = Duration::from_hours(1);
/// By then no copy in Redis can hold a value that a tombstone has yet to replace.
const CHANNELS_GRACE: Duration = HASH_LIFETIME.saturating_mul(2);

pub(super) async fn trim(archive: Arc<dyn Archive>) {
    loop {
        match archive.trim().await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => tracing::warn!(%error, "cannot keep history to its size yet"),
        }
        sleep(SIZE_INTERVAL).await;
    }
}

pub(super) async fn run(log: Log, stream: Stream, archive: Arc<dyn Archive>, sweeps: Arc<Pacer>) {
    let history = async {
        loop {
            sweeps.turn().await;
            if let Err(error) = sweep(&log, &stream, &archive).await {
                tracing::warn!(%stream, %error, "cannot delete expired history yet");
            }
            sleep(INTERVAL).await;
        }
    };
    let channels = async {
        if stream.kind != StreamKind::App {
            return;
        }
        loop {
            sleep(CHANNELS_INTERVAL).await;
            sweeps.turn().await;
            let spent_before_ms = unix_ms() - millis(CHANNELS_GRACE);
            let sweep = sweep_channels(&log, &stream, &archive, spent_before_ms);
            if let Ok(Err(error)) = timeout(CHANNELS_INTERVAL, sweep).await {
                tracing::warn!(%stream, %error, "cannot delete spent channels yet");
            }
        }
    };
    tokio::join!(history, channels);
}

/// Deletes the latest values that no snapshot shows: tombstones, and those past the `ttl`.
pub(super) async fn sweep_channels(
    log: &Log,
    stream: &Stream,
    archive: &Arc<dyn Archive>,
    before_ms: i64,
) -> Result<(), ArchiverError> {
    let extent = log.extent(&stream.topic).await?;
    let shelf = stream.shelf(&extent.epoch);
    // A partition that is behind may still bring a value that one of them outranks.
    while !archive.progress(&shelf).await?.positions().covers(&extent.end) {
        sleep(Duration::from_secs(1)).await;
    }
    // A backfill writes tombstones that are old by their own time, and new to Redis.
    let mut settled = Positions::default();
    for (partition, _) in extent.end.iter() {
        settled.set(
            partition,
            log.offset_at(&stream.topic, &extent.epoch, partition, before_ms).await?,
        );
    }
    let floor_ms = stream.snapshot_floor_ms();
    let mut unread = vec![Channels::ALL];
    while let Some(mut rows) = archive.next_latest(shelf.id, &mut unread).await? {
        rows.retain(|Row { clock_ms, message, .. }| {
            let is_spent = message.payload.is_none() || *clock_ms < floor_ms;
            is_spent && *clock_ms < before_ms && message.offset < settled.get(message.partition)
        });
        if !rows.is_empty() {
            archive.discard_latest(shelf.id, &rows).await?;
        }
    }
    Ok(())
}

pub(super) async fn sweep(
    log: &Log,
    stream: &Stream,
    archive: &Arc<dyn Archive>,
) -> Result<(), ArchiverError> {
    // In this order: a shelf that was listed, and after that was not the live one, is dead for good,
    // however long this process is frozen in between.
    let shelves = archive.shelves(stream).await?;
    let epoch = log.extent(&stream.topic).await?.epoch;
    let live = stream.shelf(&epoch).id;
    let (floor_ms, mut is_void) = (stream.history_floor_ms(), false);
    for shelf in shelves {
        if is_void {
            archive.delete_shelf(shelf.id).await?;
            continue;
        }
        // Only those that are older than the live one: a newer one's rebuild is not known here yet.
        is_void = shelf.id == live && epoch.generation() > 0;
        while archive.prune(shelf.id, Rank::first_at(floor_ms)).await? {}
        if shelf.id != live && shelf.progress.clock_ms() < floor_ms {
            archive.forget(shelf.id).await?;
        }
    }
    Ok(())
}

//! Deletes what has passed a stream's retention. Reads hide it before that, to the millisecond.
//!
//! Nothing stored says when it expires, so a changed setting applies to old messages too.

use std::sync::Arc;
use std::time::Duration;

use fanwire_log::Log;

use super::Setback;
use crate::archive::Archive;
use crate::row::Rank;
use crate::stream::Stream;

const INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn run(log: Log, stream: Stream, archive: Arc<dyn Archive>) {
    loop {
        if let Err(error) = sweep(&log, &stream, &archive).await {
            tracing::warn!(%stream, %error, "cannot delete expired history yet");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

pub(super) async fn sweep(
    log: &Log,
    stream: &Stream,
    archive: &Arc<dyn Archive>,
) -> Result<(), Setback> {
    // In this order: a shelf that was listed, and after that was not the live one, is dead for good,
    // however long this process is frozen in between.
    let shelves = archive.shelves(stream).await?;
    let live = stream.shelf(&log.extent(&stream.topic).await?.epoch).id;

    let floor_ms = stream.history_floor_ms();
    for shelf in shelves {
        while archive.prune(shelf.id, Rank::first_at(floor_ms)).await? {}
        if shelf.id != live && shelf.progress.clock_ms() < floor_ms {
            archive.forget(shelf.id).await?;
        }
    }
    Ok(())
}

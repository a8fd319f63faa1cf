//! The live reader: one for each app, whatever the number of shards and clients.

use std::sync::Arc;

use fanwire_log::{Followed, Follower};

use crate::fanout::{AppId, Batch};
use crate::shard::{Live, ShardHandle};

/// Small against a shard's round, so that a round overshoots its size by little.
const BATCH_BYTES: usize = 32 << 10;

/// Waits for a shard that is busy, but a shard never waits for a client.
pub async fn read_live(app: AppId, mut follower: Follower, shards: Arc<[ShardHandle]>) {
    loop {
        match follower.next().await {
            Followed::Page(page) => {
                for batch in Batch::encode(page).split(BATCH_BYTES) {
                    broadcast(&shards, Live::Batch(app, Arc::new(batch))).await;
                }
            }
            Followed::Gap { reason, cursor } => {
                broadcast(&shards, Live::Reposition(app, reason, cursor)).await;
            }
        }
    }
}

async fn broadcast(shards: &[ShardHandle], live: Live) {
    for shard in shards {
        shard.live.send(live.clone()).await;
    }
}

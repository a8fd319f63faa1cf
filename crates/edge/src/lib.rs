//! Fans app topics out over WebSocket.
//!
//! Tokio does what waits: HTTP, the log and the store. Each shard is a thread of its own that owns
//! some of the sockets and a [`fanout::Fanout`] of their subscriptions, and shares only queues.

mod apps;
mod context;
pub mod fanout;
mod http;
mod rate;
mod reader;
mod shard;
mod token;
mod websocket;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use backon::{ConstantBuilder, Retryable};
use fanwire_config::Config;
use fanwire_log::Log;
use fanwire_model::Cursor;
use fanwire_store::Store;
use futures_util::future::try_join_all;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::http::Front;
use crate::shard::ShardHandle;

/// Serves on `listener` until `stop`, then tells each client to reconnect elsewhere.
pub async fn run(
    config: Arc<Config>,
    log: Log,
    store: Option<Store>,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let context = Arc::new(Context::new(config, log, store)?);
    let front = Arc::new(Front::new(Arc::clone(&context)));
    // Dropping the set ends its tasks.
    let mut tasks = JoinSet::new();
    tasks.spawn(http::serve(listener, Arc::clone(&front)));

    let Some(heads) = stop.run_until_cancelled(find_heads(&context, &front)).await else {
        return Ok(());
    };
    let heads = heads?;
    let started = (0..context.config.edge.shards)
        .map(|number| shard::start(number, &context, heads.clone(), &stop));
    let (shards, threads): (Vec<_>, Vec<_>) =
        started.collect::<Result<_, _>>().context("starting a shard")?;
    let shards: Arc<[ShardHandle]> = shards.into();
    for (app, head) in context.apps.iter().zip(heads) {
        let follower = context.log.follow(&app.topic.name, head);
        tasks.spawn(reader::read_live(app.id, follower, Arc::clone(&shards)));
    }
    tasks.spawn(forget_idle_publishers(context));
    front.open(Arc::clone(&shards));

    let mut threads = std::pin::pin!(try_join_all(threads));
    tokio::select! {
        biased;
        () = stop.cancelled() => {}
        ended = &mut threads => return ended.map(drop),
        // An edge that had lost a reader would look healthy and deliver nothing.
        ended = tasks.join_next() => anyhow::bail!("a task of the edge ended: {ended:?}"),
    }
    drop(tasks);
    shards.iter().for_each(ShardHandle::wake);
    threads.await.map(drop)
}

/// Waits for each app's topic, for as long as it takes, and returns where each one ends.
async fn find_heads(context: &Context, front: &Front) -> anyhow::Result<Vec<Cursor>> {
    let heads = context.apps.iter().map(|app| async {
        let extent = (|| context.log.ensure(&app.topic))
            .retry(ConstantBuilder::new().with_delay(Duration::from_secs(1)).without_max_times())
            .notify(|error, _| front.waiting_for(&app.topic.name, error))
            .await?;
        anyhow::Ok(extent.end_cursor())
    });
    try_join_all(heads).await
}

async fn forget_idle_publishers(context: Arc<Context>) {
    let mut sweeps = tokio::time::interval(Duration::from_secs(10));
    loop {
        sweeps.tick().await;
        context.apps.forget_idle_publishers();
    }
}

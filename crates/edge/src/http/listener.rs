//! Accepting connections. Past its bound the edge stops accepting, so a reconnect storm waits in
//! the kernel's backlog and is slow for a moment rather than fatal.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

/// Connections that are still HTTP. Each may hold `MAX_HEAD_BYTES`.
const MAX_CONNECTIONS: usize = 16_384;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head to arrive, on a new connection or a kept one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn accept(mut listener: TcpListener, router: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        // Axum's `accept` waits out errors, such as running out of descriptors.
        let (socket, _) = Listener::accept(&mut listener).await;
        let router = router.clone();
        tokio::spawn(async move {
            // Buffers are for connections that have something to say.
            if tokio::time::timeout(HEAD_TIMEOUT, socket.readable()).await.is_ok()
                && let Err(error) = Box::pin(serve(socket, router)).await
            {
                tracing::debug!(%error, "an HTTP connection failed");
            }
            drop(place);
        });
        // Handshakes under way finish before more begin, which keeps few in memory at once.
        tokio::task::yield_now().await;
    }
}

async fn serve(socket: TcpStream, router: Router) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router))
        .with_upgrades()
        .await?;
    Ok(())
}

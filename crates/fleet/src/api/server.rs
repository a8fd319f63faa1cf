//! Connections: HTTP/1.1 and HTTP/2, with bounds on how many there are and how long they idle.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 10_000;
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// How long requests in flight are given, once the server is told to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// An HTTP/2 peer that is silent for `interval` is pinged, and cut off if it takes over `timeout`.
#[derive(Debug, Clone, Copy)]
pub struct Keepalive {
    pub interval: Duration,
    pub timeout: Duration,
}

impl Default for Keepalive {
    /// Lenient, for peers whose loss matters only for the socket that it leaves open.
    fn default() -> Self {
        Self { interval: IDLE_TIMEOUT, timeout: Duration::from_secs(20) }
    }
}

pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    keepalive: Keepalive,
    stop: CancellationToken,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (socket, _peer) = Listener::accept(&mut listener), if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(converse(socket, router.clone(), keepalive, stop.clone()));
            }
            Some(_closed) = connections.join_next() => {}
            () = stop.cancelled() => break,
        }
    }
    drop(listener);
    let answered = async { while connections.join_next().await.is_some() {} };
    let _answered_or_cut_off = timeout(DRAIN_TIMEOUT, answered).await;
}

async fn converse(
    socket: TcpStream,
    router: Router,
    keepalive: Keepalive,
    stop: CancellationToken,
) {
    // hyper's own timeouts start only once the first bytes have told it the protocol.
    let first_bytes = stop.run_until_cancelled(timeout(IDLE_TIMEOUT, socket.readable())).await;
    if !matches!(first_bytes, Some(Ok(Ok(())))) || socket.set_nodelay(true).is_err() {
        return;
    }
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(keepalive.interval)
        .keep_alive_timeout(keepalive.timeout);
    let service = TowerToHyperService::new(router);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _closed_or_broken = connection.await;
    }
}

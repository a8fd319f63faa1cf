//! Connections: HTTP/1.1 and HTTP/2, with bounds on how many there are and how long they idle.

use std::io;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use fanwire_config::TlsFiles;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::tls::{self, Acceptor, Protocols};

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

/// A listener, and its TLS if it has any.
pub struct Port {
    listener: TcpListener,
    tls: Option<Acceptor>,
}

impl Port {
    pub fn new(listener: TcpListener, tls: Option<&TlsFiles>) -> anyhow::Result<Self> {
        let tls = tls.map(|files| Acceptor::load(files, Protocols::Http2And1)).transpose()?;
        Ok(Self { listener, tls })
    }
}

impl From<TcpListener> for Port {
    fn from(listener: TcpListener) -> Self {
        Self { listener, tls: None }
    }
}

pub async fn serve(
    port: impl Into<Port>,
    router: Router,
    keepalive: Keepalive,
    stop: CancellationToken,
) {
    let Port { mut listener, tls } = port.into();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (socket, _peer) = Listener::accept(&mut listener), if connections.len() < MAX_CONNECTIONS => {
                let (tls, router) = (tls.clone(), router.clone());
                connections.spawn(converse(socket, tls, router, keepalive, stop.clone()));
            }
            Some(_closed) = connections.join_next() => {}
            () = stop.cancelled() => break,
        }
    }
    drop(listener);
    let answered = async { while connections.join_next().await.is_some() {} };
    let _answered_or_cut_off = timeout(DRAIN_TIMEOUT, answered).await;
}

/// hyper's own timeouts start only once the first bytes have told it the protocol.
async fn await_first_bytes(
    socket: TcpStream,
    tls: Option<Acceptor>,
) -> io::Result<Either<TcpStream, tls::Stream>> {
    socket.set_nodelay(true)?;
    let Some(tls) = tls else {
        timeout(IDLE_TIMEOUT, socket.readable()).await??;
        return Ok(Either::Left(socket));
    };
    let mut stream = tls.accept(socket).await?;
    timeout(IDLE_TIMEOUT, stream.fill_buf()).await??;
    Ok(Either::Right(stream))
}

async fn converse(
    socket: TcpStream,
    tls: Option<Acceptor>,
    router: Router,
    keepalive: Keepalive,
    stop: CancellationToken,
) {
    let stream = match stop.run_until_cancelled(await_first_bytes(socket, tls)).await {
        Some(Ok(stream)) => stream,
        Some(Err(error)) => return tracing::debug!(%error, "a connection failed before a request"),
        None => return,
    };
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
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _closed_or_broken = connection.await;
    }
}

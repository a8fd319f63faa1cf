//! Accepting connections. Past its bound the edge stops accepting, so a reconnect storm waits in
//! the kernel's backlog and is slow for a moment rather than fatal.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use fanwire_fleet::tls::{self, Acceptor};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::shard::limit_unsent;

/// Connections that are still HTTP, or in their TLS handshake. Each may hold `MAX_HEAD_BYTES`.
const MAX_CONNECTIONS: usize = 16_384;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head to arrive, on a new connection or a kept one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

pub type Stream = Either<TcpStream, tls::Stream>;

/// A connection's share of `MAX_CONNECTIONS`, which each of its requests can reach.
#[derive(Clone)]
pub struct Place {
    permit: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
    cut: CancellationToken,
}

impl Place {
    /// For a stream, which lasts, and is counted with the WebSockets instead.
    pub fn vacate(&self) {
        self.permit.lock().take();
    }

    /// Drops the connection, whatever it is sending.
    pub fn cut_off(&self) {
        self.cut.cancel();
    }
}

pub async fn accept(mut listener: TcpListener, tls: Option<Acceptor>, router: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        // Axum's `accept` waits out errors, such as running out of descriptors.
        let (socket, _) = Listener::accept(&mut listener).await;
        let (tls, router) = (tls.clone(), router.clone());
        tokio::spawn(async move {
            // Buffers are for connections that have something to say.
            if tokio::time::timeout(HEAD_TIMEOUT, socket.readable()).await.is_ok()
                && let Err(error) = Box::pin(serve(socket, tls, router, place)).await
            {
                tracing::debug!(%error, "an HTTP connection failed");
            }
        });
        // Handshakes under way finish before more begin, which keeps few in memory at once.
        tokio::task::yield_now().await;
    }
}

async fn serve(
    socket: TcpStream,
    tls: Option<Acceptor>,
    router: Router,
    place: OwnedSemaphorePermit,
) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    // Or the kernel would take a whole page of history, and the page would count against no bound.
    limit_unsent(&SockRef::from(&socket));
    let stream = match tls {
        None => Stream::Left(socket),
        Some(tls) => Stream::Right(tls.accept(socket).await?),
    };
    let (router, cut) = (TowerToHyperService::new(router), CancellationToken::new());
    let place = Place { permit: Arc::new(Mutex::new(Some(place))), cut: cut.clone() };
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(place.clone());
        router.call(request)
    });
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    cut.run_until_cancelled(serving).await.transpose()?;
    Ok(())
}

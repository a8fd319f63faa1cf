//! The edge's HTTP side: health, history, and the handshake that hands a socket to a shard.

mod history;
mod listener;
mod upgrade;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use fanwire_log::LogError;
use fanwire_model::wire::{ErrorCode, Refusal};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::context::Context;
use crate::shard::ShardHandle;

pub struct Front {
    context: Arc<Context>,
    /// Set once the edge is ready.
    shards: OnceLock<Arc<[ShardHandle]>>,
    why_not_ready: Mutex<String>,
    /// One for each WebSocket that may still be opened.
    seats: Arc<Semaphore>,
    next_shard: AtomicUsize,
}

impl Front {
    pub fn new(context: Arc<Context>) -> Self {
        let seats = context.config.edge.max_connections.min(Semaphore::MAX_PERMITS);
        Self {
            context,
            shards: OnceLock::new(),
            why_not_ready: Mutex::new("waiting for the log".into()),
            seats: Arc::new(Semaphore::new(seats)),
            next_shard: AtomicUsize::new(0),
        }
    }

    pub fn waiting_for(&self, topic: &str, error: &LogError) {
        tracing::warn!(topic, %error, "waiting for a topic");
        *self.why_not_ready.lock() = format!("waiting for topic {topic}");
    }

    pub fn open(&self, shards: Arc<[ShardHandle]>) {
        self.shards.get_or_init(|| shards);
    }

    fn shards(&self) -> Result<&[ShardHandle], Refusal> {
        let shards = self.shards.get().map(Arc::as_ref);
        shards.ok_or_else(|| ErrorCode::Unavailable.because(self.why_not_ready.lock()))
    }
}

pub async fn serve(listener: TcpListener, front: Arc<Front>) {
    let router = Router::new()
        .route("/ws", get(upgrade::upgrade))
        .route("/v1/history", get(history::history))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .fallback(async || {
            Refused(ErrorCode::NotFound.because("the edge serves /ws and /v1/history"))
        })
        .with_state(front);
    listener::accept(listener, router).await;
}

async fn readiness(State(front): State<Arc<Front>>) -> Result<&'static str, Refused> {
    front.shards()?;
    Ok("ready\n")
}

struct Refused(Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code.http_status()).unwrap_or_default();
        (status, Json(self.0)).into_response()
    }
}

//! What every publishing request passes first: the key, and only then its body, within limits.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use fanwire_model::wire::{ErrorCode, Refusal};
use futures_util::StreamExt;
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::keys::Keys;

/// The bodies of all requests in progress, together.
const MAX_HELD_BYTES: usize = 256 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Gate {
    keys: Arc<RwLock<Keys>>,
    room: Arc<Semaphore>,
}

impl Gate {
    pub fn new(keys: Arc<RwLock<Keys>>) -> Self {
        Self { keys, room: Semaphore::new(MAX_HELD_BYTES).into() }
    }

    /// Lets through to `routes` only requests with a key, their bodies already in memory.
    pub fn guard<S: Clone + Send + Sync + 'static>(
        &self,
        routes: Router<S>,
        max_body_bytes: usize,
        refuse: fn(Refusal) -> Response,
    ) -> Router<S> {
        let gate = self.clone();
        let check = middleware::from_fn(move |request: Request, next: Next| {
            let gate = gate.clone();
            async move {
                match gate.admit(request, max_body_bytes).await {
                    Ok((request, _room)) => next.run(request).await,
                    Err(refusal) => refuse(refusal),
                }
            }
        });
        routes.route_layer(check).route_layer(DefaultBodyLimit::disable())
    }

    async fn admit(
        &self,
        request: Request,
        max_bytes: usize,
    ) -> Result<(Request, OwnedSemaphorePermit), Refusal> {
        let (mut head, body) = request.into_parts();
        self.authorize(&mut head).await?;
        let mut chunks = body.into_data_stream();
        let read = timeout(BODY_TIMEOUT, self.read(&head.headers, &mut chunks, max_bytes)).await;
        match read {
            Ok(Ok((body, room))) => Ok((Request::from_parts(head, Body::from(body)), room)),
            Ok(Err(refusal)) => {
                // Closing on a client that is still sending would reset the connection, and with
                // it the reply. One that waits for `100 Continue` must not be invited to send.
                if !head.headers.contains_key(header::EXPECT) {
                    let discard = async { while let Some(Ok(_)) = chunks.next().await {} };
                    let _ended_or_cut_off = timeout(DISCARD_TIMEOUT, discard).await;
                }
                Err(refusal)
            }
            Err(_) => Err(ErrorCode::BadRequest
                .because(format!("the body did not arrive within {BODY_TIMEOUT:?}"))),
        }
    }

    /// A gRPC call names its app or source in its body, so it checks the scope itself.
    async fn authorize(&self, head: &mut Parts) -> Result<(), Refusal> {
        let scope = self.keys.read().scope(&head.headers)?;
        match RawPathParams::from_request_parts(head, &()).await {
            Ok(path) => path.iter().try_for_each(|parameter| match parameter {
                ("app", name) => scope.admit_to_app(name),
                ("source", name) => scope.admit_to_source(name),
                _ => Ok(()),
            })?,
            Err(_unreadable) => scope.admit_anywhere()?,
        }
        head.extensions.insert(scope);
        Ok(())
    }

    async fn read(
        &self,
        headers: &HeaderMap,
        chunks: &mut BodyDataStream,
        max_bytes: usize,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        let too_large = || {
            ErrorCode::TooLarge
                .because(format!("the body is too large: the limit is {max_bytes} bytes"))
        };
        if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(ErrorCode::BadRequest.because("send the body with no Content-Encoding"));
        }
        if HttpBody::size_hint(chunks).lower() > max_bytes as u64 {
            return Err(too_large());
        }
        let (mut body, mut room) = (Vec::new(), self.reserve(0)?);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| ErrorCode::BadRequest.because(error))?;
            if body.len() + chunk.len() > max_bytes {
                return Err(too_large());
            }
            room.merge(self.reserve(chunk.len())?);
            body.extend_from_slice(&chunk);
        }
        Ok((body, room))
    }

    /// Refuses rather than waits: requests that each held part of a body would wait on each other.
    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        self.room.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
            ErrorCode::Unavailable
                .because("too much is being published at once; nothing was written")
        })
    }
}

#[cfg(test)]
mod tests {
    use fanwire_config::Config;

    use super::*;

    fn gate(config: &str) -> Gate {
        Gate::new(Arc::new(Keys::new(&Config::parse(config, "f.toml").unwrap()).into()))
    }

    fn request(authorization: &str, body: &'static str) -> Request {
        Request::builder().header(header::AUTHORIZATION, authorization).body(body.into()).unwrap()
    }

    #[tokio::test]
    async fn with_no_key_configured_no_one_may_publish() {
        let refusal = gate("").admit(request("Bearer ", ""), 8).await.unwrap_err();
        assert!(refusal.message.contains("auth.publish_key"), "{refusal}");
    }

    #[tokio::test]
    async fn bodies_share_one_bound_and_give_their_room_back() {
        let gate = Gate { room: Semaphore::new(8).into(), ..gate("auth.publish_key = 'k'") };
        let admit = || gate.admit(request("bearer k", "12345"), 8);
        let first = admit().await.unwrap();
        assert_eq!(admit().await.unwrap_err().code, ErrorCode::Unavailable);
        drop(first);
        assert!(admit().await.is_ok());
    }
}

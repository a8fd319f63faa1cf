//! Which pages may use the edge.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, ORIGIN};
use axum::http::{HeaderName, Method};
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use fanwire_model::wire::ErrorCode;
use tower_http::cors::{Any, CorsLayer};

use super::Refused;

/// Refuses any origin that is not in `allowed`, and answers CORS for the rest. CORS alone would
/// not do, since browsers do not apply it to WebSockets. A program sends no `Origin`, and passes.
pub fn guard<S: Clone + Send + Sync + 'static>(
    routes: Router<S>,
    allowed: Option<Vec<String>>,
) -> Router<S> {
    let cors = CorsLayer::new()
        .allow_origin(Any)
        .allow_methods([Method::GET])
        .allow_headers([AUTHORIZATION, CACHE_CONTROL, HeaderName::from_static("last-event-id")])
        .max_age(Duration::from_secs(3600));
    let routes = routes.layer(cors);
    let Some(allowed) = allowed.map(Arc::new) else { return routes };
    routes.layer(middleware::from_fn(move |request: Request, next: Next| {
        let is_allowed = request
            .headers()
            .get(ORIGIN)
            .is_none_or(|origin| allowed.iter().any(|it| it == origin));
        async move {
            if is_allowed {
                return next.run(request).await;
            }
            Refused(
                ErrorCode::Forbidden.because("this page's origin is not in `edge.allowed_origins`"),
            )
            .into_response()
        }
    }))
}

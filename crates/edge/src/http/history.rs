//! `GET /v1/history`.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use fanwire_model::wire::{ErrorCode, Refusal};
use fanwire_store::{HistoryPage, HistoryQuery};
use serde::Deserialize;

use super::{Front, Refused};
use crate::context::recall_refusal;
use crate::token::{Identity, Verifier};

const DEFAULT_LIMIT: usize = 100;

/// A parameter that is given empty, as a form or a URL template leaves it, counts as absent.
#[derive(Deserialize)]
pub struct Parameters {
    to: String,
    limit: Option<String>,
    before: Option<String>,
    from: Option<String>,
    until: Option<String>,
}

pub async fn history(
    State(front): State<Arc<Front>>,
    headers: HeaderMap,
    parameters: Result<Query<Parameters>, QueryRejection>,
) -> Result<impl IntoResponse, Refused> {
    let context = &front.context;
    let Query(parameters) =
        parameters.map_err(|error| ErrorCode::BadRequest.because(error.body_text()))?;
    let (claims, since_ms) = identify(&context.tokens, &headers)?
        .map(|identity| (identity.parse_claims(), identity.since_ms))
        .unzip();
    let (app, address) =
        context.apps.for_subscribing(&parameters.to, claims.as_ref()).map_err(|refusal| {
            let lacks_token = claims.is_none() && refusal.code == ErrorCode::Forbidden;
            if lacks_token { Refusal { code: ErrorCode::Unauthorized, ..refusal } } else { refusal }
        })?;
    let query = HistoryQuery {
        pattern: address.pattern,
        limit: number("limit", parameters.limit)?.unwrap_or(DEFAULT_LIMIT),
        before: parameters.before.filter(|before| !before.is_empty()),
        from_ms: number("from", parameters.from)?.max(since_ms.filter(|&since| since > i64::MIN)),
        until_ms: number("until", parameters.until)?,
    };
    let page = context.recall()?.history(&app.stream, query).await.map_err(recall_refusal)?;
    Ok(([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], body(&page)))
}

fn identify(tokens: &Verifier, headers: &HeaderMap) -> Result<Option<Identity>, Refusal> {
    let Some(header) = headers.get(AUTHORIZATION) else { return Ok(None) };
    match header.to_str().ok().and_then(|header| header.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            tokens.verify(token.trim()).map(Some).map_err(|error| error.refusal())
        }
        _ => {
            Err(ErrorCode::Unauthorized
                .because("send the token as `Authorization: Bearer <token>`"))
        }
    }
}

fn number<N: std::str::FromStr>(name: &str, text: Option<String>) -> Result<Option<N>, Refusal> {
    let parsed = text.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
    parsed.map_err(|_| ErrorCode::BadRequest.because(format!("`{name}` must be a whole number")))
}

/// Written by hand because payloads are spliced in as they are.
fn body(page: &HistoryPage) -> Vec<u8> {
    let mut json = br#"{"messages":["#.to_vec();
    for (index, message) in page.messages.iter().enumerate() {
        json.extend_from_slice(if index == 0 { b"{" } else { b",{" });
        message.write_members(&mut json);
        json.push(b'}');
    }
    json.push(b']');
    if let Some(before) = &page.before {
        json.extend_from_slice(br#","before":"#);
        let _infallible = serde_json::to_writer(&mut json, before);
    }
    json.push(b'}');
    json
}

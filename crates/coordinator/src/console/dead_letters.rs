//! Dead letters, newest first. `docs/formats/dead-letters.md` describes the records.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use fanwire_log::Entry;
use fanwire_model::{Offset, Partition, Placement};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::payload::Payload;
use super::{Console, Result, ask_log, bad_request, recent};

/// The only one that Fanwire writes letters to.
const PARTITION: Partition = 0;
const VERSION: u32 = 1;
const PAGE_RECORDS: u64 = 25;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    before: Option<Offset>,
}

#[derive(Serialize)]
pub struct Reply {
    letters: Vec<Letter>,
    /// `None` on the last page.
    before: Option<Offset>,
}

#[derive(Serialize)]
struct Letter {
    offset: Offset,
    at_ms: i64,
    #[serde(flatten)]
    about: About,
    meta: Option<Payload>,
    /// The first part's.
    payload: Payload,
}

/// As much of a letter's description as the page shows.
#[derive(Default, Serialize, Deserialize)]
struct About {
    #[serde(skip_serializing)]
    v: u32,
    reason: String,
    source: String,
    app: Option<String>,
    journal: Option<Placement>,
    id: Option<String>,
    #[serde(skip_serializing)]
    meta: Option<Box<RawValue>>,
    #[serde(skip_serializing)]
    part: u64,
    parts: u64,
}

pub async fn list(
    State(console): State<Arc<Console>>,
    request: std::result::Result<Query<Request>, QueryRejection>,
) -> Result<Json<Reply>> {
    let before = request.map_err(bad_request)?.before.unwrap_or(Offset::MAX);
    let (config, log) = (console.config(), &console.environment.log);
    let topic = &config.dead_letters.name;
    let extent = ask_log(log.extent(topic)).await?;
    let offsets = recent::last(&extent, PARTITION, before, PAGE_RECORDS);
    let before = (offsets.start > extent.start.get(PARTITION)).then_some(offsets.start);
    let entries = ask_log(recent::read(log, topic, &extent, PARTITION, offsets)).await?;
    Ok(Json(Reply { letters: entries.into_iter().rev().filter_map(letter).collect(), before }))
}

/// `None` for a letter's later parts.
fn letter(Entry { offset, timestamp_ms, record, .. }: Entry) -> Option<Letter> {
    let about = record.meta.and_then(|json| serde_json::from_slice::<About>(&json).ok());
    let about = about.filter(|about| about.v == VERSION).unwrap_or_else(|| About {
        reason: format!("this record is not a dead letter of version {VERSION}"),
        part: 1,
        parts: 1,
        ..About::default()
    });
    (about.part == 1).then(|| Letter {
        offset,
        at_ms: timestamp_ms,
        meta: about.meta.as_ref().map(|meta| Payload::of(meta.get().as_bytes())),
        payload: Payload::of(&record.value.unwrap_or_default()),
        about,
    })
}

#[cfg(test)]
mod tests {
    use fanwire_log::Record;

    use super::*;

    fn read(description: &str) -> Option<Letter> {
        let record = Record { meta: Some(description.to_owned().into()), ..Record::default() };
        letter(Entry { partition: PARTITION, offset: 0, timestamp_ms: 0, record })
    }

    #[test]
    fn a_letter_is_listed_once_and_an_unknown_version_is_not_guessed_at() {
        let first = r#"{"v":1,"reason":"no","source":"buses","part":1,"parts":2}"#;
        assert_eq!(read(first).unwrap().about.reason, "no");
        assert!(read(&first.replace(r#""part":1"#, r#""part":2"#)).is_none());
        let newer = read(&first.replace(r#""v":1"#, r#""v":2"#)).unwrap();
        assert!(newer.about.reason.contains("not a dead letter of version 1"));
    }
}

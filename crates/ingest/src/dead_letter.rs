//! Dead letters: a message that could not go on, whole, with the reason.
//!
//! The format is described in `docs/formats/dead-letters.md`.

use bytes::Bytes;
use fanwire_log::{MAX_RECORD_BYTES, Record};
use fanwire_model::{Epoch, Partition, Placement};
use serde::Serialize;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

/// Fanwire creates the topic with this one partition.
pub const PARTITION: Partition = 0;

const VERSION: u32 = 1;

// With these two limits, a description leaves at least 400 kB of each record to the payload.
const MAX_REASON_BYTES: usize = 2048;
const MAX_META_BYTES: usize = 512 * 1024;

pub struct DeadLetter<'a> {
    pub reason: &'a str,
    pub source: &'a str,
    pub stage: Stage<'a>,
    /// The message as it is in the journal, or would have been.
    pub message: &'a Record,
}

#[derive(Clone, Copy)]
pub enum Stage<'a> {
    /// The message never reached the journal.
    Source,
    /// Nor is it whole, or a message at all, so no retry can make one of it.
    Fragment,
    Formatter {
        app: &'a str,
        journal: JournalPosition<'a>,
    },
}

#[derive(Clone, Copy, Serialize)]
pub struct JournalPosition<'a> {
    pub epoch: &'a Epoch,
    #[serde(flatten)]
    pub placement: Placement,
}

#[derive(Clone, Copy, Serialize)]
struct Description<'a> {
    v: u32,
    letter: &'a str,
    reason: &'a str,
    source: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    app: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    journal: Option<JournalPosition<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tombstone: bool,
    part: usize,
    parts: usize,
}

impl DeadLetter<'_> {
    /// The letter's parts, in order. Each fits a record.
    pub fn records(&self) -> Vec<Record> {
        let payload = self.message.value.clone().unwrap_or_default();
        let (app, journal) = match self.stage {
            Stage::Source | Stage::Fragment => (None, None),
            Stage::Formatter { app, journal } => (Some(app), Some(journal)),
        };
        let letter = format!("{:032x}", self.identity(&payload));
        // An outside producer can put anything into a journal record's headers.
        let id = self.message.id.clone().map(crate::source::bounded);
        let id = id.as_deref().map(String::from_utf8_lossy);
        let meta = self.message.meta.as_deref().filter(|meta| meta.len() <= MAX_META_BYTES);
        let widest = Description {
            v: VERSION,
            letter: &letter,
            reason: &self.reason[..self.reason.floor_char_boundary(MAX_REASON_BYTES)],
            source: self.source,
            app,
            journal,
            id: id.as_deref(),
            meta: meta.and_then(|meta| serde_json::from_slice(meta).ok()),
            incomplete: matches!(self.stage, Stage::Fragment),
            tombstone: self.message.value.is_none(),
            part: usize::MAX,
            parts: usize::MAX,
        };
        let room = MAX_RECORD_BYTES - widest.record(Bytes::new()).size_bytes();
        let parts = payload.len().div_ceil(room).max(1);
        (1..=parts)
            .map(|part| {
                let piece = payload.slice((part - 1) * room..payload.len().min(part * room));
                Description { part, parts, ..widest }.record(piece)
            })
            .collect()
    }

    /// The same whenever the message can be told to be the same, so that readers drop a replay's
    /// or a redelivery's letter as a duplicate.
    fn identity(&self, payload: &[u8]) -> u128 {
        let name = match (self.stage, &self.message.id) {
            (Stage::Formatter { app, journal: JournalPosition { epoch, placement } }, _) => {
                format!("{app}/{epoch}/{}/{}", placement.partition, placement.offset).into_bytes()
            }
            (_, Some(id)) => [self.source.as_bytes(), b"/", id].concat(),
            (_, None) => return fastrand::u128(..),
        };
        xxh3_128_with_seed(payload, xxh3_64(&name))
    }
}

impl Description<'_> {
    fn record(&self, piece: Bytes) -> Record {
        Record {
            key: Some(Bytes::copy_from_slice(self.source.as_bytes())),
            value: Some(piece),
            id: Some(format!("{}.{}", self.letter, self.part).into()),
            publisher: Some(format!("source:{}", self.source)),
            meta: serde_json::to_vec(self).ok().map(Bytes::from),
            ..Record::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn refused_by_source(message: &Record) -> Vec<Record> {
        DeadLetter { reason: "no", source: "buses", stage: Stage::Source, message }.records()
    }

    fn message(id: Option<&'static str>, payload: impl Into<Bytes>) -> Record {
        Record { id: id.map(Bytes::from), value: Some(payload.into()), ..Record::default() }
    }

    #[test]
    fn version_1_is_written_as_documented() {
        let journal = JournalPosition {
            epoch: &Epoch::of_topic("abc"),
            placement: Placement { partition: 0, offset: 17 },
        };
        let letter = DeadLetter {
            reason: "not JSON",
            source: "buses",
            stage: Stage::Formatter { app: "fleet", journal },
            message: &Record {
                meta: Some(r#"{"routing_key":"raw","headers":{}}"#.into()),
                ..message(Some("m-1"), "{")
            },
        };
        let [record] = &letter.records()[..] else { panic!("expected one part") };
        assert_eq!(
            str::from_utf8(record.meta.as_ref().unwrap()).unwrap(),
            concat!(
                r#"{"v":1,"letter":"085210b89ea127e9e58cef80fed743cd","reason":"not JSON","#,
                r#""source":"buses","app":"fleet","journal":{"epoch":"v1.abc","p":0,"o":17},"#,
                r#""id":"m-1","meta":{"routing_key":"raw","headers":{}},"part":1,"parts":1}"#
            )
        );
        assert_eq!(record.id.as_ref().unwrap(), "085210b89ea127e9e58cef80fed743cd.1");
        assert_eq!(record.key.as_ref().unwrap(), "buses");
        assert_eq!(record.value.as_ref().unwrap(), "{");
    }

    #[test]
    fn a_large_message_is_kept_whole_in_parts_that_fit() {
        let payload: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
        for meta_bytes in [2, MAX_META_BYTES, 2 * MAX_RECORD_BYTES] {
            let meta = Some(format!("\"{}\"", "m".repeat(meta_bytes - 2)).into());
            let records = refused_by_source(&Record { meta, ..message(None, payload.clone()) });
            let mut joined = Vec::new();
            for (index, record) in records.iter().enumerate() {
                assert!(record.size_bytes() <= MAX_RECORD_BYTES);
                let about: Value = serde_json::from_slice(record.meta.as_ref().unwrap()).unwrap();
                assert_eq!(about["part"], index + 1);
                assert_eq!(about["parts"], records.len());
                joined.extend_from_slice(record.value.as_ref().unwrap());
            }
            assert!(joined == payload);
        }
    }

    #[test]
    fn an_empty_message_still_makes_a_letter() {
        assert_eq!(refused_by_source(&message(None, "")).len(), 1);
    }

    #[test]
    fn letters_share_an_id_only_when_their_messages_are_twins() {
        let id = |id, payload| refused_by_source(&message(id, payload)).remove(0).id;
        assert_eq!(id(Some("a"), "x"), id(Some("a"), "x"));
        assert_ne!(id(Some("a"), "x"), id(Some("a"), "y"));
        assert_ne!(id(Some("a"), "x"), id(Some("b"), "x"));
        assert_ne!(id(None, "x"), id(None, "x"));
    }
}

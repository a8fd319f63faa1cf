//! Sources take raw messages in and journal them.

pub mod rabbitmq;

use std::io;

use bytes::Bytes;
use fanwire_jq::{Input, Keys, Sandbox, SourceProgram};
use fanwire_log::{MAX_RECORD_BYTES, Record};
use fanwire_model::limits::{MAX_ID_BYTES, MAX_PAYLOAD_BYTES};
use fanwire_model::wire::{ErrorCode, Refusal};
use futures_util::future::select_all;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tracing::debug;

use crate::dead_letter::{DeadLetter, Stage};

/// More than one, so that a request whose messages make an expression loop holds up no other.
const SANDBOXES: usize = 4;

/// A message as it reached a source.
#[derive(Default)]
pub struct Raw {
    pub payload: Bytes,
    /// The broker's or the publisher's. The source's `id` expression outranks it.
    pub id: Option<Bytes>,
    pub meta: Option<Bytes>,
    pub redelivered: bool,
}

pub enum Verdict {
    Journal(Record),
    Reject { refusal: Refusal, dead_letter: Vec<Record> },
}

/// Decides what becomes of a source's messages. It parses none, unless the source has expressions.
pub struct Intake {
    source: String,
    publisher: String,
    /// None without expressions. Each starts its child only when it is first needed.
    sandboxes: Vec<Mutex<Sandbox<SourceProgram>>>,
}

impl Intake {
    pub fn new(source: &str, program: &SourceProgram) -> Self {
        let has_expressions = program.id.is_some() || program.partition_by.is_some();
        Self {
            source: source.to_owned(),
            publisher: format!("source:{source}"),
            sandboxes: (0..if has_expressions { SANDBOXES } else { 0 })
                .map(|_| Sandbox::<SourceProgram>::new(program.clone()).into())
                .collect(),
        }
    }

    /// One verdict for each message. An error is no message's fault, and may pass.
    pub async fn judge(&self, messages: &[Raw]) -> io::Result<Vec<Verdict>> {
        let fits = |raw: &Raw| raw.payload.len() <= MAX_PAYLOAD_BYTES;
        let mut evaluated = Vec::new().into_iter();
        if !self.sandboxes.is_empty() {
            let input = |raw: &Raw| Input { payload: raw.payload.clone(), meta: raw.meta.clone() };
            let inputs: Vec<Input> = messages.iter().filter(|raw| fits(raw)).map(input).collect();
            let (mut sandbox, ..) =
                select_all(self.sandboxes.iter().map(|it| Box::pin(it.lock()))).await;
            evaluated = sandbox.run(&inputs).await?.into_iter();
        }
        let verdicts = messages.iter().map(|raw| {
            let keys = if fits(raw) {
                let keys = evaluated.next().unwrap_or_else(|| Ok(Keys::default()));
                keys.map_err(|failure| ErrorCode::BadRequest.because(failure))
            } else {
                Err(ErrorCode::TooLarge.because(too_large(raw.payload.len())))
            };
            self.verdict(raw, keys)
        });
        Ok(verdicts.collect())
    }

    fn verdict(&self, raw: &Raw, keys: Result<Keys, Refusal>) -> Verdict {
        let (keys, refusal) = match keys {
            Ok(keys) => (keys, None),
            Err(refusal) => (Keys::default(), Some(refusal)),
        };
        let id = keys.id.or_else(|| raw.id.clone()).map(bounded);
        let record = Record {
            key: keys.partition_key.map(bounded),
            value: Some(raw.payload.clone()),
            // With an id, a repeat is dropped, so a copy that is delivered is the first.
            redelivered: raw.redelivered && id.is_none(),
            publisher: id.is_some().then(|| self.publisher.clone()),
            id,
            meta: raw.meta.clone(),
            ..Record::default()
        };
        let refusal = match (refusal, record.size_bytes()) {
            (Some(refusal), _) => refusal,
            (None, ..=MAX_RECORD_BYTES) => return Verdict::Journal(record),
            (None, size) => ErrorCode::TooLarge.because(format!(
                "the message is too large: {size} bytes with its headers, and a record may have \
                 {MAX_RECORD_BYTES}"
            )),
        };
        let (source, reason) = (self.source.as_str(), refusal.message.as_str());
        debug!(source, reason, "dead letter");
        let letter = DeadLetter { reason, source, stage: Stage::Source, message: &record };
        Verdict::Reject { dead_letter: letter.records(), refusal }
    }
}

pub fn too_large(payload_bytes: usize) -> String {
    format!("the payload is too large: {payload_bytes} bytes, and the limit is {MAX_PAYLOAD_BYTES}")
}

/// Hashes an over-long id or partition key. Cutting it short could make two of them one.
pub fn bounded(name: Bytes) -> Bytes {
    if name.len() <= MAX_ID_BYTES {
        return name;
    }
    format!("sha256:{}", hex::encode(Sha256::digest(&name))).into()
}

#[cfg(test)]
mod tests {
    use fanwire_jq::PayloadFormat;

    use super::*;

    async fn judge(raw: Raw) -> Result<Record, Refusal> {
        let program = SourceProgram { payload: PayloadFormat::Json, id: None, partition_by: None };
        match Intake::new("buses", &program).judge(&[raw]).await.unwrap().remove(0) {
            Verdict::Journal(record) => Ok(record),
            Verdict::Reject { refusal, .. } => Err(refusal),
        }
    }

    #[tokio::test]
    async fn a_redelivery_is_marked_only_when_it_has_no_id() {
        let redelivery = |id| Raw { id, redelivered: true, ..Raw::default() };
        assert!(judge(redelivery(None)).await.unwrap().redelivered);
        assert!(!judge(redelivery(Some("m-1".into()))).await.unwrap().redelivered);
    }

    #[tokio::test]
    async fn headers_count_toward_the_size_of_a_record() {
        let payload = Bytes::from(vec![b' '; MAX_PAYLOAD_BYTES]);
        assert!(judge(Raw { payload: payload.clone(), ..Raw::default() }).await.is_ok());
        let meta = Some(vec![b' '; 100_000].into());
        let refusal = judge(Raw { payload, meta, ..Raw::default() }).await.err().unwrap();
        assert!(refusal.message.contains("with its headers"), "{refusal}");
    }

    #[test]
    fn long_ids_that_differ_only_at_the_end_stay_different() {
        let id = |last| bounded(format!("{}{last}", "x".repeat(MAX_ID_BYTES)).into());
        assert_ne!(id('a'), id('b'));
        assert!(id('a').len() <= MAX_ID_BYTES);
    }
}

//! From a journal entry to an expression's input, and from its results to an app's records.

use bytes::Bytes;
use fanwire_jq::{
    App, AppProgram, Failure, Formatted, Input, Output, Payload, PayloadFormat, Step, StoredItem,
};
use fanwire_log::{Entry, OutputId, Record};
use fanwire_model::Offset;
use fanwire_model::limits::check_payload_size;

use crate::journal::encoding;

/// The most that Fanwire's headers take on an output.
const MAX_HEADER_BYTES: usize = 320;

/// What an app makes of one message.
#[derive(Default)]
pub struct Outputs {
    pub records: Vec<(OutputId, Record)>,
    /// Each becomes a dead letter: an item, or with `None` the whole message.
    pub failures: Vec<(Option<StoredItem>, Failure)>,
}

pub fn input(entry: &Entry) -> Input {
    let Entry { record: Record { value, meta, .. }, timestamp_ms, .. } = entry;
    Input { payload: value.clone(), meta: meta.clone(), timestamp_ms: *timestamp_ms, item: None }
}

/// Has an item fail by itself if it would not fit a record of `max_record_bytes`.
pub fn within(program: AppProgram, max_record_bytes: usize) -> App {
    App { program, max_item_bytes: max_item_bytes(max_record_bytes) }
}

pub fn max_item_bytes(max_record_bytes: usize) -> Option<u32> {
    max_record_bytes.saturating_sub(MAX_HEADER_BYTES).try_into().ok()
}

/// The records for the `message` at `offset`. Each has the `headers` that the caller needs, and is
/// at most `max_bytes` with them.
pub fn outputs(
    (offset, message): (Offset, &Option<Bytes>),
    format: PayloadFormat,
    formatted: Result<Formatted, Failure>,
    headers: impl Fn(OutputId) -> Record,
    max_bytes: usize,
) -> Outputs {
    let record = |Output { item, nth, channel, payload }| {
        let (value, encoding) = match payload {
            Payload::Input => (message.clone(), encoding(format)),
            Payload::Json(json) => (Some(json), None),
            Payload::Delete => (None, None),
        };
        // Fanwire's sources journal no payload that is too large, but an outside producer can.
        check_payload_size(value.as_deref()).map_err(|why| Failure { reason: why.to_string() })?;
        let id = OutputId::new(offset, item, nth);
        let record = Record { key: Some(channel), value, encoding, ..headers(id) };
        record.check_size(max_bytes).map_err(|why| Failure { reason: why.to_string() })?;
        Ok((id, record))
    };
    let outputs = formatted.and_then(|Formatted { steps, .. }| {
        let mut outputs = Outputs::default();
        for step in steps {
            match step {
                Step::Output(output) => outputs.records.push(record(output)?),
                Step::Failed(item, failure) => outputs.failures.push((Some(item), failure)),
            }
        }
        Ok(outputs)
    });
    outputs.unwrap_or_else(|failure| Outputs { failures: vec![(None, failure)], ..<_>::default() })
}

#[cfg(test)]
mod tests {
    use fanwire_log::{Late, Stamp};

    use super::*;

    #[test]
    fn an_outputs_headers_fit_what_is_kept_for_them() {
        let stamp = Some(Stamp { generation: 1, ..Stamp::default() });
        let late = Some(Late {
            taken_ms: i64::MIN,
            letter: u64::MAX,
            index: 1 << 36,
            basis: Some(u64::MAX),
        });
        let (stamp_epoch, taken_ms) = (Some(u64::MAX), Some(i64::MIN));
        let formatted =
            Record { stamp, stamp_epoch, taken_ms, late, redelivered: true, ..<_>::default() };
        let (id, publisher) = (Some(vec![0; 53].into()), Some("retry".into()));
        let retried = Record { id, publisher, late, ..Record::default() };
        assert!(formatted.size_bytes().max(retried.size_bytes()) <= MAX_HEADER_BYTES);
    }
}

//! What apps make of one message, and how that crosses from the child to its parent.

use std::borrow::Cow;

use bytes::{Buf, BufMut, Bytes};

use crate::{Failure, StoredItem};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Formatted {
    /// In the order of the items, and within one, of its channels.
    pub steps: Vec<Step>,
    /// The items that `when` refused, or that had no channel.
    pub filtered: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Output(Output),
    Failed(StoredItem, Failure),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// Its place among the values of `each`, from 0. With no `each`, the message is item 0.
    pub item: u32,
    /// Its place among the item's channels.
    pub nth: u16,
    pub channel: Bytes,
    pub payload: Payload,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Payload {
    /// The message's bytes, untouched.
    Input,
    Json(Bytes),
    Delete,
}

impl Output {
    pub fn channel_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.channel)
    }
}

const FAILED: u8 = 0;
const INPUT: u8 = 1;
const JSON: u8 = 2;
const DELETE: u8 = 3;

/// Of one app's result: its number, whether it is a failure, and the length of the rest.
const RESULT_HEADER_BYTES: usize = 9;

/// Writes the results of any number of apps. In one that is no failure, each item is its number,
/// its kind, a value, and a list of texts: a payload and its channels, or a failed item and its
/// reason. The count of filtered items comes last.
#[derive(Default)]
pub(crate) struct Encoder {
    bytes: Vec<u8>,
    /// Where the result that is being written begins.
    start: usize,
    pub steps: usize,
    pub filtered: u32,
}

impl Encoder {
    pub fn outputs(&mut self, item: u32, payload: &Payload, channels: &[String]) {
        match payload {
            Payload::Input => self.put(item, INPUT, &[], channels),
            Payload::Json(json) => self.put(item, JSON, json, channels),
            Payload::Delete => self.put(item, DELETE, &[], channels),
        }
    }

    pub fn failed(&mut self, item: u32, json: &[u8], failure: Failure) {
        self.put(item, FAILED, json, &[failure.reason]);
    }

    /// Of the result that is being written.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub fn total_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Ends the result of `app`. A failure takes the place of all that was written for it.
    pub fn end(&mut self, app: u32, outcome: Result<(), Failure>) {
        if outcome.is_err() {
            self.bytes.truncate(self.start);
        }
        self.begin();
        match &outcome {
            Ok(()) => self.bytes.put_u32_le(self.filtered),
            Err(failure) => self.bytes.put_slice(failure.reason.as_bytes()),
        }
        let length = self.size_bytes() - RESULT_HEADER_BYTES;
        let mut header = &mut self.bytes[self.start..];
        header.put_u32_le(app);
        header.put_u8(outcome.is_err().into());
        header.put_u32_le(length as u32);
        (self.start, self.steps, self.filtered) = (self.bytes.len(), 0, 0);
    }

    pub fn finish(self) -> Bytes {
        self.bytes.into()
    }

    fn begin(&mut self) {
        if self.size_bytes() == 0 {
            self.bytes.put_bytes(0, RESULT_HEADER_BYTES);
        }
    }

    fn put(&mut self, item: u32, kind: u8, value: &[u8], texts: &[String]) {
        self.bytes.reserve(value.len() + 128);
        self.begin();
        self.bytes.put_u32_le(item);
        self.bytes.put_u8(kind);
        self.bytes.put_u16_le(texts.len() as u16);
        for field in [value].into_iter().chain(texts.iter().map(String::as_bytes)) {
            self.bytes.put_u32_le(field.len() as u32);
            self.bytes.put_slice(field);
        }
        self.steps += texts.len();
    }
}

/// Reads what an [`Encoder`] wrote. Each result is a copy, so that an app which is slow to write
/// its own does not keep everyone's in memory.
pub(crate) fn decode(
    mut bytes: &[u8],
) -> impl Iterator<Item = (usize, Result<Formatted, Failure>)> {
    std::iter::from_fn(move || {
        let (app, is_failure) = (bytes.try_get_u32_le().ok()?, bytes.get_u8() == 1);
        let length = bytes.get_u32_le() as usize;
        let result = bytes.split_off(..length)?;
        let result = match is_failure {
            true => Err(Failure { reason: String::from_utf8_lossy(result).into() }),
            false => Ok(Formatted::decode(Bytes::copy_from_slice(result))),
        };
        Some((app as usize, result))
    })
}

impl Formatted {
    fn decode(mut bytes: Bytes) -> Self {
        let field = |bytes: &mut Bytes| {
            let length = bytes.get_u32_le();
            bytes.split_to(length as usize)
        };
        let mut steps = Vec::new();
        while bytes.len() > size_of::<u32>() {
            let (item, kind, texts) = (bytes.get_u32_le(), bytes.get_u8(), bytes.get_u16_le());
            let value = field(&mut bytes);
            steps.extend((0..texts).map(|nth| {
                let text = field(&mut bytes);
                let payload = match kind {
                    INPUT => Payload::Input,
                    JSON => Payload::Json(value.clone()),
                    DELETE => Payload::Delete,
                    _ => {
                        let failure = Failure { reason: String::from_utf8_lossy(&text).into() };
                        let item = StoredItem { number: item, json: value.clone() };
                        return Step::Failed(item, failure);
                    }
                };
                Step::Output(Output { item, nth, channel: text, payload })
            }));
        }
        Self { steps, filtered: bytes.try_get_u32_le().unwrap_or(0) }
    }
}

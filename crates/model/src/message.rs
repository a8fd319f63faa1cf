//! A message of an app, and the JSON that clients see of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::de::IgnoredAny;

use crate::{Offset, Partition};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub channel: String,
    pub partition: Partition,
    pub offset: Offset,
    pub timestamp_ms: i64,
    /// `None` deletes the channel's latest value.
    pub payload: Option<Bytes>,
    /// Stamped by the edge on what a client publishes.
    pub user: Option<String>,
    /// The broker may have delivered this before, and it has no id to tell by.
    pub redelivered: bool,
}

/// How a payload travels inside a JSON frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PayloadKind<'a> {
    Json(&'a str),
    Text(&'a str),
    Binary(&'a [u8]),
}

impl<'a> PayloadKind<'a> {
    pub fn of(payload: &'a [u8]) -> Self {
        match str::from_utf8(payload) {
            // Skipping a value does not recurse, so any depth is safe here.
            Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => Self::Json(text),
            Ok(text) => Self::Text(text),
            Err(_) => Self::Binary(payload),
        }
    }
}

impl Message {
    /// Appends the members of the message's JSON object, without its braces, so that the caller
    /// can put `sub` in front. A JSON payload is spliced in, never parsed and printed again.
    pub fn write_members(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(br#""ch":"#);
        write_string(out, &self.channel);
        write_number(out, br#","p":"#, self.partition);
        write_number(out, br#","o":"#, self.offset);
        self.write_content(out);
    }

    /// Like [`Self::write_members`], for a row of a snapshot. A row has no position, so no client
    /// can move its cursor by one.
    pub fn write_row_members(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(br#""ch":"#);
        write_string(out, &self.channel);
        self.write_content(out);
    }

    fn write_content(&self, out: &mut Vec<u8>) {
        write_number(out, br#","ts":"#, self.timestamp_ms);
        if let Some(user) = &self.user {
            out.extend_from_slice(br#","user":"#);
            write_string(out, user);
        }
        if self.redelivered {
            out.extend_from_slice(br#","redelivered":true"#);
        }
        match self.payload.as_deref().map(PayloadKind::of) {
            Some(PayloadKind::Json(json)) => {
                out.extend_from_slice(br#","data":"#);
                out.extend_from_slice(json.as_bytes());
            }
            Some(PayloadKind::Text(text)) => {
                out.extend_from_slice(br#","text":"#);
                write_string(out, text);
            }
            Some(PayloadKind::Binary(bytes)) => {
                out.extend_from_slice(br#","b64":"#);
                write_string(out, &STANDARD.encode(bytes));
            }
            None => out.extend_from_slice(br#","deleted":true"#),
        }
    }

    /// Roughly what the message holds in memory, for bounds that count bytes.
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + self.channel.len()
            + self.payload.as_ref().map_or(0, Bytes::len)
            + self.user.as_ref().map_or(0, String::len)
    }
}

fn write_number(out: &mut Vec<u8>, key: &[u8], number: impl itoa::Integer) {
    out.extend_from_slice(key);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    let _infallible = serde_json::to_writer(out, text);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(payload: Option<&[u8]>) -> String {
        let message = Message {
            channel: "a/\"b".into(),
            partition: 1,
            offset: 2,
            timestamp_ms: 3,
            payload: payload.map(Bytes::copy_from_slice),
            user: None,
            redelivered: false,
        };
        let mut out = Vec::new();
        message.write_members(&mut out);
        let text = String::from_utf8(out).unwrap();
        text.strip_prefix(r#""ch":"a/\"b","p":1,"o":2,"ts":3,"#).unwrap().to_owned()
    }

    #[test]
    fn json_is_untouched() {
        let json = r#"{"z":-0.00, "a":123456789012345678901234567890,"e":1e999}"#;
        assert_eq!(members(Some(json.as_bytes())), format!(r#""data":{json}"#));
        assert_eq!(members(Some(b"null")), r#""data":null"#);
    }

    #[test]
    fn other_bytes_cannot_break_out_of_the_frame() {
        assert_eq!(members(Some(br#"1,"op":"gap""#)), r#""text":"1,\"op\":\"gap\"""#);
        assert_eq!(members(Some(b"")), r#""text":"""#);
        assert_eq!(members(Some(b"\xff\x00")), r#""b64":"/wA=""#);
        assert_eq!(members(None), r#""deleted":true"#);
    }

    #[test]
    fn deep_json_does_not_overflow_the_stack() {
        let deep = "[".repeat(400_000) + &"]".repeat(400_000);
        assert_eq!(PayloadKind::of(deep.as_bytes()), PayloadKind::Json(&deep));
    }
}

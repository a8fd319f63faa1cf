//! Telling a file of one message a line from one that was saved in another shape.

use serde::de::IgnoredAny;

/// Why no line of a file is a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Misshapen {
    #[error(
        "line {0} opens JSON that goes on over several lines, but each message must be on one \
         line. `jq -c '.[]'` converts an array, and `jq -c .` indented objects"
    )]
    Indented(u64),
    #[error("its lines end with CR alone; save it with LF or CRLF")]
    CrAlone,
}

/// Whether a first line is the start of a pretty-printed file, and not merely a broken message.
pub fn opens_document(line: &[u8]) -> bool {
    matches!(line.trim_ascii(), b"{" | [b'[', ..])
        && serde_json::from_slice::<IgnoredAny>(line).is_err_and(|error| error.is_eof())
}

//! A body of one message a line, as files are really saved.

use bytes::Bytes;
use fanwire_model::wire::{ErrorCode, Refusal};

use super::publishing::check_count;

/// The lines that are not blank, each with its number in the body, counted from 1.
pub fn lines(body: &Bytes) -> Result<Vec<(usize, Bytes)>, Refusal> {
    if body.starts_with(b"\xff\xfe") || body.starts_with(b"\xfe\xff") {
        return Err(ErrorCode::BadRequest.because("the body is UTF-16; send it as UTF-8"));
    }
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut lines = Vec::new();
    let mut start = 0;
    for (number, end) in (1..).zip(memchr::memchr_iter(b'\n', text).chain([text.len()])) {
        let line = &text[start..end];
        start = end + 1;
        if line.trim_ascii().is_empty() {
            continue;
        }
        check_count(lines.len() + 1)?;
        lines.push((number, body.slice_ref(line.strip_suffix(b"\r").unwrap_or(line))));
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::publishing::MAX_MESSAGES;

    #[test]
    fn a_bom_crlf_blank_lines_and_no_last_newline_change_nothing() {
        let found = lines(&"\u{feff}1\r\n\r\n  \n 2 \n3".into()).unwrap();
        assert_eq!(found, [(1, "1".into()), (4, " 2 ".into()), (5, "3".into())]);
        assert_eq!(lines(&Bytes::new()).unwrap(), []);
    }

    #[test]
    fn utf_16_and_too_many_lines_are_refused_by_name() {
        assert!(lines(&b"\xff\xfe1\0"[..].into()).unwrap_err().message.contains("UTF-16"));
        assert!(lines(&"1\n".repeat(MAX_MESSAGES).into()).is_ok());
        let refusal = lines(&"1\n".repeat(MAX_MESSAGES + 1).into()).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::TooLarge);
    }
}

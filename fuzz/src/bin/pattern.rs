//! Patterns, addresses and channels. The input is three lines: two patterns and a Kafka key.

#![no_main]

use fanwire_model::limits::{MAX_CHANNEL_BYTES, MAX_SEGMENTS};
use fanwire_model::{Address, NameError, Pattern, channel};

/// A segment that no pattern can name.
const STRANGER: &str = "\u{1}";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.splitn(3, |&byte| byte == b'\n');
    let (outer, inner) = (lines.next().and_then(parse), lines.next().and_then(parse));
    let name = channel::from_key(lines.next());
    let verdict = channel::validate(&name);
    assert!(matches!(verdict, Ok(()) | Err(NameError::TooLong | NameError::TooManySegments)));

    let Some(outer) = outer else { return };
    assert_eq!(outer.matches(&name), matches(&split(outer.as_str()), &split(&name)));
    assert!(!outer.matches(&name) || name.starts_with(outer.literal_prefix()));
    assert!(outer.as_channel().is_none_or(|only| outer.matches(&name) == (only == name)));

    // This is what a grant rests on.
    let Some(inner) = inner else { return };
    assert_eq!(outer.contains(&inner), witnesses(&inner).all(|name| outer.matches(&name)));
});

fn parse(line: &[u8]) -> Option<Pattern> {
    let text = str::from_utf8(line).ok()?;
    let escaped = channel::escape_segment(text);
    assert!(!escaped.is_empty() && !escaped.contains(['/', '*']), "a claim widens a grant");
    if let Ok(address) = text.parse::<Address>() {
        assert_eq!(address.to_string(), text);
    }
    let pattern = text.parse::<Pattern>().ok();
    assert_eq!(pattern.is_some(), is_pattern(text));
    pattern
}

fn split(name: &str) -> Vec<&str> {
    name.split('/').collect()
}

fn is_pattern(text: &str) -> bool {
    let segments = split(text);
    let is_allowed = |(index, segment): (usize, &&str)| match *segment {
        "" => false,
        "*" => true,
        "**" => index + 1 == segments.len(),
        literal => !literal.contains(|c: char| c == '*' || c.is_ascii_control()),
    };
    text.len() <= MAX_CHANNEL_BYTES
        && segments.len() <= MAX_SEGMENTS
        && segments.iter().enumerate().all(is_allowed)
}

fn matches(pattern: &[&str], name: &[&str]) -> bool {
    match (pattern, name) {
        (["**"], _) | ([], []) => true,
        ([wanted, pattern @ ..], [given, name @ ..]) => {
            (*wanted == "*" || wanted == given) && matches(pattern, name)
        }
        _ => false,
    }
}

/// Channels of the pattern. Another pattern that matches these matches all of its channels.
fn witnesses(pattern: &Pattern) -> impl Iterator<Item = String> {
    let names = (0..=2).map(|remainder| {
        let segments = pattern.as_str().split('/').flat_map(|segment| match segment {
            "*" => vec![STRANGER],
            "**" => vec![STRANGER; remainder],
            literal => vec![literal],
        });
        Vec::from_iter(segments).join("/")
    });
    names.filter(|name| !name.is_empty())
}

//! Cursors, and the arithmetic that an edge does on them. The input is two, on a line each.

#![no_main]

use fanwire_model::Cursor;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut cursors = input.splitn(2, |&byte| byte == b'\n').map(parse);
    let (Some(Some(ours)), Some(Some(head))) = (cursors.next(), cursors.next()) else { return };
    let (ours, head) = (ours.next, head.next);

    let behind =
        head.iter().map(|(partition, next)| next.max(ours.get(partition)) - ours.get(partition));
    let lag: u128 = behind.map(u128::from).sum();
    assert_eq!(u128::from(ours.lag_behind(&head)), lag.min(u64::MAX.into()));
    assert_eq!(ours.covers(&head), lag == 0);

    let mut moved = ours.clone();
    head.iter().for_each(|(partition, next)| moved.advance(partition, next));
    assert!(moved.covers(&ours) && moved.covers(&head));
    assert!(moved.iter().all(|(at, next)| next == ours.get(at) || next == head.get(at)));
});

fn parse(json: &[u8]) -> Option<Cursor> {
    let cursor: Cursor = serde_json::from_slice(json).ok()?;
    let written = serde_json::to_string(&cursor).unwrap();
    assert_eq!(serde_json::from_str::<Cursor>(&written).unwrap(), cursor);
    // It is also the `id:` line of a server-sent event.
    assert!(!written.contains(['\n', '\r', '\0']));
    Some(cursor)
}

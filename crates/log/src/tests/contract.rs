//! What both backends must do alike. Each case runs once on each.

use std::collections::BTreeSet;

use bytes::Bytes;
use fanwire_model::Encoding;
use fanwire_model::limits::{MAX_CHANNEL_BYTES, MAX_ID_BYTES, MAX_PAYLOAD_BYTES};
use futures_util::future::join_all;

use super::duplicates::{History, survivors};
use super::*;

macro_rules! contract {
    ($($case:ident($partitions:literal),)*) => {
        mod on_kafka {
            $(#[tokio::test] async fn $case() { super::$case(super::Rig::kafka($partitions).await).await })*
        }
        mod on_sqlite {
            $(#[tokio::test] async fn $case() { super::$case(super::Rig::sqlite($partitions).await).await })*
        }
    };
}

contract! {
    a_topic_is_created_only_if_allowed_and_only_once(2),
    every_field_comes_back(1),
    the_largest_record_fits_and_a_larger_one_harms_nothing(1),
    records_land_in_call_order_beyond_the_writers_room(1),
    a_failure_fails_all_that_follow(1),
    the_publisher_partitions_by_key_and_outlives_a_failure(3),
    a_follower_reads_the_backlog_then_what_comes(2),
    a_follower_finds_added_partitions(1),
    a_position_that_cannot_be_served_is_reported(1),
    fetch_sees_all_that_was_acknowledged(1),
    a_time_is_found_as_an_offset(1),
    many_fetchers_share_the_pool(1),
    cold_readers_agree_with_warm_ones(1),
    a_warm_up_stops_at_the_start_of_the_log(1),
    a_warm_follower_reads_nothing_back_at_its_first_id(1),
    checkpoints_are_kept_by_name_and_partition(2),
    a_late_record_is_the_latest_value_only_if_nothing_newer_came_first(1),
    a_lone_member_gets_every_partition(2),
}

async fn a_topic_is_created_only_if_allowed_and_only_once(rig: Rig) {
    rig.write(1, [record(0)]).await;
    let again = patiently(async || rig.log.ensure(&spec(&rig.topic, 2)).await).await;
    assert_eq!(offsets_of(again.start_cursor()), rig.cursor(&[(0, 0), (1, 0)]));
    assert_eq!(offsets_of(again.end_cursor()), rig.cursor(&[(0, 0), (1, 1)]));

    let foreign = TopicSpec { create: false, ..spec(&unique("absent"), 1) };
    let missing = Err(LogError::Missing(foreign.name.clone()));
    assert_eq!(settled(async || rig.log.ensure(&foreign).await).await, missing);
    assert_eq!(settled(async || rig.log.extent(&foreign.name).await).await, missing);
}

async fn a_time_is_found_as_an_offset(rig: Rig) {
    let at =
        async |ms| patiently(async || rig.log.offset_at(&rig.topic, &rig.epoch, 0, ms).await).await;
    assert_eq!(at(0).await, 0);
    for n in 0..20 {
        rig.write(0, [record(n), record(n)]).await;
    }
    let entries = rig.fetch_all(&rig.log, 0, usize::MAX).await;
    for ms in [-1, entries[7].timestamp_ms, entries[30].timestamp_ms + 1, i64::MAX] {
        let expected = entries.iter().take_while(|entry| entry.timestamp_ms < ms).count();
        assert_eq!(at(ms).await, expected as Offset, "at {ms}");
    }
}

async fn every_field_comes_back(rig: Rig) {
    let written = vec![
        full_record(),
        Record::default(),
        Record { key: Some(Bytes::new()), value: Some(Bytes::new()), ..Record::default() },
        Record {
            value: Some(Bytes::from_static(b"\0\xff")),
            user: Some("\0".into()),
            ..record("")
        },
        Record {
            stamp: Some(Stamp { series: u64::MAX, output: 0.into(), generation: 0, basis: 4 }),
            ..record("")
        },
        Record {
            encoding: Some(Encoding::Text),
            stamp_epoch: Some(3),
            late: Some(Late { taken_ms: 1, letter: 2, index: 0, basis: None }),
            ..record("")
        },
    ];
    rig.write(0, written.clone()).await;
    let entries = rig.fetch_all(&rig.log, 0, usize::MAX).await;
    assert!(entries.iter().all(|entry| entry.timestamp_ms > 1_700_000_000_000));
    assert_eq!(records(entries), written);
}

async fn the_largest_record_fits_and_a_larger_one_harms_nothing(rig: Rig) {
    let mut largest = Record {
        key: Some(vec![b'k'; MAX_CHANNEL_BYTES].into()),
        value: Some(vec![b'v'; MAX_PAYLOAD_BYTES].into()),
        id: Some(vec![b'i'; MAX_ID_BYTES].into()),
        meta: Some(Bytes::new()),
        ..full_record()
    };
    largest.meta = Some(vec![b'm'; MAX_RECORD_BYTES - largest.size_bytes()].into());
    let larger = Record { user: Some("anna".into()), ..largest.clone() };

    let writer = rig.log.writer().unwrap();
    let too_large = LogError::TooLarge { size: MAX_RECORD_BYTES + 1, limit: MAX_RECORD_BYTES };
    assert_eq!(writer.append(&rig.topic, 0, larger).await.unwrap_err(), too_large);
    let receipt = writer.append(&rig.topic, 0, largest.clone()).await.unwrap();
    assert_eq!(soon(receipt).await.unwrap().offset, 0);
    assert!(records(rig.fetch_all(&rig.log, 0, 1).await) == [largest]);
}

async fn records_land_in_call_order_beyond_the_writers_room(rig: Rig) {
    let numbered = |n: u64| record(format!("{n:4096}"));
    assert!(rig.write(0, (0..10_000).map(numbered)).await.into_iter().eq(0..10_000));
    let entries = read(&mut rig.follow(&[]), &[], &[(0, 10_000)]).await;
    assert!(records(entries).into_iter().eq((0..10_000).map(numbered)));
}

async fn a_failure_fails_all_that_follow(rig: Rig) {
    let writer = rig.log.writer().unwrap();
    let append =
        async |partition| soon(writer.append(&rig.topic, partition, record(0)).await?).await;
    append(0).await.unwrap();
    let failure = LogError::missing_partition(&rig.topic, 9);
    assert_eq!(append(9).await, Err(failure.clone()));
    assert_eq!(append(0).await, Err(failure));
    assert_eq!(rig.write(0, [record(1)]).await, [1]);
}

async fn the_publisher_partitions_by_key_and_outlives_a_failure(rig: Rig) {
    let publisher = rig.log.publisher();
    let publish = async |key: Option<&'static str>| {
        let record = Record { key: key.map(Bytes::from), ..record(0) };
        let receipt = patiently(async || publisher.publish(&rig.topic, record.clone()).await).await;
        soon(receipt).await.unwrap().partition
    };
    for key in ["a", "b", "c", "d", "e"] {
        assert_eq!(publish(Some(key)).await, partition_for(key.as_bytes(), 3));
    }
    let doomed = publisher.writer().unwrap().append(&rig.topic, 9, record(0)).await.unwrap();
    soon(doomed).await.unwrap_err();
    assert_eq!(publish(None).await, 0);
}

async fn a_follower_reads_the_backlog_then_what_comes(rig: Rig) {
    rig.write(0, (0..5).map(record)).await;
    rig.write(1, (0..2).map(record)).await;
    let mut all = rig.follow(&[(0, 3)]);
    let mut one = rig.log.follow_only(&rig.topic, rig.cursor(&[(1, 1)]));
    assert_eq!(read(&mut all, &[(0, 3)], &[(0, 5), (1, 2)]).await.len(), 4);
    assert_eq!(records(read(&mut one, &[(1, 1)], &[(1, 2)]).await), [record(1)]);

    rig.write(0, [record("zero")]).await;
    assert_eq!(records(read(&mut all, &[(0, 5)], &[(0, 6)]).await), [record("zero")]);
    rig.write(1, [record("one")]).await;
    assert_eq!(records(read(&mut one, &[(1, 2)], &[(1, 3)]).await), [record("one")]);
}

async fn a_follower_finds_added_partitions(rig: Rig) {
    rig.write(0, [record(0)]).await;
    let mut follower = rig.follow(&[]);
    read(&mut follower, &[], &[(0, 1)]).await;
    rig.grow(2).await;
    rig.write(1, [record("new")]).await;
    assert_eq!(records(read(&mut follower, &[(0, 1)], &[(1, 1)]).await), [record("new")]);
}

async fn a_position_that_cannot_be_served_is_reported(rig: Rig) {
    rig.write(0, (0..5).map(record)).await;
    rig.keep_only_last(4).await;

    assert_eq!(rig.fetch(3, 1).await, Err(LogError::Expired { start: 4 }));
    let mut expired = rig.follow(&[(0, 3)]);
    assert_eq!(gap(&mut expired).await, (GapReason::Expired, rig.cursor(&[(0, 4)])));
    assert_eq!(records(read(&mut expired, &[(0, 4)], &[(0, 5)]).await), [record(4)]);

    for beyond in [6, u64::MAX] {
        assert_eq!(rig.fetch(beyond, 1).await, Err(LogError::Ahead { end: 5 }));
        let ahead = gap(&mut rig.follow(&[(0, beyond)])).await;
        assert_eq!(ahead, (GapReason::Ahead, rig.cursor(&[(0, 5)])));
    }

    let other = Epoch::of_topic("other");
    let fetch = async |epoch, partition| {
        settled(async || rig.log.fetch(&rig.topic, epoch, partition, 4, 1).await).await
    };
    assert_eq!(fetch(&other, 0).await, Err(LogError::Recreated));
    assert_eq!(fetch(&rig.epoch, 7).await, Err(LogError::missing_partition(&rig.topic, 7)));
    let mut stale = rig.log.follow_only(&rig.topic, Cursor::at(other.clone(), 0, 4.into()));
    assert_eq!(gap(&mut stale).await, (GapReason::Recreated, rig.cursor(&[(0, 4)])));

    let mut reader = rig.log.partition_reader(&rig.topic, 0);
    for (epoch, from, expected, to) in [
        (&rig.epoch, 3, GapReason::Expired, 4),
        (&rig.epoch, 6, GapReason::Ahead, 5),
        (&other, 4, GapReason::Recreated, 4),
    ] {
        let found = patiently(async || reader.read(epoch, from.into(), 1).await).await;
        let Followed::Gap { reason, cursor } = found else { panic!("{found:?}") };
        assert_eq!((reason, offsets_of(cursor)), (expected, rig.cursor(&[(0, to)])));
    }
}

/// A scanner that reached the end a moment ago must not answer from that memory.
async fn fetch_sees_all_that_was_acknowledged(rig: Rig) {
    let writer = rig.log.writer().unwrap();
    for offset in 0..50 {
        assert_eq!(rig.fetch(offset, 1).await, Ok(Page::empty(0, offset..offset)));
        soon(writer.append(&rig.topic, 0, record(offset)).await.unwrap()).await.unwrap();
        assert_eq!(records(rig.fetch(offset, 1).await.unwrap().entries), [record(offset)]);
    }
}

async fn many_fetchers_share_the_pool(rig: Rig) {
    rig.write(0, (0..300).map(record)).await;
    let fetcher = async |from: u64| {
        let _given_up = tokio::time::timeout(Duration::ZERO, rig.fetch(from + 1, 1)).await;
        let entries = rig.fetch_all(&rig.log, from, 10_000).await;
        assert!(records(entries).into_iter().eq((from..300).map(record)));
    };
    join_all((0..300).step_by(10).map(fetcher)).await;
}

async fn cold_readers_agree_with_warm_ones(rig: Rig) {
    let history = History::generate(1, WINDOW, 400);
    let stored = rig.write(0, history.clone()).await;
    let stored: Vec<(Offset, Record)> = stored.into_iter().zip(history).collect();
    let end = stored.len() as Offset;
    let expected = survivors(&stored, WINDOW);
    assert!(expected.len() + 50 < stored.len());

    for from in (0..end).step_by(37) {
        let expected = &expected[expected.partition_point(|&offset| offset < from)..];
        let mut follower = rig.cold().follow(&rig.topic, rig.cursor(&[(0, from)]));
        assert_eq!(offsets(&read(&mut follower, &[(0, from)], &[(0, end)]).await), expected);
        assert_eq!(offsets(&rig.fetch_all(&rig.cold(), from, 5000).await), expected);
    }
    // One reader that jumps about, and so meets deduplicators before, around and after each page.
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let page = rig.fetch(rng.u64(..end), rng.usize(..3000)).await.unwrap();
        let in_range = expected.iter().copied().filter(|offset| page.range.contains(offset));
        assert_eq!(offsets(&page.entries), in_range.collect::<Vec<_>>());
    }
}

async fn a_warm_up_stops_at_the_start_of_the_log(rig: Rig) {
    rig.write(0, [record(0), record(1), full_record()]).await;
    rig.keep_only_last(2).await;
    assert_eq!(records(rig.fetch_all(&rig.log, 2, 1).await), [full_record()]);
}

/// The first copy leaves the log before the second comes, so only a follower that had read it
/// beforehand can drop the second.
async fn a_warm_follower_reads_nothing_back_at_its_first_id(rig: Rig) {
    let with_id = || Record { id: Some("a".into()), ..record("once") };
    rig.write(0, (0..2 * WINDOW).map(record).chain([with_id(), record(0)])).await;
    let (log, end) = (rig.cold(), 2 * WINDOW + 2);
    let (extent, mut follower) = patiently(async || log.follow_warm(&rig.topic).await).await;
    assert_eq!(extent.end.get(0), end);
    rig.keep_only_last(end - 1).await;
    patiently(async || rig.log.ensure(&spec(&rig.topic, 1)).await).await;

    rig.write(0, [with_id(), record(1)]).await;
    assert_eq!(offsets(&read(&mut follower, &[(0, end)], &[(0, end + 2)]).await), [end + 1]);
}

async fn checkpoints_are_kept_by_name_and_partition(rig: Rig) {
    let (name, other) = (unique("name"), unique("other"));
    let load = async |name, partition| {
        patiently(async || rig.log.load_checkpoint(name, &rig.topic, partition).await).await
    };
    let save = async |checkpoint: &Checkpoint| {
        settled(async || rig.log.save_checkpoint(&name, &rig.topic, 1, checkpoint).await).await
    };
    assert_eq!(load(&name, 1).await, None);
    for (offset, state) in [(9, "é:".repeat(1333) + "x"), (0, String::new())] {
        let checkpoint = Checkpoint { offset, state };
        save(&checkpoint).await.unwrap();
        assert_eq!(load(&name, 1).await, Some(checkpoint));
    }
    assert_eq!((load(&name, 0).await, load(&other, 1).await), (None, None));
    let too_long = Checkpoint { offset: 1, state: "x".repeat(MAX_CHECKPOINT_STATE_BYTES + 1) };
    assert!(matches!(save(&too_long).await, Err(LogError::Invalid(_))));
}

async fn a_lone_member_gets_every_partition(rig: Rig) {
    let mut member = rig.log.group(&unique("group")).join(&rig.topic, &rig.topic);
    assert_eq!(soon(member.changed()).await, BTreeSet::from([0, 1]));
    rig.grow(3).await;
    assert_eq!(soon(member.changed()).await, BTreeSet::from([0, 1, 2]));
}

async fn a_late_record_is_the_latest_value_only_if_nothing_newer_came_first(rig: Rig) {
    let on = |key: &'static str, late| Record { key: Some(key.into()), late, ..record(0) };
    let taken_ms = unix_ms();
    let letter = |letter, basis| Late { taken_ms, letter, index: 0, basis };
    rig.write(0, [on("busy", None)]).await;
    let mut scan = LateScan::new(rig.log.clone(), &rig.topic, None);
    let mut basis = async |key: &str| scan.basis(key.as_bytes(), letter(5, None), |_| None).await;
    assert_eq!(basis("busy").await, Ok(None));
    assert_eq!(basis("raced").await, Ok(Some(1)));

    let written = [
        on("raced", None),
        on("raced", Some(letter(5, Some(1)))),
        on("quiet", Some(letter(6, Some(1)))),
        on("quiet", Some(letter(8, Some(1)))),
        on("quiet", Some(letter(7, Some(1)))),
    ];
    rig.write(0, written).await;
    for max_bytes in [1, usize::MAX] {
        let entries = rig.fetch_all(&rig.cold(), 2, max_bytes).await;
        let is_latest = entries.into_iter().map(|entry| entry.into_message().sets_latest());
        assert_eq!(Vec::from_iter(is_latest), [false, true, true, false]);
    }
}

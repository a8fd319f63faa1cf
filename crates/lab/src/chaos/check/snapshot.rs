//! Judges snapshot subscriptions against the log. Each write has a payload of its own, so that even
//! a snapshot row, which carries no offset, can be found there.

use std::collections::HashMap;

use fanwire_testkit::{Message, Placement};

use super::{Anomaly, Findings, Positions, covers};
use crate::chaos::numbered::{self, Scope};

/// All that one subscriber saw.
#[derive(Debug, Clone)]
pub struct Subscription {
    pub scope: Scope,
    /// Covers the writes that were acknowledged before it asked.
    pub floor: Positions,
    pub rows: Vec<Message>,
    /// The cursor that came with `live`.
    pub seam: Positions,
    pub changes: Vec<Message>,
    /// Its cursor when it left.
    pub end: Positions,
}

#[derive(Debug, Default)]
pub struct SnapshotChecker {
    /// Writes and deletes, where their acknowledgements placed them.
    acknowledged: Vec<(Placement, Option<Vec<u8>>)>,
    floor: Positions,
    subscriptions: Vec<Subscription>,
}

impl SnapshotChecker {
    pub fn on_acknowledged(&mut self, at: Placement, payload: Option<Vec<u8>>) {
        let next = self.floor.entry(at.partition).or_default();
        *next = (at.offset + 1).max(*next);
        self.acknowledged.push((at, payload));
    }

    pub fn floor(&self) -> Positions {
        self.floor.clone()
    }

    pub fn on_ended(&mut self, subscription: Subscription) {
        self.subscriptions.push(subscription);
    }

    pub fn writes(&self) -> usize {
        self.acknowledged.len()
    }

    pub fn subscriptions(&self) -> usize {
        self.subscriptions.len()
    }

    /// Whether a log read up to `cursor` holds all that there is to judge.
    pub fn is_covered_by(&self, cursor: &Positions) -> bool {
        covers(cursor, &self.floor) && self.subscriptions.iter().all(|s| covers(cursor, &s.end))
    }

    /// `log` is the whole topic, each partition in order.
    pub fn judge(&self, log: &[Message], findings: &mut Findings) {
        let log = Log::index(log);
        for (at, payload) in &self.acknowledged {
            if log.by_placement.get(at).is_none_or(|message| message.payload != *payload) {
                findings.add(Anomaly::LostMiddle, format_args!("the write placed at {at:?}"));
            }
        }
        for subscription in &self.subscriptions {
            if let Err((anomaly, what)) = log.judge(subscription) {
                let Subscription { scope, seam, .. } = subscription;
                findings.add(anomaly, format_args!("{scope}, live at {seam:?}: {what}"));
            }
        }
    }
}

#[derive(Default)]
struct Log<'a> {
    by_channel: HashMap<&'a str, Vec<(Placement, &'a Message)>>,
    by_placement: HashMap<Placement, &'a Message>,
    by_payload: HashMap<&'a [u8], Placement>,
}

impl<'a> Log<'a> {
    fn index(messages: &'a [Message]) -> Self {
        let mut log = Self::default();
        for (at, message) in messages.iter().filter_map(|m| Some((m.placement?, m))) {
            log.by_channel.entry(&message.channel).or_default().push((at, message));
            log.by_placement.insert(at, message);
            log.by_payload.extend(message.payload.as_deref().map(|payload| (payload, at)));
        }
        log
    }

    /// The messages of a channel that `cursor` covers.
    fn before(&self, channel: &str, cursor: &Positions) -> &[(Placement, &'a Message)] {
        let all = self.by_channel.get(channel).map_or(&[][..], Vec::as_slice);
        &all[..all.partition_point(|(at, _)| cursor.get(&at.partition) > Some(&at.offset))]
    }

    /// The first thing that is wrong with a subscription.
    fn judge(&self, subscription: &Subscription) -> Result<(), (Anomaly, String)> {
        let Subscription { scope, floor, rows, seam, changes, end } = subscription;
        if !covers(seam, floor) {
            return Err((Anomaly::SnapshotStale, format!("{floor:?} was acknowledged")));
        }
        let channels: Vec<String> = scope.channels().map(numbered::channel).collect();
        let mut state: HashMap<&str, (Placement, Option<&[u8]>)> = HashMap::new();
        for (messages, cursor) in [(rows, seam), (changes, end)] {
            for message in messages {
                let payload = message.payload.as_deref();
                let at = message.placement.or_else(|| self.by_payload.get(payload?).copied());
                let is_real = |at: &Placement| {
                    let logged = self.by_placement.get(at);
                    logged.is_some_and(|m| {
                        m.channel == message.channel && m.payload == message.payload
                    })
                };
                let Some(at) = at.filter(is_real).filter(|_| channels.contains(&message.channel))
                else {
                    return Err((Anomaly::Corrupted, format!("{message:?}")));
                };
                if state.insert(&message.channel, (at, payload)).is_some_and(|(old, _)| old >= at) {
                    return Err((Anomaly::SnapshotBackwards, format!("{message:?}")));
                }
            }
            for channel in &channels {
                let latest = self.before(channel, cursor).last().map(|(_, message)| message);
                let held = state.get(channel.as_str()).and_then(|(_, payload)| *payload);
                if held != latest.and_then(|message| message.payload.as_deref()) {
                    let held = held.map(String::from_utf8_lossy);
                    return Err((Anomaly::SnapshotWrong, format!("has {held:?}, not {latest:?}")));
                }
            }
        }
        let covered = |cursor| channels.iter().map(|c| self.before(c, cursor).len()).sum::<usize>();
        if covered(seam) + changes.len() != covered(end) {
            return Err((Anomaly::Skipped, format!("{} changes up to {end:?}", changes.len())));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    //! Each test spoils a perfect subscription in one way, and expects that alone.

    use super::Anomaly::*;
    use super::*;
    use crate::chaos::check::delivery;

    /// Each record's channel, and whether it is a write. The subscriber goes live at offset 4.
    const LOG: [(u64, bool); 7] =
        [(0, true), (1, true), (0, true), (1, false), (2, true), (2, true), (0, false)];

    fn record(offset: u64) -> Message {
        let (channel, is_write) = LOG[offset as usize];
        delivery(numbered::channel(channel), Some(offset), is_write.then(|| offset.to_string()))
    }

    fn row(offset: u64) -> Message {
        Message { placement: None, ..record(offset) }
    }

    fn judge(checker: &SnapshotChecker) -> Vec<(Anomaly, u64)> {
        let mut findings = Findings::default();
        checker.judge(&[0, 1, 2, 3, 4, 5, 6].map(record), &mut findings);
        findings.counts()
    }

    fn spoiled(spoil: impl FnOnce(&mut Subscription)) -> Vec<(Anomaly, u64)> {
        let mut subscription = Subscription {
            scope: Scope::Group(0),
            floor: [(0, 4)].into(),
            rows: vec![row(2)],
            seam: [(0, 4)].into(),
            changes: [4, 5, 6].map(record).into(),
            end: [(0, 7)].into(),
        };
        spoil(&mut subscription);
        let mut checker = SnapshotChecker::default();
        checker.on_ended(subscription);
        judge(&checker)
    }

    #[test]
    fn a_perfect_subscription_passes() {
        assert_eq!(spoiled(|_| {}), []);
    }

    #[test]
    fn a_missing_old_or_deleted_row_is_wrong_even_if_a_change_hides_it() {
        assert_eq!(spoiled(|s| s.rows.clear()), [(SnapshotWrong, 1)]);
        assert_eq!(spoiled(|s| s.rows = vec![row(0)]), [(SnapshotWrong, 1)]);
        assert_eq!(spoiled(|s| s.rows.push(row(1))), [(SnapshotWrong, 1)]);
    }

    #[test]
    fn a_missed_change_is_caught_whether_or_not_it_shows_in_the_end() {
        assert_eq!(spoiled(|s| s.changes.truncate(2)), [(SnapshotWrong, 1)]);
        assert_eq!(spoiled(|s| drop(s.changes.remove(0))), [(Skipped, 1)]);
    }

    #[test]
    fn a_channel_may_neither_repeat_nor_go_back_at_the_seam() {
        assert_eq!(spoiled(|s| s.changes.insert(0, record(2))), [(SnapshotBackwards, 1)]);
        assert_eq!(spoiled(|s| s.changes.insert(0, record(0))), [(SnapshotBackwards, 1)]);
    }

    #[test]
    fn a_snapshot_covers_what_was_acknowledged_before_it() {
        assert_eq!(spoiled(|s| s.floor = [(0, 5)].into()), [(SnapshotStale, 1)]);
    }

    #[test]
    fn a_row_that_the_log_never_held_is_corrupted() {
        assert_eq!(spoiled(|s| s.rows[0].payload = Some("other".into())), [(Corrupted, 1)]);
    }

    #[test]
    fn an_acknowledged_write_must_be_where_it_was_placed() {
        let mut checker = SnapshotChecker::default();
        checker.on_acknowledged(Placement { partition: 0, offset: 2 }, Some("2".into()));
        checker.on_acknowledged(Placement { partition: 0, offset: 4 }, Some("other".into()));
        assert_eq!(judge(&checker), [(LostMiddle, 1)]);
    }
}

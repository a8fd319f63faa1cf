//! Judges the delivery of numbered messages.
//!
//! After the run's messages comes one probe on each channel. A channel is ordered, so a reader that
//! has the probe can be owed nothing more there: that tells a lost message from a late one.

use std::collections::HashMap;
use std::fmt;

use fanwire_testkit::{Message, Placement};

use super::{Anomaly, Findings, Positions, covers};
use crate::chaos::numbered::{self, CHANNELS, REFUSED, Scope};

#[derive(Debug, Clone, Copy)]
pub struct ReaderId(usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReaderKind {
    /// Reads during the faults, from whichever edge answers.
    Roaming,
    /// Reads the whole log through one edge, after the faults.
    Replay,
}

struct Reader {
    kind: ReaderKind,
    scope: Scope,
    has: Vec<bool>,
    /// The highest number on each channel.
    newest: [Option<u64>; CHANNELS as usize],
    /// One past the last message of each partition.
    read_to: Positions,
    /// The furthest that the edge's own cursors have pointed.
    promised_to: Positions,
}

impl Reader {
    fn is_past(&self, number: u64) -> bool {
        self.newest[(number % CHANNELS) as usize] >= Some(number)
    }
}

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} reader of {}", self.kind, self.scope)
    }
}

pub struct StreamChecker {
    first_probe: u64,
    /// Numbers below this may have reached the source.
    sent: u64,
    /// Numbers below this certainly have.
    acknowledged: u64,
    /// Where each message was first seen.
    placements: Vec<Option<Placement>>,
    numbers: HashMap<Placement, u64>,
    readers: Vec<Reader>,
    delivered: u64,
    deliveries: u64,
    findings: Findings,
}

impl StreamChecker {
    pub fn new(messages: u64) -> Self {
        Self {
            first_probe: messages,
            sent: 0,
            acknowledged: 0,
            placements: vec![None; (messages + CHANNELS) as usize],
            numbers: HashMap::new(),
            readers: Vec::new(),
            delivered: 0,
            deliveries: 0,
            findings: Findings::default(),
        }
    }

    pub fn add_reader(&mut self, kind: ReaderKind, scope: Scope) -> ReaderId {
        self.readers.push(Reader {
            kind,
            scope,
            has: vec![false; self.placements.len()],
            newest: [None; CHANNELS as usize],
            read_to: Positions::new(),
            promised_to: Positions::new(),
        });
        ReaderId(self.readers.len() - 1)
    }

    pub fn on_sending(&mut self, end: u64) {
        self.sent = end;
    }

    pub fn on_acknowledged(&mut self, end: u64) {
        self.acknowledged = end;
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// How many different messages some reader has received.
    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    /// How many times a reader received a message that was new to it.
    pub fn deliveries(&self) -> u64 {
        self.deliveries
    }

    /// Whether the reader has the probe of each of its channels.
    pub fn is_drained(&self, ReaderId(id): ReaderId) -> bool {
        let reader = &self.readers[id];
        reader.scope.channels().all(|first| reader.newest[first as usize] >= Some(self.first_probe))
    }

    pub fn on_message(&mut self, ReaderId(id): ReaderId, message: &Message) {
        let reader = &mut self.readers[id];
        let name = (reader.kind, reader.scope);
        let mut found = |anomaly| self.findings.add(anomaly, format_args!("{name:?}: {message:?}"));

        let number = message.payload.as_deref().and_then(numbered::number_of);
        if number == Some(REFUSED) {
            return found(Anomaly::AbortedRead);
        }
        let belongs = |&number: &u64| {
            number < self.sent
                && reader.scope.covers(number)
                && message.channel == numbered::channel(number)
        };
        let (Some(number), Some(at)) = (number.filter(belongs), message.placement) else {
            return found(Anomaly::Corrupted);
        };
        if std::mem::replace(&mut reader.has[number as usize], true) {
            return found(Anomaly::Duplicated);
        }
        self.deliveries += 1;

        let is_behind = |next: &Positions| next.get(&at.partition) > Some(&at.offset);
        if reader.is_past(number) || is_behind(&reader.read_to) {
            found(Anomaly::Reordered);
        } else if is_behind(&reader.promised_to) {
            found(Anomaly::BadCheckpoint);
        }
        let newest = &mut reader.newest[(number % CHANNELS) as usize];
        *newest = Some(number).max(*newest);
        reader.read_to.insert(at.partition, at.offset + 1);

        let consistent = match self.placements[number as usize] {
            Some(first) => first == at,
            None => {
                self.placements[number as usize] = Some(at);
                self.delivered += 1;
                self.numbers.insert(at, number).is_none()
            }
        };
        if !consistent {
            found(Anomaly::InconsistentPosition);
        }
    }

    /// The edge gave the reader a cursor to resume from.
    pub fn on_cursor(&mut self, ReaderId(id): ReaderId, next: &Positions) {
        let reader = &mut self.readers[id];
        if !covers(next, &reader.read_to) || !covers(next, &reader.promised_to) {
            self.findings.add(Anomaly::BadCheckpoint, format_args!("{reader}: back to {next:?}"));
        }
        reader.promised_to.clone_from(next);
    }

    /// For what only the caller can see: a `gap`, or a frame that makes no sense.
    pub fn on_anomaly(&mut self, anomaly: Anomaly, example: fmt::Arguments<'_>) {
        self.findings.add(anomaly, example);
    }

    /// All that went wrong, counting whatever is outstanding now as missing.
    pub fn findings(&self) -> Findings {
        let mut findings = self.findings.clone();
        for first in 0..CHANNELS {
            self.find_undelivered(first, &mut findings);
        }
        for (id, reader) in self.readers.iter().enumerate() {
            for number in (0..self.first_probe).filter(|&number| {
                reader.scope.covers(number) && self.arrived(number) && !reader.has[number as usize]
            }) {
                let anomaly = match reader.kind {
                    _ if !reader.is_past(number) => Anomaly::Unseen,
                    ReaderKind::Roaming => Anomaly::Skipped,
                    ReaderKind::Replay => Anomaly::Divergent,
                };
                let at = self.placements[number as usize];
                findings.add(anomaly, format_args!("{reader}: message {number}, {at:?}"));
            }
            if !self.is_drained(ReaderId(id)) {
                findings.add(Anomaly::Stuck, format_args!("{reader}, at {:?}", reader.read_to));
            }
        }
        findings
    }

    fn arrived(&self, number: u64) -> bool {
        self.placements[number as usize].is_some()
    }

    /// The acknowledged messages of one channel that no reader has.
    fn find_undelivered(&self, first: u64, findings: &mut Findings) {
        let (mut messages, probe): (Vec<u64>, Vec<u64>) = (first..self.first_probe + CHANNELS)
            .step_by(CHANNELS as usize)
            .partition(|&number| number < self.first_probe);
        let probe_arrived = probe.iter().any(|&number| self.arrived(number));
        let oldest = messages.iter().copied().find(|&number| self.arrived(number));
        let newest = messages.iter().copied().rfind(|&number| self.arrived(number));
        messages.retain(|&number| number < self.acknowledged && !self.arrived(number));
        for number in messages {
            let anomaly = match (Some(number) < oldest, Some(number) < newest) {
                (true, _) => Anomaly::LostStart,
                (false, true) => Anomaly::LostMiddle,
                (false, false) if probe_arrived => Anomaly::LostTail,
                (false, false) => Anomaly::Unseen,
            };
            findings.add(anomaly, format_args!("message {number}"));
        }
    }
}

#[cfg(test)]
mod tests {
    //! Each test spoils a perfect delivery of one channel in one way, and expects that alone.

    use super::Anomaly::*;
    use super::*;
    use crate::chaos::check::delivery;

    /// Channel `g0/c0` gets four messages, then its probe.
    const MESSAGES: u64 = 4 * CHANNELS;
    const PERFECT: [u64; 5] = [0, 1, 2, 3, 4];

    /// The nth message of that channel.
    fn nth(n: u64, offset: u64) -> Message {
        let number = n * CHANNELS;
        delivery(numbered::channel(number), Some(offset), Some(numbered::payload(number)))
    }

    /// A checker for which all other channels have been delivered, on another partition.
    fn checker() -> StreamChecker {
        let mut checker = StreamChecker::new(MESSAGES);
        checker.on_sending(MESSAGES + CHANNELS);
        checker.on_acknowledged(MESSAGES + CHANNELS);
        for number in (0..MESSAGES).filter(|number| number % CHANNELS != 0) {
            checker.placements[number as usize] = Some(Placement { partition: 1, offset: number });
        }
        checker
    }

    fn read(
        checker: &mut StreamChecker,
        kind: ReaderKind,
        messages: impl IntoIterator<Item = Message>,
    ) -> ReaderId {
        let reader = checker.add_reader(kind, Scope::Channel(0, 0));
        messages.into_iter().for_each(|message| checker.on_message(reader, &message));
        reader
    }

    fn in_place(ns: &[u64]) -> Vec<Message> {
        ns.iter().map(|&n| nth(n, n)).collect()
    }

    fn alone(messages: Vec<Message>) -> Vec<(Anomaly, u64)> {
        let mut checker = checker();
        read(&mut checker, ReaderKind::Roaming, messages);
        checker.findings().counts()
    }

    fn beside_a_perfect_reader(kind: ReaderKind, messages: Vec<Message>) -> Vec<(Anomaly, u64)> {
        let mut checker = checker();
        read(&mut checker, ReaderKind::Roaming, in_place(&PERFECT));
        read(&mut checker, kind, messages);
        checker.findings().counts()
    }

    fn after_a_perfect_run(extra: Message) -> Vec<(Anomaly, u64)> {
        alone(in_place(&PERFECT).into_iter().chain([extra]).collect())
    }

    #[test]
    fn a_perfect_delivery_passes_even_with_holes_between_offsets() {
        assert_eq!(alone(PERFECT.map(|n| nth(n, n * 7)).into()), []);
    }

    #[test]
    fn a_loss_is_placed_at_the_start_middle_or_tail() {
        assert_eq!(alone(in_place(&[2, 3, 4])), [(LostStart, 2)]);
        assert_eq!(alone(in_place(&[0, 1, 3, 4])), [(LostMiddle, 1)]);
        assert_eq!(alone(in_place(&[0, 1, 2, 4])), [(LostTail, 1)]);
    }

    #[test]
    fn a_message_that_was_never_acknowledged_may_be_missing() {
        let mut checker = checker();
        checker.on_acknowledged(3 * CHANNELS);
        read(&mut checker, ReaderKind::Roaming, in_place(&[0, 1, 2, 4]));
        assert_eq!(checker.findings().counts(), []);
    }

    #[test]
    fn without_its_probe_a_reader_is_stuck_and_the_rest_only_unseen() {
        assert_eq!(alone(in_place(&[0, 1, 2, 3])), [(Stuck, 1)]);
        assert_eq!(alone(in_place(&[0, 1])), [(Unseen, 2), (Stuck, 1)]);
        let late = beside_a_perfect_reader(ReaderKind::Roaming, in_place(&[0]));
        assert_eq!(late, [(Unseen, 3), (Stuck, 1)]);
    }

    #[test]
    fn a_duplicate_is_caught_at_the_same_offset_or_a_new_one() {
        assert_eq!(after_a_perfect_run(nth(2, 2)), [(Duplicated, 1)]);
        assert_eq!(after_a_perfect_run(nth(2, 9)), [(Duplicated, 1)]);
    }

    #[test]
    fn what_another_reader_has_is_skipped_or_divergent() {
        let holed = || in_place(&[0, 1, 3, 4]);
        assert_eq!(beside_a_perfect_reader(ReaderKind::Roaming, holed()), [(Skipped, 1)]);
        assert_eq!(beside_a_perfect_reader(ReaderKind::Replay, holed()), [(Divergent, 1)]);
    }

    #[test]
    fn swapped_sends_and_offsets_that_go_back_are_reordered() {
        let swapped_in_the_log = vec![nth(0, 0), nth(2, 1), nth(1, 2), nth(3, 3), nth(4, 4)];
        assert_eq!(alone(swapped_in_the_log), [(Reordered, 1)]);
        let offsets_go_back = vec![nth(0, 0), nth(1, 2), nth(2, 1), nth(3, 3), nth(4, 4)];
        assert_eq!(alone(offsets_go_back), [(Reordered, 1)]);
    }

    #[test]
    fn readers_must_agree_on_positions() {
        let moved = vec![nth(0, 0), nth(1, 1), nth(2, 2), nth(3, 3), nth(4, 5)];
        let found = beside_a_perfect_reader(ReaderKind::Roaming, moved);
        assert_eq!(found, [(InconsistentPosition, 1)]);

        let mut checker = checker();
        read(&mut checker, ReaderKind::Roaming, [nth(0, 0)]);
        read(&mut checker, ReaderKind::Roaming, [nth(1, 0)]);
        assert_eq!(checker.findings.counts(), [(InconsistentPosition, 1)]);
    }

    #[test]
    fn a_refused_message_is_an_aborted_read() {
        assert_eq!(after_a_perfect_run(nth(REFUSED / CHANNELS, 9)), [(AbortedRead, 1)]);
    }

    #[test]
    fn invented_altered_and_misdirected_messages_are_corrupted() {
        let reprinted = numbered::payload(0).replace("-0.00", "-0.0");
        for spoiled in [
            nth(5, 9),
            delivery(numbered::channel(0), Some(9), Some(reprinted)),
            delivery(numbered::channel(1), Some(9), Some(numbered::payload(0))),
            delivery(numbered::channel(1), Some(9), Some(numbered::payload(1))),
        ] {
            assert_eq!(after_a_perfect_run(spoiled), [(Corrupted, 1)]);
        }
    }

    #[test]
    fn a_cursor_may_be_neither_ahead_of_the_reader_nor_behind_it() {
        for (next, bad) in
            [(4, vec![]), (5, vec![(BadCheckpoint, 1)]), (3, vec![(BadCheckpoint, 1)])]
        {
            let mut checker = checker();
            let reader = read(&mut checker, ReaderKind::Roaming, in_place(&[0, 1, 2, 3]));
            checker.on_cursor(reader, &[(0, next)].into());
            checker.on_message(reader, &nth(4, 4));
            assert_eq!(checker.findings().counts(), bad);
        }
    }
}

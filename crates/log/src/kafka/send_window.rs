//! A send window: hands a partition's records to librdkafka in waves, each once the last is confirmed.
//!
//! An idempotent librdkafka producer sends no further request while five *records* are in flight,
//! and its thread spins for as long as others wait past their linger: a core burnt whenever the
//! broker is slower than that. Held here, they leave at about the same moment and cost nothing.
//!
//! It also closes a hole in Kafka's idempotence. A broker that does not know a producer accepts
//! any sequence number from it, so if the first batch fails while a second is on its way, the
//! second lands and the first is skipped. Such a broker is therefore sent one record alone.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Far below the day after which a stock broker forgets a silent producer.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
/// Up to this many records are sent without waiting for each other.
const PIPELINED_RECORDS: usize = 5;
/// Within the producer's linger, so that a record this late still makes its wave's batch.
const BOARDING_TIME: Duration = Duration::from_micros(500);
/// What fits in one of librdkafka's batches.
const WAVE_BYTES: usize = 900_000;
/// Counted for each record, which also keeps a wave under a batch's 10,000 records.
const OVERHEAD_BYTES: usize = 100;

pub struct SendWindow<T> {
    last_arrival: Instant,
    /// The broker has confirmed a record lately.
    is_known: bool,
    in_flight: usize,
    wave_began: Instant,
    wave_bytes: usize,
    wave_records: usize,
    /// The topic's limit, which a wave keeps to, since it may become one batch.
    pub max_wave_bytes: usize,
    /// With their sizes. Bounded by the writers' room, and empty while nothing is in flight.
    held: VecDeque<(T, usize)>,
}

impl<T> SendWindow<T> {
    pub fn new(now: Instant) -> Self {
        Self {
            last_arrival: now,
            is_known: false,
            in_flight: 0,
            wave_began: now,
            wave_bytes: 0,
            wave_records: 0,
            max_wave_bytes: WAVE_BYTES,
            held: VecDeque::new(),
        }
    }

    /// Gives the item back if it is to be sent now.
    pub fn admit(&mut self, item: T, size_bytes: usize, now: Instant) -> Option<T> {
        self.is_known &= now - std::mem::replace(&mut self.last_arrival, now) < REMEMBERED_FOR;
        let may_join = self.has_room(size_bytes)
            && (self.in_flight < PIPELINED_RECORDS || now - self.wave_began < BOARDING_TIME);
        if self.in_flight == 0 || self.is_known && self.held.is_empty() && may_join {
            self.count(size_bytes, now);
            return Some(item);
        }
        self.held.push_back((item, size_bytes));
        None
    }

    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// Notes one confirmation.
    pub fn confirm(&mut self) {
        (self.in_flight, self.is_known) = (self.in_flight.saturating_sub(1), true);
    }

    /// Notes that the next wave goes through another producer. Nothing more joins this one.
    pub fn change_producer(&mut self) {
        self.is_known = false;
    }

    /// Notes that what was in flight has failed.
    pub fn fail(&mut self) {
        (self.in_flight, self.is_known) = (0, false);
    }

    /// What is to be sent now, in order. Items that are no longer wanted are dropped.
    pub fn release(&mut self, now: Instant, is_wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let mut wave = Vec::new();
        loop {
            self.discard(&is_wanted);
            let Some(&(_, size_bytes)) = self.held.front() else { return wave };
            if self.in_flight > 0
                && (wave.is_empty() || !self.is_known || !self.has_room(size_bytes))
            {
                return wave;
            }
            self.count(size_bytes, now);
            wave.extend(self.held.pop_front().map(|(item, _)| item));
        }
    }

    /// Drops the oldest held items, up to one that is wanted.
    pub fn discard(&mut self, is_wanted: impl Fn(&T) -> bool) {
        while self.held.pop_front_if(|(item, _)| !is_wanted(item)).is_some() {}
    }

    /// The bytes of the records in the last wave, and how many they were.
    pub fn wave(&self) -> (usize, usize) {
        (self.wave_bytes - self.wave_records * OVERHEAD_BYTES, self.wave_records)
    }

    fn has_room(&self, size_bytes: usize) -> bool {
        self.wave_bytes + size_bytes <= self.max_wave_bytes.min(WAVE_BYTES)
    }

    fn count(&mut self, size_bytes: usize, now: Instant) {
        if self.in_flight == 0 {
            (self.wave_began, self.wave_bytes, self.wave_records) = (now, 0, 0);
        }
        self.in_flight += 1;
        self.wave_records += 1;
        self.wave_bytes += size_bytes + OVERHEAD_BYTES;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn confirm(window: &mut SendWindow<u32>, now: Instant) -> Vec<u32> {
        window.confirm();
        window.release(now, |_| true)
    }

    #[test]
    fn after_a_failure_what_is_still_wanted_begins_with_one_record_alone() {
        let now = Instant::now();
        let mut window = SendWindow::new(now);
        assert_eq!(
            [1, 2, 3, 4].map(|item| window.admit(item, 1, now)),
            [Some(1), None, None, None]
        );
        window.fail();
        assert_eq!(window.release(now, |&item| item > 2), [3]);
        assert_eq!(confirm(&mut window, now), [4]);
    }

    #[test]
    fn one_record_goes_first_and_again_after_a_silence() {
        let now = Instant::now();
        let mut window = SendWindow::new(now);
        assert_eq!([1, 2, 3].map(|item| window.admit(item, 1, now)), [Some(1), None, None]);
        assert_eq!(confirm(&mut window, now), [2, 3]);
        assert_eq!(window.admit(4, 1, now), Some(4));
        assert!((2..=4).all(|_| confirm(&mut window, now).is_empty()));
        assert_eq!([5, 6].map(|item| window.admit(item, 1, now + REMEMBERED_FOR)), [Some(5), None]);
    }

    #[test]
    fn what_misses_a_wave_waits_for_all_of_it_and_leaves_in_order() {
        let (now, late) = (Instant::now(), Instant::now() + 10 * BOARDING_TIME);
        let mut window = SendWindow::new(now);
        window.admit(0, 1, now);
        confirm(&mut window, now);
        assert!((1..=10).all(|item| window.admit(item, 1, now).is_some()));
        assert!((11..=14).all(|item| window.admit(item, WAVE_BYTES / 3, late).is_none()));
        assert!((1..10).all(|_| confirm(&mut window, late).is_empty()));
        assert_eq!(window.admit(15, 1, late), None);
        assert_eq!(confirm(&mut window, late), [11, 12]);
        assert_eq!(
            [confirm(&mut window, late), confirm(&mut window, late)],
            [vec![], vec![13, 14, 15]]
        );
    }
}

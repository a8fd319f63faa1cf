//! Closes a hole in Kafka's idempotence.
//!
//! A broker that does not know a producer accepts any sequence number from it. So if the first
//! batch for a partition fails while a second is on its way, the second lands and the first is
//! skipped. A gate therefore lets one record through, and holds the rest until that is confirmed.

use std::time::{Duration, Instant};

/// Far below the day after which a stock broker forgets a silent producer.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// For one partition.
pub struct Gate<T> {
    last_arrival: Option<Instant>,
    /// `Some` while a scout is unconfirmed. Bounded by the writer's room.
    held: Option<Vec<T>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission<T> {
    Pass(T),
    /// Send it, and [`Gate::open`] once it is confirmed.
    Scout(T),
    Held,
}

impl<T> Default for Gate<T> {
    fn default() -> Self {
        Self { last_arrival: None, held: None }
    }
}

impl<T> Gate<T> {
    pub fn admit(&mut self, item: T, now: Instant) -> Admission<T> {
        let is_known =
            self.last_arrival.replace(now).is_some_and(|last| now - last < REMEMBERED_FOR);
        match &mut self.held {
            Some(held) => {
                held.push(item);
                Admission::Held
            }
            None if is_known => Admission::Pass(item),
            None => {
                self.held = Some(Vec::new());
                Admission::Scout(item)
            }
        }
    }

    /// Returns what was held, in order.
    pub fn open(&mut self) -> Vec<T> {
        self.held.take().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scout_goes_first_and_again_after_a_silence() {
        let (mut gate, now) = (Gate::default(), Instant::now());
        let admitted = [1, 2, 3].map(|item| gate.admit(item, now));
        assert_eq!(admitted, [Admission::Scout(1), Admission::Held, Admission::Held]);
        assert_eq!(gate.open(), [2, 3]);
        assert_eq!(gate.admit(4, now), Admission::Pass(4));
        assert_eq!(gate.admit(5, now + REMEMBERED_FOR), Admission::Scout(5));
    }
}

//! Bounds the memory of answers that callers are still sending to their clients.
//!
//! Under constant writes each roll gives a new answer, and a slow client holds its own for long.

use std::sync::{Arc, Weak};
use std::time::Duration;

use fanwire_model::Message;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use crate::error::RecallError;

/// Callers just drop their rows, so the ledger has to look for the ones that are gone.
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Ledger {
    max_bytes: usize,
    patience: Duration,
    lent: Mutex<Lent>,
}

struct Lent {
    answers: Vec<(Weak<[Message]>, usize)>,
    bytes: usize,
    swept: Instant,
}

impl Ledger {
    pub fn new(max_bytes: usize, patience: Duration) -> Self {
        let lent = Lent { answers: Vec::new(), bytes: 0, swept: Instant::now() };
        Self { max_bytes, patience, lent: Mutex::new(lent) }
    }

    /// Counts the answer until its last holder drops it. Waits a while for room.
    pub async fn lend(&self, answer: &Arc<[Message]>) -> Result<(), RecallError> {
        let bytes = size_of::<Message>() + answer.iter().map(Message::size_bytes).sum::<usize>();
        let deadline = Instant::now() + self.patience;
        while !self.try_lend(answer, bytes) {
            if Instant::now() >= deadline {
                return Err(RecallError::unavailable("too many snapshots are being sent at once"));
            }
            sleep(SWEEP_INTERVAL).await;
        }
        Ok(())
    }

    pub fn is_half_full(&self) -> bool {
        self.swept().bytes > self.max_bytes / 2
    }

    fn swept(&self) -> MutexGuard<'_, Lent> {
        let mut lent = self.lent.lock();
        if lent.swept.elapsed() >= SWEEP_INTERVAL {
            lent.answers.retain(|(answer, _)| answer.strong_count() > 0);
            lent.bytes = lent.answers.iter().map(|(_, bytes)| bytes).sum();
            lent.swept = Instant::now();
        }
        lent
    }

    fn try_lend(&self, answer: &Arc<[Message]>, bytes: usize) -> bool {
        let mut lent = self.swept();
        let fits = lent.bytes + bytes <= self.max_bytes;
        if fits {
            lent.bytes += bytes;
            lent.answers.push((Arc::downgrade(answer), bytes));
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::message;

    #[tokio::test]
    async fn an_answer_counts_until_it_is_dropped() {
        let answer = || Arc::from([message("a", 0, 0, 0, Some(&[0; 1000]))]);
        let ledger = Ledger::new(3000, 2 * SWEEP_INTERVAL);
        let (first, second, third) = (answer(), answer(), answer());
        assert_eq!(ledger.lend(&first).await, Ok(()));
        assert!(!ledger.is_half_full());
        assert_eq!(ledger.lend(&second).await, Ok(()));
        assert!(ledger.is_half_full());
        assert!(matches!(ledger.lend(&third).await, Err(RecallError::Unavailable(_))));
        drop(first);
        assert_eq!(ledger.lend(&third).await, Ok(()));
    }
}

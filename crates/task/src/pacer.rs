//! Pacing: spaces out a chore that each app repeats, so that more apps make it rarer for each, and
//! not costlier for all.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

pub struct Pacer {
    spacing: Duration,
    round: Duration,
    last_turn: Mutex<Option<Instant>>,
    /// Each caller that waits holds a clone.
    waiting: Arc<()>,
}

impl Pacer {
    /// Turns are `spacing` apart, or closer if all who wait would then take longer than `round`.
    pub fn new(spacing: Duration, round: Duration) -> Self {
        Self { spacing, round, last_turn: Mutex::default(), waiting: Arc::default() }
    }

    /// Turns come in the order of the calls, and one that is cancelled takes none.
    pub async fn turn(&self) {
        let (arrived, _waiting) = (Instant::now(), self.waiting.clone());
        let mut last_turn = self.last_turn.lock().await;
        let spacing = self.spacing.min(self.round / (Arc::strong_count(&self.waiting) - 1) as u32);
        let turn = last_turn.map_or(arrived, |last| arrived.max(last + spacing));
        if turn > Instant::now() {
            sleep_until(turn).await;
        }
        *last_turn = Some(turn);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn the_first_turn_is_at_once_the_next_waits_and_a_cancelled_one_takes_none() {
        let pacer = Pacer::new(Duration::from_hours(1), Duration::from_hours(2));
        assert!(timeout(Duration::ZERO, pacer.turn()).await.is_ok());
        let first = *pacer.last_turn.lock().await;
        assert!(timeout(Duration::ZERO, pacer.turn()).await.is_err());
        assert_eq!((*pacer.last_turn.lock().await, Arc::strong_count(&pacer.waiting)), (first, 1));
    }
}

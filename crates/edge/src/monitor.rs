//! Checks that an app's live reader has what the log has.
//!
//! A quiet topic and a dead link look alike to a reader. So the log is asked once a second where the
//! topic ends, and the reader is held against the answer.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use fanwire_log::{Extent, Log, LogError};
use fanwire_model::Cursor;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::fanout::AppId;
use crate::health::Health;
use crate::shard::{ShardEvent, Shards};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// An app is stale once no check has passed in this many intervals. They are counted, not timed,
/// so that a process that was frozen does not blame the log.
const PATIENCE_INTERVALS: u32 = 7;
/// Keeps one app's [`Health`], and tells the shards when it turns stale or current.
pub struct Monitor<'a> {
    pub app: AppId,
    pub topic: &'a str,
    pub log: &'a Log,
    /// How far the live reader is.
    pub head: &'a Mutex<Cursor>,
    pub health: watch::Sender<Health>,
    pub shards: &'a Shards,
}

impl Monitor<'_> {
    pub async fn run(self) -> Infallible {
        let patience = async || {
            for _ in 0..PATIENCE_INTERVALS {
                sleep(CHECK_INTERVAL).await;
            }
        };
        loop {
            let mut passed = pin!(self.await_passed_check());
            tokio::select! {
                biased;
                () = &mut passed => continue,
                () = patience() => {}
            }
            tracing::warn!(
                topic = self.topic,
                "cannot read the topic; its subscriptions are stale"
            );
            self.set_stale(true).await;
            passed.await;
            tracing::info!(topic = self.topic, "the topic is being read again");
            self.set_stale(false).await;
        }
    }

    async fn await_passed_check(&self) {
        loop {
            let before = self.head.lock().clone();
            sleep_until(next_check()).await;
            let extent = match self.log.extent(self.topic).await {
                Ok(extent) => extent,
                Err(error) => {
                    let is_faulty = !matches!(error, LogError::Unavailable(_));
                    self.health.send_modify(|health| health.is_faulty = is_faulty);
                    continue;
                }
            };
            let mut is_keeping_up = false;
            self.health.send_modify(|health| {
                // The reader has had an interval to reach the last answer, unless that is too old to tell.
                let mut target = &health.extent;
                if !health.is_in_contact() {
                    (target, health.contact_began) = (&extent, Instant::now());
                }
                let head = self.head.lock();
                is_keeping_up = keeps_up(&before, &head, target);
                let has_all = |of: &Extent| head.epoch == of.epoch && head.next.covers(&of.end);
                if has_all(&extent) {
                    health.complete = Instant::now();
                } else if has_all(&health.extent) {
                    health.complete = health.answered;
                }
                (health.extent, health.answered) = (extent, Instant::now());
                health.is_faulty = !is_keeping_up;
            });
            if is_keeping_up {
                return;
            }
        }
    }

    async fn set_stale(&self, is_stale: bool) {
        self.health.send_modify(|health| health.is_stale = is_stale);
        self.shards.broadcast(ShardEvent::Stale(self.app, is_stale)).await;
    }
}

/// About an interval from now. All apps are checked at once, so that they share their requests.
fn next_check() -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let intervals = FIRST.elapsed().div_duration_f64(CHECK_INTERVAL).round() + 1.0;
    *FIRST + CHECK_INTERVAL.mul_f64(intervals)
}

/// Whether a reader that went from `before` to `head` has reached `target`, or is on its way. One
/// that works through a backlog may leave some partitions waiting, but not the only ones it lacks.
fn keeps_up(before: &Cursor, head: &Cursor, target: &Extent) -> bool {
    let mut lacking = target.end.iter().filter(|&(at, end)| head.next.get(at) < end).peekable();
    head.epoch == target.epoch
        && (lacking.peek().is_none()
            || lacking.any(|(at, _)| head.next.get(at) > before.next.get(at)))
}

#[cfg(test)]
mod tests {
    use fanwire_model::Positions;

    use super::*;

    #[test]
    fn a_quiet_or_busy_reader_keeps_up_and_a_stuck_partition_does_not() {
        let positions = |next: [u64; 2]| Positions::from_iter((0..).zip(next));
        let judge = |before, head, end| {
            let [before, head] = [before, head].map(|it| Cursor::new("e".into(), positions(it)));
            let (start, leader_epochs) = Default::default();
            keeps_up(
                &before,
                &head,
                &Extent { epoch: "e".into(), start, end: positions(end), leader_epochs },
            )
        };
        assert!(judge([5, 5], [5, 5], [5, 5]));
        assert!(judge([5, 5], [6, 5], [900, 900]));
        assert!(!judge([5, 5], [5, 5], [6, 5]));
        assert!(!judge([5, 5], [9, 5], [9, 6]));
    }
}

//! Waiting for a condition, with a deadline.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// How long to wait for what is sure to happen. It only turns a hang into a failure, so it is
/// generous enough for an overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Tries `condition` until it succeeds. Past the deadline, its last error is the result.
pub async fn eventually<T>(
    deadline: Duration,
    mut condition: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let end = Instant::now() + deadline;
    let mut last_error = anyhow!("the first try never ended");
    while Instant::now() < end {
        let started = Instant::now();
        match timeout_at(end, condition()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last_error = error,
            Err(_elapsed) => break,
        }
        // A costly condition must leave the machine to whatever it is waiting for.
        sleep(started.elapsed().clamp(POLL_INTERVAL, Duration::from_secs(1))).await;
    }
    Err(last_error.context(format!("still failing after {deadline:?}")))
}

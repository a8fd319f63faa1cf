//! Outlasting the failures of what ingest depends on.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tracing::warn;

/// Repeats `attempt` until it succeeds. An error that only repeats the last one is not logged.
pub async fn persist<T, E, F>(doing: &str, mut attempt: impl FnMut() -> F) -> T
where
    E: std::fmt::Display,
    F: Future<Output = Result<T, E>>,
{
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(1))
        .with_jitter()
        .without_max_times();
    let mut logged = String::new();
    loop {
        let attempts = (&mut attempt).retry(backoff).notify(|error, _delay| {
            let error = format!("{error:#}");
            if error != logged {
                warn!(%error, "cannot {doing}; trying again");
                logged = error;
            }
        });
        if let Ok(value) = attempts.await {
            return value;
        }
    }
}

//! Many clients at once, and how long they waited.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::report::ms;

const LONGEST_US: u64 = 3600 * 1_000_000;

/// Runs a task for each item, and returns their results in any order. An error stops them all.
pub async fn each<I, T, F>(
    items: impl IntoIterator<Item = I>,
    task: impl FnMut(I) -> F,
) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let mut tasks: JoinSet<_> = items.into_iter().map(task).collect();
    let mut results = Vec::with_capacity(tasks.len());
    while let Some(result) = tasks.join_next().await {
        results.push(result??);
    }
    Ok(results)
}

/// Clones record into the same histogram.
#[derive(Clone)]
pub struct Latencies(Arc<Mutex<Histogram<u64>>>);

impl Latencies {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Histogram::new_with_max(LONGEST_US, 3)?))))
    }

    pub fn record(&self, latency: Duration) {
        self.0.lock().saturating_record(latency.as_micros() as u64);
    }

    pub fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.0.lock().value_at_quantile(quantile))
    }
}

impl fmt::Display for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99, max] = [0.5, 0.99, 1.0].map(|quantile| ms(self.quantile(quantile)));
        write!(f, "p50 {p50}, p99 {p99}, max {max}, of {}", self.0.lock().len())
    }
}

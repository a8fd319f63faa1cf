//! Fails reads at once while a server is down, so that only the first of them pays a timeout.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::error::{Result, StoreError};

const PROBE_INTERVAL: Duration = Duration::from_millis(250);

type Probe = Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub(crate) struct Breaker {
    outage: Mutex<Option<StoreError>>,
    probe: Probe,
}

impl Breaker {
    /// After a failure, `probe` runs in the background until it succeeds.
    pub fn new<F>(probe: impl Fn() -> F + Send + Sync + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Arc::new(Self { outage: Mutex::default(), probe: Box::new(move || Box::pin(probe())) })
    }

    pub async fn call<T>(self: &Arc<Self>, read: impl Future<Output = Result<T>>) -> Result<T> {
        if let Some(error) = self.outage.lock().clone() {
            return Err(error);
        }
        let result = read.await;
        if let Err(error @ StoreError::Unavailable { server, .. }) = &result
            && self.outage.lock().replace(error.clone()).is_none()
        {
            tracing::warn!("{error}");
            tokio::spawn(Self::await_recovery(Arc::downgrade(self), server));
        }
        result
    }

    async fn await_recovery(breaker: Weak<Self>, server: &'static str) {
        while let Some(breaker) = breaker.upgrade() {
            if (breaker.probe)().await.is_ok() {
                tracing::info!("{server} answers again");
                *breaker.outage.lock() = None;
                return;
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }
}

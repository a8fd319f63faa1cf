//! Bounds the loads that run at once, in number and in memory.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::RecallError;

const LOADS: usize = 16;
/// How many of them may grow past [`LARGE_BYTES`].
const LARGE_LOADS: usize = 2;
const LARGE_BYTES: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Gate {
    loads: Semaphore,
    large_loads: Semaphore,
}

/// Held for the length of one load.
pub(super) struct Pass<'a> {
    gate: &'a Gate,
    _load: SemaphorePermit<'a>,
    large_load: Option<SemaphorePermit<'a>>,
}

impl Gate {
    pub fn new() -> Self {
        Self { loads: Semaphore::new(LOADS), large_loads: Semaphore::new(LARGE_LOADS) }
    }

    pub async fn enter(&self) -> Result<Pass<'_>, RecallError> {
        Ok(Pass { gate: self, _load: acquire(&self.loads).await?, large_load: None })
    }
}

impl Pass<'_> {
    /// Waits until the load may hold this much.
    pub async fn grow_to(&mut self, bytes: usize) -> Result<(), RecallError> {
        if bytes > LARGE_BYTES && self.large_load.is_none() {
            self.large_load = Some(acquire(&self.gate.large_loads).await?);
        }
        Ok(())
    }
}

async fn acquire(permits: &Semaphore) -> Result<SemaphorePermit<'_>, RecallError> {
    let permit = tokio::time::timeout(PATIENCE, permits.acquire()).await.ok().and_then(Result::ok);
    permit.ok_or_else(|| RecallError::unavailable("too many snapshots and pages are being loaded"))
}

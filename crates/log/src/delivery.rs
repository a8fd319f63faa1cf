//! How a backend reports what became of one record.

use std::sync::{Arc, OnceLock};

use fanwire_model::Placement;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::{LogError, Result};

/// The sink's end of a receipt. Dropping it unsettled is a failure like any other.
pub(crate) struct Delivery {
    pub reply: Option<oneshot::Sender<Result<Placement>>>,
    pub failure: Arc<OnceLock<LogError>>,
    pub _permits: OwnedSemaphorePermit,
}

impl Delivery {
    /// Why an earlier record of the same writer failed. If one did, this one must not be written.
    pub fn earlier_failure(&self) -> Option<&LogError> {
        self.failure.get()
    }

    pub fn settle(mut self, outcome: Result<Placement>) {
        let outcome = outcome.map_err(|error| self.failure.get_or_init(|| error).clone());
        if let Some(reply) = self.reply.take() {
            let _nobody_is_waiting = reply.send(outcome);
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            let _nobody_is_waiting = reply.send(Err(self.failure.get_or_init(abandoned).clone()));
        }
    }
}

pub(crate) fn abandoned() -> LogError {
    LogError::unavailable("the writer has stopped")
}

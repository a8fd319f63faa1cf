//! Running async work: retrying it, sharing it among callers, pacing it, and keeping it in step
//! with the config.

mod coalesced;
mod pacer;
mod retry;
mod supervisor;

use std::time::Duration;

use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

pub use self::coalesced::Coalesced;
pub use self::pacer::Pacer;
pub use self::retry::{Backoff, retry_forever};
pub use self::supervisor::{Prepared, Supervisor, TaskContext};

/// Resolves `delay` after `token` is cancelled.
pub async fn after(token: &CancellationToken, delay: Duration) {
    token.cancelled().await;
    tokio::time::sleep(delay).await;
}

/// A task that has panicked must end the process, not leave it running without that task.
pub fn propagate_panic(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}

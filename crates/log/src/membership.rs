//! Spreading a topic's partitions over replicas.

use std::collections::BTreeSet;

use fanwire_model::Partition;
use tokio::sync::watch;

/// A place in a group, left by dropping it. It only spreads work: two members may both believe
/// that a partition is theirs, so nothing may rely on it for safety.
pub struct Membership(watch::Receiver<Option<BTreeSet<Partition>>>);

/// The backend's end of a [`Membership`].
#[derive(Clone)]
pub(crate) struct Assigner(watch::Sender<Option<BTreeSet<Partition>>>);

impl Membership {
    pub(crate) fn new() -> (Assigner, Self) {
        let (sender, receiver) = watch::channel(None);
        (Assigner(sender), Self(receiver))
    }

    /// The partitions to work on: the first assignment, then each one that differs. Cancel-safe.
    pub async fn changed(&mut self) -> BTreeSet<Partition> {
        if self.0.changed().await.is_err() {
            return std::future::pending().await;
        }
        self.0.borrow_and_update().clone().unwrap_or_default()
    }
}

impl Assigner {
    pub fn assign(&self, partitions: BTreeSet<Partition>) {
        let assigned = Some(partitions);
        self.0.send_if_modified(|current| std::mem::replace(current, assigned) != *current);
    }

    pub fn has_left(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn left(&self) {
        self.0.closed().await;
    }
}

//! Spreading a topic's partitions over replicas.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use fanwire_model::Partition;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// A place in a group. It only spreads work: two members may both believe that a partition is
/// theirs, so nothing may rely on it for safety. Dropping it leaves the group in the background.
pub struct Membership {
    assigned: watch::Receiver<Option<BTreeSet<Partition>>>,
    /// Closes when the backend has dropped its end.
    attendance: mpsc::Receiver<Infallible>,
}

/// The backend's end of a [`Membership`].
#[derive(Clone)]
pub(crate) struct Assigner {
    assigned: watch::Sender<Option<BTreeSet<Partition>>>,
    _attending: mpsc::Sender<Infallible>,
}

impl Membership {
    pub(crate) fn new() -> (Assigner, Self) {
        let (sender, receiver) = watch::channel(None);
        let (_attending, attendance) = mpsc::channel(1);
        (Assigner { assigned: sender, _attending }, Self { assigned: receiver, attendance })
    }

    /// The partitions to work on: the first assignment, then each one that differs. Cancel-safe.
    pub async fn changed(&mut self) -> BTreeSet<Partition> {
        if self.assigned.changed().await.is_err() {
            return std::future::pending().await;
        }
        self.assigned.borrow_and_update().clone().unwrap_or_default()
    }

    /// If the process exits before the group has heard, its partitions lie idle for a whole session.
    pub async fn leave(self) {
        let Self { assigned, mut attendance } = self;
        drop(assigned);
        let _left_or_out_of_reach = timeout(LEAVE_TIMEOUT, attendance.recv()).await;
    }
}

impl Assigner {
    pub fn assign(&self, partitions: BTreeSet<Partition>) {
        let assigned = Some(partitions);
        self.assigned.send_if_modified(|current| std::mem::replace(current, assigned) != *current);
    }

    pub fn has_left(&self) -> bool {
        self.assigned.is_closed()
    }

    pub async fn left(&self) {
        self.assigned.closed().await;
    }
}

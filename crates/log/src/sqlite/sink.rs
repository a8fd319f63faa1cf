//! One writer's way to the committer.

use std::sync::Arc;

use fanwire_model::Partition;

use super::committer::{Append, Committer};
use crate::Record;
use crate::backend::Sink;
use crate::delivery::Delivery;

pub struct SqliteSink {
    committer: Arc<Committer>,
    /// Its records wait for room on a full disk for as long as this lives. Without it they are refused.
    waiting: Option<Arc<()>>,
}

impl SqliteSink {
    pub fn waiting(committer: Arc<Committer>) -> Self {
        Self { committer, waiting: Some(Arc::default()) }
    }

    pub fn refusing(committer: Arc<Committer>) -> Self {
        Self { committer, waiting: None }
    }
}

impl Sink for SqliteSink {
    fn send(
        &self,
        topic: &str,
        partition: Partition,
        (record, _): (Record, usize),
        delivery: Delivery,
    ) {
        let waiter = self.waiting.as_ref().map(Arc::downgrade).unwrap_or_default();
        self.committer.append(Append {
            topic: topic.to_owned(),
            partition,
            record,
            delivery,
            waiter,
        });
    }
}

//! Appending in order, with bounded memory.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use fanwire_model::{Partition, Placement};
use tokio::sync::{Mutex, Semaphore, oneshot};

use crate::backend::{Backend, Purpose, Sink};
use crate::delivery::{Delivery, abandoned};
use crate::{LogError, Record, Result};

/// What a writer's unconfirmed records may take in memory.
const BUFFER_BYTES: usize = 32 << 20;

/// Charged for each record on top of its size, which also bounds their count, to 65,536.
const RECORD_OVERHEAD_BYTES: usize = 512;

/// Appends records to each partition in the order of the calls, leaving none out: it retries for
/// ever, and once a record fails, so do all that follow. Then make a new writer. A change of Kafka
/// leader can, rarely, cause such a failure.
///
/// Dropping it, and its receipts, abandons the unconfirmed records; a prefix of them may land.
pub struct Writer {
    backend: Arc<dyn Backend>,
    sink: Arc<dyn Sink>,
    /// Fair, so that a small record cannot pass a large one that is waiting for room.
    queue: Mutex<()>,
    permits: Arc<Semaphore>,
    failure: Arc<OnceLock<LogError>>,
}

impl Writer {
    pub(crate) fn new(backend: Arc<dyn Backend>, purpose: Purpose) -> Result<Self> {
        Ok(Self {
            sink: backend.sink(purpose)?.into(),
            backend,
            queue: Mutex::new(()),
            permits: Arc::new(Semaphore::new(BUFFER_BYTES)),
            failure: Arc::default(),
        })
    }

    /// Waits for room and queues the record. If cancelled, or refused as [`LogError::TooLarge`],
    /// it has done nothing, and the writer is as good as before.
    pub async fn append(
        &self,
        topic: &str,
        partition: Partition,
        record: Record,
    ) -> Result<Receipt> {
        let size = record.check_size(self.backend.max_record_bytes(topic))?;
        let _first_in_line = self.queue.lock().await;
        let permits =
            self.permits.clone().acquire_many_owned((size + RECORD_OVERHEAD_BYTES) as u32);
        let permits = permits.await.map_err(LogError::unavailable)?;
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let (reply, outcome) = oneshot::channel();
        let delivery =
            Delivery { reply: Some(reply), failure: self.failure.clone(), _permits: permits };
        self.sink.send(topic, partition, (record, size), delivery);
        Ok(Receipt { outcome, _sink: self.sink.clone() })
    }

    /// Returns once all the records are durable.
    pub async fn append_all(&self, topic: &str, records: Vec<(Partition, Record)>) -> Result<()> {
        let mut receipts = Vec::with_capacity(records.len());
        for (partition, record) in records {
            receipts.push(self.append(topic, partition, record).await?);
        }
        for receipt in receipts {
            receipt.await?;
        }
        Ok(())
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }
}

/// Resolves once the record is durable. An error leaves open whether it landed.
pub struct Receipt {
    outcome: oneshot::Receiver<Result<Placement>>,
    _sink: Arc<dyn Sink>,
}

impl Future for Receipt {
    type Output = Result<Placement>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = Pin::new(&mut self.outcome).poll(context);
        outcome.map(|outcome| outcome.unwrap_or_else(|_| Err(abandoned())))
    }
}

impl std::fmt::Debug for Receipt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}

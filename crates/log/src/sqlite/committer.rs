//! The one thread that writes. All that arrives during a commit shares the next, and its fsync.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fanwire_model::{Offset, Partition, Placement};
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::catalog::Catalog;
use super::compaction::Compactor;
use super::{retention, schema};
use crate::throttle::Throttle;
use crate::writer::Delivery;
use crate::{LogError, Record, Result, unix_ms};

const MAX_BATCH_BYTES: usize = 4 << 20;
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct Append {
    pub topic: String,
    pub partition: Partition,
    pub record: Record,
    pub delivery: Delivery,
}

#[expect(clippy::large_enum_variant, reason = "nearly every job is the large one")]
enum Job {
    Append(Append),
    Run(Box<dyn FnOnce(&mut Connection) + Send>),
}

/// Dropping it waits for the commit under way, so that the file can be opened again at once.
pub struct Committer {
    /// Bounded by its senders: writers wait for room, and the others for their answer.
    jobs: Sender<Job>,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Committer {
    pub fn spawn(connection: Connection, catalog: Arc<Catalog>, lock: File) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let stopping = Arc::new(AtomicBool::new(false));
        let worker = Worker {
            connection,
            catalog,
            stopping: stopping.clone(),
            trim_due: Instant::now(),
            compactor: Compactor::default(),
            complaints: Throttle::new(),
            _lock: lock,
        };
        let thread = thread::Builder::new().name("log-commit".into());
        let thread = thread.spawn(move || worker.run(&queue)).map_err(LogError::unavailable)?;
        Ok(Self { jobs, stopping, thread: Some(thread) })
    }

    pub fn append(&self, append: Append) {
        let _dropping_fails_the_delivery = self.jobs.send(Job::Append(append));
    }

    /// Runs `work` on the writing connection, between commits.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let job = Job::Run(Box::new(move |connection| {
            if !reply.is_closed() {
                let _nobody_is_waiting = reply.send(work(connection));
            }
        }));
        self.jobs.send(job).map_err(LogError::unavailable)?;
        answer.await.map_err(LogError::unavailable)?
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        let _wakes_the_thread = self.jobs.send(Job::Run(Box::new(|_| ())));
        let _already_reported = self.thread.take().map(JoinHandle::join);
    }
}

struct Worker {
    connection: Connection,
    catalog: Arc<Catalog>,
    stopping: Arc<AtomicBool>,
    trim_due: Instant,
    compactor: Compactor,
    complaints: Throttle,
    _lock: File,
}

impl Worker {
    fn run(mut self, queue: &Receiver<Job>) {
        let mut batch = Vec::new();
        while !self.stopping.load(Ordering::Relaxed) {
            self.trim_if_due();
            // A batch that failed, on a full disk for instance, is retried as it is.
            if batch.is_empty() {
                self.gather(queue, &mut batch);
            }
            if batch.is_empty() {
                continue;
            }
            match self.commit(&batch) {
                Ok(offsets) => {
                    for (Append { partition, delivery, .. }, offset) in batch.drain(..).zip(offsets)
                    {
                        delivery.settle(Ok(Placement { partition, offset }));
                    }
                }
                Err(error) => {
                    self.complain(&error);
                    thread::sleep(RETRY_DELAY);
                }
            }
        }
    }

    /// Takes what has arrived, waiting for the first job no longer than until the next trim.
    fn gather(&mut self, queue: &Receiver<Job>, batch: &mut Vec<Append>) {
        let first = queue.recv_timeout(self.trim_due.saturating_duration_since(Instant::now()));
        let mut size_bytes = 0;
        for job in first.into_iter().chain(queue.try_iter()) {
            match job {
                Job::Run(work) => return work(&mut self.connection),
                Job::Append(append) => match self.refusal(&append) {
                    Some(error) => append.delivery.settle(Err(error)),
                    None => {
                        size_bytes += append.record.size_bytes();
                        batch.push(append);
                    }
                },
            }
            if size_bytes >= MAX_BATCH_BYTES {
                return;
            }
        }
    }

    fn refusal(&self, append: &Append) -> Option<LogError> {
        let earlier_failure = append.delivery.earlier_failure().cloned();
        earlier_failure.or_else(|| self.catalog.partition(&append.topic, append.partition).err())
    }

    fn commit(&mut self, batch: &[Append]) -> Result<Vec<Offset>> {
        let transaction = self.connection.transaction()?;
        let mut insert = transaction.prepare_cached(schema::INSERT_RECORD)?;
        let timestamp_ms = unix_ms();
        let mut touched = HashMap::new();
        let mut offsets = Vec::with_capacity(batch.len());
        for Append { topic, partition, record, .. } in batch {
            let state = match touched.entry((topic, *partition)) {
                Entry::Occupied(state) => state.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.catalog.partition(topic, *partition)?),
            };
            let position = schema::position(state.id, state.offsets.end);
            schema::insert_record(&mut insert, position, timestamp_ms, record)?;
            offsets.push(state.offsets.end);
            state.offsets.end += 1;
            state.size_bytes += record.size_bytes() as i64;
        }
        drop(insert);
        touched.values().try_for_each(|state| state.save(&transaction))?;
        transaction.commit()?;
        for ((topic, partition), state) in touched {
            self.catalog.update(topic, partition, state);
        }
        Ok(offsets)
    }

    fn trim_if_due(&mut self) {
        if Instant::now() < self.trim_due {
            return;
        }
        match retention::trim(&mut self.connection, &self.catalog, unix_ms()) {
            Ok(retention::Progress::Unfinished) => return,
            Ok(retention::Progress::Finished) => {}
            Err(error) => self.complain(&error),
        }
        if let Err(error) = self.compactor.run(&mut self.connection, &self.catalog, unix_ms()) {
            self.complain(&error);
        }
        self.trim_due = Instant::now() + TRIM_INTERVAL;
    }

    fn complain(&self, error: &LogError) {
        if self.complaints.allows() {
            tracing::warn!(%error, "cannot write to the embedded log; retrying");
        }
    }
}

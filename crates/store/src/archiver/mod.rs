//! The archiver: follows a topic into the archive and into Redis.
//!
//! Each partition has a copier of its own to each store, which resumes from the checkpoint in that
//! store. So a store that is down holds up nothing else, and a second archiver only repeats writes.
//!
//! Copiers take turns. With many apps each is copied less often, in larger batches, which costs
//! snapshots nothing but a longer roll from the log.

mod copier;
mod janitor;
mod sink;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use fanwire_log::{Group, Log, LogError};
use fanwire_model::Partition;
use fanwire_task::Pacer;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::copier::{Copier, Turns};
use self::sink::{ArchiveSink, MirrorSink, Sink};
use crate::error::StoreError;
use crate::store::Store;
use crate::stream::{Stream, StreamKind};

const SWEEP_SPACING: Duration = Duration::from_millis(200);
const SWEEP_ROUND: Duration = Duration::from_hours(1);

/// What a replica's copiers share.
pub struct Archiver {
    log: Log,
    store: Store,
    group: Group,
    archive_turns: Arc<Turns>,
    mirror_turns: Arc<Turns>,
    sweeps: Arc<Pacer>,
    _trimming: AbortOnDropHandle<()>,
}

impl Archiver {
    /// `group` spreads the work over the replicas.
    pub fn new(log: Log, store: Store, group: &str) -> Self {
        Self {
            group: log.group(group),
            archive_turns: Turns::new().into(),
            mirror_turns: Turns::new().into(),
            sweeps: Pacer::new(SWEEP_SPACING, SWEEP_ROUND).into(),
            _trimming: AbortOnDropHandle::new(tokio::spawn(janitor::trim(store.archive.clone()))),
            log,
            store,
        }
    }

    /// Archives the partitions that fall to this replica, retrying for ever, until `stop`.
    /// `gaps` counts the times that the log lost records before they were copied.
    pub async fn archive(&self, stream: Stream, gaps: Arc<AtomicU64>, stop: CancellationToken) {
        let Self { log, store: Store { archive, mirror, .. }, .. } = self;
        let mut sinks: Vec<(Arc<dyn Sink>, _)> =
            vec![(Arc::new(ArchiveSink(archive.clone())), &self.archive_turns)];
        if let (StreamKind::App, Some(mirror)) = (stream.kind, mirror) {
            let sink = MirrorSink::new(log.clone(), mirror.clone(), archive.clone());
            sinks.push((Arc::new(sink), &self.mirror_turns));
        }
        let start = |partition: Partition| {
            let mut tasks = JoinSet::new();
            for (sink, turns) in &sinks {
                let (log, stream, gaps) = (log.clone(), stream.clone(), gaps.clone());
                let (sink, turns) = (sink.clone(), Arc::clone(turns));
                tasks.spawn(Copier { log, stream, partition, sink, turns, gaps }.run());
            }
            if partition == 0 {
                tasks.spawn(janitor::run(
                    log.clone(),
                    stream.clone(),
                    archive.clone(),
                    self.sweeps.clone(),
                ));
            }
            tasks
        };

        let mut membership = self.group.join(&stream.topic, &stream.topic);
        // Dropping a partition's tasks aborts them.
        let mut running = BTreeMap::new();
        while let Some(assigned) = stop.run_until_cancelled(membership.changed()).await {
            running.retain(|partition, _| assigned.contains(partition));
            for partition in assigned {
                running.entry(partition).or_insert_with(|| start(partition));
            }
        }
    }
}

/// Why archiving has to start again.
#[derive(Debug, thiserror::Error)]
enum ArchiverError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the log has dropped records that were not read yet")]
    Overtaken,
    #[error("the log has lost records that were archived")]
    Truncated,
}

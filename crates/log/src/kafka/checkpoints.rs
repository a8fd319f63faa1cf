//! Checkpoints, as the committed offsets of consumer groups that have no members.
//!
//! Each group has a consumer of its own. The admin client could serve them all, but librdkafka
//! aborts the process if such a request times out while it is waiting for a coordinator.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fanwire_model::Offset;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};
use tokio::sync::oneshot;

use super::KafkaSettings;
use super::diagnostics::Diagnostics;
use super::native::Detached;
use crate::backend::CheckpointKey;
use crate::{Checkpoint, LogError, Result};

const VERSION: &str = "1";
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);

type Client = BaseConsumer<Diagnostics>;

/// Locked until a request ends, even if its caller has given up, so that an old save cannot
/// overtake a newer one and threads cannot pile up.
type Group = Arc<tokio::sync::Mutex<Detached<Client>>>;

pub struct Checkpoints {
    settings: Arc<KafkaSettings>,
    /// Keyed by the workers of the configuration: clients cannot add to it.
    groups: Mutex<HashMap<String, Group>>,
}

impl Checkpoints {
    pub fn new(settings: Arc<KafkaSettings>) -> Self {
        Self { settings, groups: Mutex::default() }
    }

    pub async fn load(&self, key: CheckpointKey<'_>) -> Result<Option<Checkpoint>> {
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition(key.topic, key.partition.cast_signed());
        let request = |client: &Client| Ok(client.committed_offsets(wanted, LOAD_TIMEOUT)?);
        let found = self.request(key.name, request).await?;
        let found = found.find_partition(key.topic, key.partition.cast_signed());
        let found = found.ok_or_else(|| LogError::missing_partition(key.topic, key.partition))?;
        found.error()?;
        let KafkaOffset::Offset(offset) = found.offset() else { return Ok(None) };
        let state = state_of(key.name, found.metadata())?.to_owned();
        Ok(Some(Checkpoint { offset: offset as Offset, state }))
    }

    pub async fn save(&self, key: CheckpointKey<'_>, checkpoint: &Checkpoint) -> Result<()> {
        let mut commit = TopicPartitionList::new();
        {
            let mut element = commit.add_partition(key.topic, key.partition.cast_signed());
            element.set_offset(KafkaOffset::Offset(checkpoint.offset.cast_signed()))?;
            element.set_metadata(format!("{VERSION}:{}", checkpoint.state));
        }
        self.request(key.name, move |client| Ok(client.commit(&commit, CommitMode::Sync)?)).await
    }

    pub fn release(&self, name: &str) {
        self.groups.lock().remove(name);
    }

    /// Blocks on a thread that no runtime waits for, since a commit takes no timeout.
    async fn request<T: Send + 'static>(
        &self,
        name: &str,
        request: impl FnOnce(&Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let client = self.group(name)?.lock_owned().await;
        let (reply, answer) = oneshot::channel();
        let run = move || {
            let _nobody_is_waiting = reply.send(request(&client));
            // Hands the client's diagnostics to its context.
            while client.poll(Duration::from_millis(1)).is_some() {}
        };
        let thread = thread::Builder::new().name("log-checkpoint".into());
        thread.spawn(run).map_err(LogError::unavailable)?;
        answer.await.map_err(LogError::unavailable)?
    }

    fn group(&self, name: &str) -> Result<Group> {
        let mut groups = self.groups.lock();
        if let Some(group) = groups.get(name) {
            return Ok(group.clone());
        }
        let client: Client = self.settings.for_group(name).create_with_context(Diagnostics)?;
        let group = Arc::new(Detached::new(client).into());
        Ok(groups.entry(name.to_owned()).or_insert(group).clone())
    }
}

fn state_of<'a>(name: &str, metadata: &'a str) -> Result<&'a str> {
    match metadata.split_once(':') {
        Some((VERSION, state)) => Ok(state),
        // Kafka's own tools leave no metadata when they move a group's offset.
        None if metadata.is_empty() => Ok(""),
        _ => Err(LogError::Invalid(format!(
            "checkpoint {name} is not of format version {VERSION}, which this Fanwire reads"
        ))),
    }
}

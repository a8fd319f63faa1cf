//! The log on Kafka.

mod admin;
mod checkpoints;
mod contacts;
mod diagnostics;
mod foreign;
mod gate;
mod group;
#[allow(unsafe_code)]
mod native;
mod scanner;
mod settings;
mod sink;
mod survey;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fanwire_model::{Offset, Partition, TopicSpec};
use rdkafka::error::KafkaError;
use tokio::task::spawn_blocking;

use self::admin::Admin;
pub use self::admin::{DEFAULT_REPLICATION, topic_settings};
use self::checkpoints::Checkpoints;
pub use self::group::await_groups_left;
use self::scanner::KafkaScanner;
pub use self::settings::KafkaSettings;
use self::sink::KafkaSink;
pub use self::survey::{Survey, TopicState};
use crate::backend::{Access, Backend, CheckpointKey, Scanner, Shape, Sink};
use crate::{Checkpoint, LogError, Membership, Result};

/// Short, so that a caller has time to try another broker after meeting a frozen one.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);

/// Whose records are read, and so whether their headers are Fanwire's to obey.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Owner {
    Fanwire,
    Other,
}

pub(crate) struct Kafka {
    owner: Owner,
    settings: Arc<KafkaSettings>,
    admin: Admin,
    checkpoints: Checkpoints,
}

impl Kafka {
    pub fn new(settings: KafkaSettings, owner: Owner) -> Result<Self> {
        settings.validate()?;
        let (admin, settings) = (Admin::new(&settings, ATTEMPT_TIMEOUT)?, Arc::new(settings));
        Ok(Self { owner, admin, checkpoints: Checkpoints::new(settings.clone()), settings })
    }
}

#[async_trait]
impl Backend for Kafka {
    async fn prepare(&self, spec: &TopicSpec) -> Result<()> {
        match self.admin.describe(&spec.name).await {
            Ok(topic) => {
                // That is for whoever created it to choose, so this only warns.
                for risk in self.admin.risks(spec, topic.replicas).await.unwrap_or_default() {
                    tracing::warn!(topic = spec.name, "{risk}");
                }
                Ok(())
            }
            Err(LogError::Missing(_)) if spec.create => {
                self.admin.create(spec, self.settings.replication).await
            }
            Err(error) => Err(error),
        }
    }

    async fn shape(&self, topic: &str) -> Result<Shape> {
        Ok(self.admin.describe(topic).await?.shape)
    }

    async fn bounds(
        &self,
        topic: &str,
        partitions: Range<Partition>,
    ) -> Result<Vec<Range<Offset>>> {
        self.admin.bounds(topic, partitions).await
    }

    async fn offset_at(
        &self,
        topic: &str,
        partition: Partition,
        timestamp_ms: i64,
    ) -> Result<Option<Offset>> {
        self.admin.offset_at(topic, partition, timestamp_ms).await
    }

    async fn scanner(&self, access: Access) -> Result<Box<dyn Scanner>> {
        let (config, owner) = (self.settings.for_scanner(access), self.owner);
        Ok(Box::new(spawn_blocking(move || KafkaScanner::new(&config, access, owner)).await??))
    }

    fn sink(&self) -> Result<Box<dyn Sink>> {
        Ok(Box::new(KafkaSink::new(&self.settings.for_producer())?))
    }

    fn join(&self, group: &str, topic: &str) -> Membership {
        group::join(self.settings.for_group(group), topic.to_owned())
    }

    async fn load_checkpoint(&self, key: CheckpointKey<'_>) -> Result<Option<Checkpoint>> {
        self.checkpoints.load(key).await
    }

    async fn save_checkpoint(&self, key: CheckpointKey<'_>, checkpoint: &Checkpoint) -> Result<()> {
        self.checkpoints.save(key, checkpoint).await
    }

    fn release_checkpoints(&self, name: &str) {
        self.checkpoints.release(name);
    }
}

impl From<KafkaError> for LogError {
    fn from(error: KafkaError) -> Self {
        match error {
            // Its own text would show the value, which may be a password.
            KafkaError::ClientConfig(_, _, name, _) => Self::Invalid(format!(
                "kafka.properties: librdkafka has no property `{name}`, or refuses its value"
            )),
            KafkaError::ClientCreation(cause) => {
                Self::Invalid(format!("cannot create a Kafka client: {cause}"))
            }
            error => Self::Unavailable(format!("Kafka: {error}")),
        }
    }
}

//! The log on Kafka.

mod admin;
mod batcher;
mod checkpoints;
mod consumers;
mod contacts;
mod creation;
mod deletion;
mod diagnostics;
mod foreign;
mod group;
#[allow(unsafe_code)]
mod native;
mod producer;
mod scanner;
mod send_window;
mod settings;
mod sink;
mod size_limits;
mod survey;
mod topic_settings;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fanwire_model::{Offset, Partition, TopicSpec};
use rdkafka::error::KafkaError;
use tokio::sync::{OnceCell, watch};
use tokio::task::spawn_blocking;

use self::admin::Admin;
use self::checkpoints::Checkpoints;
use self::consumers::Consumers;
pub use self::creation::{Creation, DEFAULT_REPLICATION};
pub use self::group::await_groups_left;
use self::scanner::KafkaScanner;
pub use self::settings::KafkaSettings;
use self::size_limits::SizeLimits;
pub use self::survey::{Survey, TopicState};
pub(crate) use self::topic_settings::{AGE, Limit, SIZE};
pub use self::topic_settings::{TopicSetting, topic_settings};
use crate::backend::{
    Access, Backend, Bounds, CheckpointKey, Purpose, Scanner, Shape, Sink, TopicSettings,
};
use crate::group::{Member, Members, Subscriptions};
use crate::{Checkpoint, LogError, Result};

/// Short, so that a caller has time to try another broker after meeting a frozen one.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
/// The consumers that followers share.
const FOLLOWING_CONSUMERS: usize = 8;

/// Whose records are read, and so whether their headers are Fanwire's to obey.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Owner {
    Fanwire,
    Other,
}

pub(crate) struct Kafka {
    owner: Owner,
    settings: Arc<KafkaSettings>,
    admin: Arc<Admin>,
    size_limits: SizeLimits,
    checkpoints: Arc<Checkpoints>,
    following: Arc<Consumers>,
    /// Apart, so that a caller who awaits an answer is not behind a thousand apps' outputs.
    publishing: Arc<sink::Shared>,
    working: Arc<sink::Shared>,
    has_its_brokers: OnceCell<()>,
}

impl Kafka {
    pub fn new(settings: KafkaSettings, owner: Owner) -> Result<Self> {
        settings.validate()?;
        let (admin, settings) =
            (Arc::new(Admin::new(&settings, ATTEMPT_TIMEOUT)?), Arc::new(settings));
        let checkpoints = Checkpoints::new(settings.clone());
        let size_limits = SizeLimits::new(admin.clone());
        Ok(Self {
            following: Consumers::new(settings.for_scanner(Access::Following), FOLLOWING_CONSUMERS),
            publishing: sink::Shared::new(settings.for_producer(), size_limits.clone()),
            working: sink::Shared::new(settings.for_producer(), size_limits.clone()),
            owner,
            admin,
            size_limits,
            checkpoints,
            settings,
            has_its_brokers: OnceCell::new(),
        })
    }

    /// Tells a small cluster from one that is still starting. Kafka serves no consumer group until
    /// it has had enough brokers for `offsets.topic.replication.factor`.
    async fn await_brokers(&self, spec: &TopicSpec) -> Result<()> {
        let ask = || async {
            // The topic's name lies within the prefix that groups are allowed.
            let key = CheckpointKey { name: &spec.name, topic: &spec.name, partition: 0 };
            self.checkpoints.load(key).await.map_err(|error| {
                LogError::Unavailable(format!(
                    "waiting for more brokers, or for consumer groups to work: {error}"
                ))
            })?;
            Ok(())
        };
        self.has_its_brokers.get_or_try_init(ask).await.copied()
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
                let Self { admin, settings, .. } = self;
                creation::create(
                    &admin.requests(),
                    spec,
                    settings.replication,
                    self.await_brokers(spec),
                )
                .await
            }
            Err(error) => Err(error),
        }
    }

    async fn topic_settings(&self, topic: &str) -> Result<TopicSettings> {
        self.admin.settings(topic).await
    }

    async fn alter_topic(&self, topic: &str, name: &str, value: &str) -> Result<()> {
        self.admin.requests().alter_topic(topic, name, value).await
    }

    async fn topic_names(&self) -> Result<Vec<String>> {
        deletion::topic_names(self.admin.requests(), ATTEMPT_TIMEOUT).await
    }

    async fn delete_topic(&self, topic: &str) -> Result<()> {
        deletion::delete_topic(self.admin.requests(), topic).await
    }

    async fn delete_group(&self, name: &str) -> Result<()> {
        deletion::delete_group(self.admin.requests(), name).await
    }

    async fn shape(&self, topic: &str) -> Result<Shape> {
        Ok(self.admin.describe(topic).await?.shape)
    }

    async fn bounds(&self, topic: &str, partitions: Range<Partition>) -> Result<Vec<Bounds>> {
        self.admin.bounds(topic, partitions).await
    }

    fn max_record_bytes(&self, topic: &str) -> usize {
        self.size_limits.of(topic).record_bytes
    }

    async fn refresh_limits(&self, topic: &str) {
        self.size_limits.refresh(topic).await;
    }

    async fn offset_at(
        &self,
        topic: &str,
        partition: Partition,
        timestamp_ms: i64,
    ) -> Result<Option<Offset>> {
        self.admin.offset_at(topic, partition, timestamp_ms).await
    }

    fn scanner(&self, access: Access) -> Box<dyn Scanner> {
        let consumers = match access {
            Access::Following => self.following.clone(),
            // A seek waits for the consumer's fetch in flight, so it must not be another's.
            Access::Random => Consumers::new(self.settings.for_scanner(access), 1),
        };
        Box::new(KafkaScanner::new(consumers, access, self.owner))
    }

    fn sink(&self, purpose: Purpose) -> Result<Box<dyn Sink>> {
        let producers = match purpose {
            Purpose::Publishing => self.publishing.clone(),
            Purpose::Working => self.working.clone(),
            Purpose::Relaying => {
                sink::Shared::new(self.settings.for_producer(), self.size_limits.clone())
            }
        };
        Ok(Box::new(producers.sink()?))
    }

    fn join(
        &self,
        group: &str,
        topics: watch::Receiver<Subscriptions>,
    ) -> watch::Receiver<Members> {
        group::join(self.settings.for_member(group), group.to_owned(), topics)
    }

    async fn members(&self, group: &str) -> Result<Vec<Member>> {
        let (requests, group) = (self.admin.requests(), group.to_owned());
        let list =
            move || native::members(requests.client().inner(), &group, group::LISTING_TIMEOUT);
        spawn_blocking(list).await?
    }

    async fn load_checkpoint(&self, key: CheckpointKey<'_>) -> Result<Option<Checkpoint>> {
        self.checkpoints.load(key).await
    }

    async fn save_checkpoint(&self, key: CheckpointKey<'_>, checkpoint: &Checkpoint) -> Result<()> {
        self.checkpoints.save(key, checkpoint).await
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

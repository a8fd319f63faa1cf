//! Keeps one live reader running for each configured app, and the shards' rules current.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fanwire_config::{Config, ConfigWatch};
use fanwire_log::{Extent, Followed, Follower, Log, LogError};
use fanwire_model::Cursor;
use fanwire_pipeline::formatter::{checkpoint_name, enrol};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::{Instant, sleep};

use crate::apps::Apps;
use crate::auth::Verifier;
use crate::context::{Context, Rules};
use crate::fanout::{AppId, Batch};
use crate::health::Health;
use crate::monitor::Monitor;
use crate::shard::{Queued, ShardEvent, Shards};

/// Small against a shard's round, so that a round overshoots its size by little.
const BATCH_BYTES: usize = 32 << 10;
/// What one app may have waiting for the shards.
const MAX_QUEUED_BYTES: usize = 8 << 20;
const MIN_BATCH_BYTES: usize = 4 << 10;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long a starting edge waits for a topic that cannot be read, if it has others to serve.
const START_PATIENCE: Duration = Duration::from_secs(30);

type Opened = Result<(Extent, Follower), LogError>;

pub struct LiveReaders {
    context: Arc<Context>,
    shards: Shards,
    served: BTreeMap<String, Served>,
    readers: JoinSet<()>,
    /// The apps that are not served yet. Each opens in a task of its own, and holds up no other.
    pending: BTreeMap<String, Pending>,
    attempts: JoinSet<Opened>,
    ids_issued: usize,
}

struct Served {
    id: AppId,
    topic: String,
    reader: AbortHandle,
}

struct Pending {
    topic: String,
    attempt: AbortHandle,
    /// When the first attempt failed, and why the last did.
    failure: Option<(Instant, LogError)>,
}

impl LiveReaders {
    pub fn new(context: Arc<Context>, shards: Shards) -> Self {
        Self {
            context,
            shards,
            served: BTreeMap::new(),
            readers: JoinSet::new(),
            pending: BTreeMap::new(),
            attempts: JoinSet::new(),
            ids_issued: 0,
        }
    }

    /// Ends only if a reader panics: an edge without one would look healthy and deliver nothing.
    pub async fn run(mut self, mut configs: ConfigWatch) -> JoinError {
        self.context.control.loaded().await;
        loop {
            let config = Arc::clone(&configs.borrow_and_update());
            // At once, so that a withdrawn grant does not wait for a new app's topic.
            self.stop_removed(&config);
            self.publish_rules(&config).await;
            self.open_added(&config);
            loop {
                self.context.set_waiting_for(self.awaited());
                let ended = tokio::select! {
                    Ok(()) = configs.changed() => break,
                    Some(attempt) = self.attempts.join_next_with_id() => {
                        self.conclude_attempts(attempt, &config).await
                    }
                    Some(reader) = self.readers.join_next() => reader,
                    else => std::future::pending().await,
                };
                if let Err(ended) = ended
                    && ended.is_panic()
                {
                    return ended;
                }
            }
        }
    }

    fn stop_removed(&mut self, config: &Config) {
        let is_gone = |name: &str, topic: &str| {
            config.apps.get(name).is_none_or(|app| app.topic.name != topic)
        };
        for (_, served) in self.served.extract_if(.., |name, it| is_gone(name, &it.topic)) {
            served.reader.abort();
            self.context.remove_health(served.id);
        }
        for (_, pending) in self.pending.extract_if(.., |name, it| is_gone(name, &it.topic)) {
            pending.attempt.abort();
        }
    }

    fn open_added(&mut self, config: &Arc<Config>) {
        for (name, app) in &config.apps {
            if !self.served.contains_key(name) && !self.pending.contains_key(name) {
                let (topic, attempt) =
                    (app.topic.name.clone(), self.attempt(config, name, Duration::ZERO));
                self.pending.insert(name.clone(), Pending { topic, attempt, failure: None });
            }
        }
    }

    fn attempt(&mut self, config: &Arc<Config>, name: &str, delay: Duration) -> AbortHandle {
        let (log, config, name) = (self.context.log.clone(), Arc::clone(config), name.to_owned());
        self.attempts.spawn(async move {
            sleep(delay).await;
            prepare(&log, &config, &name).await?;
            log.follow_warm(&config.apps[&name].topic.name).await
        })
    }

    /// Takes `first` and all others that have ended, since new rules make shards reauthorize everyone.
    async fn conclude_attempts(
        &mut self,
        first: Result<(Id, Opened), JoinError>,
        config: &Arc<Config>,
    ) -> Result<(), JoinError> {
        let (issued_before, mut next) = (self.ids_issued, Some(first));
        while let Some(attempt) = next {
            match attempt {
                Ok((task, opened)) => self.conclude(task, opened, config).await,
                Err(ended) if ended.is_panic() => return Err(ended),
                Err(_of_a_removed_app) => {}
            }
            next = self.attempts.try_join_next_with_id();
        }
        if self.ids_issued > issued_before {
            self.publish_rules(config).await;
        }
        Ok(())
    }

    async fn conclude(&mut self, task: Id, opened: Opened, config: &Arc<Config>) {
        let Some((name, Pending { topic, failure, .. })) =
            self.pending.extract_if(.., |_, it| it.attempt.id() == task).next()
        else {
            return;
        };
        match opened {
            Ok((extent, follower)) => {
                let id = self.ids_issued;
                self.ids_issued += 1;
                self.shards.broadcast(ShardEvent::AddApp(extent.end_cursor())).await;
                let reader = self.start_reader(id, topic.clone(), extent, follower);
                self.served.insert(name, Served { id, topic, reader });
            }
            Err(error) => {
                if failure.as_ref().is_none_or(|(_, last)| *last != error) {
                    tracing::warn!(topic, %error, "waiting for a topic");
                }
                let failure = Some((failure.map_or_else(Instant::now, |(since, _)| since), error));
                let attempt = self.attempt(config, &name, RETRY_INTERVAL);
                self.pending.insert(name, Pending { topic, attempt, failure });
            }
        }
    }

    fn start_reader(
        &mut self,
        app: AppId,
        topic: String,
        extent: Extent,
        follower: Follower,
    ) -> AbortHandle {
        let (log, shards) = (self.context.log.clone(), self.shards.clone());
        let head = Mutex::new(extent.end_cursor());
        let (health, watched) = watch::channel(Health::new(extent));
        self.context.add_health(app, watched);
        self.readers.spawn(async move {
            let monitor =
                Monitor { app, topic: &topic, log: &log, head: &head, health, shards: &shards };
            tokio::join!(read_live(app, follower, &head, &shards), monitor.run());
        })
    }

    /// What keeps a starting edge from being ready. One team's topic that is missing or cannot be
    /// read must not keep it from serving the others.
    fn awaited(&self) -> Option<String> {
        self.pending.values().find_map(|Pending { topic, failure, .. }| match failure {
            None => Some(format!("reading the duplicate window of topic {topic}")),
            Some((since, error)) => {
                let may_pass =
                    !matches!(error, LogError::Missing(_)) && since.elapsed() < START_PATIENCE;
                (may_pass || self.served.is_empty()).then(|| format!("waiting for topic {topic}"))
            }
        })
    }

    async fn publish_rules(&self, config: &Config) {
        let apps = Apps::new(config, self.ids_issued, |name| {
            self.served.get(name).map(|served| served.id)
        });
        let tokens = Verifier::new(
            &config.auth,
            self.context.control.clone(),
            Some(&self.context.rules().tokens),
        );
        let rules = Arc::new(Rules { apps, tokens });
        self.shards.broadcast(ShardEvent::Rules(Arc::clone(&rules))).await;
        self.context.set_rules(rules);
    }
}

/// Makes sure of the app's topic, and of where its formatter begins. Ingest may learn of a new app
/// later than this edge, and "from now" would then come after the first subscriptions.
async fn prepare(log: &Log, config: &Config, name: &str) -> Result<(), LogError> {
    let app = &config.apps[name];
    let extent = log.ensure(&config.topic_spec(&app.topic)).await?;
    let may_be_new = !app.topic.ours || extent.is_unwritten();
    if let Some(formatter) = app.formatter.as_ref().filter(|it| may_be_new && !it.backfill) {
        let (topic, checkpoints) =
            (&config.sources[&formatter.source].journal.name, checkpoint_name(config, name));
        let journal = match log.extent(topic).await {
            // A new source accepts nothing until ingest has enrolled its apps.
            Err(LogError::Missing(_)) => return Ok(()),
            journal => journal?,
        };
        enrol(log, &checkpoints, topic, &journal.end, "").await?;
    }
    Ok(())
}

/// Waits for a shard that is busy, but a shard never waits for a client.
async fn read_live(
    app: AppId,
    mut follower: Follower,
    head: &Mutex<Cursor>,
    shards: &Shards,
) -> Infallible {
    let queue = Arc::new(Semaphore::new(MAX_QUEUED_BYTES));
    loop {
        match follower.next().await {
            Followed::Page(page) => {
                head.lock().next.set(page.partition, page.range.end);
                for batch in Batch::encode(page).split(BATCH_BYTES) {
                    let bytes = batch.frame_bytes().clamp(MIN_BATCH_BYTES, MAX_QUEUED_BYTES);
                    let room = Arc::clone(&queue).acquire_many_owned(bytes as u32).await;
                    let queued = Queued { batch: batch.into(), room: room.ok().map(Arc::new) };
                    shards.broadcast(ShardEvent::Batch(app, queued)).await;
                }
            }
            Followed::Gap { reason, cursor } => {
                head.lock().clone_from(&cursor);
                shards.broadcast(ShardEvent::Reposition(app, reason, cursor)).await
            }
        }
    }
}

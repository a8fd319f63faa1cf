//! Keeps one live reader running for each configured app, and the shards' rules current.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fanwire_config::{Config, ConfigWatch};
use fanwire_fleet::formatter::{checkpoint_name, enrol};
use fanwire_log::{Extent, Followed, Follower, Log, LogError};
use futures_util::future::join_all;
use tokio::task::{AbortHandle, JoinError, JoinSet};

use crate::apps::Apps;
use crate::auth::Verifier;
use crate::context::{Context, Rules};
use crate::fanout::{AppId, Batch};
use crate::shard::{Live, Shards};

/// Small against a shard's round, so that a round overshoots its size by little.
const BATCH_BYTES: usize = 32 << 10;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Catalog {
    context: Arc<Context>,
    shards: Shards,
    served: BTreeMap<String, Served>,
    readers: JoinSet<()>,
    ids_issued: usize,
    /// The last problem logged.
    complaint: Option<String>,
}

struct Served {
    id: AppId,
    topic: String,
    reader: AbortHandle,
}

impl Catalog {
    pub fn new(context: Arc<Context>, shards: Shards) -> Self {
        Self {
            context,
            shards,
            served: BTreeMap::new(),
            readers: JoinSet::new(),
            ids_issued: 0,
            complaint: None,
        }
    }

    /// Ends only if a reader panics: an edge without one would look healthy and deliver nothing.
    pub async fn run(mut self, mut configs: ConfigWatch) -> JoinError {
        self.context.control.loaded().await;
        let mut is_changed = true;
        loop {
            let config = Arc::clone(&configs.borrow_and_update());
            if is_changed {
                // At once, so that a withdrawn grant does not wait for a new app's topic.
                self.stop_removed(&config);
                self.publish_rules(&config).await;
            }
            let is_complete = self.start_added(&config).await;
            is_changed = loop {
                tokio::select! {
                    Ok(()) = configs.changed() => break true,
                    () = tokio::time::sleep(RETRY_INTERVAL), if !is_complete => break false,
                    Some(Err(ended)) = self.readers.join_next() => if ended.is_panic() {
                        return ended;
                    },
                    else => std::future::pending().await,
                }
            };
        }
    }

    fn stop_removed(&mut self, config: &Config) {
        let is_gone = |name: &String, served: &mut Served| {
            config.apps.get(name).is_none_or(|app| app.topic.name != served.topic)
        };
        self.served.extract_if(.., is_gone).for_each(|(_, served)| served.reader.abort());
    }

    /// Returns whether every app is now being read.
    async fn start_added(&mut self, config: &Config) -> bool {
        let log = &self.context.log;
        let added = config.apps.iter().filter(|(name, _)| !self.served.contains_key(*name));
        let found = added
            .map(async |(name, app)| (name, &app.topic.name, prepare(log, config, name).await));
        let (issued_before, mut problem) = (self.ids_issued, None);
        let mut are_only_missing = true;
        for (name, topic, extent) in join_all(found.collect::<Vec<_>>()).await {
            let head = match extent {
                Ok(extent) => extent.end_cursor(),
                Err(error) => {
                    are_only_missing &= matches!(error, LogError::Missing(_));
                    problem = Some((topic, error.to_string()));
                    continue;
                }
            };
            let id = self.ids_issued;
            self.ids_issued += 1;
            self.shards.broadcast(Live::AddApp(head.clone())).await;
            let reader =
                self.readers.spawn(read_live(id, log.follow(topic, head), self.shards.clone()));
            self.served.insert(name.clone(), Served { id, topic: topic.clone(), reader });
        }
        if self.ids_issued > issued_before {
            self.publish_rules(config).await;
        }
        if let Some((topic, error)) = &problem
            && self.complaint.as_ref() != Some(error)
        {
            tracing::warn!(topic, error, "waiting for a topic");
        }
        // One team's missing topic must not keep the edge from serving the others.
        let awaited = problem.as_ref().filter(|_| !are_only_missing || self.served.is_empty());
        self.context
            .set_waiting_for(awaited.map(|(topic, _)| format!("waiting for topic {topic}")));
        self.complaint = problem.map(|(_, error)| error);
        self.complaint.is_none()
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
        self.shards.broadcast(Live::Rules(Arc::clone(&rules))).await;
        self.context.set_rules(rules);
    }
}

/// Makes sure of the app's topic, and of where its formatter begins. Ingest may learn of a new app
/// later than this edge, and "from now" would then come after the first subscriptions.
async fn prepare(log: &Log, config: &Config, name: &str) -> Result<Extent, LogError> {
    let app = &config.apps[name];
    let extent = log.ensure(&config.topic_spec(&app.topic)).await?;
    let may_be_new = !app.topic.ours || extent.is_unwritten();
    if let Some(formatter) = app.formatter.as_ref().filter(|it| may_be_new && !it.backfill) {
        let (topic, checkpoints) =
            (&config.sources[&formatter.source].journal.name, checkpoint_name(config, name));
        let journal = match log.extent(topic).await {
            // A new source accepts nothing until ingest has enrolled its apps.
            Err(LogError::Missing(_)) => return Ok(extent),
            journal => journal?,
        };
        enrol(log, &checkpoints, topic, &journal.end, "").await?;
        log.release_checkpoints(&checkpoints);
    }
    Ok(extent)
}

/// Waits for a shard that is busy, but a shard never waits for a client.
async fn read_live(app: AppId, mut follower: Follower, shards: Shards) {
    loop {
        match follower.next().await {
            Followed::Page(page) => {
                for batch in Batch::encode(page).split(BATCH_BYTES) {
                    shards.broadcast(Live::Batch(app, Arc::new(batch))).await;
                }
            }
            Followed::Gap { reason, cursor } => {
                shards.broadcast(Live::Reposition(app, reason, cursor)).await
            }
        }
    }
}

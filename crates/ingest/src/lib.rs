//! Sources, formatters, the archiver and the publish API.
//!
//! A source journals raw messages, and acknowledges each once the log has it. Each app's
//! formatters follow that journal at their own pace. The parts meet only in the log, so that none
//! can hold up another.

mod api;
mod dead_letter;
mod formatter;
mod readiness;
mod retry;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fanwire_config::{Config, Source, SourceKind};
use fanwire_log::Log;
use fanwire_store::{Store, Stream, StreamKind};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::formatter::Formatter;
use crate::readiness::{Readiness, tend_topic};
use crate::retry::persist;
use crate::source::Intake;
use crate::source::rabbitmq::RabbitMqSource;

/// How long work in flight is given to reach the log, once it is told to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// Set once a source may accept messages: when each of its apps knows where it begins.
type Opened = Arc<SetOnce<()>>;

/// Runs the ingest role until `stop`. It outlasts any failure of the servers that it uses.
pub async fn run(
    config: Arc<Config>,
    log: Log,
    store: Option<Store>,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let readiness = Readiness::default();
    let mut role = Role { config: &config, log, readiness, stop, tasks: JoinSet::new() };
    role.tend_topics();
    let mut opened = BTreeMap::new();
    for (name, source) in &config.sources {
        opened.insert(name.clone(), role.start_source(name, source));
    }
    if let Some(store) = store.filter(|_| config.ingest.archive) {
        role.start_archivers(&store);
    }
    let Role { log, readiness, stop, mut tasks, .. } = role;
    tasks.spawn(api::serve(listener, api::router(&config, &log, opened, readiness), stop));

    while let Some(ended) = tasks.join_next().await {
        ended?;
    }
    Ok(())
}

struct Role<'a> {
    config: &'a Config,
    log: Log,
    readiness: Readiness,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Role<'_> {
    fn tend_topics(&mut self) {
        let Config { sources, apps, dead_letters, .. } = self.config;
        let journals = sources.values().map(|source| &source.journal);
        let topics = journals.chain(apps.values().map(|app| &app.topic)).chain([dead_letters]);
        for (name, topic) in BTreeMap::from_iter(topics.map(|topic| (&topic.name, topic))) {
            let condition = self.readiness.require(format!("topic {name}"));
            let tend = tend_topic(self.log.clone(), self.config.topic_spec(topic), condition);
            self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(tend).map(drop));
        }
    }

    /// Starts a source and the formatters of its apps.
    fn start_source(&mut self, name: &str, source: &Source) -> Opened {
        let Self { config, log, .. } = &*self;
        let formatters: Vec<Formatter> = (config.apps.iter())
            .filter_map(|(name, app)| Formatter::new(config, log, name, app))
            .filter(|formatter| formatter.source() == name)
            .collect();
        let consumer = match &source.kind {
            SourceKind::Http => None,
            SourceKind::RabbitMq(settings) => Some(RabbitMqSource {
                name: name.to_owned(),
                settings: settings.clone(),
                intake: Intake::new(name, &source.program),
                log: log.clone(),
                journal_topic: source.journal.name.clone(),
                dead_letter_topic: config.dead_letters.name.clone(),
            }),
        };
        let condition = self.readiness.require(format!("source {name}"));
        let journal = config.topic_spec(&source.journal);
        let (log, stop, opened) = (log.clone(), self.stop.clone(), Opened::default());
        let open = opened.clone();
        self.tasks.spawn(async move {
            let enrol = persist("open the journal", || async {
                log.ensure(&journal).await?;
                futures_util::future::try_join_all(formatters.iter().map(Formatter::enrol)).await
            });
            let Some(epochs) = stop.run_until_cancelled(enrol).await else { return };
            let _first_time = open.set(());
            condition.meet();

            let formatting = formatters.into_iter().zip(epochs);
            let formatting =
                formatting.map(|(formatter, epoch)| formatter.run(epoch, stop.clone()));
            let formatting = join_all(formatting.collect::<Vec<_>>());
            let consuming = join_all(consumer.map(|consumer| consumer.run(stop.clone())));
            tokio::join!(formatting, consuming);
        });
        opened
    }

    fn start_archivers(&mut self, store: &Store) {
        let journals = self.config.sources.iter().map(|(name, source)| {
            let (name, topic) = (name.clone(), source.journal.name.clone());
            (
                "raw",
                Stream { kind: StreamKind::Raw, name, topic, history: source.history, ttl: None },
            )
        });
        let apps = self.config.apps.iter().map(|(name, app)| {
            let (name, topic) = (name.clone(), app.topic.name.clone());
            (
                "app",
                Stream { kind: StreamKind::App, name, topic, history: app.history, ttl: app.ttl },
            )
        });
        for (kind, stream) in journals.chain(apps) {
            let group = format!("{}.archive.{kind}.{}", self.config.prefix(), stream.name);
            let (log, stop) = (self.log.clone(), self.stop.clone());
            self.tasks.spawn(fanwire_store::archive(log, store.clone(), stream, group, stop));
        }
    }
}

/// Resolves `delay` after `token` is cancelled.
async fn after(token: &CancellationToken, delay: Duration) {
    token.cancelled().await;
    tokio::time::sleep(delay).await;
}

/// A part that has panicked must end the process, not leave it running without that part.
fn propagate_panic(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}

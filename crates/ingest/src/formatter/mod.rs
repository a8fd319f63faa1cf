//! Formatters turn a source's journal into an app's topic.
//!
//! There is one for each app and journal partition. A consumer group spreads them over the
//! replicas, but nothing relies on it: two may run at once, since each stamps its outputs with
//! their journal position and readers drop a stamp that does not advance.

mod audit;
mod ledger;
mod on_demand;
mod progress;
mod shift;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fanwire_config::{App, Config};
use fanwire_fleet::formatter::{checkpoint_name, enrol};
use fanwire_fleet::{Control, Environment};
use fanwire_log::{Checkpoint, Log};
use fanwire_model::{Epoch, Partition};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span};

use self::progress::Progress;
pub use self::shift::IDLE_SAVE_INTERVAL;
use self::shift::Shift;
use crate::counts::Counts;
use crate::retry::persist;
use crate::status::{Gauge, Meters};

/// All that an app's formatters take from the part of the config that reloads.
#[derive(Clone, PartialEq)]
pub struct Assignment {
    app: String,
    settings: fanwire_config::Formatter,
    pub journal_topic: String,
    app_topic: String,
    /// Present for an on-demand app.
    keep: Option<Duration>,
}

impl Assignment {
    /// `None` for an app that has no source.
    pub fn new(config: &Config, name: &str, app: &App) -> Option<Self> {
        let settings = app.formatter.clone()?;
        Some(Self {
            app: name.to_owned(),
            journal_topic: config.sources.get(&settings.source)?.journal.name.clone(),
            settings,
            app_topic: app.topic.name.clone(),
            keep: app.on_demand.then_some(app.keep),
        })
    }

    pub fn source(&self) -> &str {
        &self.settings.source
    }
}

/// What the formatters of one app share.
pub struct Formatter {
    assignment: Assignment,
    log: Log,
    control: Control,
    meters: Arc<Meters>,
    counts: Arc<Counts>,
    dead_letter_topic: String,
    group: String,
    checkpoint_name: String,
}

impl Formatter {
    pub fn new(
        config: &Config,
        environment: &Environment,
        meters: Arc<Meters>,
        assignment: Assignment,
    ) -> Self {
        Self {
            log: environment.log.clone(),
            control: environment.control.clone(),
            counts: meters.apps.of(&assignment.app),
            meters,
            dead_letter_topic: config.dead_letters.name.clone(),
            group: format!("{}.format.{}", config.prefix(), assignment.app),
            checkpoint_name: checkpoint_name(config, &assignment.app),
            assignment,
        }
    }

    /// Fixes where a new app begins, and returns the journal's epoch. The source must accept
    /// nothing until this is done, or "from now" could come to mean after its first messages.
    pub async fn enrol(&self) -> anyhow::Result<Epoch> {
        let Assignment { app, settings, journal_topic, .. } = &self.assignment;
        let journal = self.log.extent(journal_topic).await?;
        let beginning = if settings.backfill { &journal.start } else { &journal.end };
        let state = Progress::starting_at(journal.epoch.clone(), 0).encode()?.state;
        if enrol(&self.log, &self.checkpoint_name, journal_topic, beginning, &state).await? {
            info!(app, backfill = settings.backfill, "enrolled a new app");
        }
        Ok(journal.epoch)
    }

    /// Formats the partitions that fall to this replica, until stopped. `journal` is the epoch
    /// that [`Self::enrol`] gave.
    pub async fn run(self, journal: Epoch, stop: CancellationToken) {
        let this = Arc::new(self);
        let mut membership = this.log.join(&this.group, &this.assignment.journal_topic);
        let mut assigned = BTreeMap::<Partition, CancellationToken>::new();
        let mut actors = FuturesUnordered::new();
        loop {
            let partitions = tokio::select! {
                partitions = membership.changed() => partitions,
                Some(ended) = actors.next() => {
                    crate::propagate_panic(ended);
                    continue;
                }
                () = stop.cancelled() => break,
            };
            for (_, revoke) in assigned.extract_if(.., |held, _| !partitions.contains(held)) {
                revoke.cancel();
            }
            for partition in partitions {
                assigned.entry(partition).or_insert_with(|| {
                    let revoke = stop.child_token();
                    let span = info_span!("formatter", app = this.assignment.app, partition);
                    let actor = this.clone().format(partition, journal.clone(), revoke.clone());
                    actors.push(AbortOnDropHandle::new(tokio::spawn(actor.instrument(span))));
                    revoke
                });
            }
        }
        while let Some(ended) = actors.next().await {
            crate::propagate_panic(ended);
        }
    }

    async fn format(
        self: Arc<Self>,
        partition: Partition,
        journal: Epoch,
        stop: CancellationToken,
    ) {
        let Assignment { app, journal_topic, keep, .. } = &self.assignment;
        let gauge = self.meters.gauge(app, journal_topic, partition);
        match *keep {
            Some(keep) => self.work_on_demand(&gauge, &journal, keep, &stop).await,
            None => self.work(&gauge, &journal, &stop).await,
        }
    }

    async fn work(&self, gauge: &Gauge, journal: &Epoch, stop: &CancellationToken) {
        let work_a_shift = async || {
            let taking_over = Shift::take_over(self, gauge, journal);
            match stop.run_until_cancelled(taking_over).await {
                Some(shift) => shift?.work(stop).await,
                None => Ok(()),
            }
        };
        while !stop.is_cancelled() {
            persist("format", &work_a_shift).await;
        }
    }

    async fn load(&self, partition: Partition) -> anyhow::Result<Option<Progress>> {
        let (name, topic) = (&self.checkpoint_name, &self.assignment.journal_topic);
        match self.log.load_checkpoint(name, topic, partition).await? {
            // An edge that enrols the app leaves no state, nor do Kafka's tools at a reset.
            Some(Checkpoint { offset, state }) if state.is_empty() => {
                Ok(Some(Progress::starting_at(self.log.extent(topic).await?.epoch, offset)))
            }
            checkpoint => checkpoint.as_ref().map(Progress::decode).transpose(),
        }
    }

    async fn save(&self, partition: Partition, progress: Progress) -> anyhow::Result<()> {
        let (name, topic) = (&self.checkpoint_name, &self.assignment.journal_topic);
        Ok(self.log.save_checkpoint(name, topic, partition, &progress.encode()?).await?)
    }
}

//! Runs the fanout's errands on tokio, so that a shard never waits for the log or the store.

use std::sync::Arc;
use std::time::Duration;

use fanwire_log::LogError;
use fanwire_model::Pattern;
use fanwire_model::wire::{ErrorCode, Refusal};
use fanwire_store::Rows;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::Answer;
use super::mailbox::Mailbox;
use crate::context::{Context, recall_refusal};
use crate::fanout::{AppId, Batch, Errand, Fetched, Opening, Outcome};

const PAGE_BYTES: usize = 512 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Requests for rows that one shard may have waiting. The fanout bounds the other errands.
const MAX_OPENINGS: usize = 32_768;

pub struct Errands {
    context: Arc<Context>,
    runtime: Handle,
    answers: Mailbox<Answer>,
    openings: Arc<Semaphore>,
}

impl Errands {
    pub(super) fn new(context: Arc<Context>, answers: Mailbox<Answer>) -> Self {
        Self {
            context,
            runtime: Handle::current(),
            answers,
            openings: Arc::new(Semaphore::new(MAX_OPENINGS)),
        }
    }

    /// Returns the outcome only if it is known at once.
    pub fn start(&self, errand: Errand) -> Option<Outcome> {
        let mut place = None;
        if let Errand::Rows { ticket, .. } = errand {
            place = Arc::clone(&self.openings).try_acquire_owned().ok();
            if place.is_none() {
                let refusal = ErrorCode::Unavailable.because("too many snapshots are being read");
                return Some(Outcome::Rows { ticket, rows: Err(refusal) });
            }
        }
        let (context, answers) = (Arc::clone(&self.context), self.answers.clone());
        self.runtime.spawn(async move {
            answers.send(Answer::Errand(run(&context, errand).await)).await;
            drop(place);
        });
        None
    }
}

async fn run(context: &Context, errand: Errand) -> Outcome {
    let topic = |app: AppId| context.apps[app].topic.name.as_str();
    match errand {
        Errand::Fetch { app, epoch, partition, from } => {
            let fetched =
                match context.log.fetch(topic(app), &epoch, partition, from, PAGE_BYTES).await {
                    Ok(page) if !page.range.is_empty() => Fetched::Batch(Batch::encode(page)),
                    Err(LogError::Expired { start }) if start > from => Fetched::Expired { start },
                    nothing => {
                        pause(topic(app), nothing.err()).await;
                        Fetched::Failed
                    }
                };
            Outcome::Fetch { app, partition, fetched }
        }
        Errand::Extent { app } => {
            let extent = context.log.extent(topic(app)).await;
            if let Err(error) = &extent {
                pause(topic(app), Some(error.clone())).await;
            }
            Outcome::Extent { app, extent: extent.ok() }
        }
        Errand::Rows { ticket, app, pattern, opening } => {
            Outcome::Rows { ticket, rows: rows(context, app, &pattern, opening).await }
        }
    }
}

async fn rows(
    context: &Context,
    app: AppId,
    pattern: &Pattern,
    opening: Opening,
) -> Result<Rows, Refusal> {
    let (recall, stream) = (context.recall()?, &context.apps[app].stream);
    let rows = match opening {
        Opening::Snapshot => recall.snapshot(stream, pattern).await,
        Opening::Last(count) => recall.last(stream, pattern, count).await,
    };
    rows.map_err(recall_refusal)
}

async fn pause(topic: &str, error: Option<LogError>) {
    if let Some(error) = error {
        tracing::warn!(topic, %error, "catch-up is waiting for the log");
    }
    tokio::time::sleep(RETRY_PAUSE).await;
}

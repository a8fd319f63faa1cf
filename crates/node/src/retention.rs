//! Applies the config's retention to Fanwire's own Kafka topics, and reports what is not applied.

use std::collections::BTreeSet;
use std::time::Duration;

use fanwire_config::ConfigWatch;
use fanwire_log::{Log, RetentionKeeper};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};

use crate::needs;

const INTERVAL: Duration = Duration::from_secs(4);
const RETRY_DELAY: Duration = Duration::from_millis(500);
const TOPICS_AT_ONCE: usize = 16;
/// Of the topics that were as they should be, this many have their settings read in each pass.
const RECHECKED_TOPICS: usize = 16;
/// The report goes out with each heartbeat.
const MAX_REPORTED: usize = 5;

struct Topic {
    keeper: RetentionKeeper,
    /// As of the last pass that got an answer.
    problems: Option<Vec<String>>,
}

/// Runs for as long as the config is watched. Without `renews` it rests while all is applied, which
/// suits edges: there may be hundreds of them.
pub async fn keep(
    mut configs: ConfigWatch,
    log: Log,
    renews: bool,
    report: Sender<Option<String>>,
) {
    loop {
        let config = configs.borrow_and_update().clone();
        let checkpoint_name = format!("{}.retention", config.prefix());
        let ours = needs::topics(&config).into_iter().filter(|it| it.is_ours && !it.spec.compact);
        let mut topics = Vec::from_iter(ours.map(|need| Topic {
            keeper: RetentionKeeper::new(log.clone(), need.spec, checkpoint_name.clone(), renews),
            problems: None,
        }));
        loop {
            pass(&mut topics).await;
            publish(&topics, &report);
            let rests = !renews && topics.iter().all(Topic::is_applied);
            tokio::select! {
                changed = configs.changed() => match changed {
                    Ok(()) => break,
                    Err(_) => return,
                },
                _ = timeout(INTERVAL, retry_unanswered(&mut topics)), if !rests => {}
            }
        }
        // The next config can change only what this one has claimed.
        let _or_reported_later = timeout(INTERVAL, reconcile_unanswered(&mut topics)).await;
    }
}

async fn pass(topics: &mut [Topic]) {
    let rechecked = RECHECKED_TOPICS.min(topics.len());
    let (next, rest) = topics.split_at_mut(rechecked);
    let are_due = join_all(rest.iter().map(Topic::is_due)).await;
    let due = rest.iter_mut().zip(are_due).filter_map(|(topic, is_due)| is_due.then_some(topic));
    let due = Vec::from_iter(due.chain(next));
    stream::iter(due).for_each_concurrent(TOPICS_AT_ONCE, Topic::reconcile).await;
    topics.rotate_left(rechecked);
}

/// Claims a topic soon after it is created.
async fn retry_unanswered(topics: &mut [Topic]) {
    loop {
        sleep(RETRY_DELAY).await;
        reconcile_unanswered(topics).await;
    }
}

async fn reconcile_unanswered(topics: &mut [Topic]) {
    let unanswered = Vec::from_iter(topics.iter_mut().filter(|topic| topic.problems.is_none()));
    stream::iter(unanswered).for_each_concurrent(TOPICS_AT_ONCE, Topic::reconcile).await;
}

impl Topic {
    /// A topic that is missing or out of reach is reported by those who read and write it.
    async fn reconcile(&mut self) {
        match self.keeper.reconcile().await {
            Ok(problems) => self.problems = Some(problems),
            Err(error) => tracing::debug!(%error, "cannot check a topic's retention"),
        }
    }

    async fn is_due(&self) -> bool {
        !self.is_applied() || self.keeper.must_renew().await.unwrap_or(false)
    }

    fn is_applied(&self) -> bool {
        self.problems.as_ref().is_some_and(Vec::is_empty)
    }
}

fn publish(topics: &[Topic], report: &Sender<Option<String>>) {
    let problems = topics.iter().flat_map(|topic| topic.problems.iter().flatten());
    let problems = BTreeSet::from_iter(problems.map(String::as_str));
    let text = Vec::from_iter(problems.into_iter().take(MAX_REPORTED)).join("; ");
    let text = (!text.is_empty()).then_some(text);
    if report.send_replace(text.clone()) != text
        && let Some(text) = text
    {
        tracing::warn!("{text}");
    }
}

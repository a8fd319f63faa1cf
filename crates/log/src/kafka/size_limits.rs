//! How large a record, and a batch of them, each topic takes.
//!
//! Kafka refuses a whole batch that is over the topic's `max.message.bytes`, and the producer then
//! fails for good. So the setting is read ahead of time and kept fresh. Where it may not be read,
//! or a service enforces less than it says, the limit is learnt from what is refused.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_task::Pacer;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::admin::Admin;
use crate::MAX_RECORD_BYTES;

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const REFRESH_SPACING: Duration = Duration::from_millis(100);
const REFRESH_ROUND: Duration = Duration::from_secs(120);
/// After this a larger record is tried again, in case the limit has been raised.
const LEARNT_LIFETIME: Duration = Duration::from_secs(600);
/// A batch's own header, and the framing of one record with all its headers.
const FRAMING_BYTES: usize = 160;

#[derive(Clone)]
pub struct SizeLimits {
    admin: Arc<Admin>,
    refreshes: Arc<Pacer>,
    /// Keyed by the topics of the configuration: clients cannot add to it.
    topics: Arc<Mutex<HashMap<String, Known>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    pub record_bytes: usize,
    pub batch_bytes: usize,
}

#[derive(Default)]
struct Known {
    asked: Option<Instant>,
    is_queued: bool,
    configured: Option<usize>,
    learnt: Option<(Instant, Limit)>,
}

impl Known {
    fn limit(&self, now: Instant) -> Limit {
        let bytes = self.configured.map_or(usize::MAX, |bytes| bytes.saturating_sub(FRAMING_BYTES));
        let most = bytes.min(MAX_RECORD_BYTES);
        let learnt = self.learnt.filter(|(at, _)| now - *at < LEARNT_LIFETIME).map(|(_, it)| it);
        Limit {
            record_bytes: learnt.map_or(most, |learnt| learnt.record_bytes.min(most)),
            batch_bytes: learnt.map_or(most, |learnt| learnt.batch_bytes.min(most)),
        }
    }
}

impl SizeLimits {
    pub fn new(admin: Arc<Admin>) -> Self {
        let refreshes = Pacer::new(REFRESH_SPACING, REFRESH_ROUND).into();
        Self { admin, refreshes, topics: Arc::default() }
    }

    /// As last known. An old answer is renewed in the background.
    pub fn of(&self, topic: &str) -> Limit {
        let (mut topics, now) = (self.topics.lock(), Instant::now());
        let known = topics.entry_ref(topic).or_default();
        if !known.is_queued && known.asked.is_none_or(|asked| now - asked > REFRESH_INTERVAL) {
            known.is_queued = true;
            tokio::spawn(self.clone().refresh_in_turn(topic.to_owned()));
        }
        known.limit(now)
    }

    async fn refresh_in_turn(self, topic: String) {
        self.refreshes.turn().await;
        self.refresh(&topic).await;
        let mut topics = self.topics.lock();
        let known = topics.entry(topic).or_default();
        (known.asked, known.is_queued) = (Some(Instant::now()), false);
    }

    pub async fn refresh(&self, topic: &str) {
        let Some(bytes) = self.read_setting(topic).await else { return };
        let mut topics = self.topics.lock();
        let known = topics.entry_ref(topic).or_default();
        known.asked = Some(Instant::now());
        if known.configured.replace(bytes) != Some(bytes) {
            known.learnt = None;
        }
    }

    /// Notes that Kafka refused one record, or several together, of `size_bytes`.
    pub fn refused(&self, topic: &str, size_bytes: usize, was_alone: bool) {
        let (mut topics, now) = (self.topics.lock(), Instant::now());
        let known = topics.entry_ref(topic).or_default();
        let mut limit = known.limit(now);
        limit.batch_bytes = limit.batch_bytes.min(size_bytes / 2);
        if was_alone {
            limit.record_bytes = limit.record_bytes.min(size_bytes.saturating_sub(1));
        }
        (known.learnt, known.asked) = (Some((now, limit)), None);
    }

    async fn read_setting(&self, topic: &str) -> Option<usize> {
        self.admin.settings(topic).await.ok()?.get("max.message.bytes")?.parse().ok()
    }
}

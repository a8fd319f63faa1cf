//! A log publisher for each topic that clients write to, which the shards share.
//!
//! Topics do not share one, since a topic that is stuck would fill its room, and one that fails
//! would fail the records behind it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fanwire_log::{Log, Publisher};
use parking_lot::Mutex;

#[derive(Clone)]
pub struct Publishers {
    log: Log,
    by_topic: Arc<Mutex<HashMap<String, Weak<Publisher>>>>,
}

impl Publishers {
    pub fn new(log: Log) -> Self {
        Self { log, by_topic: Arc::default() }
    }

    /// It lives for as long as anyone holds it.
    pub fn of(&self, topic: &str) -> Arc<Publisher> {
        let mut by_topic = self.by_topic.lock();
        by_topic.retain(|_, publisher| publisher.strong_count() > 0);
        by_topic.get(topic).and_then(Weak::upgrade).unwrap_or_else(|| {
            let publisher = Arc::new(self.log.publisher());
            by_topic.insert(topic.to_owned(), Arc::downgrade(&publisher));
            publisher
        })
    }
}

//! Which broker to ask about topics. Any can answer, but left to itself librdkafka keeps asking the
//! same one for ten seconds or more after it has died.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

/// Staying with one broker keeps the answers from going back in time. Moving on now and then gets
/// away from one that still answers but no longer hears from the cluster.
const TERM: Duration = Duration::from_secs(30);

pub struct Contacts {
    /// The first is the current one.
    brokers: VecDeque<i32>,
    term_began: Instant,
}

impl Contacts {
    pub fn new() -> Self {
        Self { brokers: VecDeque::new(), term_began: Instant::now() }
    }

    pub fn current(&mut self) -> Option<i32> {
        if self.term_began.elapsed() > TERM {
            self.term_began = Instant::now();
            // It is learnt again, at the back, unless it has left the cluster.
            self.brokers.pop_front();
        }
        self.brokers.front().copied()
    }

    /// Another broker than the current one, for a second opinion.
    pub fn witness(&self) -> Option<i32> {
        self.brokers.get(1).copied()
    }

    pub fn learn(&mut self, brokers: &BTreeSet<i32>) {
        for broker in brokers {
            if !self.brokers.contains(broker) {
                self.brokers.push_back(*broker);
            }
        }
    }

    pub fn forget(&mut self, broker: i32) {
        self.brokers.retain(|&known| known != broker);
    }
}

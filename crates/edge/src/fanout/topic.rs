//! What a shard knows of one app's topic.

use std::collections::BTreeMap;

use fanwire_log::Extent;
use fanwire_model::{Cursor, Partition};

use super::census::Traffic;
use super::id_set::IdSet;
use super::index::Index;
use super::tail::Tail;

pub struct Topic {
    /// All before this has been routed.
    pub head: Cursor,
    pub tails: BTreeMap<Partition, Tail>,
    pub index: Index,
    /// Clients waiting for the head to move, or for the inquiry's answer.
    pub sleepers: IdSet,
    pub inquiry: Inquiry,
    pub subscriptions: usize,
    pub traffic: Traffic,
    /// Only passed on to clients.
    pub ttl_ms: Option<u64>,
}

impl Topic {
    pub fn new(head: Cursor) -> Self {
        Self {
            head,
            tails: BTreeMap::new(),
            index: Index::default(),
            sleepers: IdSet::Empty,
            inquiry: Inquiry::default(),
            subscriptions: 0,
            traffic: Traffic::default(),
            ttl_ms: None,
        }
    }
}

/// Asks the log where it really ends, to tell a cursor from an edge further along from one that
/// is wrong. Only an answer to a question put after the cursor arrived can tell, so questions are
/// numbered, and all cursors that arrive during one share the next.
#[derive(Default)]
pub struct Inquiry {
    asked: u64,
    in_flight: bool,
    answer: Option<(u64, Extent)>,
}

impl Inquiry {
    pub fn next_question(&self) -> u64 {
        self.asked + 1
    }

    pub fn answer_to(&self, question: u64) -> Option<&Extent> {
        self.answer.as_ref().filter(|(answered, _)| *answered >= question).map(|(_, extent)| extent)
    }

    /// Returns whether the question must be put now.
    pub fn ask(&mut self) -> bool {
        let idle = !std::mem::replace(&mut self.in_flight, true);
        self.asked += u64::from(idle);
        idle
    }

    /// `None` if the log did not answer.
    pub fn conclude(&mut self, extent: Option<Extent>) {
        self.in_flight = false;
        if let Some(extent) = extent {
            self.answer = Some((self.asked, extent));
        }
    }
}

//! Spreading work over replicas.
//!
//! Each replica is one member of a group, however many topics it works on, and subscribes to those.
//! All members then pick the same one of a topic's subscribers, by rendezvous hashing. So adding a
//! topic moves no other, and none falls to a replica whose config lacks it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fanwire_model::Partition;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::topics::Topics;
use crate::watch::TopicWatch;

/// How long a replica waits to be listed for a topic that nobody is listed for.
const LISTING_PATIENCE: Duration = Duration::from_secs(3);

/// The topics that a replica works on, each with the count of its memberships.
pub(crate) type Subscriptions = BTreeMap<Arc<str>, usize>;

#[derive(Debug)]
pub(crate) struct Member {
    pub id: String,
    pub topics: HashSet<String>,
    /// One that does not takes the whole of its topics.
    pub shares: bool,
}

/// The group as of its last rebalance.
pub(crate) enum Members {
    Unknown,
    /// There are no other replicas.
    Alone,
    Known {
        own_id: String,
        all: Vec<Member>,
    },
}

/// This replica's place in a group, which it holds while it has a [`Membership`].
#[derive(Clone)]
pub struct Group {
    topics: Arc<Topics>,
    subscriptions: watch::Sender<Subscriptions>,
    members: watch::Receiver<Members>,
}

impl Group {
    pub(crate) fn new(topics: Arc<Topics>, name: &str) -> Self {
        let (subscriptions, subscribed) = watch::channel(Subscriptions::new());
        Self { members: topics.backend.join(name, subscribed), topics, subscriptions }
    }

    /// Takes a share of the work on `topic`, which has a part for each partition of `input`.
    pub fn join(&self, topic: &str, input: &str) -> Membership {
        let [topic, input] = [topic, input].map(|name| TopicWatch::new(&self.topics, name));
        Membership {
            group: self.clone(),
            topic,
            input,
            subscribed: None,
            partitions: None,
            own: None,
        }
    }
}

/// It only spreads work: two members may both believe that a partition is theirs, so nothing may
/// rely on it for safety.
pub struct Membership {
    group: Group,
    topic: TopicWatch,
    input: TopicWatch,
    /// Kafka lists only topics that exist, so this waits for the topic.
    subscribed: Option<Instant>,
    partitions: Option<u32>,
    own: Option<BTreeSet<Partition>>,
}

impl Membership {
    /// The partitions to work on: the first assignment, then each one that differs. Cancel-safe.
    pub async fn changed(&mut self) -> BTreeSet<Partition> {
        loop {
            if let Some(own) = self.assignment().filter(|own| Some(own) != self.own.as_ref()) {
                return self.own.insert(own).clone();
            }
            let now = Instant::now();
            let patience = self.subscribed.map(|it| it + LISTING_PATIENCE).filter(|&it| it > now);
            tokio::select! {
                () = sleep_until(patience.unwrap_or(now)), if patience.is_some() => {}
                Ok(()) = self.group.members.changed() => {}
                _exists = self.topic.next_extent(), if self.subscribed.is_none() => self.subscribe(),
                input = self.input.next_extent() => self.partitions = Some(input.end.len() as u32),
            }
        }
    }

    fn subscribe(&mut self) {
        self.subscribed = Some(Instant::now());
        let add = |all: &mut Subscriptions| *all.entry(self.topic.name().clone()).or_default() += 1;
        self.group.subscriptions.send_modify(add);
    }

    fn assignment(&mut self) -> Option<BTreeSet<Partition>> {
        let (subscribed, partitions) = self.subscribed.zip(self.partitions)?;
        let (topic, everything) = (&**self.topic.name(), || (0..partitions).collect());
        match &*self.group.members.borrow_and_update() {
            Members::Unknown => None,
            Members::Alone => Some(everything()),
            Members::Known { own_id, all } => {
                let listed = all.iter().filter(|member| member.topics.contains(topic));
                if listed.clone().any(|member| !member.shares) {
                    return Some(BTreeSet::new());
                }
                let listed = Vec::from_iter(listed.map(|member| member.id.as_str()));
                if listed.is_empty() {
                    return (subscribed.elapsed() >= LISTING_PATIENCE).then(everything);
                }
                Some(share(own_id, listed, [topic, self.input.name()], partitions))
            }
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let topic = self.topic.name();
        self.group.subscriptions.send_if_modified(|all| {
            let count = all.get_mut(topic).filter(|_| self.subscribed.is_some());
            count.is_some_and(|count| std::mem::replace(count, *count - 1) == 1)
                && all.remove(topic).is_some()
        });
    }
}

/// Deals the input's partitions out to the members, in an order that a name picks.
fn share(
    own_id: &str,
    mut members: Vec<&str>,
    [topic, input]: [&str; 2],
    partitions: u32,
) -> BTreeSet<Partition> {
    // With a partition for everyone, all who read one input agree, and each is read only once.
    let name = if partitions as usize >= members.len() { input } else { topic };
    let seed = xxh3_64(name.as_bytes());
    members.sort_by_key(|id| (xxh3_64_with_seed(id.as_bytes(), seed), *id));
    let dealt = (0..partitions).zip(members.iter().cycle());
    dealt.filter_map(|(partition, id)| (*id == own_id).then_some(partition)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owners(members: &[&'static str], topic: &str, partitions: u32) -> Vec<&'static str> {
        let owns = |id, at| share(id, members.into(), [topic, "journal"], partitions).contains(&at);
        (0..partitions)
            .flat_map(|at| members.iter().copied().filter(move |id| owns(id, at)))
            .collect()
    }

    #[test]
    fn apps_spread_and_a_new_member_takes_only_its_own() {
        let apps = Vec::from_iter((0..900).map(|n| format!("app{n}")));
        let deal = |members| Vec::from_iter(apps.iter().flat_map(|app| owners(members, app, 1)));
        let (before, after) = (deal(&["a", "b"]), deal(&["a", "b", "c"]));
        assert_eq!((before.len(), after.len()), (900, 900));
        assert!(before.iter().zip(&after).all(|(old, new)| old == new || *new == "c"));
        for id in ["a", "b", "c"] {
            assert!((250..350).contains(&after.iter().filter(|it| **it == id).count()));
        }
    }

    #[test]
    fn with_partitions_enough_each_is_read_by_one_member_for_all_apps() {
        let first = owners(&["a", "b", "c"], "first", 6);
        assert_eq!(first.iter().filter(|id| **id == "a").count(), 2);
        assert!((0..20).all(|n| owners(&["c", "b", "a"], &n.to_string(), 6) == first));
    }
}

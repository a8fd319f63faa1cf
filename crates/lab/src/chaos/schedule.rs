//! Which faults strike, and when.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

/// A group of like processes. Its faults come one at a time, which keeps Kafka's quorum; faults in
/// different groups overlap freely.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// RabbitMQ or ActiveMQ, whichever holds the source's queue.
    Broker,
    Ingest,
    Kafka,
    Edge,
    Coordinator,
    MongoDb,
    Redis,
    /// `fanwire run`.
    Embedded,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// SIGKILL, then a restart.
    Kill,
    /// The same, for the whole group at once.
    KillAll,
    /// SIGSTOP, then SIGCONT.
    Freeze,
    /// The same, until its peers have given it up for dead.
    LongFreeze,
    /// MongoDB answers reads and blocks writes, so the archiver alone stands still.
    StallArchiver,
    /// Redis forgets everything.
    Flush,
    /// Redis goes back to a dump from the fault's beginning.
    Rewind,
}

impl Action {
    fn duration_ms(self, target: Target) -> Range<u64> {
        match (self, target) {
            (Self::Flush, _) => 0..1,
            (Self::Kill, Target::Embedded) => 0..300,
            (Self::Kill, _) => 0..2000,
            (Self::Freeze, _) => 300..2500,
            (Self::LongFreeze, Target::Ingest) => 16_000..20_000,
            (Self::LongFreeze, _) => 6000..8000,
            (Self::KillAll | Self::StallArchiver | Self::Rewind, _) => 3000..8000,
        }
    }
}

/// Drawn in turn, so that even a short run has its share. The first 17 break every target.
const MENU: [(Target, Action); 23] = {
    use {Action::*, Target::*};
    [
        (Ingest, Kill),
        (Edge, Kill),
        (Kafka, Kill),
        (Broker, Kill),
        (MongoDb, Kill),
        (Redis, Kill),
        (Ingest, LongFreeze),
        (Edge, LongFreeze),
        (Kafka, LongFreeze),
        (Broker, Freeze),
        (MongoDb, Freeze),
        (Redis, Freeze),
        (MongoDb, StallArchiver),
        (Redis, Flush),
        (Redis, Rewind),
        (Coordinator, KillAll),
        (Coordinator, LongFreeze),
        (Ingest, Kill),
        (Edge, Kill),
        (Ingest, Freeze),
        (Edge, Freeze),
        (Kafka, Freeze),
        (Coordinator, Kill),
    ]
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// Strikes when this many messages are acknowledged, so a slow machine gets the same faults
    /// under the same traffic.
    pub at: u64,
    pub target: Target,
    /// Modulo the size of the group.
    pub member: usize,
    pub action: Action,
    pub duration: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Schedule {
    /// In order within each target.
    pub faults: Vec<Fault>,
}

impl Schedule {
    pub fn new(embedded: bool, count: usize, messages: u64, rng: &mut Rng) -> Self {
        let menu = if embedded { &[(Target::Embedded, Action::Kill)][..] } else { &MENU };
        let mut drawn: Vec<_> = menu.iter().copied().cycle().take(count).collect();
        rng.shuffle(&mut drawn);
        drawn.sort_by_key(|&(target, _)| target);

        let mut faults = Vec::with_capacity(count);
        for lane in drawn.chunk_by(|a, b| a.0 == b.0) {
            // Each gets a stretch of the traffic to itself, and strikes early enough to be felt.
            let stretch = messages / lane.len() as u64;
            for (&(target, action), index) in lane.iter().zip(0..) {
                faults.push(Fault {
                    at: index * stretch + rng.u64(stretch / 10..=stretch * 7 / 10),
                    target,
                    member: rng.usize(..),
                    action,
                    duration: Duration::from_millis(rng.u64(action.duration_ms(target))),
                });
            }
        }
        Self { faults }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(seed: u64) -> Schedule {
        Schedule::new(false, 100, 1_000_000, &mut Rng::with_seed(seed))
    }

    #[test]
    fn a_seed_fixes_the_schedule() {
        assert_eq!(schedule(1), schedule(1));
        assert_ne!(schedule(1), schedule(2));
    }

    #[test]
    fn every_fault_falls_within_the_traffic_and_in_order() {
        let Schedule { faults } = schedule(1);
        assert_eq!(faults.len(), 100);
        assert!(faults.iter().all(|fault| (1..1_000_000).contains(&fault.at)));
        assert!(faults.is_sorted_by_key(|fault| (fault.target, fault.at)));
    }
}

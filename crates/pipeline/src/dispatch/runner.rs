//! Runs the apps of some members over a stretch of the journal, all at once.

use std::collections::VecDeque;
use std::sync::Arc;

use fanwire_jq::{AppSet, Evaluation, SandboxPool};
use fanwire_log::Entry;
use fanwire_model::wire::GapReason;
use fanwire_model::{Cursor, Partition, Position};
use fanwire_task::retry_forever;

use super::head::Stretch;
use super::inbox::{Fill, Gap};
use super::member::Member;
use crate::output::input;

/// Sets that stay compiled. Catching up alternates between the oldest members and others.
const KEPT_SETS: usize = 3;

pub struct Runner<'a> {
    sandboxes: &'a SandboxPool,
    partition: Partition,
    /// Whether it has a single member, whose app is never evicted.
    is_isolated: bool,
    /// The most recently used comes first.
    sets: VecDeque<AppSet>,
}

/// The members that could not go on with the others.
#[derive(Default)]
pub struct Dropouts {
    pub behind: Vec<Member>,
    pub evicted: Vec<Member>,
}

impl<'a> Runner<'a> {
    pub fn new(sandboxes: &'a SandboxPool, partition: Partition, is_isolated: bool) -> Self {
        Self { sandboxes, partition, is_isolated, sets: VecDeque::new() }
    }

    /// Leaves in `members` those that have reached the end of the stretch, and have room for more.
    pub async fn run(&mut self, members: &mut Vec<Member>, stretch: &Stretch) -> Dropouts {
        let (mut rest, mut dropouts) = (&stretch.entries[..], Dropouts::default());
        let before = |rest: &[Arc<Entry>]| Position {
            next: rest.first().map_or(stretch.end.next, |it| it.offset),
            ..stretch.end
        };
        while !members.is_empty() {
            // A mark stands for messages that the source missed, or that this version cannot read.
            let messages = rest.split(|entry| entry.record.gap).next().unwrap_or_default();
            let evaluation = self.evaluate(members, messages).await;
            rest = &rest[evaluation.inputs..];
            deliver(members, messages, evaluation, before(rest), &mut dropouts);

            let marks = rest.iter().take_while(|entry| entry.record.gap).count();
            if let Some(last) = rest[..marks].last() {
                let past = Position { next: last.offset + 1, ..stretch.end };
                for member in members.extract_if(.., |member| member.position.next < past.next) {
                    let cursor = Cursor::at(member.epoch, self.partition, past);
                    member.inbox.deliver_gap(Gap { reason: GapReason::Skipped, cursor });
                }
                rest = &rest[marks..];
            } else if rest.is_empty() {
                break;
            }
        }
        dropouts
    }

    async fn evaluate(&mut self, members: &[Member], messages: &[Arc<Entry>]) -> Evaluation {
        if messages.is_empty() {
            return Evaluation::default();
        }
        let sandboxes = self.sandboxes;
        let (set, inputs) =
            (self.set_of(members), Vec::from_iter(messages.iter().map(|it| input(it))));
        retry_forever("run the apps' expressions", || sandboxes.run(set, &inputs)).await
    }

    fn set_of(&mut self, members: &[Member]) -> &AppSet {
        let apps = || members.iter().map(|member| &member.app);
        let is_theirs =
            |set: &AppSet| set.apps().iter().map(Arc::as_ptr).eq(apps().map(Arc::as_ptr));
        let kept = self.sets.iter().position(is_theirs).and_then(|at| self.sets.remove(at));
        let set = kept.unwrap_or_else(|| match members {
            [only] if self.is_isolated => AppSet::alone(only.app.clone()),
            _ => AppSet::shared(apps().cloned().collect()),
        });
        self.sets.truncate(KEPT_SETS - 1);
        self.sets.push_front_mut(set)
    }
}

fn deliver(
    members: &mut Vec<Member>,
    messages: &[Arc<Entry>],
    Evaluation { results, evicted, deferred, .. }: Evaluation,
    end: Position,
    dropouts: &mut Dropouts,
) {
    let (mut results, mut places) = (results.into_iter(), 0..);
    // Of each that leaves: its fill, and whether it was evicted.
    let mut reasons = Vec::new();
    let leaving = Vec::from_iter(members.extract_if(.., |member| {
        let own = results.next().unwrap_or_default().into_iter();
        let fill = member.advance(own.map(|(at, result)| (messages[at].clone(), result)), end);
        let place = places.next().unwrap_or_default();
        let is_evicted = evicted.contains(&place);
        let leaves = fill >= Fill::Full || is_evicted || deferred.contains(&place);
        reasons.extend(leaves.then_some((fill, is_evicted)));
        leaves
    }));
    for (member, reason) in leaving.into_iter().zip(reasons) {
        match reason {
            (Fill::Closed, _) => {}
            (_, true) => dropouts.evicted.push(member),
            (_, false) => dropouts.behind.push(member),
        }
    }
}

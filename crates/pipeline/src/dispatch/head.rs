//! The head of a journal partition: how far this replica has read it, and its recent messages.

use std::collections::VecDeque;
use std::sync::Arc;

use fanwire_log::{Entry, Page};
use fanwire_model::{Epoch, Offset, Position};

use super::member::Member;

/// The tail bridges the last read of the log by a member that is catching up.
const TAIL_BYTES: usize = 1 << 20;

/// Messages of the journal, with none left out up to `end`.
pub struct Stretch {
    pub entries: Vec<Arc<Entry>>,
    pub end: Position,
}

impl Stretch {
    pub fn new(from: Position, page: Page) -> Self {
        let leader_epoch = from.leader_epoch.max(page.leader_epoch);
        let end = Position { next: page.range.end, leader_epoch };
        Self { entries: page.entries.into_iter().map(Arc::new).collect(), end }
    }
}

pub struct Head {
    epoch: Epoch,
    position: Position,
    /// From `tail_start` up to `position`, all read under its leader.
    tail: VecDeque<Arc<Entry>>,
    tail_start: Offset,
    tail_bytes: usize,
    /// These stand in the tail. They are run over the rest of it, and are then live.
    pub joining: Vec<Member>,
}

impl Head {
    pub fn new(epoch: Epoch, position: Position) -> Self {
        let (tail, tail_bytes, joining) = Default::default();
        Self { epoch, position, tail, tail_start: position.next, tail_bytes, joining }
    }

    pub fn advance(&mut self, page: Page) -> Stretch {
        let stretch = Stretch::new(self.position, page);
        if stretch.end.leader_epoch != self.position.leader_epoch {
            (self.tail, self.tail_start, self.tail_bytes) = (VecDeque::new(), stretch.end.next, 0);
        } else {
            self.tail_bytes += stretch.entries.iter().map(|it| it.weight_bytes()).sum::<usize>();
            self.tail.extend(stretch.entries.iter().cloned());
        }
        while let Some(oldest) = self.tail.pop_front_if(|_| self.tail_bytes > TAIL_BYTES) {
            self.tail_bytes -= oldest.weight_bytes();
            self.tail_start = oldest.offset + 1;
        }
        self.position = stretch.end;
        stretch
    }

    pub fn is_past(&self, member: &Member) -> bool {
        self.position.next > member.position.next && self.epoch == member.epoch
    }

    pub fn has_in_tail(&self, member: &Member) -> bool {
        member.is_within(&self.epoch, self.tail_start, self.position)
    }

    pub fn tail_from(&self, next: Offset) -> Stretch {
        let first = self.tail.partition_point(|entry| entry.offset < next);
        Stretch { entries: self.tail.range(first..).cloned().collect(), end: self.position }
    }

    /// With what they lack.
    pub fn take_joining(&mut self) -> Option<(Vec<Member>, Stretch)> {
        let oldest = self.joining.iter().map(|member| member.position.next).min()?;
        Some((std::mem::take(&mut self.joining), self.tail_from(oldest)))
    }
}

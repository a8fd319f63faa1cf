//! The roster's dealings with one coordinator replica, over one stream.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use fanwire_proto::{Attendance, Company, Watch};
use tokio::sync::Notify;

use super::backlog::{Backlog, PAGE_BYTES};
use super::{REMEMBERED, Roster, Witnesses};

pub const MAX_REPLICAS: usize = Witnesses::BITS as usize - 1;

/// Dropping it withdraws what the replica said, unless no other replica can be trusted.
pub struct Liaison {
    roster: Roster,
    witness: Witnesses,
    news: Arc<Notify>,
}

/// What the roster keeps for a liaison.
#[derive(Default)]
pub(super) struct Correspondent {
    unsent: Backlog,
    /// The rooms that the replica has been asked to watch.
    asked: HashSet<Arc<str>>,
    /// The rooms whose watch it has yet to be told to begin, or to end.
    unsent_watches: BTreeSet<Arc<str>>,
    /// Whether it has been told that it knows everything.
    is_informed: bool,
    /// Whether it has named everyone, so that its silence means absence.
    is_settled: bool,
    news: Arc<Notify>,
}

impl Correspondent {
    pub fn note(&mut self, room: &Arc<str>, user: &Arc<str>, has_joined: bool) {
        self.unsent.note(room, user, has_joined);
        self.news.notify_one();
    }

    pub fn note_watch(&mut self, room: &Arc<str>, is_watched: bool) {
        if is_watched || self.asked.contains(room) {
            self.unsent_watches.insert(room.clone());
            self.news.notify_one();
        } else {
            self.unsent_watches.remove(room);
        }
    }

    fn has_unsent(&self) -> bool {
        !self.unsent.is_empty() || !self.unsent_watches.is_empty()
    }
}

impl Roster {
    /// Begins with everything untold. `None` if there are [`MAX_REPLICAS`] already.
    pub(crate) fn liaison(&self) -> Option<Liaison> {
        let mut state = self.0.lock();
        let mut witnesses = (1..=MAX_REPLICAS).map(|bit| REMEMBERED << bit);
        let witness = witnesses.find(|witness| !state.correspondents.contains_key(witness))?;
        let mut correspondent = Correspondent::default();
        for (name, room) in &state.rooms {
            for (user, _) in room.members.iter().filter(|(_, evidence)| evidence.tabs > 0) {
                correspondent.unsent.note(name, user, true);
            }
            correspondent.note_watch(name, room.watch != 0);
        }
        let news = correspondent.news.clone();
        state.correspondents.insert(witness, correspondent);
        Some(Liaison { roster: self.clone(), witness, news })
    }
}

impl Liaison {
    pub async fn next_page(&self) -> Attendance {
        loop {
            match self.take_page() {
                Some(page) => return page,
                None => self.news.notified().await,
            }
        }
    }

    pub(super) fn take_page(&self) -> Option<Attendance> {
        let state = &mut *self.roster.0.lock();
        let correspondent = state.correspondents.get_mut(&self.witness)?;
        if correspondent.is_informed && !correspondent.has_unsent() {
            return None;
        }
        let (mut watches, mut size_bytes) = (Vec::new(), 0);
        while size_bytes < PAGE_BYTES
            && let Some(room) = correspondent.unsent_watches.pop_first()
        {
            size_bytes += room.len();
            let serial = state.rooms.get(&room).map_or(0, |room| room.watch);
            watches.push(Watch { room: room.to_string(), serial });
            if serial == 0 {
                correspondent.asked.remove(&room);
            } else {
                correspondent.asked.insert(room);
            }
        }
        let rooms = correspondent.unsent.take_page();
        let complete = !correspondent.has_unsent();
        correspondent.is_informed |= complete;
        Some(Attendance { rooms, watches, complete })
    }

    pub fn hear(&self, company: Company) {
        let mut state = self.roster.0.lock();
        for changes in company.rooms {
            let watch = state.rooms.get(&*changes.room).map_or(0, |room| room.watch);
            if watch == 0 || watch != changes.watch {
                continue;
            }
            for user in &changes.joined {
                state.amend(&changes.room, user, |evidence| evidence.witnesses |= self.witness);
            }
            for user in &changes.left {
                // A leave that a replica has seen is newer than anything remembered.
                let witnesses = self.witness | REMEMBERED;
                state.amend(&changes.room, user, |evidence| evidence.witnesses &= !witnesses);
            }
        }
        if company.settled {
            state.correspondents.entry(self.witness).and_modify(|it| it.is_settled = true);
            state.replace_witness(REMEMBERED, 0);
        }
    }
}

impl Drop for Liaison {
    fn drop(&mut self) {
        let mut state = self.roster.0.lock();
        state.correspondents.remove(&self.witness);
        let is_covered = state.correspondents.values().any(|other| other.is_settled);
        state.replace_witness(self.witness, if is_covered { 0 } else { REMEMBERED });
    }
}

//! What this replica counts for each source and app.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

/// Keyed by names from the configuration: clients cannot add to it.
#[derive(Default)]
pub struct CountsByName(Mutex<HashMap<String, Arc<Counts>>>);

/// They outlast the restart of a source or formatter by a reload.
#[derive(Default)]
pub struct Counts {
    pub dead_letters: AtomicU64,
    /// In what the source or formatter reads.
    pub gaps: AtomicU64,
    /// In what the archiver reads of its topic.
    pub archive_gaps: Arc<AtomicU64>,
    /// By [`SourceState`].
    claims: [AtomicUsize; 3],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceState {
    Down,
    Consuming,
    /// Connected, and waiting for another consumer to leave.
    Standby,
}

/// A source is in a state for as long as this lives.
#[must_use]
pub struct Claim<'a>(&'a AtomicUsize);

impl CountsByName {
    pub fn of(&self, name: &str) -> Arc<Counts> {
        self.0.lock().entry(name.into()).or_default().clone()
    }
}

impl SourceState {
    /// Of those that are claimed at once, the first holds.
    pub const ALL: [Self; 3] = [Self::Down, Self::Consuming, Self::Standby];

    pub fn name(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Consuming => "consuming",
            Self::Standby => "standby",
        }
    }
}

impl Counts {
    pub fn claim(&self, state: SourceState) -> Claim<'_> {
        let claims = &self.claims[state as usize];
        claims.fetch_add(1, Relaxed);
        Claim(claims)
    }

    /// A source that claims nothing is down, so no way of failing can forget to say so.
    pub fn state(&self) -> SourceState {
        let is_claimed = |state: &SourceState| self.claims[*state as usize].load(Relaxed) > 0;
        SourceState::ALL.into_iter().find(is_claimed).unwrap_or(SourceState::Down)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

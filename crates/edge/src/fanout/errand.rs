//! The I/O that the state machine asks its owner for, and the answers.

use fanwire_log::Extent;
use fanwire_model::wire::{Refusal, Reply, SubId};
use fanwire_model::{Epoch, Offset, Partition, Pattern};
use fanwire_store::Rows;

use super::batch::Batch;
use super::{AppId, ClientId, Fanout};

/// Each errand must be answered with its [`Outcome`]. One that failed is asked for again at once,
/// so the owner pauses before it says so.
#[derive(Debug)]
pub enum Errand {
    Fetch { app: AppId, epoch: Epoch, partition: Partition, from: Offset },
    Extent { app: AppId },
    Rows { ticket: Ticket, app: AppId, pattern: Pattern, opening: Opening },
}

/// The rows with which a subscription opens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Snapshot,
    Last(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    pub(super) client: ClientId,
    pub(super) sub: SubId,
    pub(super) serial: u64,
}

pub enum Outcome {
    Fetch { app: AppId, partition: Partition, fetched: Fetched },
    Extent { app: AppId, extent: Option<Extent> },
    Rows { ticket: Ticket, rows: Result<Rows, Refusal> },
}

pub enum Fetched {
    Batch(Batch),
    Expired { start: Offset },
    Failed,
}

impl Fanout {
    pub fn next_errand(&mut self) -> Option<Errand> {
        self.errands.pop_front().or_else(|| {
            let (app, partition, from) = self.backfill.next_fetch()?;
            Some(Errand::Fetch { app, epoch: self.topics[app].head.epoch.clone(), partition, from })
        })
    }

    pub fn complete(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Fetch { app, partition, fetched } => {
                self.backfill.complete(app, partition, fetched, |client| self.clients.wake(client));
            }
            Outcome::Extent { app, extent } => {
                let topic = &mut self.topics[app];
                topic.inquiry.conclude(extent);
                std::mem::take(&mut topic.sleepers).for_each(|client| self.clients.wake(client));
            }
            Outcome::Rows { ticket, rows } => self.open_with(ticket, rows),
        }
    }

    fn open_with(&mut self, ticket: Ticket, rows: Result<Rows, Refusal>) {
        let Ticket { client, sub, .. } = ticket;
        let Some(state) = self.clients.for_writing(client) else { return };
        let Ok(at) = state.position(sub) else { return };
        let Some(behind) = &mut state.subscriptions[at].behind else { return };
        let question = self.topics[self.feeds[sub].selection.app].inquiry.next_question();
        if let Some((reference, refusal)) =
            behind.take_rows(ticket, rows, question, &mut state.outbox)
        {
            let _held = self.unsubscribe(client, sub);
            self.reply(client, &Reply::Error { reference, refusal });
        }
        self.clients.wake(client);
    }
}

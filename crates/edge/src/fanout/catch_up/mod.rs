//! Feeding the subscriptions that are behind, a bounded turn at a time.

mod behind;
mod turn;

use fanwire_model::wire::SubId;

pub use self::behind::{Behind, Taken};
use self::turn::{Progress, Turn};
use super::{ClientId, Fanout};

impl Fanout {
    pub fn has_catching_up(&self) -> bool {
        self.clients.any_awake()
    }

    /// The subscriptions that hold rows and have taken none since this was last asked.
    pub fn stalled_in_rows(&mut self, client: ClientId) -> Vec<SubId> {
        let subscriptions =
            self.clients.get(client).into_iter().flat_map(|it| &mut it.subscriptions);
        subscriptions
            .filter_map(|it| it.behind.as_mut()?.is_stalled_in_rows().then_some(it.id))
            .collect()
    }

    /// Gives one client its turn. Returns false if none was waiting for one.
    pub fn catch_up(&mut self) -> bool {
        self.distribute();
        let Some(id) = self.clients.next_awake() else { return false };
        let Some(client) = self.clients.for_writing(id) else { return true };
        let mut turn = Turn {
            client: id,
            outbox: &mut client.outbox,
            limits: &self.limits,
            backfill: &mut self.backfill,
            errands: &mut self.errands,
            last_ticket: &mut self.last_ticket,
            effort: 0,
        };
        let count = client.subscriptions.len();
        let first = client.next_turn as usize;
        let mut any_behind = false;
        for at in (first..first + count).map(|at| at % count) {
            let subscription = &mut client.subscriptions[at];
            if subscription.behind.is_none() {
                continue;
            }
            if turn.is_over() {
                // With bytes queued, it is their flush that earns the next turn.
                client.next_turn = at as u32;
                if client.outbox.queued_bytes() == 0 {
                    self.clients.wake(id);
                }
                return true;
            }
            let feed = &mut self.feeds[subscription.id];
            let credit = subscription.credit;
            let topic = &mut self.topics[feed.selection.app];
            let progress = turn.advance(subscription, &feed.selection, topic);
            topic.traffic.deliveries += credit - subscription.credit;
            match progress {
                Progress::Live => {
                    subscription.behind = None;
                    feed.members.insert(id);
                }
                Progress::Made | Progress::Waiting => any_behind = true,
            }
        }
        let cut_short = any_behind && turn.is_over() && client.outbox.queued_bytes() == 0;
        client.may_be_behind = any_behind;
        if cut_short {
            self.clients.wake(id);
        }
        true
    }
}

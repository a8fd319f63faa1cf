//! How many connections and subscriptions each user has on this edge, over all its shards.

use std::sync::Arc;

use fanwire_config::Edge;
use fanwire_model::wire::{ErrorCode, Refusal};
use hashbrown::HashMap;
use parking_lot::Mutex;

pub struct Accounts {
    max_connections: usize,
    max_subscriptions: usize,
    usage: Mutex<HashMap<Arc<str>, Usage>>,
}

#[derive(Default)]
struct Usage {
    connections: usize,
    subscriptions: usize,
}

/// One connection's share of its user's usage, given back when this is dropped.
pub struct Account {
    accounts: Arc<Accounts>,
    pub user: Arc<str>,
    subscriptions: usize,
}

impl Accounts {
    pub fn new(edge: &Edge) -> Arc<Self> {
        Arc::new(Self {
            max_connections: edge.max_connections_per_user,
            max_subscriptions: edge.max_subscriptions_per_user,
            usage: Mutex::default(),
        })
    }

    pub fn connect(self: &Arc<Self>, user: &Arc<str>) -> Result<Account, Refusal> {
        let mut users = self.usage.lock();
        let usage = users.entry(Arc::clone(user)).or_default();
        if usage.connections >= self.max_connections {
            let why = format!("a user may have {} connections to one edge", self.max_connections);
            return Err(ErrorCode::TooMany.because(why));
        }
        usage.connections += 1;
        Ok(Account { accounts: Arc::clone(self), user: Arc::clone(user), subscriptions: 0 })
    }
}

impl Account {
    /// Counts one more subscription, if the user may have it.
    pub fn reserve_subscription(&mut self) -> Result<(), Refusal> {
        let limit = self.accounts.max_subscriptions;
        let mut users = self.accounts.usage.lock();
        let Some(usage) = users.get_mut(&self.user).filter(|usage| usage.subscriptions < limit)
        else {
            return Err(ErrorCode::TooMany
                .because(format!("a user may have {limit} subscriptions on one edge")));
        };
        usage.subscriptions += 1;
        self.subscriptions += 1;
        Ok(())
    }

    /// Gives back all that was reserved beyond `held`.
    pub fn keep_subscriptions(&mut self, held: usize) {
        if held < self.subscriptions
            && let Some(usage) = self.accounts.usage.lock().get_mut(&self.user)
        {
            usage.subscriptions -= std::mem::replace(&mut self.subscriptions, held) - held;
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut users = self.accounts.usage.lock();
        let Some(usage) = users.get_mut(&self.user) else { return };
        usage.connections -= 1;
        usage.subscriptions -= self.subscriptions;
        if usage.connections == 0 {
            users.remove(&self.user);
        }
    }
}

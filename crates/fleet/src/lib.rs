//! What the roles share: the control topic, the link to coordinators, presence, and serving an API.

pub mod api;
mod control;
mod link;
mod presence;

use fanwire_config::ConfigWatch;
use fanwire_log::Log;
use fanwire_store::Store;

pub use self::control::*;
pub use self::link::{KEEPALIVE, Node, link};
pub use self::presence::{Backlog, Change, Members, Observer, Roster};

/// What every role is started with.
#[derive(Clone)]
pub struct Environment {
    pub config: ConfigWatch,
    pub log: Log,
    /// `None` with Kafka but no MongoDB.
    pub store: Option<Store>,
    pub control: Control,
    pub node_id: String,
}

pub fn unix_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

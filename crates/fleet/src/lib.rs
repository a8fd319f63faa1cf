//! What the roles share: the control topic, the link to coordinators, and presence.

mod control;

pub use control::*;

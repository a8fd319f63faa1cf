//! The TOML file that every role reads.

mod schema;
mod secret;

pub use schema::*;
pub use secret::Secret;

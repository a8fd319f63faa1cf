//! The TOML file that every role reads.

mod document;
mod error;
mod load;
mod schema;
mod secret;
mod servers;
mod streams;
mod variables;

#[cfg(test)]
mod tests;

pub use error::ConfigError;
pub use load::PartialConfig;
pub use schema::*;
pub use secret::Secret;

//! Who a client is, and how much one user may take.

mod accounts;
mod jwks;
mod rate;
mod token;

pub use accounts::{Account, Accounts};
pub use jwks::count_signing_keys;
pub use rate::PublishRate;
pub use token::{Identity, TokenError, Verifier};

//! Where a server is.

use std::path::Path;

/// Not `Debug`, since the URL may hold a password.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub url: &'a str,
    /// The authorities to trust in place of the driver's own.
    pub ca_file: Option<&'a Path>,
}

impl<'a, Url: AsRef<str> + ?Sized> From<&'a Url> for Endpoint<'a> {
    fn from(url: &'a Url) -> Self {
        Self { url: url.as_ref(), ca_file: None }
    }
}

//! The admin API.

use anyhow::{Context, Result};
use bytes::Bytes;
use fanwire_config::{PartialConfig, Secret};
use reqwest::{Method, RequestBuilder};
use url::Url;

use super::http::{self, Http};

#[derive(clap::Args)]
pub struct CoordinatorFlags {
    /// Any coordinator [default: `coordinator.listen` in the config]
    #[arg(long, global = true, env = "FANWIRE_COORDINATOR_URL", hide_env_values = true)]
    #[arg(value_parser = http::parse_base_url)]
    url: Option<Url>,
    /// The admin key [default: `auth.admin_key` in the config]
    #[arg(long, global = true, env = "FANWIRE_ADMIN_KEY", hide_env_values = true)]
    key: Option<String>,
}

pub struct Coordinator {
    http: Http,
    key: Secret,
}

impl Coordinator {
    pub fn new(flags: CoordinatorFlags, config: &PartialConfig) -> Result<Self> {
        let url = match flags.url {
            Some(url) => url,
            None => http::local_url(config.with(&["coordinator.listen"])?.coordinator.listen)?,
        };
        let key = match flags.key {
            Some(key) => key.into(),
            None => (config.with(&["auth.admin_key"])?.auth.admin_key.clone())
                .context("admin needs a key: give --key, or `auth.admin_key` in a config")?,
        };
        Ok(Self { http: Http::new(url)?, key })
    }

    /// `path` follows `/v1`.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.http.request(method, &[&["v1"], path].concat()).bearer_auth(self.key.expose())
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Bytes> {
        self.http.send(request).await
    }
}

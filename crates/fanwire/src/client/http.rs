//! What the clients of the three roles share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use fanwire_config::{TlsFiles, dialable};
use fanwire_fleet::tls::Trust;
use reqwest::{Method, RequestBuilder};
use rustls::ClientConfig;
use serde::Deserialize;
use url::Url;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads `--url`.
pub fn parse_base_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL such as http://127.0.0.1:8080")
}

#[derive(clap::Args, Default)]
pub struct TrustFlag {
    /// The authorities to trust for an https --url [default: the system's]
    #[arg(long, value_name = "FILE", global = true, env = "FANWIRE_CA_FILE")]
    ca_file: Option<PathBuf>,
}

/// Where a client on the same machine finds a role that listens on `address`.
fn local_url(scheme: &str, address: SocketAddr) -> Result<Url> {
    ensure!(address.port() != 0, "the config leaves the port to chance: give --url");
    Ok(format!("{scheme}://{}", dialable(address)).parse()?)
}

#[derive(Clone)]
pub struct Http {
    base: Url,
    client: reqwest::Client,
    /// `None` for plain HTTP.
    pub tls: Option<Arc<ClientConfig>>,
}

impl Http {
    pub fn at(base: Url, flag: &TrustFlag) -> Result<Self> {
        Self::new(base, Trust::of(flag.ca_file.as_deref()))
    }

    /// A role on this machine, as the config describes it.
    pub fn local(listen: SocketAddr, tls: Option<&TlsFiles>) -> Result<Self> {
        match tls {
            None => Self::new(local_url("http", listen)?, Trust::System),
            Some(tls) => {
                Self::new(local_url("https", listen)?, Trust::Certificate(&tls.certificate))
            }
        }
    }

    fn new(base: Url, trust: Trust) -> Result<Self> {
        // Loading the system's certificates is slow, and fails on a machine that has none.
        let tls = (base.scheme() == "https").then(|| trust.client_config()).transpose()?;
        let client = reqwest::Client::builder()
            // A proxy named in the environment would be handed keys meant for loopback.
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        let client = match tls.clone() {
            Some(tls) => client.tls_backend_preconfigured(tls),
            None => client.tls_certs_only([]),
        };
        Ok(Self { base, client: client.build()?, tls: tls.map(Arc::new) })
    }

    /// Names the server in messages, without any password in its URL.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// Each segment is percent-encoded, so it stays one segment. A bare `.` or `..` is left out.
    pub fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        self.client.request(method, self.url(segments))
    }

    /// Gives the body of a 2xx, and turns any other answer into an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Bytes> {
        #[derive(Deserialize)]
        struct Refusal {
            message: String,
        }
        let exchange = async {
            let response = request.send().await?;
            anyhow::Ok((response.status(), response.bytes().await?))
        };
        let (status, body) = exchange
            .await
            .map_err(|error| anyhow!("{}", error.root_cause()))
            .with_context(|| format!("no answer from {}", self.origin()))?;
        if status.is_success() {
            return Ok(body);
        }
        match serde_json::from_slice(&body) {
            Ok(Refusal { message }) => bail!("{message} ({status})"),
            Err(_) => bail!("{} answered {status}", self.origin()),
        }
    }

    pub async fn check_ready(&self) -> Result<()> {
        self.send(self.request(Method::GET, &["readyz"])).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_listener_is_reached_on_loopback() {
        let url = |address: &str| local_url("http", address.parse().unwrap()).map(String::from);
        assert_eq!(url("0.0.0.0:8080").unwrap(), "http://127.0.0.1:8080/");
        assert_eq!(url("[::]:8080").unwrap(), "http://[::1]:8080/");
        assert!(url("127.0.0.1:0").is_err());
    }

    #[test]
    fn a_channel_stays_inside_its_path_segment() {
        let http =
            Http::new("http://127.0.0.1:1/fanwire/".parse().unwrap(), Trust::System).unwrap();
        let url = http.url(&["channels", "a/../b%2F?#"]);
        assert_eq!(url.path(), "/fanwire/channels/a%2F..%2Fb%252F%3F%23");
    }
}

//! What the clients of the three roles share.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use url::Url;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads `--url`.
pub fn parse_base_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL such as http://127.0.0.1:8080")
}

/// Where a client on the same machine finds a role that listens on `address`.
pub fn local_url(mut address: SocketAddr) -> Result<Url> {
    ensure!(address.port() != 0, "the config leaves the port to chance: give --url");
    if address.ip().is_unspecified() {
        let v4 = address.is_ipv4();
        address.set_ip(if v4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    Ok(format!("http://{address}").parse()?)
}

#[derive(Clone)]
pub struct Http {
    base: Url,
    client: reqwest::Client,
}

impl Http {
    pub fn new(base: Url) -> Result<Self> {
        let mut client = reqwest::Client::builder()
            // A proxy named in the environment would be handed keys meant for loopback.
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        if base.scheme() == "http" {
            // Loading the system's certificates is slow, and fails on a machine that has none.
            client = client.tls_certs_only([]);
        }
        Ok(Self { base, client: client.build()? })
    }

    /// Names the server in messages, without any password in its URL.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// Each segment is percent-encoded, so it stays one segment whatever it holds.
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
        let url = |address: &str| local_url(address.parse().unwrap()).map(String::from);
        assert_eq!(url("0.0.0.0:8080").unwrap(), "http://127.0.0.1:8080/");
        assert_eq!(url("[::]:8080").unwrap(), "http://[::1]:8080/");
        assert!(url("127.0.0.1:0").is_err());
    }

    #[test]
    fn a_channel_stays_inside_its_path_segment() {
        let http = Http::new("http://127.0.0.1:1/fanwire/".parse().unwrap()).unwrap();
        let url = http.url(&["channels", "a/../b%2F?#"]);
        assert_eq!(url.path(), "/fanwire/channels/a%2F..%2Fb%252F%3F%23");
    }
}

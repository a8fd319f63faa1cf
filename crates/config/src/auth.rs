//! Reads `[auth]`: how tokens are verified, and the keys.

use url::{Host, Url};

use crate::document::{Field, Result, Table};
use crate::{Auth, Secret};

const KEYS: &[&str] = &["jwt_secret", "jwks_url", "issuer", "audience", "publish_key", "admin_key"];

/// Names that public DNS does not answer for.
const PRIVATE_SUFFIXES: &[&str] = &[".localhost", ".local", ".internal", ".svc"];

pub(crate) fn read(root: &Table) -> Result<Auth> {
    let table = root.table("auth", KEYS)?;
    let jwks_url = table.get("jwks_url", jwks_url)?.flatten();
    if table.field("issuer").is_none() || table.field("audience").is_none() {
        let why = "it needs `issuer` and `audience`, or any token of that provider would pass";
        table.forbid(&["jwks_url"], why)?;
    }
    Ok(Auth {
        jwt_secret: table.get("jwt_secret", Field::deployment_text)?.flatten().map(Secret::from),
        jwks_url,
        issuer: table.get("issuer", Field::deployment_text)?.flatten(),
        audience: table.get("audience", Field::deployment_text)?.flatten(),
        publish_key: table.get("publish_key", bearer_key)?.flatten(),
        admin_key: table.get("admin_key", bearer_key)?.flatten(),
    })
}

pub(crate) fn has_admin_key(root: &Table) -> Result<bool> {
    Ok(root.table("auth", KEYS)?.field("admin_key").is_some())
}

/// A key that no `Authorization` header could carry would lock everyone out, with no hint why.
pub(crate) fn bearer_key(field: &Field) -> Result<Option<Secret>> {
    match field.deployment_text()? {
        Some(key) if key.trim() != key || !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
            Err(field.error("it must be printable ASCII, with no space or newline at either end"))
        }
        key => Ok(key.map(Secret::from)),
    }
}

/// Whoever can tamper with the answer can sign tokens, so it may not cross the internet in clear.
fn jwks_url(field: &Field) -> Result<Option<String>> {
    let Some(text) = field.deployment_text()? else { return Ok(None) };
    let url = Url::parse(&text).map_err(|why| field.error(format_args!("bad URL: {why}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(field.error("it may not hold a user or password"));
    }
    match url.scheme() {
        "https" => Ok(Some(text)),
        "http" if url.host().is_some_and(is_private) => Ok(Some(text)),
        _ => Err(field.error("it must start with https://, unless its host is a private one")),
    }
}

fn is_private(host: Host<&str>) -> bool {
    match host {
        Host::Domain(name) => {
            !name.contains('.') || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        }
        Host::Ipv4(ip) => ip.is_loopback() || ip.is_private(),
        Host::Ipv6(ip) => ip.is_loopback() || ip.is_unique_local(),
    }
}

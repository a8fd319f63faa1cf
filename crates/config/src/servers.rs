//! Reads the tables that describe servers: Fanwire's own roles, and what they connect to.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::thread;
use std::time::Duration;

use crate::document::{Field, Result, Table};
use crate::schema::DEFAULT_PREFIX;
use crate::streams::kafka_name;
use crate::{Auth, Coordinator, Edge, Ingest, Kafka, Secret, Server};

/// Leaves room for the rest of a topic's name in Kafka's 249 bytes.
const MAX_PREFIX_BYTES: usize = 100;

pub(crate) fn kafka(field: &Field) -> Result<Kafka> {
    let table =
        field.table(&["brokers", "properties", "topic_prefix", "create_topics", "replication"])?;
    let mut properties = BTreeMap::new();
    if let Some(field) = table.field("properties") {
        collect_properties(field, "", &mut properties)?;
    }
    let topic_prefix = table.get("topic_prefix", |field| kafka_name(field, MAX_PREFIX_BYTES))?;
    Ok(Kafka {
        brokers: table.require("brokers", field)?.deployment_text()?.unwrap_or_default(),
        properties,
        topic_prefix: topic_prefix.unwrap_or_else(|| DEFAULT_PREFIX.into()),
        create_topics: table.get("create_topics", Field::flag)?.unwrap_or(true),
        replication: table.get("replication", |field| field.integer(1..=i16::MAX as u16))?,
    })
}

/// TOML reads an unquoted `sasl.username` as nested tables, so those are flattened again.
fn collect_properties(
    table: &Field,
    prefix: &str,
    properties: &mut BTreeMap<String, Secret>,
) -> Result<()> {
    for (name, field) in table.entries()? {
        let name = format!("{prefix}{name}");
        if field.is_table() {
            collect_properties(&field, &format!("{name}."), properties)?;
            continue;
        }
        let value = match field.literal() {
            Some(literal) => literal,
            None => field.deployment_text()?.unwrap_or_default(),
        };
        if properties.insert(name, value.into()).is_some() {
            return Err(field.error("it is given twice"));
        }
    }
    Ok(())
}

pub(crate) fn mongodb(field: &Field) -> Result<Server> {
    server(field, &["mongodb://", "mongodb+srv://"])
}

pub(crate) fn redis(field: &Field) -> Result<Server> {
    server(field, &["redis://", "rediss://", "redis+unix://"])
}

fn server(field: &Field, schemes: &[&str]) -> Result<Server> {
    Ok(Server { url: url(field.table(&["url"])?.require("url", field)?, schemes)? })
}

/// Checks only the scheme, since each driver has its own grammar for the rest.
pub(crate) fn url(field: &Field, schemes: &[&str]) -> Result<Secret> {
    match field.deployment_text()? {
        Some(url) if !schemes.iter().any(|scheme| url.starts_with(scheme)) => {
            Err(field.error(format_args!("it must start with {}", schemes.join(" or "))))
        }
        url => Ok(url.unwrap_or_default().into()),
    }
}

pub(crate) fn edge(root: &Table) -> Result<Edge> {
    let table = root.table(
        "edge",
        &[
            "listen",
            "shards",
            "heartbeat",
            "tail_size",
            "cache_size",
            "cache_ttl",
            "max_connections",
        ],
    )?;
    let shards = table.get("shards", |field| field.integer(1..=1024))?;
    let max_connections = table.get("max_connections", |field| field.integer(1..=100_000_000))?;
    Ok(Edge {
        listen: listen(&table, 8080)?,
        shards: shards.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get)),
        heartbeat: table.get("heartbeat", Field::duration)?.unwrap_or(Duration::from_secs(25)),
        tail_bytes: table.get("tail_size", Field::size_bytes)?.unwrap_or(64 << 20),
        cache_bytes: table.get("cache_size", Field::size_bytes)?.unwrap_or(256 << 20),
        cache_ttl: table.get("cache_ttl", Field::duration)?.unwrap_or(Duration::from_secs(30)),
        max_connections: max_connections.unwrap_or(1_000_000),
    })
}

pub(crate) fn ingest(root: &Table) -> Result<Ingest> {
    let table = root.table("ingest", &["listen", "archive"])?;
    let archive = table.get("archive", Field::flag)?.unwrap_or(true);
    Ok(Ingest { listen: listen(&table, 8081)?, archive })
}

pub(crate) fn coordinator(root: &Table) -> Result<Coordinator> {
    Ok(Coordinator { listen: listen(&root.table("coordinator", &["listen"])?, 8082)? })
}

fn listen(table: &Table, default_port: u16) -> Result<SocketAddr> {
    let address = table.get("listen", |field| {
        field.deployment_text()?.map(|text| text.parse()).transpose().map_err(|_| {
            field.error(format_args!(
                r#"expected an IP address and port, such as "127.0.0.1:{default_port}""#
            ))
        })
    })?;
    Ok(address.flatten().unwrap_or((Ipv4Addr::LOCALHOST, default_port).into()))
}

pub(crate) fn auth(root: &Table) -> Result<Auth> {
    let table = root.table("auth", &["jwt_secret", "publish_key", "admin_key"])?;
    Ok(Auth {
        jwt_secret: table.get("jwt_secret", Field::deployment_text)?.flatten().map(Secret::from),
        publish_key: table.get("publish_key", bearer_key)?.flatten(),
        admin_key: table.get("admin_key", bearer_key)?.flatten(),
    })
}

/// A key that no `Authorization` header could carry would lock everyone out, with no hint why.
fn bearer_key(field: &Field) -> Result<Option<Secret>> {
    match field.deployment_text()? {
        Some(key) if key.trim() != key || !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
            Err(field.error("it must be printable ASCII, with no space or newline at either end"))
        }
        key => Ok(key.map(Secret::from)),
    }
}

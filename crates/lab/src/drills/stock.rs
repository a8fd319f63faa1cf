//! A deployment whose archive has been filled through the publish API.

use std::time::Duration;

use anyhow::{Result, ensure};
use fanwire_model::Pattern;
use fanwire_store::{HistoryQuery, Store, Stream, StreamKind};
use fanwire_testkit::{Node, PATIENCE, Role, Server, Stack, eventually};

use super::numbering::Layout;
use super::{APP, stack_on};

const SOURCE: &str = "feed";
const LINES_A_REQUEST: u64 = 5_000;
/// The archiver is never left further behind than this, so that a wait for it has a fair deadline.
const MAX_UNARCHIVED: u64 = 200_000;
const HISTORY: Duration = Duration::from_secs(24 * 3600);

/// A deployment with topics and a database of its own, and no Redis.
pub fn stack_with_mongodb(kafka: &Server, mongodb: &Server) -> Stack {
    let stack = stack_on(kafka);
    Stack { mongodb: Some(mongodb_url(mongodb.address(), &stack)), ..stack }
}

pub fn mongodb_url(address: std::net::SocketAddr, stack: &Stack) -> String {
    format!("mongodb://{address}/{}?directConnection=true", stack.prefix)
}

/// The app has one partition, so that its history is in the order of the messages' numbers. Raw
/// messages expire at once, which spares the archive a second copy.
pub fn config(stack: &Stack, settings: &str) -> String {
    stack.config(&format!(
        r#"{settings}
        sources.{SOURCE} = {{ type = "http", history = "1ms" }}
        apps.{APP} = {{ source = "{SOURCE}", channel = ".ch", public = true, history = "{}s" }}"#,
        HISTORY.as_secs()
    ))
}

pub fn stream(stack: &Stack) -> Stream {
    let (name, topic) = (APP.into(), stack.app_topic(APP));
    Stream { kind: StreamKind::App, name, topic, history: HISTORY, ttl: None }
}

/// Starts `fanwire run`, and returns once it has archived this many messages.
pub async fn start(stack: &Stack, layout: Layout, messages: u64) -> Result<Node> {
    let node = Node::start(Role::All, &config(stack, r#"data_dir = "data""#)).await?;
    let archive = match &stack.mongodb {
        Some(url) => Store::mongodb(url, None).await?,
        None => Store::embedded(&node.dir().join("data/fanwire.db"))?,
    };
    let (stream, mut sent) = (stream(stack), 0);
    while sent < messages {
        let numbers = sent..messages.min(sent + LINES_A_REQUEST);
        sent = numbers.end;
        node.feed(SOURCE, &Vec::from_iter(numbers.map(|number| layout.payload(number)))).await?;
        until_archived(&archive, &stream, sent.saturating_sub(MAX_UNARCHIVED)).await?;
    }
    until_archived(&archive, &stream, messages).await?;
    Ok(node)
}

async fn until_archived(archive: &Store, stream: &Stream, messages: u64) -> Result<()> {
    let pattern: Pattern = "**".parse()?;
    let newest = HistoryQuery { pattern, limit: 1, before: None, from_ms: None, until_ms: None };
    eventually(PATIENCE, async || {
        let page = archive.history(stream, newest.clone()).await?;
        let archived = page.messages.first().map_or(0, |message| message.offset + 1);
        ensure!(archived >= messages, "{archived} of {messages} messages are archived");
        Ok(())
    })
    .await
}

//! Those who read through an upgrade. Each must get every message once, in its channel's order.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fanwire_testkit::{Client, Cursor, Frame, Message, Node, PATIENCE};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use super::Traffic;
use crate::drills::report::Anomaly;

pub const CHANNELS: u64 = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Prints each message's number. Its arguments are the client's module, the edge, the address and
/// a cursor.
const SCRIPT: &str = r#"
const [module, edge, address, cursor] = process.argv.slice(1);
const { Fanwire } = await import(module);
const options = { cursor: JSON.parse(cursor) };
const subscription = new Fanwire(edge).subscribe(address, options, ({ data }) => console.log(data.n));
subscription.on("gap", (gap) => console.log(JSON.stringify(gap)));
"#;

/// What one reader has had.
struct Tally {
    next: Vec<u64>,
    count: u64,
    last_heard: Instant,
}

impl Tally {
    fn new() -> Self {
        Self { next: (0..CHANNELS).collect(), count: 0, last_heard: Instant::now() }
    }

    fn take(&mut self, number: u64) -> Result<()> {
        let next = &mut self.next[(number % CHANNELS) as usize];
        ensure!(number == *next, Anomaly(format!("{number} came in place of {next}")));
        (*next, self.count, self.last_heard) = (number + CHANNELS, self.count + 1, Instant::now());
        Ok(())
    }

    fn has_all(&self, traffic: &Traffic) -> Result<bool> {
        let (count, sent) = (self.count, traffic.sent.get());
        ensure!(
            self.last_heard.elapsed() < PATIENCE,
            Anomaly(format!("only {count} of {sent} came"))
        );
        Ok(traffic.has_ended.get() && count == sent)
    }
}

fn number_of(message: &Message) -> Result<u64> {
    serde_json::from_str::<Value>(&message.text())?["n"].as_u64().context("a message has no number")
}

#[derive(Clone)]
pub struct Reader {
    address: String,
    cursor: Cursor,
}

impl Reader {
    /// With the cursor that the first of the `edges` gives now.
    pub async fn new(app: &str, edges: &[String]) -> Result<Self> {
        let (mut client, address) = (Client::connect(&edges[0], None).await?, format!("{app}:*"));
        let sub = client.subscribe(&address).await?;
        Ok(Self { address, cursor: client.cursor(sub).context("no cursor")?.clone() })
    }

    /// Moves to the next edge whenever its own closes. Gives how often it did.
    pub async fn read(
        mut self,
        edges: &[String],
        first_edge: usize,
        traffic: &Traffic,
    ) -> Result<u64> {
        let (mut tally, mut resumes) = (Tally::new(), 0);
        for edge in edges.iter().cycle().skip(first_edge) {
            let opened = async {
                let mut client = Client::connect(edge, None).await?;
                let sub =
                    client.subscribe_with(&self.address, json!({"cursor": self.cursor})).await?;
                anyhow::Ok((client, sub))
            };
            let Ok((mut client, sub)) = opened.await else {
                tally.has_all(traffic)?;
                sleep(POLL_INTERVAL).await;
                continue;
            };
            while !tally.has_all(traffic)? {
                match timeout(POLL_INTERVAL, client.recv()).await {
                    Ok(Ok(Frame::Message(message))) => tally.take(number_of(&message)?)?,
                    Ok(Ok(Frame::Control(frame))) if frame["op"] == "gap" => {
                        bail!(Anomaly(frame.to_string()))
                    }
                    Ok(Ok(Frame::Control(_))) | Err(_) => {}
                    Ok(Ok(Frame::Closed(_)) | Err(_)) => break,
                }
            }
            if tally.has_all(traffic)? {
                break;
            }
            (self.cursor, resumes) =
                (client.cursor(sub).context("no cursor")?.clone(), resumes + 1);
        }
        Ok(resumes)
    }
}

/// Reads with the JavaScript client of the release in `checkout`, which stays with one edge.
pub async fn released_client(
    checkout: &Path,
    edge: &str,
    from: &Reader,
    traffic: &Traffic,
) -> Result<()> {
    let mut node = Command::new("node")
        .args(["--experimental-websocket", "--input-type=module", "--eval", SCRIPT])
        .arg(checkout.join("clients/js/src/index.js"))
        .args([edge.replacen("ws", "http", 1).trim_end_matches("/ws"), &from.address])
        .arg(serde_json::to_string(&from.cursor)?)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("cannot run node")?;
    let (mut lines, mut tally) =
        (BufReader::new(node.stdout.take().context("no output")?).lines(), Tally::new());
    while !tally.has_all(traffic)? {
        if let Ok(line) = timeout(POLL_INTERVAL, lines.next_line()).await {
            let line = line?.context("the JavaScript client has ended")?;
            tally.take(
                line.parse().map_err(|_| Anomaly(format!("the JavaScript client got {line}")))?,
            )?;
        }
    }
    Ok(())
}

pub async fn check_archive(edge: &Node, app: &str, sent: u64) -> Result<()> {
    let (address, mut tally) = (format!("{app}:*"), Tally::new());
    let history = edge.history(&address, None).await?;
    for message in history.iter().rev() {
        tally.take(number_of(message)?).map_err(|error| {
            let (count, at) = (history.len(), message.placement);
            Anomaly(format!("the history of {app} has {count} of {sent}; at {at:?}, {error}"))
        })?;
    }
    ensure!(
        tally.count == sent,
        Anomaly(format!("the history of {app} has {} of {sent}", tally.count))
    );

    let mut client = edge.connect(None).await?;
    client.subscribe_with(&address, json!({"snapshot": true})).await?;
    let mut rows = client.until_live().await?.iter().map(number_of).collect::<Result<Vec<_>>>()?;
    rows.sort_unstable();
    ensure!(
        rows.iter().copied().eq(sent - CHANNELS..sent),
        Anomaly(format!("a snapshot of {app} is {rows:?}"))
    );
    Ok(())
}

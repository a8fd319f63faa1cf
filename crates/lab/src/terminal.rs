//! A recording of lines, written to a `tcp` source in arbitrary pieces.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{Client, Node, PATIENCE, Port, Role, Stack, Terminal};
use fastrand::Rng;
use futures_util::StreamExt;
use serde_json::Value;
use tokio::time::timeout;

const APP: &str = "[apps.lines]\nsource = 'terminals'\nchannel = '\"all\"'\npublic = true";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Lines of text that is not JSON, such as NMEA sentences
    file: PathBuf,
    /// Fail unless the file has this many lines
    #[arg(long)]
    lines: Option<usize>,
    /// Fixes where the pieces are cut
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub async fn run(options: Options) -> Result<()> {
    let path = options.file.display();
    let text = std::fs::read_to_string(&options.file).with_context(|| format!("reading {path}"))?;
    let lines: Vec<&str> = text.lines().filter(|line| !line.is_empty()).collect();
    let (_last, all_but_last) = lines.split_last().context("the file has no lines")?;
    ensure!(options.lines.is_none_or(|stated| stated == lines.len()), "it has {}", lines.len());

    let (port, mut rng) = (Port::reserve()?, Rng::with_seed(options.seed));
    let source = Terminal::source(port.address());
    let config = format!("[sources.terminals]\n{source}\npayload = 'text'\n{APP}");
    let node = Node::start(Role::All, &Stack::embedded().config(&config)).await?;
    let mut client = node.connect(None).await?;
    client.subscribe("lines:all").await?;
    let mut write = async |text: &str| {
        let mut terminal = Terminal::connect(port.address()).await?;
        terminal.send_in_pieces(text.as_bytes(), &mut rng).await?;
        terminal.hang_up().await
    };

    let unfinished = text.trim_end_matches(['\r', '\n']);
    write(&format!("{unfinished}\n")).await?;
    expect(&mut client, &lines).await?;
    println!("with its last line ended: {} exact text messages", lines.len());

    write(unfinished).await?;
    write("the next terminal\n").await?;
    expect(&mut client, &[all_but_last, &["the next terminal"]].concat()).await?;
    println!("with its last line unfinished: {}, and the half line is none", all_but_last.len());
    Ok(())
}

/// Reads the frames themselves, since a [`Client`] does not tell `text` from `data` or `b64`.
async fn expect(client: &mut Client, lines: &[&str]) -> Result<()> {
    let mut lines = lines.iter().peekable();
    while let Some(&line) = lines.peek() {
        let frame = timeout(PATIENCE, client.socket().next()).await?.context("the edge left")??;
        let frame: Value = serde_json::from_str(frame.to_text()?)?;
        if frame["op"].is_null() {
            ensure!(frame["text"] == *line, "got {frame} in place of {line}");
            lines.next();
        }
    }
    Ok(())
}

//! Files as people save them, by each way that a file comes in.

use std::fs;

use anyhow::Result;
use fanwire_testkit::{Node, Role, Stack};
use reqwest::Method;
use serde_json::{Value, json};

use crate::cli::check;

const APPS: &str = r#"
    sources.raw.type = "http"
    apps.stops = { source = "raw", channel = '["pysäkki", .stop]', public = true }
"#;
const LINES: [&str; 2] = [r#"{"stop":"Töölö","n":-0.00}"#, r#"{"stop":"東京"}"#];
const FILE: &str = "pysäkit-東京.jsonl";

async fn post(node: &Node, body: &str) -> Result<(u16, Value)> {
    let request = node.api(Method::POST, "/v1/sources/raw").body(body.to_owned());
    let response = request.header("content-type", "application/x-ndjson").send().await?;
    Ok((response.status().as_u16(), response.json().await?))
}

#[tokio::test]
async fn a_file_gives_the_clean_result_or_the_cause() -> Result<()> {
    let mut node = Node::new(Role::All, &Stack::embedded().config(APPS))?;
    let config = fs::read_to_string(node.config_path())?.trim().replace('\n', "\r\n");
    fs::write(node.config_path(), format!("\u{feff}{config}"))?;
    node.restart().await?;
    let mut client = node.connect(None).await?;
    client.subscribe("stops:pysäkki/*").await?;
    let mut expect_both_lines_twice = async || {
        let texts = client.messages(4).await?.into_iter().map(|message| message.text());
        assert_eq!(Vec::from_iter(texts), LINES.repeat(2));
        anyhow::Ok(())
    };
    let save = |text: &str| fs::write(node.dir().join(FILE), text);
    let (try_it, feed_it) = (format!("try raw {FILE}"), format!("feed raw {FILE}"));
    let [first, second] = LINES;

    let indented = format!("[\r\n  {first},\r\n  {second}\r\n]\r\n");
    for (text, cause) in [(indented, "over several lines"), (LINES.join("\r"), "CR alone")] {
        save(&text)?;
        check(&node, &try_it, 1, &[cause]).await?;
        check(&node, &feed_it, 1, &[cause]).await?;
        let (status, refusal) = post(&node, &text).await?;
        assert!(status == 400 && refusal.to_string().contains(cause), "{refusal}");
    }
    save(&format!("[{first},{second}]"))?;
    check(&node, &try_it, 1, &["is one array"]).await?;

    let from_notepad = format!("\u{feff}{first}\r\n\r\n \t\r\n{second}");
    save(&from_notepad)?;
    check(&node, &try_it, 0, &["2 outputs on 2 channels", "line 4: pysäkki/東京"]).await?;
    check(&node, &feed_it, 0, &["fed 2 messages"]).await?;
    assert_eq!(post(&node, &from_notepad).await?.1["accepted"], 2);
    expect_both_lines_twice().await?;

    let damaged = format!("{first}\n\n{{\"stop\":\n{second}\n");
    save(&damaged)?;
    check(&node, &try_it, 1, &["2 outputs", "line 3: error"]).await?;
    check(&node, &feed_it, 1, &["fed 2 messages", "line 3: the line is not JSON"]).await?;
    let (status, reply) = post(&node, &damaged).await?;
    assert_eq!(
        (status, &reply["accepted"], &reply["rejected"][0]["line"]),
        (200, &json!(2), &json!(3))
    );
    expect_both_lines_twice().await
}

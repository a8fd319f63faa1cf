//! `FANWIRE_LOG_FORMAT`.

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{Node, PATIENCE, Port, Process, Role, Stack, eventually};
use serde_json::Value;

/// `fanwire run` on the node's config, with these variables.
fn start(node: &Node, variables: &[&str]) -> Result<Process> {
    let (binary, config) = (Role::All.binary()?, node.config_path());
    let command = [&binary.to_string_lossy(), "run", "-c", &config.to_string_lossy()];
    let mut process = Process::new("fanwire", "env", [variables, &command].concat())?;
    process.spawn()?;
    Ok(process)
}

fn entries(process: &Process) -> Result<Vec<Value>> {
    let parse = |line: &str| {
        let entry: Value = serde_json::from_str(line).with_context(|| line.to_owned())?;
        let fields = ["timestamp", "level", "target", "message"];
        ensure!(fields.iter().all(|field| entry[field].is_string()), "{line}");
        Ok(entry)
    };
    process.log().lines().map(parse).collect()
}

async fn await_entry(process: &Process, is_wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    let find = async || entries(process)?.into_iter().find(&is_wanted).context("not logged");
    eventually(PATIENCE, find).await
}

#[tokio::test]
async fn every_line_is_json_from_the_start_to_the_stop() -> Result<()> {
    let nobody = Port::reserve()?;
    let url = format!("amqp://{}", nobody.address());
    let source = format!("sources.buses = {{ type = 'rabbitmq', url = '{url}', queue = 'q' }}");
    let no_kafka = Stack { kafka: Some(nobody.address().to_string()), ..Stack::embedded() };
    let nodes = [
        Node::new(Role::All, &Stack::embedded().config(&source))?,
        Node::new(Role::All, &no_kafka.config("edge.drain = '0s'"))?,
    ];
    let variables = ["FANWIRE_LOG_FORMAT=json", "RUST_LOG=debug"];
    let mut processes = [start(&nodes[0], &variables)?, start(&nodes[1], &variables)?];

    let listening = await_entry(&processes[0], |entry| entry["role"] == "edge").await?;
    assert_eq!(listening["address"], nodes[0].edge_address().to_string());
    let is_complaint =
        |entry: &Value| entry["span"]["source"] == "buses" && entry["level"] == "WARN";
    await_entry(&processes[0], is_complaint).await?;
    // librdkafka would print to stderr by itself.
    await_entry(&processes[1], |entry| entry["target"] == "kafka").await?;
    for process in &mut processes {
        assert!(process.stop().await?.success());
        assert!(entries(process)?.iter().any(|entry| entry["message"] == "stopping"));
    }
    Ok(())
}

#[tokio::test]
async fn a_fatal_error_is_json_too_whatever_the_level() -> Result<()> {
    let node = Node::new(Role::All, "metrics.port = 9090")?;
    let mut process = start(&node, &["FANWIRE_LOG_FORMAT=json", "RUST_LOG=off"])?;
    assert_eq!(process.exited().await?.code(), Some(1));
    let [entry] = &entries(&process)?[..] else { panic!("expected one line") };
    assert_eq!(entry["level"], "ERROR");
    assert!(entry["message"].to_string().contains("port"), "{entry}");

    let mut process = start(&node, &["FANWIRE_LOG_FORMAT=yaml"])?;
    assert_eq!(process.exited().await?.code(), Some(1));
    assert_eq!(process.log(), "error: FANWIRE_LOG_FORMAT must be `text` or `json`\n");
    Ok(())
}

//! `fanwire admin`.

use anyhow::{Result, ensure};
use fanwire_testkit::{PATIENCE, Role, eventually};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Fleet, outcome};

#[tokio::test]
async fn the_command_line_makes_each_call_and_fails_when_one_does() -> Result<()> {
    let mut fleet = Fleet::start().await?;
    users_are_handled(&fleet).await?;
    edges_are_handled(&fleet).await?;
    failures_are_explained(&mut fleet).await?;
    fleet.check_logs()
}

/// What it prints, or an error with its complaint. The address and key come from the config.
async fn admin(fleet: &Fleet, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(Role::All.binary()?);
    command.env_clear().current_dir(fleet.replica(0).dir()).arg("admin").args(arguments);
    let output = command.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Some line of what it prints holds all of `parts`.
async fn expect_line(fleet: &Fleet, arguments: &[&str], parts: &[&str]) -> Result<()> {
    let output = admin(fleet, arguments).await?;
    let is_it = |line: &str| parts.iter().all(|part| line.contains(part));
    ensure!(output.lines().any(is_it), "{arguments:?} gave no line with {parts:?}:\n{output}");
    Ok(())
}

async fn users_are_handled(fleet: &Fleet) -> Result<()> {
    let (user, room) = ("../ann?é 1", "chat:rooms/ops");
    let mut tab = fleet.join(1, user, room).await?;
    expect_line(fleet, &["find", user], &[&fleet.id_of(1).await?, room]).await?;
    eventually(PATIENCE, async || {
        fleet.ingest.publish("chat", "rooms/ops", "1").await?;
        tab.message().await?;
        expect_line(fleet, &["busiest"], &[room]).await
    })
    .await?;
    expect_line(fleet, &["send", user, r#"{"a": -1}"#], &["sent to 1 connection"]).await?;
    assert_eq!(tab.expect("notice").await?["data"], json!({"a": -1}));
    let reply = admin(fleet, &["disconnect", user, "--reconnect", "--json"]).await?;
    assert_eq!(serde_json::from_str::<Value>(&reply)?, outcome(1));
    assert_eq!(tab.close_code().await?, Some(4006));

    let mut tab = fleet.connect(0, user).await?;
    admin(fleet, &["ban", user, "--for", "12h", "--reason", "too loud"]).await?;
    assert_eq!(tab.close_code().await?, Some(4502));
    expect_line(fleet, &["bans"], &[user, "too loud"]).await?;
    let ban = &fleet.replica(0).admin_get("/v1/bans").await?["bans"][0];
    let minutes = (ban["until_ms"].as_i64().unwrap() - ban["at_ms"].as_i64().unwrap()) / 60_000;
    assert!((718..=720).contains(&minutes), "{ban}");
    admin(fleet, &["unban", user]).await?;

    let mut tab = eventually(PATIENCE, async || fleet.connect(0, user).await).await?;
    expect_line(fleet, &["revoke", user], &["revoked tokens issued before"]).await?;
    assert_eq!(tab.close_code().await?, Some(4005));
    Ok(())
}

async fn edges_are_handled(fleet: &Fleet) -> Result<()> {
    let (id, mut tab) = (fleet.id_of(0).await?, fleet.connect(0, "bob").await?);
    expect_line(fleet, &["nodes"], &[&id, "ready"]).await?;
    expect_line(fleet, &["drain", &id, "--window", "0s"], &["draining 1 connection"]).await?;
    assert_eq!(tab.close_code().await?, Some(4000));
    eventually(PATIENCE, async || expect_line(fleet, &["nodes"], &[&id, "draining"]).await).await?;
    expect_line(fleet, &["rebalance", "--window", "1s"], &["moving 0 connections"]).await?;
    admin(fleet, &["undrain", &id]).await?;
    fleet.connect(0, "bob").await.map(drop)
}

async fn failures_are_explained(fleet: &mut Fleet) -> Result<()> {
    let complaint = async |fleet: &Fleet, arguments: &[&str], part: &str| {
        let error = admin(fleet, arguments).await.unwrap_err().to_string();
        assert!(error.contains(part), "{arguments:?}: {error}");
    };
    complaint(fleet, &["nodes", "--key", "guess"], "the admin key is wrong").await;
    complaint(fleet, &["drain", "nowhere"], "no edge with the id `nowhere`").await;
    complaint(fleet, &["send", "bob", "hello"], "a notice is one JSON value").await;

    // A frozen edge is named while it is still linked, and is then dropped.
    let id = fleet.id_of(1).await?;
    fleet.edges[1].freeze()?;
    complaint(fleet, &["disconnect", "bob"], &format!("no answer in time from {id}")).await;
    eventually(PATIENCE, async || {
        ensure!(!admin(fleet, &["nodes"]).await?.contains(&id));
        Ok(())
    })
    .await?;
    fleet.edges[1].thaw()?;
    fleet.await_nodes().await?;

    fleet.coordinators.replicas[0].kill();
    complaint(fleet, &["nodes"], &fleet.replica(0).coordinator_address().to_string()).await;
    expect_line(fleet, &["nodes", "--url", &fleet.replica(1).coordinator_url("")], &[&id]).await
}

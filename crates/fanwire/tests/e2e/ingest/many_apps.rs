//! Apps that share a source, a sandbox and Kafka clients, and still do not hold each other up.

use std::fs;

use anyhow::{Result, ensure};
use fanwire_testkit::{Client, Node, PATIENCE, Role, Stack, eventually, unique};
use futures_util::future::try_join_all;

use super::{await_log, dead_letters, expect, kafka, kafka_alone, numbered, subscriber};

const SOURCE: &str = "[sources.raw]\ntype = 'http'\n";

fn app(name: &str, keys: &str) -> String {
    format!("[apps.{name}]\nsource = 'raw'\npublic = true\n{keys}\n")
}

/// Each takes the one message in `count` that has its number.
fn teams(count: usize) -> String {
    let team =
        |n| app(&format!("team{n}"), &format!("channel = '.ch'\nwhen = '.n % {count} == {n}'"));
    SOURCE.to_owned() + &String::from_iter((0..count).map(team))
}

async fn team_subscribers(edge: &Node, count: usize) -> Result<Vec<Client>> {
    try_join_all((0..count).map(|n| async move { subscriber(edge, &format!("team{n}:*")).await }))
        .await
}

async fn expect_each_its_own(clients: &mut [Client], messages: &[String]) -> Result<()> {
    let count = clients.len();
    for (n, client) in clients.iter_mut().enumerate() {
        expect(client, &Vec::from_iter(messages.iter().skip(n).step_by(count))).await?;
    }
    Ok(())
}

/// How often a formatter of a team has begun, or begun again.
fn team_starts(ingest: &Node) -> usize {
    ingest.log().lines().filter(|it| it.contains("formatting") && it.contains("team")).count()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sixty_apps_take_few_threads_and_one_sandbox() -> Result<()> {
    let config = Stack::shared().config(&teams(60));
    let (ingest, edge) =
        tokio::try_join!(Node::start(Role::Ingest, &config), Node::start(Role::Edge, &config))?;
    let mut clients = team_subscribers(&edge, 60).await?;
    ingest.feed("raw", &numbered(0..600)).await?;
    expect_each_its_own(&mut clients, &numbered(0..600)).await?;

    let cores = std::thread::available_parallelism()?.get();
    for node in [ingest, edge] {
        let threads = Vec::from_iter(fs::read_dir(format!("/proc/{}/task", node.pid().unwrap()))?);
        let children = |thread: &fs::DirEntry| fs::read_to_string(thread.path().join("children"));
        let children = String::from_iter(threads.iter().flatten().flat_map(children));
        assert!(threads.len() < 100 + 2 * cores, "{} has {} threads", node.name(), threads.len());
        assert!(children.split_whitespace().count() <= 2, "{} has {children}", node.name());
    }
    Ok(())
}

#[tokio::test]
async fn apps_that_loop_outgrow_memory_or_cannot_write_drop_out_and_catch_up_alone() -> Result<()> {
    let (stack, kafka, [refusing, missing]) =
        (kafka_alone(), kafka()?, ["refusing", "missing"].map(unique));
    // It refuses any record that is a moment old, which is the end of a producer.
    kafka.create_topic_with(&refusing, 1, &[("message.timestamp.before.max.ms", "0")]).await?;
    let on_7 = |code| format!("channel = 'if .n == 7 then {code} else .ch end'");
    let troubled = [
        app("endless", "channel = 'def spin: spin; spin'\nwhen = '.n >= 20'"),
        app("loops", &on_7("def spin: spin; spin")),
        app("grows", &on_7(r#""x" * 1000000000"#)),
        app("refused", &format!("channel = '.ch'\ntopic = '{refusing}'")),
        app("late", &format!("channel = '.ch'\ntopic = '{missing}'")),
    ];
    let config = stack.config(&(teams(2) + &troubled.concat()));
    let (ingest, edge) =
        tokio::try_join!(Node::start(Role::Ingest, &config), Node::start(Role::Edge, &config))?;
    let mut clients = team_subscribers(&edge, 2).await?;
    let mut once_troubled =
        [subscriber(&edge, "loops:*").await?, subscriber(&edge, "grows:*").await?];

    let mut messages = numbered(0..20);
    ingest.feed("raw", &messages).await?;
    expect_each_its_own(&mut clients, &messages).await?;
    messages.remove(7);
    for client in &mut once_troubled {
        expect(client, &messages).await?;
    }
    let mut reasons =
        Vec::from_iter(dead_letters(&stack, 2).await?.iter().map(|it| it.reason().to_owned()));
    reasons.sort();
    assert_eq!(
        reasons,
        ["jq needed more than 256 MiB of memory", "jq took more than 1s of CPU time"]
    );
    await_log(&ingest, "Invalid timestamp").await?;

    // `endless` needs far longer for these than anyone here waits.
    let starts = team_starts(&ingest);
    for batch in numbered(20..1020).chunks(100) {
        ingest.feed("raw", batch).await?;
        expect_each_its_own(&mut clients, batch).await?;
    }
    assert_eq!(team_starts(&ingest), starts);

    kafka.create_topic(&missing, 1).await?;
    eventually(PATIENCE, async || {
        ensure!(kafka.length(&missing).await? == 1020);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn adding_changing_and_removing_an_app_restarts_no_other() -> Result<()> {
    let stack = kafka_alone();
    let config = |extra: &str| stack.config(&(teams(2) + extra));
    let node = Node::start(Role::All, &config("")).await?;
    let mut clients = team_subscribers(&node, 2).await?;
    node.feed("raw", &numbered(0..5000)).await?;
    expect_each_its_own(&mut clients, &numbered(0..5000)).await?;

    node.configure(&config(&app("new", "channel = '.ch'\nbackfill = true")))?;
    for (batch, keys) in [(5000..5010, "channel = '\"changed\"'"), (5010..5020, "")] {
        node.feed("raw", &numbered(batch.clone())).await?;
        expect_each_its_own(&mut clients, &numbered(batch.clone())).await?;
        eventually(PATIENCE, async || {
            ensure!(kafka()?.length(&stack.app_topic("new")).await? == batch.end as u64);
            Ok(())
        })
        .await?;
        node.configure(&config(&if keys.is_empty() { String::new() } else { app("new", keys) }))?;
    }
    eventually(PATIENCE, async || {
        ensure!(subscriber(&node, "new:*").await.is_err());
        Ok(())
    })
    .await?;
    node.feed("raw", &numbered(5020..5030)).await?;
    expect_each_its_own(&mut clients, &numbered(5020..5030)).await?;
    assert_eq!(team_starts(&node), 2);
    Ok(())
}

#[tokio::test]
async fn apps_spread_over_replicas_but_only_to_one_that_has_them() -> Result<()> {
    let stack = kafka_alone();
    let rare = String::from_iter((0..8).map(|n| app(&format!("rare{n}"), "channel = '.ch'")));
    let (common, all) = (stack.config(&teams(24)), stack.config(&(teams(24) + &rare)));
    let coordinator = Node::start(Role::Coordinator, &all).await?;
    let peers = format!("coordinator.peers = ['{}']\n", coordinator.coordinator_address());
    let configs = [peers.clone() + &common, peers + &all];
    let mut ingests = try_join_all(configs.iter().map(|it| Node::start(Role::Ingest, it))).await?;
    eventually(PATIENCE, async || {
        let nodes = coordinator.admin_get("/v1/nodes").await?;
        let apps =
            |at: usize| nodes["nodes"][at]["status"]["lag"].as_object().map_or(0, |it| it.len());
        ensure!(apps(0) + apps(1) == 32 && apps(0) > 0 && apps(1) > 0, "{nodes}");
        Ok(())
    })
    .await?;

    let edge = Node::start(Role::Edge, &all).await?;
    let mut clients = team_subscribers(&edge, 24).await?;
    let mut last = subscriber(&edge, "rare7:*").await?;
    ingests[0].feed("raw", &numbered(0..48)).await?;
    expect_each_its_own(&mut clients, &numbered(0..48)).await?;
    expect(&mut last, &numbered(0..48)).await?;

    ingests[1].kill();
    ingests[0].feed("raw", &numbered(48..96)).await?;
    expect_each_its_own(&mut clients, &numbered(48..96)).await
}

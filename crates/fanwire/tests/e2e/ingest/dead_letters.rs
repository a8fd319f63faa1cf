//! A bad message or program hurts only itself.

use anyhow::Result;
use fanwire_testkit::{Node, Role};
use reqwest::Method;

use super::{PASS_THROUGH, dead_letters, expect, kafka_alone, numbered, subscriber};

#[tokio::test]
async fn each_kind_of_bad_message_is_kept_whole_with_its_reason() -> Result<()> {
    let stack = kafka_alone();
    let node = Node::start(Role::All, &stack.config(PASS_THROUGH)).await?;
    let mut client = subscriber(&node, "all:**").await?;
    let bad = [
        (format!("\"{}\"", "large".repeat(600_000)), 413, "too large"),
        ("{not json".to_owned(), 200, "JSON"),
        ("[".repeat(200_000) + &"]".repeat(200_000), 200, "deep"),
        (r#"{"n":1}"#.to_owned(), 200, "null"),
    ];
    let good = numbered(0..bad.len());
    for ((payload, status, _), good) in bad.iter().zip(&good) {
        let request = node.api(Method::POST, "/v1/sources/raw").body(payload.clone());
        assert_eq!(request.send().await?.status(), *status);
        node.feed("raw", &[good]).await?;
    }
    expect(&mut client, &good).await?;

    let letters = dead_letters(&stack, bad.len()).await?;
    for (letter, (payload, _, words)) in letters.iter().zip(&bad) {
        assert!(letter.reason().contains(words), "{}", letter.about);
        assert!(letter.payload == payload.as_bytes(), "{}", letter.about);
        assert_eq!(letter.about["source"], "raw");
    }
    assert_eq!((&letters[0].about["parts"], letters[0].about.get("app")), (&3.into(), None));
    assert_eq!(letters[1].about["app"], "all");
    assert_eq!(letters[1].about["journal"]["o"], 1);
    Ok(())
}

#[tokio::test]
async fn a_source_with_expressions_drops_twins_and_rejects_what_they_fail_on() -> Result<()> {
    let stack = kafka_alone();
    let source = "type = 'http'\nid = '.n'\npartition_by = '.ch'\npartitions = 3";
    let config = stack.config(&PASS_THROUGH.replace(r#"type = "http""#, source));
    let node = Node::start(Role::All, &config).await?;
    let mut client = subscriber(&node, "all:**").await?;

    node.feed("raw", &numbered(0..50)).await?;
    let refused = node.api(Method::POST, "/v1/sources/raw").body("{").send().await?;
    assert_eq!(refused.status(), 400);
    node.feed("raw", &numbered(0..100)).await?;
    super::expect_by_channel(&mut client, numbered(0..100)).await?;

    let journal = super::kafka()?.records(&stack.journal_topic("raw")).await?;
    assert!(journal.iter().any(|record| record.placement.partition > 0));
    assert_eq!(dead_letters(&stack, 1).await?[0].payload, b"{");
    Ok(())
}

#[tokio::test]
async fn runaway_programs_hold_up_no_other_app_and_survive_a_restart() -> Result<()> {
    let runaways = r#"
        [apps.loops]
        source = "raw"
        channel = ".ch"
        format = 'if .n == 1 then last(repeat(0)) else . end'
        public = true

        [apps.eats]
        source = "raw"
        channel = ".ch"
        format = 'if .n == 1 then "x" * 2000000000 else . end'
        public = true
    "#;
    let stack = kafka_alone();
    let config = stack.config(&format!("{PASS_THROUGH}{runaways}"));
    let mut ingest = Node::start(Role::Ingest, &config).await?;
    let edge = Node::start(Role::Edge, &config).await?;
    let mut healthy = subscriber(&edge, "all:**").await?;
    let mut runaways = [subscriber(&edge, "loops:**").await?, subscriber(&edge, "eats:**").await?];
    let messages = numbered(0..4);

    ingest.feed("raw", &messages[..3]).await?;
    expect(&mut healthy, &messages[..3]).await?;
    ingest.restart().await?;
    ingest.feed("raw", &messages[3..]).await?;
    expect(&mut healthy, &messages[3..]).await?;
    for client in &mut runaways {
        expect(client, &[&messages[0], &messages[2], &messages[3]]).await?;
    }

    for letter in dead_letters(&stack, 2).await? {
        let words = if letter.about["app"] == "eats" { "memory" } else { "CPU" };
        assert!(letter.reason().contains(words), "{}", letter.about);
        assert_eq!(letter.payload, messages[1].as_bytes());
    }
    assert!(ingest.stop().await?.success());
    Ok(())
}

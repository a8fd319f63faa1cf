//! Finding, telling, disconnecting, banning and revoking a user who is on both edges.

use std::time::Instant;

use anyhow::{Result, ensure};
use fanwire_testkit::{Client, Node, PATIENCE, Role, eventually};
use serde_json::json;

use super::{Fleet, expect_quiet, list, outcome, unix_ms};

const ROOM: &str = "chat:rooms/ops";

#[tokio::test]
async fn a_user_is_found_told_and_shut_out_on_every_edge() -> Result<()> {
    let mut fleet = Fleet::start().await?;
    let mut bystander = fleet.join(0, "bystander", ROOM).await?;
    tabs_are_found_and_get_notices(&fleet).await?;
    tabs_are_disconnected(&fleet).await?;
    old_tokens_are_revoked(&fleet).await?;
    bans_are_listed_lifted_and_run_out(&fleet).await?;
    expect_quiet(&mut bystander).await?;

    fleet.replica(0).admin_post("/v1/revoke", json!({"everyone": true})).await?;
    assert_eq!(bystander.close_code().await?, Some(4005));

    sanctions_hold_with_no_coordinator(&mut fleet).await?;
    fleet.check_logs()
}

/// Two on the first edge and one on the second.
async fn open_tabs(fleet: &Fleet, user: &str) -> Result<[Client; 3]> {
    let tab = |edge| fleet.join(edge, user, ROOM);
    Ok(tokio::try_join!(tab(0), tab(0), tab(1))?.into())
}

async fn expect_closed(tabs: impl IntoIterator<Item = Client>, code: u16) -> Result<()> {
    for mut tab in tabs {
        assert_eq!(tab.close_code().await?, Some(code));
    }
    Ok(())
}

/// The code with which an edge turns a token away. An error if it is welcomed.
async fn refusal(edge: &Node, token: &str) -> Result<Option<u16>> {
    let mut client = Client::open(&edge.ws_url()).await?;
    client.send(json!({"op": "hello", "token": token})).await?;
    client.expect("error").await?;
    client.close_code().await
}

async fn tabs_are_found_and_get_notices(fleet: &Fleet) -> Result<()> {
    let mut tabs = open_tabs(fleet, "ann/é 1").await?;
    let path = "/v1/users/ann%2F%C3%A9%201";
    let found = fleet.replica(1).admin_get(&format!("{path}/connections")).await?;
    assert_eq!(found["outcome"], outcome(3));
    for (edge, count) in [(0, 2), (1, 1)] {
        let id = fleet.id_of(edge).await?;
        let listed = list(&found["edges"]).into_iter().find(|it| it["node"] == id).unwrap();
        assert_eq!(listed["count"], count);
        assert_eq!(list(&listed["connections"]).len(), count);
        assert_eq!(listed["connections"][0]["subscriptions"], json!([ROOM]));
    }
    let nobody = fleet.replica(0).admin_get("/v1/users/ann/connections").await?;
    assert_eq!(nobody, json!({"outcome": outcome(0), "edges": []}));

    let notice = json!({"text": "\"}\n", "n": [1, null]});
    assert_eq!(fleet.replica(0).admin_post(&format!("{path}/send"), &notice).await?, outcome(3));
    for tab in &mut tabs {
        assert_eq!(tab.expect("notice").await?["data"], notice);
        expect_quiet(tab).await?;
    }
    Ok(())
}

async fn tabs_are_disconnected(fleet: &Fleet) -> Result<()> {
    for (replica, body, code) in [(0, "", 4501), (1, r#"{"reconnect": true}"#, 4006)] {
        let tabs = open_tabs(fleet, "bob").await?;
        let asked = Instant::now();
        let reply = fleet.replica(replica).admin_post("/v1/users/bob/disconnect", body).await?;
        expect_closed(tabs, code).await?;
        println!("a user was disconnected from both edges in {:.1?}", asked.elapsed());
        assert_eq!(reply, outcome(3));
    }
    Ok(())
}

async fn old_tokens_are_revoked(fleet: &Fleet) -> Result<()> {
    let cut_off = unix_ms() / 1000 - 100;
    let [old, new] =
        [cut_off - 1, cut_off].map(|iat| fleet.token(json!({"sub": "cy", "iat": iat})));
    let (old, new) = (old?, new?);
    let revoked = [fleet.edges[0].connect(Some(&old)).await?, fleet.connect(1, "cy").await?];
    let mut spared = fleet.edges[1].connect(Some(&new)).await?;

    let request = json!({"issued_before_ms": cut_off * 1000});
    assert_eq!(fleet.replica(0).admin_post("/v1/users/cy/revoke", &request).await?, request);
    expect_closed(revoked, 4005).await?;
    for edge in &fleet.edges {
        assert_eq!(refusal(edge, &old).await?, Some(4005));
        edge.connect(Some(&new)).await?;
    }
    expect_quiet(&mut spared).await
}

async fn bans_are_listed_lifted_and_run_out(fleet: &Fleet) -> Result<()> {
    let tabs = open_tabs(fleet, "dee").await?;
    let asked = Instant::now();
    fleet.replica(0).admin_post("/v1/users/dee/ban", json!({"reason": "spam"})).await?;
    expect_closed(tabs, 4502).await?;
    println!("a ban closed a user's tabs on both edges in {:.1?}", asked.elapsed());
    let token = fleet.token(json!({"sub": "dee"}))?;
    for edge in &fleet.edges {
        assert_eq!(refusal(edge, &token).await?, Some(4502));
        let events = edge.http().get(edge.edge_url(&format!("/sse?to={ROOM}&token={token}")));
        assert_eq!(events.send().await?.status(), 403);
    }

    let (tab, until_ms) = (fleet.connect(1, "eve").await?, unix_ms() + 3_600_000);
    fleet.replica(1).admin_post("/v1/users/eve/ban", json!({"until_ms": until_ms})).await?;
    expect_closed([tab], 4502).await?;
    let first = fleet.replica(1).admin_get("/v1/bans?limit=1").await?;
    assert_eq!([&first["bans"][0]["user"], &first["bans"][0]["reason"]], ["dee", "spam"]);
    assert_eq!((list(&first["bans"]).len(), &first["after"]), (1, &json!("dee")));
    let last = fleet.replica(1).admin_get("/v1/bans?limit=1&after=dee").await?;
    assert_eq!((&last["bans"][0]["until_ms"], &last["after"]), (&json!(until_ms), &json!(null)));

    fleet.replica(1).admin_post("/v1/users/dee/unban", "").await?;
    // A new ban replaces the old one, and this one soon runs out.
    eventually(PATIENCE, async || {
        let soon = json!({"until_ms": unix_ms() + 500});
        fleet.replica(0).admin_post("/v1/users/eve/ban", soon).await
    })
    .await?;
    eventually(PATIENCE, async || {
        for index in [0, 1] {
            fleet.connect(index, "dee").await?;
            fleet.connect(index, "eve").await?;
            ensure!(fleet.replica(index).admin_get("/v1/bans").await?["bans"] == json!([]));
        }
        Ok(())
    })
    .await
}

/// Comes after everyone's old tokens were revoked.
async fn sanctions_hold_with_no_coordinator(fleet: &mut Fleet) -> Result<()> {
    fleet.replica(0).admin_post("/v1/users/fay/ban", "").await?;
    fleet.coordinators.replicas.iter_mut().for_each(|replica| replica.kill());
    fleet.check_logs()?;

    fleet.edges[1] = Node::start(Role::Edge, &fleet.coordinators.config).await?;
    let now = unix_ms() / 1000 + 1;
    let (edge, token) =
        (&fleet.edges[1], |user, iat| fleet.token(json!({"sub": user, "iat": iat})));
    assert_eq!(refusal(edge, &token("fay", now)?).await?, Some(4502));
    assert_eq!(refusal(edge, &token("gus", now - 3600)?).await?, Some(4005));
    edge.connect(Some(&token("gus", now)?)).await.map(drop)
}

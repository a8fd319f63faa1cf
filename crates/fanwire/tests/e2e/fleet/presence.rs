//! Who is in a room, across edges, and through the loss of coordinators and of an edge.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use fanwire_testkit::{Client, Frame, PATIENCE, SubId, eventually};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{Fleet, expect_quiet};

const ROOM: &str = "chat:rooms/ops";

#[tokio::test]
async fn presence_is_by_user_in_pages_and_outlasts_a_killed_edge() -> Result<()> {
    let mut fleet = Fleet::start().await?;
    tabs_count_once(&fleet).await?;
    members_come_in_pages(&fleet).await?;
    a_killed_edges_users_leave(&mut fleet).await?;
    fleet.check_logs()
}

#[tokio::test]
async fn with_no_coordinator_messages_flow_and_then_presence_is_put_right() -> Result<()> {
    let mut fleet = Fleet::start().await?;
    let mut ann = Watcher::open(&fleet, 0, "ann", ROOM).await?;
    let mut bob = Watcher::open(&fleet, 1, "bob", ROOM).await?;
    let cy = fleet.join(1, "cy", ROOM).await?;
    ann.until(&["ann", "bob", "cy"]).await?;
    bob.until(&["ann", "bob", "cy"]).await?;

    // One replica may have said all that. Commands share its streams, and so flush the other's.
    for replica in [0, 0, 1, 1] {
        fleet.replica(replica).admin_get("/v1/users/ann/connections").await?;
    }
    fleet.coordinators.replicas.iter_mut().for_each(|replica| replica.kill());
    eventually(PATIENCE, async || {
        let has_noticed = |log: String| {
            let since_link = log.rsplit("linked to a coordinator").next();
            since_link.is_some_and(|log| log.contains("no coordinator is reachable"))
        };
        ensure!(fleet.edges.iter().all(|edge| has_noticed(edge.log())));
        Ok(())
    })
    .await?;
    messages_flow(&fleet).await?;

    // Each edge goes on knowing its own users, and keeps what it last heard of the others.
    drop(cy);
    let _dee = fleet.join(1, "dee", ROOM).await?;
    bob.until(&["ann", "bob", "dee"]).await?;
    expect_quiet(&mut ann.client).await?;

    let restarted = Instant::now();
    fleet.coordinators.restart().await?;
    fleet.await_nodes().await?;
    println!("nodes were right {:.1?} after the coordinators started", restarted.elapsed());
    ann.until(&["ann", "bob", "dee"]).await?;
    println!("presence was right {:.1?} after the coordinators started", restarted.elapsed());

    // One replica is enough, and Bob has not seen Ann flicker through any of this.
    fleet.coordinators.replicas[0].kill();
    let _eve = fleet.join(0, "eve", ROOM).await?;
    bob.until(&["ann", "bob", "dee", "eve"]).await?;
    fleet.check_logs()
}

async fn messages_flow(fleet: &Fleet) -> Result<()> {
    let to = "chat:rooms/talk";
    let mut readers = [fleet.join(0, "reader", to).await?, fleet.join(1, "reader", to).await?];
    let mut writer = fleet.connect(0, "writer").await?;
    assert_eq!(writer.request(json!({"op": "publish", "to": to, "data": 1})).await?["op"], "ok");
    fleet.ingest.publish("chat", "rooms/talk", "2").await?;
    for reader in &mut readers {
        let messages = reader.messages(2).await?.into_iter().map(|it| (it.text(), it.user));
        assert_eq!(
            Vec::from_iter(messages),
            [("1".into(), Some("writer".into())), ("2".into(), None)]
        );
    }
    Ok(())
}

async fn tabs_count_once(fleet: &Fleet) -> Result<()> {
    let mut watcher = Watcher::open(fleet, 1, "watcher", ROOM).await?;
    let _pattern = fleet.join(0, "lurker", "chat:rooms/*").await?;
    let mut tabs = Vec::new();
    for edge in [0, 1, 0] {
        let mut tab = fleet.connect(edge, "ann").await?;
        tabs.push((tab.subscribe(ROOM).await?, tab));
        watcher.until(&["ann", "watcher"]).await?;
    }
    for (sub, tab) in &mut tabs[..2] {
        assert_eq!(tab.request(json!({"op": "unsubscribe", "sub": sub})).await?["op"], "ok");
    }
    // Had Ann been said to leave, that would have come before this.
    let _bob = fleet.join(0, "bob", ROOM).await?;
    watcher.until(&["ann", "bob", "watcher"]).await?;
    drop(tabs);
    watcher.until(&["bob", "watcher"]).await
}

async fn members_come_in_pages(fleet: &Fleet) -> Result<()> {
    let hall = "chat:rooms/hall";
    let users = Vec::from_iter((0..130).map(|number| format!("user-{number:03}")));
    let joining = users.iter().enumerate().map(|(at, user)| fleet.join(at % 2, user, hall));
    let _crowd = try_join_all(joining).await?;
    let mut first = Watcher::open(fleet, 0, &users[0], hall).await?;
    first.until(&Vec::from_iter(users.iter().map(String::as_str))).await?;

    let mut client = fleet.connect(0, &users[1]).await?;
    let sub = client.subscribe_with(hall, json!({"presence": true})).await?;
    let page = client.expect("members").await?;
    let contents = |page: &Value| json!([page["count"], page["users"], page["after"]]);
    assert_eq!(contents(&page), json!([130, users[..100], users[99]]));
    let next = json!({"op": "members", "sub": sub, "after": users[99], "limit": 20});
    assert_eq!(contents(&client.request(next).await?), json!([130, users[100..120], users[119]]));
    let last = json!({"op": "members", "sub": sub, "after": users[119]});
    assert_eq!(contents(&client.request(last).await?), json!([130, users[120..], null]));
    Ok(())
}

async fn a_killed_edges_users_leave(fleet: &mut Fleet) -> Result<()> {
    let room = "chat:rooms/deck";
    let mut watcher = Watcher::open(fleet, 0, "watcher", room).await?;
    let tab = |edge, user| fleet.join(edge, user, room);
    let _tabs = [tab(0, "both").await?, tab(1, "both").await?, tab(1, "lost").await?];
    watcher.until(&["both", "lost", "watcher"]).await?;

    let killed = Instant::now();
    fleet.edges[1].kill();
    watcher.until(&["both", "watcher"]).await?;
    println!("a killed edge's users left in {:.1?}", killed.elapsed());
    fleet.await_nodes().await
}

/// Keeps a room's members as a client should.
struct Watcher {
    client: Client,
    sub: SubId,
    users: BTreeSet<String>,
}

impl Watcher {
    /// The members on its own edge must fit one page.
    async fn open(fleet: &Fleet, edge: usize, user: &str, room: &str) -> Result<Self> {
        let mut client = fleet.connect(edge, user).await?;
        let sub = client.subscribe_with(room, json!({"presence": true})).await?;
        let users = serde_json::from_value(client.expect("members").await?["users"].take())?;
        Ok(Self { client, sub, users })
    }

    /// Each join and leave must be news, carry the right count, and be a step towards `expected`.
    async fn until(&mut self, expected: &[&str]) -> Result<()> {
        while !self.users.iter().eq(expected) {
            let waiting = || format!("knows {:?} in place of {expected:?}", self.users);
            let Frame::Control(change) = self.client.next().await.with_context(waiting)? else {
                bail!("{}, and got something else", waiting());
            };
            let user = change["user"].as_str().unwrap_or_default();
            let is_right = match change["op"].as_str() {
                Some("join") => expected.contains(&user) && self.users.insert(user.into()),
                Some("leave") => !expected.contains(&user) && self.users.remove(user),
                _ => false,
            };
            ensure!(is_right, "{change} on the way to {expected:?}");
            ensure!(change["sub"] == self.sub && change["count"] == self.users.len(), "{change}");
        }
        Ok(())
    }
}

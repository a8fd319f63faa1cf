//! Snapshots, `last`, history and filters, as a client meets them, on both kinds of store.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use fanwire_testkit::{
    Kafka, Message, Node, PATIENCE, Port, Role, Stack, eventually, shared, token,
};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

const APPS: &str = r#"
    apps.news = { public = true, partitions = 2 }
    apps.brief = { public = true, ttl = "2s" }
    apps.mail.subscribe = ["{sub}"]
"#;

fn shown(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| format!("{}={}", message.channel, message.text())).collect()
}

/// The rows that a subscription opens with.
async fn opening(node: &Node, to: &str, options: Value) -> Result<Vec<String>> {
    let mut client = node.connect(None).await?;
    client.subscribe_with(to, options).await?;
    Ok(shown(&client.until_live().await?))
}

async fn get(node: &Node, query: &str, token: Option<&str>) -> Result<(u16, Value)> {
    let mut request = node.http().get(node.edge_url(&format!("/v1/history?{query}")));
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let response = request.send().await?;
    Ok((response.status().as_u16(), response.json().await?))
}

async fn state_then_changes(node: &Node) -> Result<()> {
    for (channel, payload) in
        [("v/1", "1"), ("v/2", "2"), ("v/1", r#"{"z":-0.00,"a":1}"#), ("w", "4")]
    {
        node.publish("news", channel, payload).await?;
    }
    node.delete("news", "v/2").await?;

    let mut client = node.connect(None).await?;
    let sub = client.subscribe_with("news:v/*", json!({"snapshot": true})).await?;
    assert_eq!(client.cursor(sub), None);
    let rows = client.until_live().await?;
    assert_eq!(shown(&rows), [r#"v/1={"z":-0.00,"a":1}"#]);
    assert_eq!(rows[0].placement, None);
    node.delete("news", "v/1").await?;
    assert_eq!(shown(&client.messages(1).await?), ["v/1=(deleted)"]);

    assert!(opening(node, "news:v/1", json!({"snapshot": true})).await?.is_empty());
    let last_two = [r#"v/1={"z":-0.00,"a":1}"#, "v/1=(deleted)"];
    assert_eq!(opening(node, "news:v/1", json!({"last": 2})).await?, last_two);
    assert_eq!(shown(&node.history("news:v/1", None).await?), [last_two[1], last_two[0], "v/1=1"]);

    node.publish("brief", "a", "1").await?;
    eventually(PATIENCE, async || {
        ensure!(opening(node, "brief:**", json!({"snapshot": true})).await?.is_empty());
        Ok(())
    })
    .await?;
    assert_eq!(shown(&node.history("brief:a", None).await?), ["a=1"]);
    Ok(())
}

async fn history_under_grants(node: &Node) -> Result<()> {
    let ann = token(json!({"sub": "ann"}))?;
    let mut client = node.connect(Some(&ann)).await?;
    let sub = client.subscribe("mail:ann").await?;
    let cursor = json!(client.cursor(sub));
    node.publish("mail", "ann", "0").await?;
    let old_ms = client.message().await?.timestamp_ms;
    eventually(PATIENCE, async || {
        ensure!(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64 > old_ms + 2);
        Ok(())
    })
    .await?;
    for n in 1..4 {
        node.publish("mail", "ann", n.to_string()).await?;
    }

    let data = |page: &Value| {
        json!(page["messages"].as_array().unwrap().iter().map(|it| &it["data"]).collect::<Vec<_>>())
    };
    let (_, newest) = get(node, "to=mail:ann&limit=3&before=", Some(&ann)).await?;
    let before = newest["before"].as_str().unwrap();
    let (_, oldest) =
        get(node, &format!("to=mail:ann&limit=3&before={before}"), Some(&ann)).await?;
    assert_eq!(
        (data(&newest), data(&oldest), oldest.get("before")),
        (json!([3, 2, 1]), json!([0]), None)
    );
    let (_, range) =
        get(node, &format!("to=mail:ann&from={old_ms}&until={}", old_ms + 1), Some(&ann)).await?;
    assert_eq!(data(&range), json!([0]));

    assert_eq!(get(node, "to=mail:ann", None).await?.0, 401);
    assert_eq!(get(node, "to=mail:*", Some(&ann)).await?.0, 403);
    for bad in ["limit=1", "to=mail:ann&limit=x", "to=mail:ann&limit=1001", "to=mail:ann&before=x"]
    {
        assert_eq!(get(node, bad, Some(&ann)).await?.0, 400, "{bad}");
    }

    let newcomer = token(json!({"sub": "ann", "since": (old_ms + 2) as f64 / 1000.0}))?;
    assert_eq!(data(&get(node, "to=mail:ann&from=0", Some(&newcomer)).await?.1), json!([3, 2, 1]));
    for options in [json!({"last": 10}), json!({"cursor": cursor})] {
        let mut client = node.connect(Some(&newcomer)).await?;
        client.subscribe_with("mail:ann", options).await?;
        assert_eq!(shown(&client.messages(3).await?), ["ann=1", "ann=2", "ann=3"]);
    }
    Ok(())
}

async fn filters(node: &Node) -> Result<()> {
    let filter =
        json!({"or": [{"field": "at.x", "gte": 2, "lt": 4}, {"field": "at.x", "in": [7]}]});
    let mut live = node.connect(None).await?;
    let sub = live.subscribe_with("news:map", json!({"filter": filter})).await?;
    let cursor = json!(live.cursor(sub));
    for x in 0..8 {
        node.publish("news", "map", json!({"at": {"x": x}}).to_string()).await?;
    }
    let expected = [2, 3, 7].map(|x| format!(r#"map={{"at":{{"x":{x}}}}}"#));
    assert_eq!(shown(&live.messages(3).await?), expected);

    let mut resumed = node.connect(None).await?;
    resumed.subscribe_with("news:map", json!({"filter": filter, "cursor": cursor})).await?;
    assert_eq!(shown(&resumed.messages(3).await?), expected);
    let elsewhere = json!({"snapshot": true, "filter": {"field": "at.x", "eq": 1}});
    assert!(opening(node, "news:map", elsewhere).await?.is_empty());
    Ok(())
}

async fn everything(stack: Stack) -> Result<()> {
    let node = Node::start(Role::All, &stack.config(APPS)).await?;
    state_then_changes(&node).await?;
    history_under_grants(&node).await?;
    filters(&node).await
}

#[tokio::test]
async fn on_the_embedded_store() -> Result<()> {
    everything(Stack::embedded()).await
}

#[tokio::test]
async fn on_kafka_mongodb_and_redis() -> Result<()> {
    everything(Stack::shared()).await
}

#[tokio::test]
async fn with_redis_down() -> Result<()> {
    let nobody = Port::reserve()?;
    everything(Stack { redis: Some(format!("redis://{}", nobody.address())), ..Stack::shared() })
        .await
}

#[tokio::test]
async fn without_mongodb_the_error_says_whether_to_retry() -> Result<()> {
    let nobody = Port::reserve()?;
    for mongodb in [None, Some(format!("mongodb://{}/fanwire", nobody.address()))] {
        let retry = json!(mongodb.is_some().then_some(true));
        let config = Stack { mongodb, redis: None, ..Stack::shared() }.config(APPS);
        let edge = Node::start(Role::Edge, &config).await?;
        let mut client = edge.connect(None).await?;
        let reply =
            client.request(json!({"op": "subscribe", "to": "news:a", "snapshot": true})).await?;
        let (status, page) = get(&edge, "to=news:a", None).await?;
        assert_eq!(status, 503);
        for refusal in [reply, page] {
            assert_eq!((&refusal["code"], &refusal["retry"]), (&json!("unavailable"), &retry));
        }
        client.subscribe("news:a").await?;
    }
    Ok(())
}

#[tokio::test]
async fn latest_with_an_expired_cursor_starts_again_from_a_snapshot() -> Result<()> {
    let stack = Stack::shared();
    let mut node = Node::start(Role::All, &stack.config("apps.news.public = true")).await?;
    let cursor = node
        .connect(None)
        .await?
        .request(json!({"op": "subscribe", "to": "news:**"}))
        .await?["cursor"]
        .take();
    node.publish("news", "a", "1").await?;
    node.publish("news", "a", "2").await?;
    let last = node.publish("news", "b", "3").await?;
    // Only once they are archived can they be spared from the log.
    let checkpoints = mongodb::Client::with_uri_str(shared::mongodb(&stack.prefix)).await?;
    let checkpoints =
        checkpoints.database(&stack.prefix).collection::<mongodb::bson::Document>("checkpoints");
    eventually(PATIENCE, async || {
        ensure!(checkpoints.count_documents(mongodb::bson::doc! {"next": 3}).await? == 1);
        Ok(())
    })
    .await?;
    Kafka::connect(&shared::kafka())?.trim(&stack.app_topic("news"), last).await?;
    node.restart().await?;

    let mut client = node.connect(None).await?;
    client.subscribe_with("news:**", json!({"mode": "latest", "cursor": cursor})).await?;
    assert_eq!(client.expect("gap").await?["reason"], "snapshot");
    assert_eq!(shown(&client.until_live().await?), ["a=2", "b=3"]);
    Ok(())
}

#[tokio::test]
async fn a_stalled_snapshot_is_given_up_when_it_crowds_out_others() -> Result<()> {
    let settings = "edge.heartbeat = \"1s\"\nedge.cache_size = \"4MiB\"\napps.news.public = true";
    let node = Node::start(Role::All, &Stack::embedded().config(settings)).await?;
    for channel in ["a", "b", "c"] {
        node.publish("news", channel, "x".repeat(750_000)).await?;
    }
    let mut stalled = node.connect(None).await?;
    stalled.subscribe_with("news:**", json!({"snapshot": true, "credit": 0})).await?;
    assert_eq!(stalled.expect("unsubscribed").await?["retry"], true);
    assert_eq!(opening(&node, "news:*", json!({"snapshot": true})).await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn pages_that_nobody_reads_are_bounded_and_give_their_room_back() -> Result<()> {
    let config = Stack::embedded().config(&format!("edge.cache_size = '32MiB'\n{APPS}"));
    let node = Node::start(Role::All, &config).await?;
    for _ in 0..4 {
        node.publish("news", "large", "1".repeat(1_000_000)).await?;
    }
    let status = async || {
        anyhow::Ok(node.http().get(node.edge_url("/v1/history?to=news:large")).send().await?)
    };
    let mut unread = Vec::new();
    loop {
        // Left to grow, this side's buffer could take a whole page.
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(64 << 10)?;
        let (mut socket, mut status) = (socket.connect(node.edge_address()).await?, [0; 12]);
        socket.write_all(b"GET /v1/history?to=news:large HTTP/1.1\r\nhost: edge\r\n\r\n").await?;
        socket.read_exact(&mut status).await?;
        if &status == b"HTTP/1.1 503" {
            break;
        }
        assert_eq!(&status, b"HTTP/1.1 200");
        ensure!(unread.len() < 50, "200 MB of replies are held");
        unread.push(socket);
    }
    drop(unread);
    eventually(PATIENCE, async || Ok(status().await?.error_for_status().map(drop)?)).await?;
    assert_eq!(opening(&node, "news:large", json!({"last": 0})).await?, [""; 0]);
    Ok(())
}

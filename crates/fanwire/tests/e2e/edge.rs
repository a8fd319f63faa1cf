//! The WebSocket protocol: grants, bad input, heartbeats and client publishing.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use fanwire_testkit::{Client, Frame, Node, PATIENCE, Role, Stack, eventually, token};
use futures_util::SinkExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message as WsMessage;

const APPS: &str = r#"
    [apps.news]
    public = true

    [apps.chat]
    subscribe = ["users/{sub}/**", "teams/{groups}"]
    publish = ["teams/{groups}"]
    publish_rate = 1000000

    [apps.slow]
    publish = ["**"]
    publish_rate = 2

    [apps.closed]
"#;

async fn node(settings: &str) -> Result<Node> {
    Node::start(Role::All, &Stack::embedded().config(&format!("{settings}\n{APPS}"))).await
}

async fn member(node: &Node, user: &str) -> Result<Client> {
    node.connect(Some(&token(json!({"sub": user, "groups": ["ops"]}))?)).await
}

/// The reply's error code, or else its op.
async fn outcome(client: &mut Client, request: Value) -> Result<Value> {
    let mut reply = client.request(request).await?;
    Ok(if reply["op"] == "error" { reply["code"].take() } else { reply["op"].take() })
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

#[tokio::test]
async fn subscribing_takes_a_grant_that_holds_the_whole_request() -> Result<()> {
    let node = node("").await?;
    let listed = token(json!({"subscribe": ["closed:a/*"], "aud": "anyone"}))?;
    let mut clients = [
        node.connect(None).await?,
        member(&node, "ann").await?,
        node.connect(Some(&listed)).await?,
    ];
    let (anonymous, ann, lister) = (0, 1, 2);
    for (who, to, expected) in [
        (anonymous, "news:**", "subscribed"),
        (anonymous, "news:**", "already_subscribed"),
        (anonymous, "chat:teams/ops", "forbidden"),
        (anonymous, "nope:a", "not_found"),
        (anonymous, "news:a*", "bad_request"),
        (ann, "chat:users/ann/*", "subscribed"),
        (ann, "chat:teams/ops", "subscribed"),
        (ann, "chat:teams/*", "forbidden"),
        (ann, "chat:users/bob/inbox", "forbidden"),
        (ann, "closed:a/b", "forbidden"),
        (lister, "closed:a/b", "subscribed"),
        (lister, "closed:a/**", "forbidden"),
    ] {
        let request = json!({"op": "subscribe", "to": to});
        assert_eq!(outcome(&mut clients[who], request).await?, expected, "client {who} to {to}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_token_is_refused_and_a_good_one_runs_out() -> Result<()> {
    let node = node("").await?;
    let good = token(json!({"sub": "ann"}))?;
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    for (bad, close_code) in [
        (format!("{}AAAA", &good[..good.len() - 4]), 4500),
        (unsigned, 4500),
        (token(json!({"exp": null}))?, 4500),
        (token(json!({"nbf": unix_seconds() + 3600}))?, 4500),
        (token(json!({"since": "yesterday"}))?, 4500),
        (token(json!({"exp": unix_seconds() - 1}))?, 4002),
    ] {
        let mut client = Client::open(&node.ws_url()).await?;
        client.send(json!({"op": "hello", "token": bad})).await?;
        assert_eq!(client.expect("error").await?["code"], "unauthorized");
        assert_eq!(client.close_code().await?, Some(close_code), "{bad}");
    }

    let mut client = Client::open(&node.ws_url()).await?;
    client
        .send(json!({"op": "hello", "token": token(json!({"exp": unix_seconds() + 2}))?}))
        .await?;
    assert_eq!(client.close_code().await?, Some(4002));
    Ok(())
}

#[tokio::test]
async fn a_bad_request_gets_an_error_and_a_bad_frame_a_close_code() -> Result<()> {
    let node = node("").await?;
    let mut client = Client::open(&node.ws_url()).await?;
    assert_eq!(
        outcome(&mut client, json!({"op": "subscribe", "to": "news:a"})).await?,
        "unauthorized"
    );
    assert_eq!(outcome(&mut client, json!({"op": "hello"})).await?, "welcome");
    for bad in
        ["{", "[]", "{}", r#"{"op":"subscribe"}"#, r#"{"op":"subscribe","to":"news:a","cursor":7}"#]
    {
        client.send(bad).await?;
        assert_eq!(client.expect("error").await?["code"], "bad_request", "{bad}");
    }
    client.subscribe("news:a").await?;

    client.socket().send(WsMessage::binary(vec![1])).await?;
    assert_eq!(client.close_code().await?, Some(1003));
    for (mut client, limit) in
        [(node.connect(None).await?, 64 << 10), (member(&node, "ann").await?, 1 << 20)]
    {
        client.send(" ".repeat(limit)).await?;
        client.expect("error").await?;
        client.send(" ".repeat(limit + 1)).await?;
        assert_eq!(client.close_code().await?, Some(1009));
    }
    Ok(())
}

#[tokio::test]
async fn equal_subscriptions_share_a_sub_until_one_leaves() -> Result<()> {
    let node = node("edge.shards = 1").await?;
    let (mut leaver, mut stayer) = (node.connect(None).await?, node.connect(None).await?);
    let sub = leaver.subscribe("news:a/*").await?;
    assert_eq!(stayer.subscribe("news:a/*").await?, sub);
    leaver.subscribe("news:b").await?;
    assert_eq!(outcome(&mut leaver, json!({"op": "unsubscribe", "sub": sub})).await?, "ok");
    assert_eq!(outcome(&mut leaver, json!({"op": "unsubscribe", "sub": sub})).await?, "not_found");

    let payloads: [&[u8]; 3] = [b"null", b"not \"json\"", b"\xff\x00"];
    for payload in payloads {
        node.publish("news", "a/1", payload).await?;
        assert_eq!(stayer.message().await?.payload.as_deref(), Some(payload));
    }
    node.publish("news", "b", "1").await?;
    assert_eq!(leaver.message().await?.channel, "b");
    Ok(())
}

#[tokio::test]
async fn a_sockets_publishes_are_pipelined_in_order_stamped_and_safe_to_retry() -> Result<()> {
    let node = Node::start(Role::Edge, &Stack::shared().config(APPS)).await?;
    let (mut ann, mut bob) = (member(&node, "ann").await?, member(&node, "bob").await?);
    bob.subscribe("chat:teams/ops").await?;

    for n in 0..2000 {
        ann.send(format!(r#"{{"op":"publish","ref":7,"to":"chat:teams/ops","data":{n}.0}}"#))
            .await?;
    }
    for n in 0..2000 {
        assert_eq!(ann.expect("ok").await?, json!({"op": "ok", "ref": 7, "p": 0, "o": n}));
        let message = bob.message().await?;
        assert_eq!((message.text(), message.user), (format!("{n}.0"), Some("ann".into())));
    }

    let once =
        json!({"op": "publish", "to": "chat:teams/ops", "id": "m1", "text": "hi", "user": "eve"});
    assert_eq!(outcome(&mut ann, once.clone()).await?, "ok");
    assert_eq!(outcome(&mut ann, once.clone()).await?, "ok");
    assert_eq!(outcome(&mut bob, once).await?, "ok");
    let users: Vec<_> =
        bob.messages(2).await?.into_iter().filter_map(|message| message.user).collect();
    assert_eq!(users, ["ann", "bob"]);
    Ok(())
}

#[tokio::test]
async fn publishing_takes_a_grant_and_keeps_to_the_users_rate() -> Result<()> {
    let node = node("").await?;
    let publish = |to: &str| json!({"op": "publish", "to": to, "data": 1});
    let mut tabs = [member(&node, "ann").await?, member(&node, "ann").await?];
    assert_eq!(outcome(&mut node.connect(None).await?, publish("news:a")).await?, "forbidden");
    assert_eq!(outcome(&mut tabs[0], publish("news:a")).await?, "forbidden");
    assert_eq!(outcome(&mut tabs[0], publish("chat:teams/sales")).await?, "forbidden");
    assert_eq!(outcome(&mut tabs[0], publish("slow:*")).await?, "bad_request");
    let huge = json!({"op": "publish", "to": "slow:a", "text": "x".repeat(1_000_001)});
    assert_eq!(outcome(&mut tabs[0], huge).await?, "too_large");

    // One publish from each new tab would never reach a limit that was kept by socket.
    for _ in 0..100 {
        if outcome(&mut member(&node, "ann").await?, publish("slow:a")).await? == "rate_limited" {
            assert_eq!(outcome(&mut member(&node, "bob").await?, publish("slow:a")).await?, "ok");
            return Ok(());
        }
    }
    panic!("the rate was never enforced");
}

#[tokio::test]
async fn a_silent_peer_is_closed_and_one_that_answers_is_kept() -> Result<()> {
    let node = node("edge.heartbeat = \"1s\"").await?;
    let mut answering = node.connect(None).await?;

    // A WebSocket library would answer pings by itself. The hello is masked with zeroes, and is
    // sent without waiting for the handshake's answer.
    let mut silent = TcpStream::connect(node.edge_address()).await?;
    let handshake = "GET /ws HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    silent
        .write_all(&[handshake.as_bytes(), b"\x81\x8e\0\0\0\0{\"op\":\"hello\"}"].concat())
        .await?;
    let mut heard = Vec::new();
    tokio::select! {
        read = tokio::time::timeout(PATIENCE, silent.read_to_end(&mut heard)) => read??,
        frame = answering.next() => panic!("{frame:?}"),
    };
    assert!(heard.ends_with(&[&4001u16.to_be_bytes(), b"no answer to pings".as_slice()].concat()));
    answering.subscribe("news:a").await?;
    Ok(())
}

#[tokio::test]
async fn a_full_edge_refuses_handshakes_and_a_stopping_one_says_so() -> Result<()> {
    let mut node = node("edge.max_connections = 1").await?;
    let first = node.connect(None).await?;
    assert!(format!("{:#}", node.connect(None).await.unwrap_err()).contains("503"));
    drop(first);
    let mut second = eventually(PATIENCE, async || node.connect(None).await).await?;

    let (status, frame) = tokio::join!(node.stop(), second.next());
    assert_eq!(frame?, Frame::Closed(Some(4000)));
    assert!(status?.success());
    Ok(())
}

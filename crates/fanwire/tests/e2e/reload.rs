//! Apps, sources and keys that change while the fleet runs.

use std::fs;

use anyhow::{Result, ensure};
use fanwire_proto::publisher_client::PublisherClient;
use fanwire_proto::{DeleteRequest, FeedRequest, PublishBatchRequest, PublishRequest};
use fanwire_testkit::{Client, Message, Node, PATIENCE, PUBLISH_KEY, Role, Stack, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::{Code, Request};

const BASE: &str = r#"
include = ["team-*.toml"]
sources.raw.type = "http"
apps.steady = { source = "raw", channel = '"c"', public = true }
"#;

fn write_team(nodes: &[&Node], text: &str) -> Result<()> {
    nodes.iter().try_for_each(|node| Ok(fs::write(node.dir().join("team-a.toml"), text)?))
}

/// An app that formats `raw` into the channel `c`.
fn app(name: &str, rest: &str) -> String {
    format!("[apps.{name}]\nsource = 'raw'\nchannel = '\"c\"'\npublic = true\n{rest}\n")
}

fn lines_with(node: &Node, words: &[&str]) -> usize {
    node.log().lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
}

async fn logged(node: &Node, words: &[&str], times: usize) -> Result<()> {
    eventually(PATIENCE, async || {
        ensure!(lines_with(node, words) >= times, "{words:?} is not logged {times} times");
        Ok(())
    })
    .await
}

async fn subscriber(edge: &Node, to: &str) -> Result<Client> {
    let mut client = edge.connect(None).await?;
    eventually(PATIENCE, async || client.subscribe(to).await).await?;
    Ok(client)
}

async fn expect(client: &mut Client, payloads: &[&str]) -> Result<()> {
    let texts: Vec<_> = client.messages(payloads.len()).await?.iter().map(Message::text).collect();
    ensure!(texts == payloads, "got {texts:?}");
    Ok(())
}

/// The status and body of a post with `key`.
async fn post(node: &Node, key: &str, path: &str) -> Result<(u16, String)> {
    let reply = node.http().post(node.ingest_url(path)).bearer_auth(key).body("0").send().await?;
    Ok((reply.status().as_u16(), reply.text().await?))
}

async fn answers(node: &Node, key: &str, path: &str, status: u16) -> Result<()> {
    eventually(PATIENCE, async || {
        let reply = post(node, key, path).await?;
        ensure!(reply.0 == status, "{path}: {reply:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn apps_are_added_changed_and_removed_without_disturbing_the_rest() -> Result<()> {
    let config = Stack::shared().config(BASE);
    let (ingest, mut edge) =
        tokio::try_join!(Node::start(Role::Ingest, &config), Node::start(Role::Edge, &config))?;
    let mut steady = subscriber(&edge, "steady:c").await?;
    ingest.feed("raw", &["1", "2"]).await?;

    let others = app("past", "backfill = true") + &app("broken", "topic = 'no-such-topic'");
    // The edge learns of them first, and its subscriber still misses nothing.
    write_team(&[&edge], &(app("fresh", "") + &others))?;
    let mut fresh = subscriber(&edge, "fresh:c").await?;
    ingest.feed("raw", &["3"]).await?;
    write_team(&[&ingest], &(app("fresh", "") + &others))?;
    expect(&mut fresh, &["3"]).await?;
    for (to, newest_first) in [("past:c", &["3", "2", "1"][..]), ("fresh:c", &["3"])] {
        eventually(PATIENCE, async || {
            let texts: Vec<_> = edge.history(to, None).await?.iter().map(Message::text).collect();
            ensure!(texts == newest_first, "{to} has {texts:?}");
            Ok(())
        })
        .await?;
    }

    write_team(&[&ingest, &edge], &(app("fresh", "format = '. * 10'") + &others))?;
    logged(&ingest, &["formatting", "fresh"], 2).await?;
    ingest.feed("raw", &["4"]).await?;
    expect(&mut fresh, &["40"]).await?;

    write_team(&[&ingest, &edge], &others)?;
    fresh.expect("unsubscribed").await?;
    answers(&ingest, PUBLISH_KEY, "/v1/apps/fresh/channels/c", 404).await?;
    ingest.feed("raw", &["5"]).await?;
    expect(&mut steady, &["1", "2", "3", "4", "5"]).await?;
    assert_eq!(lines_with(&ingest, &["formatting", "steady"]), 1);
    assert_eq!(ingest.http().get(ingest.ingest_url("/readyz")).send().await?.status(), 200);

    // The topic of `broken` is still missing.
    edge.restart().await?;
    subscriber(&edge, "steady:c").await.map(drop)
}

#[tokio::test]
async fn a_source_and_its_app_arrive_together_and_miss_nothing() -> Result<()> {
    let node = Node::start(Role::All, &Stack::embedded().config(BASE)).await?;
    let team = "sources.new.type = 'http'
                apps.news = { source = 'new', channel = '\"c\"', public = true }";
    write_team(&[&node], team)?;
    answers(&node, PUBLISH_KEY, "/v1/sources/new", 200).await?;
    eventually(PATIENCE, async || {
        ensure!(node.history("news:c", None).await?.len() == 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_bad_file_leaves_the_last_good_one_in_force_and_says_why_once() -> Result<()> {
    let node = Node::start(Role::All, &Stack::embedded().config(BASE)).await?;
    write_team(&[&node], "apps.chat.public = true")?;
    let mut client = subscriber(&node, "chat:c").await?;

    write_team(&[&node], "apps.other.public = true\napps.chat.pubic = true")?;
    let complaint = ["team-a.toml:2: `apps.chat.pubic`: unknown key", "last good one"];
    logged(&node, &complaint, 1).await?;
    node.publish("chat", "c", "still here").await?;
    expect(&mut client, &["still here"]).await?;
    assert_eq!(post(&node, PUBLISH_KEY, "/v1/apps/other/channels/c").await?.0, 404);

    write_team(&[&node], "apps.other.public = true\napps.chat.public = true")?;
    answers(&node, PUBLISH_KEY, "/v1/apps/other/channels/c", 200).await?;
    assert_eq!(lines_with(&node, &complaint), 1);
    Ok(())
}

#[tokio::test]
async fn keys_rotate_without_dropping_a_subscriber() -> Result<()> {
    const PATH: &str = "/v1/apps/chat/channels/c";
    let config = Stack::embedded().config("apps.chat = { public = true, publish_key = 'own-1' }");
    let node = Node::start(Role::All, &config).await?;
    let mut client = subscriber(&node, "chat:c").await?;

    node.configure(&config.replace(PUBLISH_KEY, "global-2").replace("own-1", "own-2"))?;
    answers(&node, "global-2", PATH, 200).await?;
    for (key, status) in [(PUBLISH_KEY, 401), ("own-1", 401), ("own-2", 200)] {
        assert_eq!(post(&node, key, PATH).await?.0, status, "{key}");
    }
    expect(&mut client, &["0", "0"]).await?;
    for key in [PUBLISH_KEY, "global-2", "own-1", "own-2"] {
        assert!(!node.log().contains(key));
    }
    Ok(())
}

/// An app and a source share a name, and not a key.
const OWN_KEYS: &str = "
    apps.a.publish_key = 'app-key'
    apps.b = {}
    sources.a = { type = 'http', publish_key = 'source-key' }";

#[tokio::test]
async fn an_own_key_opens_only_its_own_door_and_tells_nothing_of_others() -> Result<()> {
    let node = Node::start(Role::All, &Stack::embedded().config(OWN_KEYS)).await?;
    let refusal = post(&node, "no-ones-key", "/v1/apps/a/channels/c").await?;
    assert_eq!(refusal.0, 401);
    let doors = [
        ("/v1/apps/a/channels/c", Some("app-key"), 200),
        ("/v1/apps/b/channels/c", None, 200),
        ("/v1/apps/absent/channels/c", None, 404),
        ("/v1/apps/%FF/channels/c", None, 400),
        ("/v1/sources/a", Some("source-key"), 200),
        ("/v1/sources/absent", None, 404),
    ];
    for (path, own_key, status) in doors {
        assert_eq!(post(&node, PUBLISH_KEY, path).await?.0, status, "{path}");
        for key in ["app-key", "source-key", "no-ones-key"] {
            let reply = post(&node, key, path).await?;
            assert!(
                if Some(key) == own_key { reply.0 == 200 } else { reply == refusal },
                "{key} {path}"
            );
        }
    }

    // A server that wanted the body would answer `100 Continue`.
    let mut socket = TcpStream::connect(node.ingest_address()).await?;
    let head = "POST /v1/apps/b/channels/c HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer app-key\r\n\
                Expect: 100-continue\r\nContent-Length: 9\r\n\r\n";
    socket.write_all(head.as_bytes()).await?;
    let mut status_line = [0; 12];
    socket.read_exact(&mut status_line).await?;
    assert_eq!(&status_line, b"HTTP/1.1 401");
    Ok(())
}

#[tokio::test]
async fn an_own_key_is_as_narrow_over_grpc() -> Result<()> {
    fn keyed<T>(key: &str, message: T) -> Result<Request<T>> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", format!("Bearer {key}").parse()?);
        Ok(request)
    }
    let node = Node::start(Role::All, &Stack::embedded().config(OWN_KEYS)).await?;
    let mut api = PublisherClient::connect(node.ingest_url("")).await?;
    let (yes, no) = (Code::Ok, Code::Unauthenticated);
    let cases = [
        (PUBLISH_KEY, "a", yes, yes),
        ("app-key", "a", yes, no),
        ("app-key", "b", no, no),
        ("app-key", "absent", no, no),
        ("source-key", "a", no, yes),
        ("no-ones-key", "a", no, no),
    ];
    for (key, name, to_app, to_source) in cases {
        let publish =
            PublishRequest { app: name.into(), channel: "c".into(), ..Default::default() };
        let delete = DeleteRequest { app: name.into(), channel: "c".into(), ..Default::default() };
        let batch = PublishBatchRequest { app: name.into(), changes: Vec::new() };
        let feed = FeedRequest { source: name.into(), messages: Vec::new(), ..Default::default() };
        let refusals = [
            api.publish(keyed(key, publish)?).await.err(),
            api.delete(keyed(key, delete)?).await.err(),
            api.publish_batch(keyed(key, batch)?).await.err(),
            api.feed(keyed(key, feed)?).await.err(),
        ];
        let codes = refusals.map(|refusal| refusal.map_or(Code::Ok, |status| status.code()));
        assert_eq!(codes, [to_app, to_app, to_app, to_source], "{key} at {name}");
    }
    Ok(())
}

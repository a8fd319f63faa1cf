//! `fanwire admin leftovers`.

use anyhow::{Result, ensure};
use fanwire_testkit::{Archive, Kafka, Node, PATIENCE, Role, Stack, eventually, shared};
use futures_util::future::try_join_all;

use crate::cli::{check, soon};
use crate::kafka_alone;

const KEPT: &str = "
    sources.raw.type = 'http'
    apps.kept = { source = 'raw', channel = '.c', public = true }
";
const REMOVED: &str = "
    sources.gone.type = 'http'
    apps.old = { source = 'raw', channel = '.c', public = true }
";

async fn expect_history(node: &Node, app: &str, channels: &[&str]) -> Result<()> {
    eventually(PATIENCE, async || {
        let history = node.history(&format!("{app}:*"), None).await?;
        ensure!(history.iter().map(|it| &it.channel).eq(channels), "{history:?}");
        Ok(())
    })
    .await
}

async fn leftovers_are_listed_and_deleted(stack: &Stack) -> Result<()> {
    let everything = stack.config(&format!("{KEPT}{REMOVED}"));
    let node = Node::start(Role::All, &everything).await?;
    node.feed("raw", &[r#"{"c":"a"}"#]).await?;
    expect_history(&node, "old", &["a"]).await?;
    check(&node, "admin leftovers", 0, &["no leftovers"]).await?;

    let removal = async {
        eventually(PATIENCE, async || {
            let nodes = node.admin_get("/v1/nodes").await?;
            ensure!(nodes.to_string().contains(r#""subscriptions":1"#));
            Ok(())
        })
        .await?;
        node.configure(&stack.config(KEPT))
    };
    tokio::try_join!(check(&node, "tail old:a", 1, &["the app was removed"]), removal)?;
    soon(&node, "admin leftovers", &["app:old", &stack.app_topic("old"), "source:gone"]).await?;
    node.feed("raw", &[r#"{"c":"b"}"#]).await?;
    check(&node, "admin leftovers --delete app:old", 1, &["nothing was changed"]).await?;
    check(&node, "admin leftovers --delete app:kept --yes", 1, &["no leftover is named"]).await?;
    for name in ["app:old", "source:gone"] {
        soon(&node, &format!("admin leftovers --delete {name} --yes"), &["deleted"]).await?;
    }
    soon(&node, "admin leftovers", &["no leftovers"]).await?;

    // With its checkpoint gone too, the app comes back as a new one.
    node.configure(&everything)?;
    let mut client = node.connect(None).await?;
    eventually(PATIENCE, async || client.subscribe("old:*").await).await?;
    node.feed("raw", &[r#"{"c":"c"}"#]).await?;
    expect_history(&node, "old", &["c"]).await?;
    expect_history(&node, "kept", &["c", "b", "a"]).await
}

#[tokio::test]
async fn leftovers_are_listed_and_deleted_on_kafka() -> Result<()> {
    leftovers_are_listed_and_deleted(&Stack::shared()).await
}

#[tokio::test]
async fn leftovers_are_listed_and_deleted_on_the_embedded_store() -> Result<()> {
    leftovers_are_listed_and_deleted(&Stack::embedded()).await
}

#[tokio::test]
async fn leftovers_can_be_deleted_side_by_side() -> Result<()> {
    let stack = kafka_alone();
    let kafka = Kafka::connect(&shared::kafka())?;
    let apps = Vec::from_iter((0..12).map(|number| format!("old{number:02}")));
    for app in &apps {
        kafka.create_topic(&stack.app_topic(app), 1).await?;
    }
    let node = Node::start(Role::All, &stack.config(KEPT)).await?;
    soon(&node, "admin leftovers", &["app:old11"]).await?;
    let delete = async |app| {
        check(&node, &format!("admin leftovers --delete app:{app} --yes"), 0, &["deleted"]).await
    };
    try_join_all(apps.iter().map(delete)).await?;
    soon(&node, "admin leftovers", &["no leftovers"]).await.map(drop)
}

#[tokio::test]
async fn another_fleets_archive_in_the_same_database_is_no_leftover() -> Result<()> {
    let ours = Stack::shared();
    let theirs = Stack { prefix: format!("{}.staging", ours.prefix), ..ours.clone() };
    let topic = format!("{}-orders", ours.prefix);
    Kafka::connect(&shared::kafka())?.create_topic(&topic, 1).await?;
    let apps =
        format!("apps.chat.public = true\napps.orders = {{ topic = '{topic}', public = true }}");
    let other = Node::start(Role::All, &theirs.config(&apps)).await?;
    let archive = Archive::connect(&shared::mongodb(&ours.prefix)).await?;
    for app in ["chat", "orders"] {
        other.publish(app, "a", "1").await?;
        eventually(PATIENCE, async || {
            ensure!(archive.checkpointed(&format!("app:{app}")).await? == 1);
            Ok(())
        })
        .await?;
    }
    let node = Node::start(Role::All, &ours.config(KEPT)).await?;
    check(&node, "admin leftovers", 0, &["no leftovers"]).await.map(drop)
}

#[tokio::test]
async fn an_app_that_only_the_coordinator_lacks_is_not_deleted() -> Result<()> {
    let stack = kafka_alone();
    let coordinator = Node::start(Role::All, &stack.config(KEPT)).await?;
    let peers = format!("coordinator.peers = ['{}']", coordinator.coordinator_address());
    let _ingest =
        Node::start(Role::Ingest, &stack.config(&format!("{peers}{KEPT}apps.new = {{}}"))).await?;
    eventually(PATIENCE, async || {
        ensure!(coordinator.admin_get("/v1/nodes").await?["nodes"][2].is_object());
        Ok(())
    })
    .await?;
    let refusal = ["has other apps or sources"];
    check(&coordinator, "admin leftovers --delete app:new --yes", 1, &refusal).await.map(drop)
}

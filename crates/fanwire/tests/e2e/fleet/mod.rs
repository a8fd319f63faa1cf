//! Two coordinators, two edges and an ingest, as separate processes on Kafka.
//!
//! A fleet takes seconds to start, so each test takes one through several steps. Times are printed
//! and never asserted: see them with `--nocapture`.

mod api;
mod cli;
mod load;
mod presence;
mod users;

use std::cell::RefCell;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{
    ADMIN_KEY, Client, Coordinators, JWT_SECRET, Node, PATIENCE, PUBLISH_KEY, Role, Stack,
    eventually, token,
};
use serde_json::{Value, json};

const SETTINGS: &str = "
    edge.shards = 2
    edge.drain = '1s'

    [apps.chat]
    subscribe = ['rooms/*']
    publish = ['rooms/*']
    presence = true";

struct Fleet {
    coordinators: Coordinators,
    edges: [Node; 2],
    ingest: Node,
    /// All that no log may hold.
    secrets: RefCell<Vec<String>>,
}

impl Fleet {
    async fn start() -> Result<Self> {
        let stack = Stack { mongodb: None, redis: None, ..Stack::shared() };
        let mut coordinators = Coordinators::new(&stack.config(SETTINGS))?;
        let config = coordinators.config.clone();
        let ((), first, second, ingest) = tokio::try_join!(
            coordinators.restart(),
            Node::start(Role::Edge, &config),
            Node::start(Role::Edge, &config),
            Node::start(Role::Ingest, &config),
        )?;
        let secrets = RefCell::new([ADMIN_KEY, PUBLISH_KEY, JWT_SECRET].map(String::from).into());
        let fleet = Self { coordinators, edges: [first, second], ingest, secrets };
        fleet.await_nodes().await?;
        Ok(fleet)
    }

    fn replica(&self, index: usize) -> &Node {
        &self.coordinators.replicas[index]
    }

    /// Waits until each replica lists exactly the nodes that are running, and all as ready.
    async fn await_nodes(&self) -> Result<()> {
        let edges = self.edges.iter().filter(|edge| edge.pid().is_some());
        let mut running = Vec::from_iter(edges.map(|edge| ("edge", edge.edge_address().port())));
        running.push(("ingest", self.ingest.ingest_address().port()));
        eventually(PATIENCE, async || {
            for replica in &self.coordinators.replicas {
                let nodes = list(&replica.admin_get("/v1/nodes").await?["nodes"]);
                let is_ready = |&(role, port): &(&str, u16)| {
                    let node = nodes.iter().find(|node| listens_on(node, port));
                    node.is_some_and(|node| node["role"] == role && node["status"]["ready"] == true)
                };
                ensure!(nodes.len() == running.len() && running.iter().all(is_ready), "{nodes:?}");
            }
            Ok(())
        })
        .await
    }

    /// What the first replica says of an edge.
    async fn describe(&self, edge: usize) -> Result<Value> {
        let port = self.edges[edge].edge_address().port();
        let nodes = list(&self.replica(0).admin_get("/v1/nodes").await?["nodes"]);
        nodes.into_iter().find(|node| listens_on(node, port)).context("the edge is not listed")
    }

    async fn id_of(&self, edge: usize) -> Result<String> {
        Ok(self.describe(edge).await?["id"].as_str().context("no id")?.into())
    }

    fn token(&self, claims: Value) -> Result<String> {
        let token = token(claims)?;
        self.secrets.borrow_mut().extend(token.rsplit('.').next().map(String::from));
        Ok(token)
    }

    async fn connect(&self, edge: usize, user: &str) -> Result<Client> {
        self.edges[edge].connect(Some(&self.token(json!({"sub": user}))?)).await
    }

    async fn join(&self, edge: usize, user: &str, address: &str) -> Result<Client> {
        let mut client = self.connect(edge, user).await?;
        client.subscribe(address).await?;
        Ok(client)
    }

    /// Ends each test: no node has logged a key or a token's signature, or a panic.
    fn check_logs(&self) -> Result<()> {
        for node in self.coordinators.replicas.iter().chain(&self.edges).chain([&self.ingest]) {
            let (name, log) = (node.name(), node.log());
            ensure!(log.contains("listening"), "{name} has no log to check");
            ensure!(!log.contains("panicked"), "{name} panicked");
            for secret in self.secrets.borrow().iter() {
                ensure!(!log.contains(secret), "{name} logged {secret}");
            }
        }
        Ok(())
    }
}

fn listens_on(node: &Value, port: u16) -> bool {
    node["id"].as_str().is_some_and(|id| id.ends_with(&format!(":{port}")))
}

fn list(array: &Value) -> Vec<Value> {
    array.as_array().unwrap_or_else(|| panic!("{array} is not a list")).clone()
}

/// The reply to a command that both edges answered.
fn outcome(connections: usize) -> Value {
    json!({"connections": connections, "edges_answered": 2, "unanswered": []})
}

fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// Shows that the socket is open, and that nothing has been sent to it before now.
async fn expect_quiet(client: &mut Client) -> Result<()> {
    client.send(json!({"op": "unsubscribe", "sub": 999_999})).await?;
    client.expect("error").await.map(drop)
}

//! The system under test.

use anyhow::{Result, ensure};
use fanwire_testkit::{
    Broker, Coordinators, KafkaCluster, Node, PATIENCE, Process, Role, Server, ServerKind, Stack,
    eventually,
};

use super::Options;
use super::schedule::Target;

/// The source of the numbered messages, and its queue.
pub const SOURCE: &str = "numbers";
/// The app that carries them.
pub const STREAM_APP: &str = "stream";
/// The app that snapshots are taken of.
pub const STATE_APP: &str = "state";

pub struct Cluster {
    pub groups: Vec<Group>,
    pub addresses: Addresses,
}

/// Stays true through every restart.
pub struct Addresses {
    pub stack: Stack,
    pub broker: Option<String>,
    /// The root of each publish API.
    pub ingests: Vec<String>,
    /// Each WebSocket URL.
    pub edges: Vec<String>,
    pub http: reqwest::Client,
}

pub struct Group {
    pub target: Target,
    pub members: Vec<Member>,
}

pub enum Member {
    Server(Server),
    Node(Node),
}

impl Cluster {
    pub async fn start(options: &Options) -> Result<Self> {
        if options.embedded { Self::embedded(options).await } else { Self::separate(options).await }
    }

    async fn embedded(options: &Options) -> Result<Self> {
        let stack = Stack::embedded();
        let id = if options.without_ids { "" } else { "id = '.n'" };
        let node = Node::start(Role::All, &config(&stack, &format!("type = 'http'\n{id}"))).await?;
        let addresses = Addresses {
            stack,
            broker: None,
            ingests: vec![node.ingest_url("")],
            edges: vec![node.ws_url()],
            http: node.http().clone(),
        };
        let groups = vec![Group { target: Target::Embedded, members: vec![Member::Node(node)] }];
        Ok(Self { groups, addresses })
    }

    async fn separate(options: &Options) -> Result<Self> {
        let (kafka, broker, mongodb, redis) = tokio::try_join!(
            KafkaCluster::start(3),
            Server::start(options.broker.server()),
            Server::start(ServerKind::MongoDb),
            Server::start(ServerKind::Redis),
        )?;
        let stack = Stack {
            kafka: Some(kafka.brokers()),
            mongodb: Some(mongodb.url()),
            redis: Some(redis.url()),
            ..Stack::embedded()
        };
        let mut source = options.broker.source(&broker.url(), SOURCE);
        // ActiveMQ's own ids tell a redelivery, but not a message that is sent again.
        if options.broker != Broker::RabbitMq && !options.without_ids {
            source += "\nid = '.n'";
        }
        let config = format!("kafka.replication = 3\n{}", config(&stack, &source));
        let mut coordinators = Coordinators::new(&config)?;
        let config = coordinators.config.clone();
        let pair = async |role| {
            tokio::try_join!(Node::start(role, &config), Node::start(role, &config))
                .map(<[_; 2]>::from)
        };
        let (ingests, edges, ()) =
            tokio::try_join!(pair(Role::Ingest), pair(Role::Edge), coordinators.restart())?;
        options.broker.connect(&broker.url()).await?.await_queue(SOURCE).await?;

        let addresses = Addresses {
            stack,
            broker: Some(broker.url()),
            ingests: ingests.iter().map(|node| node.ingest_url("")).collect(),
            edges: edges.iter().map(Node::ws_url).collect(),
            http: edges[0].http().clone(),
        };
        let groups = [
            (Target::Ingest, ingests.map(Member::Node).into()),
            (Target::Edge, edges.map(Member::Node).into()),
            (Target::Coordinator, coordinators.replicas.map(Member::Node).into()),
            (Target::Kafka, kafka.nodes.into_iter().map(Member::Server).collect()),
            (Target::Broker, vec![Member::Server(broker)]),
            (Target::MongoDb, vec![Member::Server(mongodb)]),
            (Target::Redis, vec![Member::Server(redis)]),
        ];
        let groups = groups.map(|(target, members)| Group { target, members }).into();
        Ok(Self { groups, addresses })
    }
}

/// Three settings are far below their defaults, so that a short run sees many pings, catch-up from
/// the log as well as from memory, and snapshots loaded as well as cached.
fn config(stack: &Stack, source: &str) -> String {
    stack.config(&format!(
        "edge.heartbeat = '1s'
         edge.tail_size = '2 MiB'
         edge.cache_ttl = '2s'

         [sources.{SOURCE}]
         {source}

         [apps.{STREAM_APP}]
         source = '{SOURCE}'
         channel = '.ch'
         partitions = 4
         public = true

         [apps.{STATE_APP}]
         partitions = 3
         public = true"
    ))
}

/// Waits until each coordinator lists each ingest and edge once, as ready, and can reach each edge.
pub async fn check_fleet(groups: &[Group]) -> Result<()> {
    let nodes_of = |target| {
        let is_wanted = |group: &&Group| [target, Target::Embedded].contains(&group.target);
        Vec::from_iter(groups.iter().filter(is_wanted).flat_map(Group::nodes))
    };
    let (ingests, edges) = (nodes_of(Target::Ingest).len(), nodes_of(Target::Edge).len());
    eventually(PATIENCE, async || {
        for coordinator in nodes_of(Target::Coordinator) {
            let (name, reply) = (coordinator.name(), coordinator.admin_get("/v1/nodes").await?);
            let nodes = reply["nodes"].as_array().map_or(&[][..], Vec::as_slice);
            let are_ready = nodes.iter().all(|node| node["status"]["ready"] == true);
            ensure!(nodes.len() == ingests + edges && are_ready, "{name} says {reply}");
            let outcome = &coordinator.admin_get("/v1/users/nobody/connections").await?["outcome"];
            ensure!(outcome["edges_answered"] == edges, "a command through {name} gave {outcome}");
        }
        Ok(())
    })
    .await
}

impl Group {
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.members.iter().filter_map(|member| match member {
            Member::Server(_) => None,
            Member::Node(node) => Some(node),
        })
    }

    /// A process that ends by itself is a failure, which a restart must not hide.
    pub fn ensure_running(&mut self) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.process().ensure_running())
    }
}

impl Member {
    pub fn process(&mut self) -> &mut Process {
        match self {
            Self::Server(server) => server,
            Self::Node(node) => node,
        }
    }

    pub async fn restart(&mut self) -> Result<()> {
        match self {
            Self::Server(server) => server.restart().await,
            Self::Node(node) => node.restart().await,
        }
    }
}

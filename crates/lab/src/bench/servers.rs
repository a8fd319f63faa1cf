//! The servers under test, and how each is started.

use std::fmt;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use fanwire_testkit::{JWT_SECRET, Node, PATIENCE, Port, Process, Role, Stack, eventually};
use tokio::net::TcpStream;

use super::generator::{APP, Dialect, Endpoint};
use super::rig::Rig;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Contender {
    Floor,
    /// `fanwire-edge`, on Kafka
    FanwireEdge,
    /// `fanwire run`, on its embedded store
    FanwireRun,
    Bun,
    Centrifugo,
    Nats,
}

impl fmt::Display for Contender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Floor => "floor",
            Self::FanwireEdge => "fanwire-edge",
            Self::FanwireRun => "fanwire run",
            Self::Bun => "Bun",
            Self::Centrifugo => "Centrifugo",
            Self::Nats => "NATS",
        })
    }
}

/// Another maker's server, found on `PATH`.
struct Peer {
    program: &'static str,
    version_argument: &'static str,
    arguments: &'static [&'static str],
    /// Names and contents, in which `@PORT@` and `@JWT_SECRET@` are filled in.
    files: &'static [(&'static str, &'static str)],
}

macro_rules! peer_files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../peers/", $name)))),*] };
}

impl Contender {
    pub const FANWIRE: [Self; 2] = [Self::FanwireEdge, Self::FanwireRun];
    pub const PEERS: [Self; 3] = [Self::Bun, Self::Centrifugo, Self::Nats];

    fn peer(self) -> Option<Peer> {
        match self {
            Self::Floor | Self::FanwireEdge | Self::FanwireRun => None,
            Self::Bun => Some(Peer {
                program: "bun",
                version_argument: "--version",
                arguments: &["bun.js"],
                files: peer_files!("bun.js", "bunfig.toml"),
            }),
            Self::Centrifugo => Some(Peer {
                program: "centrifugo",
                version_argument: "version",
                arguments: &["--config", "centrifugo.toml"],
                files: peer_files!("centrifugo.toml"),
            }),
            Self::Nats => Some(Peer {
                program: "nats-server",
                version_argument: "--version",
                arguments: &["--config", "nats.conf"],
                files: peer_files!("nats.conf"),
            }),
        }
    }

    fn dialect(self) -> Dialect {
        match self {
            Self::Floor | Self::Bun => Dialect::Bare,
            Self::FanwireEdge | Self::FanwireRun => Dialect::Fanwire,
            Self::Centrifugo => Dialect::Centrifugo,
            Self::Nats => Dialect::Nats,
        }
    }

    /// What a peer says of its version. It fails for one that is not installed.
    pub fn version(self) -> Result<Option<String>> {
        let Some(Peer { program, version_argument, .. }) = self.peer() else { return Ok(None) };
        let output = Command::new(program).arg(version_argument).output();
        let output = output.with_context(|| format!("`{program}` is not on PATH"))?;
        Ok(Some(String::from_utf8_lossy(&output.stdout).trim().into()))
    }

    pub async fn start(self, rig: &mut Rig) -> Result<Running> {
        match self {
            Self::FanwireEdge => {
                let (stack, kafka_pid) = rig.kafka_stack().await?;
                let mut running = start_fanwire(rig, Role::Edge, &stack).await?;
                running.watched.push(("Kafka", kafka_pid));
                Ok(running)
            }
            Self::FanwireRun => start_fanwire(rig, Role::All, &Stack::embedded()).await,
            _ => self.start_other(rig).await,
        }
    }

    async fn start_other(self, rig: &Rig) -> Result<Running> {
        let port = Port::reserve()?;
        let (address, number) = (port.address(), port.number().to_string());
        let mut process = if let Some(peer) = self.peer() {
            let name = format!("{}-{number}", peer.program);
            let process = Process::new(name, peer.program, peer.arguments.iter().copied())?;
            for (name, text) in peer.files {
                let text = text.replace("@PORT@", &number).replace("@JWT_SECRET@", JWT_SECRET);
                std::fs::write(process.dir().join(name), text)?;
            }
            process
        } else {
            let arguments = ["bench", "--serve-floor", &address.to_string()];
            Process::new(format!("floor-{number}"), std::env::current_exe()?, arguments)?
        };
        rig.cores.on_server_core(|| process.spawn())?;
        // An end of the process ends the wait too, and is then reported with its log.
        eventually(PATIENCE, async || match process.ensure_running() {
            Ok(()) => Ok(TcpStream::connect(address).await.map(drop)?),
            Err(_) => Ok(()),
        })
        .await?;
        process.ensure_running()?;
        let endpoint = Endpoint { address, dialect: self.dialect() };
        Running::new(endpoint, process.pid(), (process, port))
    }
}

async fn start_fanwire(rig: &Rig, role: Role, stack: &Stack) -> Result<Running> {
    let app = format!("[apps.{APP}]\nsubscribe = ['*']\npublish = ['*']\npublish_rate = 1000000");
    let node = start_node(rig, role, &stack.config(&app)).await?;
    let endpoint = Endpoint { address: node.edge_address(), dialect: Dialect::Fanwire };
    Running::new(endpoint, node.pid(), node)
}

/// Starts a Fanwire binary on the server's core.
pub async fn start_node(rig: &Rig, role: Role, config: &str) -> Result<Node> {
    let mut node = Node::new(role, config)?;
    rig.cores.on_server_core(|| node.spawn())?;
    node.ready().await?;
    Ok(node)
}

/// Dropping it kills the server.
pub struct Running {
    pub endpoint: Endpoint,
    pub pid: u32,
    /// The processes whose CPU use is reported beside each figure.
    pub watched: Vec<(&'static str, u32)>,
    _resources: Box<dyn Send>,
}

impl Running {
    fn new(endpoint: Endpoint, pid: Option<u32>, resources: impl Send + 'static) -> Result<Self> {
        let pid = pid.context("the server is not running")?;
        let watched = vec![("server", pid), ("generator", std::process::id())];
        Ok(Self { endpoint, pid, watched, _resources: Box::new(resources) })
    }
}

//! Opens the log, the store and the ports that a config names, and runs roles on them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use fanwire_config::{Config, Kafka};
use fanwire_log::{KafkaSettings, Log};
use fanwire_store::Store;
use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use crate::process;

/// Room for every client of a failed edge to reconnect at once. The kernel may lower it.
const LISTEN_BACKLOG: u32 = 65_535;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ingest,
    Edge,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ingest => "ingest",
            Self::Edge => "edge",
        })
    }
}

/// Runs `roles` until a signal.
pub async fn run(config: Config, roles: &[Role]) -> Result<()> {
    let stop = process::stop_on_signal()?;
    let server = Server::open(config).await?;
    let mut listeners = Vec::new();
    for &role in roles {
        let address = match role {
            Role::Ingest => server.config.ingest.listen,
            Role::Edge => server.config.edge.listen,
        };
        let listener = listen(address)
            .with_context(|| format!("cannot listen on {address}, which is `{role}.listen`"))?;
        tracing::info!(%role, address = %listener.local_addr()?, "listening");
        listeners.push((role, listener));
    }
    server.serve(listeners, &stop).await
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restart must not wait for its predecessor's connections to leave TIME_WAIT.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}

#[derive(Clone)]
pub struct Server {
    config: Arc<Config>,
    log: Log,
    store: Option<Store>,
}

impl Server {
    pub async fn open(config: Config) -> Result<Self> {
        process::raise_open_file_limit();
        let log = match &config.kafka {
            Some(kafka) => Log::kafka(kafka_settings(kafka)).context("cannot use `kafka`")?,
            None => {
                fs::create_dir_all(&config.data_dir)
                    .with_context(|| format!("cannot create {}", config.data_dir.display()))?;
                Log::embedded(&embedded_file(&config))?
            }
        };
        let store = open_store(&config).await?;
        Ok(Self { config: Arc::new(config), log, store })
    }

    /// Runs a role on each listener. When one ends, the others are stopped too.
    pub async fn serve(
        self,
        listeners: Vec<(Role, TcpListener)>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let roles = listeners.into_iter().map(|(role, listener)| {
            let Self { config, log, store } = self.clone();
            let stop = stop.clone();
            tokio::spawn(async move {
                let _stop_the_rest = stop.clone().drop_guard();
                match role {
                    Role::Ingest => fanwire_ingest::run(config, log, store, listener, stop).await,
                    Role::Edge => fanwire_edge::run(config, log, store, listener, stop).await,
                }
                .with_context(|| format!("the {role} failed"))
            })
        });
        join_all(roles).await.into_iter().try_for_each(|ended| ended?)
    }
}

/// `None` with Kafka but no MongoDB.
pub async fn open_store(config: &Config) -> Result<Option<Store>> {
    let store = match (&config.kafka, &config.mongodb) {
        (None, _) => Store::embedded(&embedded_file(config)),
        (Some(_), None) => return Ok(None),
        (Some(_), Some(mongodb)) => {
            let redis_url = config.redis.as_ref().map(|redis| redis.url.expose());
            Store::mongodb(mongodb.url.expose(), redis_url).await
        }
    };
    store.map(Some).context("cannot open the archive")
}

pub fn embedded_file(config: &Config) -> PathBuf {
    config.data_dir.join("fanwire.db")
}

fn kafka_settings(kafka: &Kafka) -> KafkaSettings {
    let properties = kafka.properties.iter();
    KafkaSettings {
        brokers: kafka.brokers.clone(),
        properties: properties.map(|(name, value)| (name.clone(), value.expose().into())).collect(),
        replication: kafka.replication,
    }
}

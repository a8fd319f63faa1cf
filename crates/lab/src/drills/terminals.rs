//! Terminals that send again only what was not acknowledged. Kafka is frozen under them, and then
//! the ingest is killed with all that it holds, so an acknowledgement that came too early is a loss.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fanwire_testkit::{Node, PATIENCE, Port, Role, Server, Terminal, eventually};
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use tokio::time::{Instant as Deadline, sleep, timeout_at};

use super::report::{Anomaly, Report, mib};
use super::{APP, observe, positive, stack_on};

const SEND_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct Terminals {
    /// Terminals connected at once
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u64).range(1..=25_000))]
    terminals: u64,
    /// Messages from each, two a second
    #[arg(long, default_value_t = 40, value_parser = positive())]
    terminal_messages: u64,
}

/// What the terminals of one drill share.
struct Fleet {
    address: SocketAddr,
    messages_each: u64,
    all_connected: Barrier,
    sent: AtomicU64,
    acknowledged: AtomicU64,
}

impl Terminals {
    pub async fn run(&self, kafka: &Server, report: &mut Report) -> Result<()> {
        let Self { terminals, terminal_messages: messages_each } = *self;
        let total = terminals * messages_each;
        report
            .heading(format!("terminals: {terminals} at once, with {messages_each} messages each"));
        let port = Port::reserve()?;
        let config = stack_on(kafka).config(&format!(
            "[sources.terminals]\n{}\nack = true\nid = '.'\nmax_connections = 30000
             [apps.{APP}]\nsource = 'terminals'\nchannel = '.[:1]'\npublic = true",
            Terminal::source(port.address())
        ));
        let (mut ingest, edge) =
            tokio::try_join!(Node::start(Role::Ingest, &config), Node::start(Role::Edge, &config))?;
        let mut client = edge.connect(None).await?;
        client.subscribe(&format!("{APP}:**")).await?;

        let fleet = Arc::new(Fleet {
            address: port.address(),
            messages_each,
            all_connected: Barrier::new(terminals as usize),
            sent: 0.into(),
            acknowledged: 0.into(),
        });
        let start = Instant::now();
        let tasks: JoinSet<_> = (0..terminals).map(|number| fleet.clone().drive(number)).collect();
        let drive = async { tasks.join_all().await.into_iter().collect::<Result<()>>() };
        let strike = async {
            fleet.reach(|fleet| fleet.acknowledged.load(Relaxed) >= total / 10).await?;
            kafka.freeze()?;
            let enough = total.min(fleet.sent.load(Relaxed) + 2 * terminals);
            let sending = fleet.reach(|fleet| fleet.sent.load(Relaxed) >= enough).await;
            let peak = observe::peak_resident_bytes(&ingest);
            ingest.kill();
            let held = fleet.sent.load(Relaxed) - fleet.acknowledged.load(Relaxed);
            kafka.thaw()?;
            sending?;
            ingest.restart().await?;
            Ok((held, peak?))
        };
        let check = async {
            let mut next = vec![0; terminals as usize];
            for _ in 0..total {
                let message = client.message().await?;
                let (terminal, number): (usize, u64) = serde_json::from_str(&message.text())?;
                let due = std::mem::replace(&mut next[terminal], number + 1);
                ensure!(number == due, Anomaly(format!("terminal {terminal}: {number} for {due}")));
            }
            Ok(())
        };
        let ((), (held, peak), ()) = tokio::try_join!(drive, strike, check)?;
        report.promise("unacknowledged when ingest was killed", held, held > 0);
        report.figure("peak RSS of that ingest", mib(peak));
        report.figure("time", format!("{:.1?}", start.elapsed()));
        report.all_delivered(total);
        Ok(())
    }
}

impl Fleet {
    async fn reach(&self, condition: impl Fn(&Self) -> bool) -> Result<()> {
        eventually(PATIENCE, async || {
            ensure!(condition(self), "the terminals are stuck");
            Ok(())
        })
        .await
    }

    async fn drive(self: Arc<Self>, terminal: u64) -> Result<()> {
        let connected = self.connect().await;
        self.all_connected.wait().await;
        let (mut connection, mut done) = (Ok(connected?), 0);
        sleep(SEND_INTERVAL.mul_f64(fastrand::f64())).await;
        let mut last_progress = Instant::now();
        loop {
            let before = done;
            let outcome = match connection {
                Ok(connection) => self.converse(connection, terminal, &mut done).await,
                Err(error) => Err(error),
            };
            if done > before {
                last_progress = Instant::now();
            }
            if outcome.is_ok() || last_progress.elapsed() > PATIENCE {
                return outcome;
            }
            sleep(RECONNECT_DELAY).await;
            connection = self.connect().await;
        }
    }

    async fn connect(&self) -> Result<Terminal> {
        let mut connection = Terminal::connect(self.address).await?;
        connection.acknowledged().await?;
        Ok(connection)
    }

    /// `done` counts the terminal's acknowledged messages, over all of its connections.
    async fn converse(
        &self,
        mut connection: Terminal,
        terminal: u64,
        done: &mut u64,
    ) -> Result<()> {
        let (first, mut next, mut due) = (*done, *done, Deadline::now());
        let deadline = due + SEND_INTERVAL * self.messages_each as u32 + PATIENCE;
        while *done < self.messages_each {
            match timeout_at(due, connection.acknowledged()).await {
                Ok(count) => {
                    let newly = first + count? - *done;
                    *done += newly;
                    self.acknowledged.fetch_add(newly, Relaxed);
                }
                Err(_) if next == self.messages_each => {
                    ensure!(due < deadline, "terminal {terminal} is never acknowledged");
                    due += SEND_INTERVAL;
                }
                Err(_) => {
                    connection.send(format!("[{terminal},{next}]\n")).await?;
                    self.sent.fetch_add(1, Relaxed);
                    (next, due) = (next + 1, due + SEND_INTERVAL);
                }
            }
        }
        Ok(())
    }
}

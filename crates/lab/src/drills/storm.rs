//! An edge is killed under steady traffic, and all its clients resume on another at once, with no
//! backoff. The first successor has their backlog in memory, and the second must read the log.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fanwire_testkit::{Node, Role, Server};
use tokio::time::sleep;
use tokio::try_join;

use super::crowd::each;
use super::numbering::Layout;
use super::report::{Anomaly, Report, mib};
use super::subscriber::{Absent, Subscriber};
use super::traffic::Traffic;
use super::{observe, positive, stack_on};

/// How long clients are served before each kill.
const CALM: Duration = Duration::from_secs(4);
const AIM: Duration = Duration::from_secs(10);
/// An admin client, two producers, the live readers of the app and of the control topic, and the
/// pool of four that catch-up shares.
const MAX_KAFKA_CLIENTS: usize = 9;

#[derive(Debug, clap::Args)]
pub struct Storm {
    /// Clients, each on a channel or a pattern of its own
    #[arg(long, default_value_t = 10_000, value_parser = positive())]
    storm_clients: u64,
    /// Messages a second, over all channels
    #[arg(long, default_value_t = 5_000, value_parser = positive())]
    storm_rate: u64,
}

impl Storm {
    pub async fn run(&self, kafka: &Server, report: &mut Report) -> Result<()> {
        let Self { storm_clients: clients, storm_rate: rate } = *self;
        report.heading(format!("storm: {clients} clients under {rate} messages a second"));
        let layout = Layout { groups: clients, members: 2, payload_bytes: 128 };
        let mut traffic = Traffic::new(stack_on(kafka), layout)?;
        let config = traffic.edge_config("");
        let first = Node::start(Role::Edge, &config).await?;
        let standby = Node::start(Role::Edge, &config).await?;
        let subscribers = each(0..clients, |own| {
            let interest = if own % 2 == 0 { layout.channel(own) } else { layout.group(own) };
            Subscriber::open(first.ws_url(), layout, interest)
        })
        .await?;

        let is_over = Cell::new(false);
        let flow = async {
            while !is_over.get() {
                traffic.flow(rate, rate).await?;
            }
            anyhow::Ok(())
        };
        let storms = async {
            let (absent, killed) = kill(first, subscribers).await?;
            let subscribers = resume(absent, killed, &standby, "a running edge", report).await?;

            let (absent, killed) = kill(standby, subscribers).await?;
            let new = Node::start(Role::Edge, &config).await?;
            report.figure("a new edge, ready", format!("{:.2?} after the kill", killed.elapsed()));
            let subscribers = resume(absent, killed, &new, "a new edge", report).await?;
            is_over.set(true);
            Ok((subscribers, new))
        };
        let ((), (subscribers, _edge)) = try_join!(flow, storms)?;

        // One more on each channel: a late repeat would come before it.
        traffic.burst(layout.channels()).await?;
        let subscribers = each(subscribers, |it| it.read_to(traffic.sent, None)).await?;
        report.all_delivered(subscribers.iter().map(|it| it.tally.received).sum());
        Ok(())
    }
}

/// Lets the clients read for a while, then sends their edge SIGKILL, and says when.
async fn kill(mut edge: Node, subscribers: Vec<Subscriber>) -> Result<(Vec<Absent>, Instant)> {
    let reading = each(subscribers, async |it| Ok((it.read_until_cut().await?, Instant::now())));
    let killing = async {
        sleep(CALM).await;
        let killed = Instant::now();
        edge.kill();
        Ok(killed)
    };
    let (cut, killed) = try_join!(reading, killing)?;
    let early = cut.iter().filter(|&&(_, at)| at < killed).count();
    ensure!(early == 0, Anomaly(format!("{early} clients were cut off before the kill")));
    Ok((cut.into_iter().map(|(absent, _)| absent).collect(), killed))
}

async fn resume(
    absent: Vec<Absent>,
    killed: Instant,
    edge: &Node,
    name: &str,
    report: &mut Report,
) -> Result<Vec<Subscriber>> {
    let had: u64 = absent.iter().map(|it| it.tally.received).sum();
    let at_rest = observe::kafka_clients(edge)?;
    let resuming = each(absent, |it| it.resume(edge.ws_url()));
    let (subscribers, peak) = observe::peak_kafka_clients(edge, resuming).await?;
    let elapsed = killed.elapsed();
    let backlog = subscribers.iter().map(|it| it.tally.received).sum::<u64>() - had;
    report.aim(
        &format!("{name}, all live"),
        format!("{elapsed:.2?} after the kill (aim: {AIM:?}), with {backlog} messages caught up"),
        elapsed < AIM,
    );
    report.promise(
        &format!("{name}, Kafka clients"),
        format!("{peak} at the peak, {at_rest} before (bound: {MAX_KAFKA_CLIENTS})"),
        peak <= MAX_KAFKA_CLIENTS,
    );
    report.figure(&format!("{name}, peak RSS"), mib(observe::peak_resident_bytes(edge)?));
    Ok(subscribers)
}

//! An edge is drained by command under steady traffic, and each client resumes on a second as soon
//! as it is closed. Then the second gets SIGTERM, and they all come back.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{Coordinators, Node, PATIENCE, Role, Server, eventually};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio::try_join;

use super::crowd::{Latencies, each};
use super::numbering::Layout;
use super::report::{Anomaly, Report};
use super::subscriber::Subscriber;
use super::traffic::Traffic;
use super::{positive, stack_on};

/// How long clients are served before each drain.
const CALM: Duration = Duration::from_secs(3);
const DRAINING: u16 = 4000;
/// An even spread puts a tenth of the closes in each tenth of the time.
const MAX_PERCENT_IN_A_TENTH: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Drain {
    /// Clients, each on a channel or a pattern of its own
    #[arg(long, default_value_t = 5_000, value_parser = positive())]
    drain_clients: u64,
    /// Messages a second, over all channels
    #[arg(long, default_value_t = 5_000, value_parser = positive())]
    drain_rate: u64,
    /// The window for the closes
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=60))]
    drain_seconds: u64,
}

/// One client's way from one edge to the other.
struct Move {
    closed: Instant,
    live: Instant,
}

impl Drain {
    pub async fn run(&self, kafka: &Server, report: &mut Report) -> Result<()> {
        let Self { drain_clients: clients, drain_rate: rate, drain_seconds: seconds } = *self;
        report.heading(format!(
            "drain: {clients} clients under {rate} messages a second, over {seconds} s"
        ));
        let layout = Layout { groups: clients, members: 2, payload_bytes: 128 };
        let mut traffic = Traffic::new(stack_on(kafka), layout)?;
        let mut coordinators =
            Coordinators::new(&traffic.edge_config(&format!("edge.drain = '{seconds}s'")))?;
        let first = Node::start(Role::Edge, &coordinators.config).await?;
        let mut second = Node::start(Role::Edge, &coordinators.config).await?;
        coordinators.restart().await?;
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
        let (moved, mut moves) = mpsc::channel(subscribers.len());
        let route = [second.ws_url(), first.ws_url()];
        let roaming = each(subscribers, |it| roam(it, route.clone(), moved.clone()));
        let drains = async {
            let coordinator = &coordinators.replicas[0];
            let node = eventually(PATIENCE, async || path_of(&first, coordinator).await).await?;
            sleep(CALM).await;
            let asked = Instant::now();
            coordinator.admin_post(&format!("{node}/drain"), json!({})).await?;
            describe("by command", asked, gather(&mut moves, clients).await?, report)?;
            coordinator.admin_post(&format!("{node}/undrain"), json!({})).await?;

            sleep(CALM).await;
            let signalled = Instant::now();
            let (status, back) = try_join!(second.stop(), gather(&mut moves, clients))?;
            describe("on SIGTERM", signalled, back, report)?;
            report.promise("on SIGTERM, the edge", status, status.success());
            is_over.set(true);
            Ok(())
        };
        let ((), subscribers, ()) = try_join!(flow, roaming, drains)?;

        // One more on each channel: a late repeat would come before it.
        traffic.burst(layout.channels()).await?;
        let subscribers = each(subscribers, |it| it.read_to(traffic.sent, None)).await?;
        report.all_delivered(subscribers.iter().map(|it| it.tally.received).sum());
        Ok(())
    }
}

/// Reads on, and goes to the route's next edge each time that it is closed.
async fn roam(
    mut subscriber: Subscriber,
    route: [String; 2],
    moved: mpsc::Sender<Move>,
) -> Result<Subscriber> {
    for url in route {
        let absent = subscriber.read_until_closed(DRAINING).await?;
        let closed = Instant::now();
        subscriber = absent.resume(url).await?;
        moved.send(Move { closed, live: Instant::now() }).await?;
    }
    Ok(subscriber)
}

async fn gather(moves: &mut mpsc::Receiver<Move>, clients: u64) -> Result<Vec<Move>> {
    let mut gathered = Vec::new();
    for left in (1..=clients).rev() {
        let next = timeout(PATIENCE, moves.recv()).await.ok().flatten();
        gathered.push(next.ok_or_else(|| Anomaly(format!("{left} clients were never closed")))?);
    }
    Ok(gathered)
}

/// Where the admin API has the edge.
async fn path_of(edge: &Node, coordinator: &Node) -> Result<String> {
    let reply = coordinator.admin_get("/v1/nodes").await?;
    let port = format!(":{}", edge.edge_address().port());
    let mut ids = reply["nodes"].as_array().into_iter().flatten().flat_map(|it| it["id"].as_str());
    Ok(format!("/v1/nodes/{}", ids.find(|id| id.ends_with(&port)).context("it is not linked")?))
}

fn describe(name: &str, began: Instant, mut moves: Vec<Move>, report: &mut Report) -> Result<()> {
    moves.sort_by_key(|it| it.closed);
    let (first, last) = moves.first().zip(moves.last()).context("there are no clients")?;
    ensure!(first.closed >= began, Anomaly("a client was closed before the drain".into()));
    let (from, to) = (first.closed - began, last.closed - began);
    report.figure(&format!("{name}, closes"), format!("from {from:.2?} to {to:.2?}"));

    let mut tenths = [0; 10];
    let absences = Latencies::new()?;
    for Move { closed, live } in &moves {
        tenths[(((*closed - began).div_duration_f64(to) * 10.0) as usize).min(9)] += 1;
        absences.record(*live - *closed);
    }
    report.aim(
        &format!("{name}, in each tenth of that"),
        format!("{tenths:?} (aim: at most {MAX_PERCENT_IN_A_TENTH}% in any)"),
        tenths.iter().all(|closes| closes * 100 <= moves.len() * MAX_PERCENT_IN_A_TENTH),
    );
    report.figure(&format!("{name}, from close to live"), absences);
    Ok(())
}

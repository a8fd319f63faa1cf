//! Clients stop reading under load, beside healthy ones on the same subscriptions.
//!
//! A twin edge has the same healthy clients and no stalled ones. Each has a topic of its own, and
//! the load goes to them in turns, so that both meet the same noise and neither disturbs the other.

use std::mem::take;
use std::time::Instant;

use anyhow::{Result, ensure};
use fanwire_testkit::{Node, Role, Server};
use tokio::try_join;

use super::crowd::{Latencies, each};
use super::numbering::Layout;
use super::report::{Report, mib};
use super::subscriber::Subscriber;
use super::traffic::Traffic;
use super::{observe, positive, stack_on};

const MESSAGE_BYTES: u64 = 1024;
const SHARDS: u64 = 2;
const MAX_SLOWDOWN: f64 = 2.0;

/// Beyond its tail, an edge may hold this much of the log for each shard,
const LOG_PAGE_BYTES: u64 = 16 << 20;
/// and this much and one message for each stalled client.
const STALLED_CLIENT_BYTES: u64 = 420 << 10;

/// A socket that has refused a write holds at least this much until it takes another.
const FULL_SOCKET_BYTES: u64 = 64 << 10;
/// Each client is sent this much at a time, until its socket is full.
const FILL_STEP_BYTES: u64 = 128 << 10;
const MAX_FILL_STEPS: u32 = 64;

#[derive(Debug, clap::Args)]
pub struct Stall {
    /// Clients that stop reading
    #[arg(long, default_value_t = 1_000, value_parser = positive())]
    stall_clients: u64,
    /// Clients that go on reading
    #[arg(long, default_value_t = 100, value_parser = positive())]
    stall_healthy: u64,
    /// Patterns that the load, and both kinds of client, are spread over
    #[arg(long, default_value_t = 50, value_parser = positive())]
    stall_patterns: u64,
    /// Messages of 1 KiB a second, over all patterns
    #[arg(long, default_value_t = 5_000, value_parser = positive())]
    stall_rate: u64,
    /// How many turns of one second each edge is timed for
    #[arg(long, default_value_t = 10, value_parser = positive())]
    stall_turns: u64,
    /// The edges' `tail_size`, in MiB. The backlog grows until it is larger
    #[arg(long, default_value_t = 64, value_parser = positive())]
    stall_tail_mib: u64,
}

/// An edge, its load and its healthy clients.
struct Side {
    edge: Node,
    traffic: Traffic,
    healthy: Vec<Subscriber>,
    latencies: Latencies,
    /// With only the healthy clients, before any message.
    idle_bytes: u64,
}

impl Stall {
    pub async fn run(&self, kafka: &Server, report: &mut Report) -> Result<()> {
        let Self { stall_clients: clients, stall_healthy: healthy, stall_rate: rate, .. } = *self;
        report.heading(format!(
            "stall: {clients} stalled and {healthy} healthy clients of {} patterns, \
             under {rate} messages of 1 KiB a second",
            self.stall_patterns
        ));
        let (mut with, mut without) = (self.side(kafka).await?, self.side(kafka).await?);
        let stalled = self.subscribe(&with.edge, clients).await?;
        self.fill_sockets(&mut with).await?;
        let filled_at = with.traffic.sent;
        without.burst(filled_at).await?;

        for _ in 0..self.stall_turns {
            without.timed_second(rate).await?;
            with.timed_second(rate).await?;
        }
        let [p99_with, p99_without] = [&with, &without].map(|side| side.latencies.quantile(0.99));
        let slowdown = p99_with.div_duration_f64(p99_without);
        report.figure("healthy, without the stalled", &without.latencies);
        report.figure("healthy, with them", &with.latencies);
        let value = format!("{slowdown:.2}× (aim: {MAX_SLOWDOWN}×)");
        report.aim("p99 with over p99 without", value, slowdown <= MAX_SLOWDOWN);

        // The payloads alone then outweigh the tail by a quarter.
        let past_the_tail = filled_at + self.tail_bytes() * 5 / 4 / MESSAGE_BYTES;
        for side in [&mut without, &mut with] {
            side.burst(past_the_tail.saturating_sub(side.traffic.sent)).await?;
        }
        let full = observe::sockets_holding(&with.edge, FULL_SOCKET_BYTES)?;
        let backlog = mib((with.traffic.sent - filled_at) * MESSAGE_BYTES);
        let value =
            format!("{full}, through {backlog} of traffic; tail {}", mib(self.tail_bytes()));
        report.promise("sockets full and still open", value, full >= clients);
        report.figure("peak RSS, without the stalled", without.memory()?);
        report.figure("peak RSS, with them", with.memory()?);
        let mut checked = received(&without.healthy);
        drop(without);

        let start = Instant::now();
        let stalled = each(stalled, |it| it.read_to(with.traffic.sent, None)).await?;
        let (messages, elapsed) = (received(&stalled), start.elapsed());
        report.figure("the stalled catch up", format!("{messages} messages in {elapsed:.2?}"));
        let bound = self.tail_bytes()
            + SHARDS * LOG_PAGE_BYTES
            + clients * (STALLED_CLIENT_BYTES + MESSAGE_BYTES);
        let value = format!("{} (bound: {})", with.memory()?, mib(bound));
        report.promise("peak RSS, once they have", value, with.growth_bytes()? <= bound);

        // One more on each channel: a late repeat would come before it.
        with.healthy.extend(stalled);
        with.burst(self.layout().channels()).await?;
        checked += received(&with.healthy);
        report.all_delivered(checked);
        Ok(())
    }

    fn layout(&self) -> Layout {
        Layout { groups: self.stall_patterns, members: 4, payload_bytes: MESSAGE_BYTES as usize }
    }

    fn tail_bytes(&self) -> u64 {
        self.stall_tail_mib << 20
    }

    async fn side(&self, kafka: &Server) -> Result<Side> {
        let traffic = Traffic::new(stack_on(kafka), self.layout())?;
        let tail_mib = self.stall_tail_mib;
        let settings = format!("edge.shards = {SHARDS}\nedge.tail_size = \"{tail_mib} MiB\"");
        let edge = Node::start(Role::Edge, &traffic.edge_config(&settings)).await?;
        let healthy = self.subscribe(&edge, self.stall_healthy).await?;
        let idle_bytes = observe::resident_bytes(&edge)?;
        Ok(Side { edge, traffic, healthy, latencies: Latencies::new()?, idle_bytes })
    }

    async fn subscribe(&self, edge: &Node, clients: u64) -> Result<Vec<Subscriber>> {
        let layout = self.layout();
        let open = |at| Subscriber::open(edge.ws_url(), layout, layout.group(at % layout.groups));
        each(0..clients, open).await
    }

    async fn fill_sockets(&self, side: &mut Side) -> Result<()> {
        let step = self.stall_patterns * FILL_STEP_BYTES / MESSAGE_BYTES;
        let mut steps = 0;
        while observe::sockets_holding(&side.edge, FULL_SOCKET_BYTES)? < self.stall_clients {
            ensure!(steps < MAX_FILL_STEPS, "the stalled clients' sockets do not fill");
            side.burst(step).await?;
            steps += 1;
        }
        // They are nearly full, and now the edge finds them so.
        side.burst(step).await
    }
}

impl Side {
    /// Returns once the healthy clients have it all.
    async fn burst(&mut self, messages: u64) -> Result<()> {
        let end = self.traffic.sent + messages;
        let reading = each(take(&mut self.healthy), |it| it.read_to(end, None));
        (self.healthy, ()) = try_join!(reading, self.traffic.burst(messages))?;
        Ok(())
    }

    /// Times each message from its producer to each healthy client.
    async fn timed_second(&mut self, rate: u64) -> Result<()> {
        let (end, latencies) = (self.traffic.sent + rate, &self.latencies);
        let reading = each(take(&mut self.healthy), |it| it.read_to(end, Some(latencies.clone())));
        (self.healthy, ()) = try_join!(reading, self.traffic.flow(rate, rate))?;
        Ok(())
    }

    fn growth_bytes(&self) -> Result<u64> {
        Ok(observe::peak_resident_bytes(&self.edge)?.saturating_sub(self.idle_bytes))
    }

    fn memory(&self) -> Result<String> {
        let growth = self.growth_bytes()?;
        Ok(format!("{}, grown by {}", mib(self.idle_bytes + growth), mib(growth)))
    }
}

fn received(subscribers: &[Subscriber]) -> u64 {
    subscribers.iter().map(|it| it.tally.received).sum()
}

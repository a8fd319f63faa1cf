//! Clients miss a long run of messages, and each resumes on an edge that has seen none of them.

use std::time::Instant;

use anyhow::{Result, ensure};
use fanwire_testkit::{Node, Role, Server};

use super::numbering::Layout;
use super::report::{Anomaly, Report, mib};
use super::subscriber::Subscriber;
use super::traffic::Traffic;
use super::{observe, positive, stack_on};

const LAYOUT: Layout = Layout { groups: 100, members: 10, payload_bytes: 128 };

#[derive(Debug, clap::Args)]
pub struct Away {
    /// Messages published while the clients are away
    #[arg(long, default_value_t = 1_000_000, value_parser = positive())]
    away_messages: u64,
}

impl Away {
    pub async fn run(&self, kafka: &Server, report: &mut Report) -> Result<()> {
        let (missed, channels) = (self.away_messages, LAYOUT.channels());
        report.heading(format!("away: for {missed} messages on {channels} channels"));
        let mut traffic = Traffic::new(stack_on(kafka), LAYOUT)?;
        let config = traffic.edge_config("");

        let first_edge = Node::start(Role::Edge, &config).await?;
        let mut subscribers = Vec::new();
        for interest in [LAYOUT.channel(7), LAYOUT.group(8), LAYOUT.everything()] {
            subscribers.push(Subscriber::open(first_edge.ws_url(), LAYOUT, interest).await?);
        }
        traffic.burst(channels).await?;
        let mut absent = Vec::new();
        for subscriber in subscribers {
            absent.push(subscriber.read_to(traffic.sent, None).await?.leave()?);
        }
        drop(first_edge);
        traffic.burst(missed).await?;

        let mut checked = 0;
        for client in absent {
            let edge = Node::start(Role::Edge, &config).await?;
            let (address, backlog) =
                (client.tally.interest.address.clone(), client.tally.owed(traffic.sent));
            let start = Instant::now();
            let subscriber = client.resume(edge.ws_url()).await?;
            let elapsed = start.elapsed();
            let owed = subscriber.tally.owed(traffic.sent);
            ensure!(owed == 0, Anomaly(format!("{address} went live and lacks {owed}")));

            // Anything left over from the backlog would come before these.
            traffic.burst(channels).await?;
            checked += subscriber.read_to(traffic.sent, None).await?.tally.received;
            let peak = mib(observe::peak_resident_bytes(&edge)?);
            report.figure(
                &format!("{address} on a new edge"),
                format!("live in {elapsed:.2?}, after {backlog} of its own; peak RSS {peak}"),
            );
        }
        report.all_delivered(checked);
        Ok(())
    }
}

//! Knowing that deliveries are still ours to journal.
//!
//! A process that thaws after a freeze still holds deliveries, and a connection that looks open.
//! The broker has long since handed them to another replica, and their twins may lie further back
//! than the duplicate window. So nothing is journalled without a recent word from the broker.

use std::time::Duration;

use anyhow::ensure;
use lapin::Channel;
use lapin::options::BasicQosOptions;
use tokio::time::Instant;

/// Less than the silence after which the broker gives up on a connection.
const TERM: Duration = Duration::from_secs(2);

pub struct Lease<'a> {
    channel: &'a Channel,
    prefetch: u16,
    expires: Instant,
}

impl<'a> Lease<'a> {
    pub fn new(channel: &'a Channel, prefetch: u16) -> Self {
        Self { channel, prefetch, expires: Instant::now() }
    }

    /// Costs a round trip once a term, and otherwise a look at the clock.
    pub async fn hold(&mut self) -> anyhow::Result<()> {
        ensure!(self.channel.status().connected(), "the channel has closed");
        loop {
            let asked = Instant::now();
            if asked < self.expires {
                return Ok(());
            }
            // The cheapest request that has an answer and changes nothing.
            self.channel.basic_qos(self.prefetch, BasicQosOptions::default()).await?;
            self.expires = asked + TERM;
        }
    }
}

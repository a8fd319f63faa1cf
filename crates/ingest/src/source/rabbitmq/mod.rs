//! The `rabbitmq` source.

mod lease;
mod mend;
mod meta;
mod queue;
mod relay;
mod transport;

use fanwire_config::RabbitMq;
use fanwire_log::Log;
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::queue::Queue;
use self::relay::Relay;
use super::Intake;
use crate::retry::persist;

pub struct RabbitMqSource {
    pub name: String,
    pub settings: RabbitMq,
    pub intake: Intake,
    pub log: Log,
    pub journal_topic: String,
    pub dead_letter_topic: String,
}

impl RabbitMqSource {
    /// Journals the queue until stopped, reconnecting for ever.
    #[tracing::instrument(name = "source", skip_all, fields(name = self.name, queue = self.settings.queue))]
    pub async fn run(self, stop: CancellationToken) {
        while !stop.is_cancelled() {
            persist("consume from RabbitMQ", || self.connect_and_relay(&stop)).await;
        }
    }

    async fn connect_and_relay(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let connecting = async {
            // A queue counts each delivery that comes back toward its limit, so take none in vain.
            self.log.extent(&self.journal_topic).await?;
            let queue = Queue::connect(&self.name, &self.settings).await?;
            queue.await_turn().await?;
            let journal = self.log.extent(&self.journal_topic).await?;
            let consuming = queue.consume().await?;
            anyhow::Ok((queue, consuming, journal.end.len() as u32))
        };
        let Some(connected) = stop.run_until_cancelled(connecting).await else { return Ok(()) };
        let (queue, (channel, consumer), partitions) = connected?;
        info!("consuming");
        let relayed = Relay::new(self, &channel, partitions).run(consumer, stop).await;
        queue.close().await;
        relayed
    }
}

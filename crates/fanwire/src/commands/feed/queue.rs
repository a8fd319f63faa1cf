//! Publishes into a RabbitMQ source's queue, as the source's real producer would.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use fanwire_config::RabbitMq;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties};
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker that is short of memory or disk blocks publishers without a word.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(60);

const PERSISTENT: u8 = 2;
const REPLY_SUCCESS: u16 = 200;

pub struct Queue {
    connection: Connection,
    channel: Channel,
    name: String,
}

impl Queue {
    pub async fn open(source: &RabbitMq) -> Result<Self> {
        let opening = async {
            let connection =
                Connection::connect(source.url.expose(), ConnectionProperties::default()).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(ConfirmSelectOptions::default()).await?;
            lapin::Result::Ok(Self { connection, channel, name: source.queue.clone() })
        };
        timeout(CONNECT_TIMEOUT, opening)
            .await
            .context("RabbitMQ does not answer")?
            .map_err(|error| anyhow!("cannot connect to RabbitMQ: {error}"))
    }

    /// Returns once the broker has all of them on disk.
    pub async fn publish(&self, messages: &[Bytes]) -> Result<()> {
        timeout(CONFIRM_TIMEOUT, self.publish_and_confirm(messages))
            .await
            .context("RabbitMQ does not confirm; it may be short of memory or disk")?
    }

    async fn publish_and_confirm(&self, messages: &[Bytes]) -> Result<()> {
        // Without `mandatory`, the broker confirms a message that it had no queue for.
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let mut confirmations = Vec::with_capacity(messages.len());
        for message in messages {
            let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
            let queue = self.name.as_str().into();
            let publishing =
                self.channel.basic_publish("".into(), queue, options, message, properties);
            confirmations.push(publishing.await?);
        }
        for confirmation in confirmations {
            match confirmation.await? {
                Confirmation::Ack(None) => {}
                Confirmation::Ack(Some(_returned)) => {
                    bail!("RabbitMQ has no queue `{}`; the ingest declares it on start", self.name)
                }
                Confirmation::Nack(_) | Confirmation::NotRequested => {
                    bail!("RabbitMQ refused a message; queue `{}` may be full", self.name)
                }
            }
        }
        Ok(())
    }

    /// Only a courtesy to the broker's log: everything has been confirmed.
    pub async fn close(self) {
        let _closed =
            timeout(CONNECT_TIMEOUT, self.connection.close(REPLY_SUCCESS, "".into())).await;
    }
}

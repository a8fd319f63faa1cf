//! Publishes into a RabbitMQ source's queue, as the source's real producer would.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{BasicProperties, Channel, Confirmation, Connection};

const PERSISTENT: u8 = 2;
const REPLY_SUCCESS: u16 = 200;

pub struct Queue {
    connection: Connection,
    channel: Channel,
    name: String,
}

impl Queue {
    pub async fn open(source: &fanwire_config::Queue) -> Result<Self> {
        let connecting = fanwire_ingest::connect::rabbitmq("fanwire feed", source);
        let connection = connecting.await.context("cannot connect to RabbitMQ")?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self { connection, channel, name: source.name.clone() })
    }

    /// Returns once the broker has all of them on disk.
    pub async fn publish(&self, messages: &[Bytes]) -> Result<()> {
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
        let _closed = self.connection.close(REPLY_SUCCESS, "".into()).await;
    }
}

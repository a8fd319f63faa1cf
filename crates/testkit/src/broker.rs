//! The brokers that hold a source's queue, behind one face.

use std::str::FromStr;

use anyhow::Result;

use crate::{Rabbit, ServerKind, Stomp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broker {
    RabbitMq,
    Artemis,
    Classic,
}

pub enum Producer {
    Rabbit(Box<Rabbit>),
    Stomp(Stomp),
}

impl Broker {
    pub fn server(self) -> ServerKind {
        match self {
            Self::RabbitMq => ServerKind::RabbitMq,
            Self::Artemis => ServerKind::Artemis,
            Self::Classic => ServerKind::Classic,
        }
    }

    /// The keys of a source that reads `queue`.
    pub fn source(self, url: &str, queue: &str) -> String {
        let kind = if self == Self::RabbitMq { "rabbitmq" } else { "activemq" };
        format!("type = '{kind}'\nurl = '{url}'\nqueue = '{queue}'")
    }

    pub async fn connect(self, url: &str) -> Result<Producer> {
        Ok(match self {
            Self::RabbitMq => Producer::Rabbit(Rabbit::connect(url).await?.into()),
            Self::Artemis | Self::Classic => Producer::Stomp(Stomp::connect(url).await?),
        })
    }
}

impl FromStr for Broker {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "rabbitmq" => Ok(Self::RabbitMq),
            "artemis" => Ok(Self::Artemis),
            "classic" => Ok(Self::Classic),
            _ => Err("expected rabbitmq, artemis or classic"),
        }
    }
}

impl Producer {
    /// Waits until what is sent to `queue` is kept. ActiveMQ makes a queue for its first message.
    pub async fn await_queue(&self, queue: &str) -> Result<()> {
        match self {
            Self::Rabbit(rabbit) => rabbit.await_consumer(queue).await,
            Self::Stomp(_) => Ok(()),
        }
    }

    /// Sends messages in order, and waits until the queue has them all.
    pub async fn publish(&self, queue: &str, payloads: &[impl AsRef<[u8]>]) -> Result<()> {
        match self {
            Self::Rabbit(rabbit) => rabbit.publish(queue, payloads).await,
            Self::Stomp(stomp) => stomp.publish(queue, payloads).await,
        }
    }
}

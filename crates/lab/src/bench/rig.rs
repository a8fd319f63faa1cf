//! What every workload runs on: the cores, the sizes, and the servers behind Fanwire.

use std::time::Duration;

use anyhow::{Context, Result};
use fanwire_testkit::{Server, ServerKind, Stack, unique};

use super::machine::Cores;

pub struct Rig {
    pub cores: Cores,
    pub runs: u32,
    pub window: Duration,
    pub scale: f64,
    /// Each is started when it is first needed, on the generator's core.
    pub services: Vec<(ServerKind, Server)>,
}

pub struct Service {
    pub url: String,
    pub pid: u32,
}

impl Rig {
    pub fn scaled(&self, full: u64) -> u64 {
        (full as f64 * self.scale).ceil() as u64
    }

    pub async fn service(&mut self, kind: ServerKind) -> Result<Service> {
        if self.services.iter().all(|&(started, _)| started != kind) {
            self.services.push((kind, Server::start(kind).await?));
        }
        let server = self.services.iter().find(|&&(started, _)| started == kind);
        let service = server.and_then(|(_, it)| Some(Service { url: it.url(), pid: it.pid()? }));
        service.with_context(|| format!("{kind:?} is not running"))
    }

    /// A deployment on Kafka alone, with topics of its own, and Kafka's process.
    pub async fn kafka_stack(&mut self) -> Result<(Stack, u32)> {
        let Service { url, pid } = self.service(ServerKind::Kafka).await?;
        Ok((Stack { prefix: unique("bench"), kafka: Some(url), ..Stack::embedded() }, pid))
    }

    /// The same with an archive of its own, and the processes of Kafka and MongoDB.
    pub async fn archived_stack(&mut self) -> Result<(Stack, [(&'static str, u32); 2])> {
        let (mut stack, kafka_pid) = self.kafka_stack().await?;
        let mongodb = self.service(ServerKind::MongoDb).await?;
        stack.mongodb = Some(mongodb.url.replace("/fanwire?", &format!("/{}?", stack.prefix)));
        stack.redis = Some(self.service(ServerKind::Redis).await?.url);
        Ok((stack, [("Kafka", kafka_pid), ("MongoDB", mongodb.pid)]))
    }
}

//! A source's state, on two replicas.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{Kafka, PATIENCE, Port, Rabbit, Role, Stack, eventually, shared, unique};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::Watched;

/// The broker's URL by way of `port`, until the handle is dropped.
async fn relay(port: &Port, broker: &str) -> Result<(String, AbortOnDropHandle<()>)> {
    let mut url = Url::parse(broker)?;
    let broker =
        format!("{}:{}", url.host_str().context("no host")?, url.port().context("no port")?);
    let listener = TcpListener::bind(port.address()).await?;
    let task = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            let far = TcpStream::connect(broker.clone());
            connections.spawn(async move { copy_bidirectional(&mut near, &mut far.await?).await });
        }
    });
    url.set_port(Some(port.number())).ok().context("no place for a port")?;
    Ok((url.into(), AbortOnDropHandle::new(task)))
}

/// Waits until each source is in these states, on whichever replicas.
async fn expect(replicas: &[Watched], sources: &[&str], states: &[&str]) -> Result<()> {
    eventually(PATIENCE, async || {
        let mut scrapes = String::new();
        for replica in replicas {
            scrapes += &replica.scrape().await?;
        }
        for source in sources {
            let start = format!(r#"fanwire_source_state{{source="{source}",state=""#);
            let found =
                scrapes.lines().filter_map(|it| it.strip_prefix(&start)?.strip_suffix("\"} 1"));
            let found = BTreeSet::from_iter(found);
            ensure!(found.iter().eq(states), "{source} is {found:?}, not {states:?}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_source_consumes_on_one_replica_stands_by_on_the_other_and_goes_down_on_both()
-> Result<()> {
    let (name, brokers) = (unique("watched"), shared::kafka());
    let kafka = Kafka::connect(&brokers)?;
    kafka.create_topic(&name, 1).await?;
    Rabbit::connect(&shared::rabbitmq()).await?.declare(&name, "classic").await?;
    let ports = [Port::reserve()?, Port::reserve()?];
    let (rabbitmq, to_rabbitmq) = relay(&ports[0], &shared::rabbitmq()).await?;
    let (artemis, to_artemis) = relay(&ports[1], &shared::artemis()).await?;
    let config = Stack::embedded().config(&format!(
        "sources.rabbitmq = {{ type = 'rabbitmq', url = '{rabbitmq}', queue = '{name}' }}
         sources.activemq = {{ type = 'activemq', url = '{artemis}', queue = '{name}' }}
         sources.kafka = {{ type = 'kafka', brokers = '{brokers}', topic = '{name}', group = '{name}' }}
         sources.tcp = {{ type = 'tcp', listen = '127.0.0.1:0', key = 'k' }}
         sources.http = {{ type = 'http' }}"
    ));
    let start = || Watched::start(Role::All, &config);
    let replicas: [Watched; 2] = tokio::try_join!(start(), start())?.into();
    let brokered = ["rabbitmq", "activemq", "kafka"];
    expect(&replicas, &brokered, &["consuming", "standby"]).await?;

    drop((to_rabbitmq, to_artemis));
    kafka.delete_topic(&name).await?;
    expect(&replicas, &brokered, &["down"]).await?;
    expect(&replicas, &["tcp", "http"], &["consuming"]).await
}

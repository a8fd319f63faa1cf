//! `fanwire check`

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use fanwire_config::{App, Config, Coordinator, SourceKind, Tcp};

use crate::output::{note, print_line};
use crate::server::{embedded_file, kafka_settings};
use crate::settings::ConfigFile;

pub fn run(file: &ConfigFile) -> Result<()> {
    let config = file.load()?;
    check_for_drivers(&config).with_context(|| file.path().display().to_string())?;
    print_line(format!("{} is valid", file.path().display()))?;
    print_line(format!("storage: {}", storage(&config)))?;
    print_line(format!("edge: {}", config.edge.listen))?;
    print_line(format!("ingest: {}", config.ingest.listen))?;
    print_line(format!("coordinator: {}", coordinator(&config)))?;
    for (name, source) in &config.sources {
        let kind = match &source.kind {
            SourceKind::Http => "HTTP".into(),
            SourceKind::RabbitMq(queue, None) => format!("RabbitMQ queue {}", queue.name),
            SourceKind::RabbitMq(queue, Some(binding)) => {
                format!("RabbitMQ exchange {} -> queue {}", binding.exchange, queue.name)
            }
            SourceKind::ActiveMq(queue) => format!("ActiveMQ queue {}", queue.name),
            SourceKind::Kafka(kafka) => format!("Kafka topic {} at {}", kafka.topic, kafka.brokers),
            SourceKind::Tcp(Tcp { listen, tls: None, .. }) => format!("terminals on {listen}"),
            SourceKind::Tcp(Tcp { listen, .. }) => format!("terminals on {listen} with TLS"),
        };
        print_line(format!("source {name}: {kind} -> {}", source.journal.name))?;
    }
    for (name, app) in &config.apps {
        let origin = app.formatter.as_ref().map_or("publishers", |formatter| &formatter.source);
        let public = if app.public { " (public)" } else { "" };
        print_line(format!("app {name}: {origin} -> {}{public}", app.topic.name))?;
    }
    for warning in warnings(&config) {
        note(format_args!("warning: {warning}"));
    }
    Ok(())
}

/// What only the clients of Kafka and RabbitMQ can judge.
fn check_for_drivers(config: &Config) -> Result<()> {
    if let Some(kafka) = &config.kafka {
        kafka_settings(kafka).validate()?;
    }
    for (name, source) in &config.sources {
        if let SourceKind::RabbitMq(queue, _) = &source.kind {
            let url = queue.url.expose().parse::<lapin::uri::AMQPUri>();
            // The parser's own message may quote the password.
            url.map_err(|_| anyhow!("`sources.{name}.url` is not a valid AMQP URL"))?;
        }
    }
    Ok(())
}

fn storage(config: &Config) -> String {
    match (&config.kafka, &config.mongodb, &config.redis) {
        (None, ..) => format!("embedded, in {}", embedded_file(config).display()),
        (Some(_), None, _) => "Kafka alone, so no snapshots or history".into(),
        (Some(_), Some(_), None) => "Kafka and MongoDB".into(),
        (Some(_), Some(_), Some(_)) => "Kafka, MongoDB and Redis".into(),
    }
}

fn coordinator(config: &Config) -> String {
    let Coordinator { listen, peers } = &config.coordinator;
    match (&config.auth.admin_key, peers.as_slice()) {
        (None, _) => format!("{listen}, refusing every call, as no `auth.admin_key` is set"),
        (Some(_), []) => format!("{listen}, and nodes dial no one"),
        (Some(_), peers) => format!("{listen}, and nodes dial {}", peers.join(", ")),
    }
}

/// The files that ingest reads for a source.
fn files(kind: &SourceKind) -> Vec<&PathBuf> {
    match kind {
        SourceKind::RabbitMq(queue, _) | SourceKind::ActiveMq(queue) => {
            queue.ca_file.iter().collect()
        }
        SourceKind::Tcp(Tcp { tls: Some(tls), .. }) => vec![&tls.certificate, &tls.private_key],
        SourceKind::Tcp(_) | SourceKind::Kafka(_) | SourceKind::Http => Vec::new(),
    }
}

/// What is valid, but closed to everyone.
fn warnings(config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    if config.auth.jwt_secret.is_none() && config.auth.jwks_url.is_none() {
        let needs_token = |app: &App| !app.public || !app.publish.is_empty();
        for (name, _) in config.apps.iter().filter(|(_, app)| needs_token(app)) {
            warnings.push(format!(
                "clients of app {name} need tokens, but no `auth.jwt_secret` is set, nor `auth.jwks_url`"
            ));
        }
    }
    if config.auth.publish_key.is_none() {
        for (name, source) in &config.sources {
            if matches!(source.kind, SourceKind::Http) && source.publish_key.is_none() {
                warnings
                    .push(format!("source {name} needs a key, but no `auth.publish_key` is set"));
            }
        }
    }
    for (name, source) in &config.sources {
        for path in files(&source.kind) {
            if let Err(error) = File::open(path) {
                warnings.push(format!("source {name} cannot read {}: {error}", path.display()));
            }
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_driver_would_refuse_is_named() {
        let kafka = "kafka.brokers = 'localhost:1'\nkafka.properties";
        for (config, name) in [
            (format!("{kafka}.acks = '1'"), "`acks`"),
            (format!("{kafka}.sasl.pasword = 'x'"), "`sasl.pasword`"),
            (
                "sources.a = {type = 'rabbitmq', url = 'amqp://h:x', queue = 'q'}".into(),
                "sources.a.url",
            ),
        ] {
            let error = check_for_drivers(&Config::parse(&config, "f.toml").unwrap()).unwrap_err();
            assert!(error.to_string().contains(name), "{error}");
        }
    }
}

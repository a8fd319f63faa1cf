//! From a file to a [`Config`].

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::document::{Document, Field, Result};
use crate::streams::Topics;
use crate::variables::Environment;
use crate::{Config, ConfigError, servers, streams};

const MAX_FILE_BYTES: u64 = 16 << 20;

const KEYS: &[&str] = &[
    "data_dir",
    "kafka",
    "mongodb",
    "redis",
    "edge",
    "ingest",
    "coordinator",
    "auth",
    "dead_letters",
    "sources",
    "apps",
];

impl Config {
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        PartialConfig::load(path)?.complete()
    }

    /// `path` names the file in errors, and anchors `data_dir`.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self> {
        PartialConfig::parse(text, path.as_ref(), &process_environment)?.complete()
    }
}

/// A config whose addresses and secrets may name variables that are not set, for commands that use
/// only a part of it.
#[derive(Debug)]
pub struct PartialConfig {
    config: Config,
    unset: BTreeMap<String, ConfigError>,
}

impl PartialConfig {
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = read_text(path).map_err(|error| ConfigError {
            path: path.into(),
            line: None,
            cause: error.to_string(),
        })?;
        Self::parse(&text, path, &process_environment)
    }

    pub(crate) fn parse(text: &str, path: &Path, environment: Environment) -> Result<Self> {
        let document = Document { path, text, environment, unset: Default::default() };
        let config = read_config(&Field::root(&document, &document.parse()?), path)?;
        Ok(Self { config, unset: document.unset.take() })
    }

    /// The config, provided that these keys or tables lack no variable. Other addresses and secrets
    /// in it may be blank.
    pub fn with(&self, keys: &[&str]) -> Result<&Config> {
        let is_wanted = |key: &str| {
            let mut rests = keys.iter().filter_map(|wanted| key.strip_prefix(wanted));
            rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        match self.unset.iter().find(|(key, _)| is_wanted(key)) {
            Some((_, error)) => Err(error.clone()),
            None => Ok(&self.config),
        }
    }

    pub(crate) fn complete(self) -> Result<Config> {
        self.unset.into_values().min_by_key(|error| error.line).map_or(Ok(self.config), Err)
    }
}

impl From<Config> for PartialConfig {
    fn from(config: Config) -> Self {
        Self { config, unset: BTreeMap::new() }
    }
}

fn process_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    let reader = decoder.utf8_passthru(true).strip_bom(true).build(File::open(path)?);
    let text = io::read_to_string(reader.take(MAX_FILE_BYTES + 1))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(text)
}

fn read_config(root: &Field, path: &Path) -> Result<Config> {
    let root = root.table(KEYS)?;
    let kafka = root.get("kafka", servers::kafka)?;
    let mongodb = root.get("mongodb", servers::mongodb)?;
    let redis = root.get("redis", servers::redis)?;
    if kafka.is_none() {
        root.forbid(
            &["mongodb", "redis"],
            "it needs `kafka`; remove it to use the embedded store, which keeps its own archive",
        )?;
    }
    if mongodb.is_none() {
        root.forbid(&["redis"], "it needs `mongodb`, which it caches")?;
    }

    let topics = Topics::new(kafka.as_ref());
    let sources =
        streams::named(root.field("sources"), |name, field| streams::source(name, field, &topics))?;
    let apps = streams::named(root.field("apps"), |name, field| {
        streams::app(name, field, &topics, &sources)
    })?;
    let dead_letters = streams::dead_letters(&root, &topics)?;

    let data_dir = root.get("data_dir", Field::deployment_text)?.flatten();
    Ok(Config {
        data_dir: path.parent().unwrap_or(path).join(data_dir.as_deref().unwrap_or("data")),
        kafka,
        mongodb,
        redis,
        edge: servers::edge(&root)?,
        ingest: servers::ingest(&root)?,
        coordinator: servers::coordinator(&root)?,
        auth: servers::auth(&root)?,
        sources,
        apps,
        dead_letters,
    })
}

//! The compose file and the chart, with a process on loopback in place of each container.

mod chart;
mod compose;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fanwire_testkit::{PATIENCE, Port, Process, Role, eventually};
use serde_json::Value;
use tempfile::TempDir;

const TOOLS: &str = ".services/deploy";

type Environment = BTreeMap<String, String>;

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Helm or Compose, at the repository's root and with none of this process's variables.
fn tool(name: &str) -> Command {
    let mut command = Command::new(repository(TOOLS).join("bin").join(name));
    command.current_dir(repository("")).env_clear();
    command
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Anything but a string gives its JSON.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Gives each port of each container one on loopback. So two files that disagree on a name or a
/// port miss each other here too.
struct Network {
    /// The container that each name resolves to.
    names: BTreeMap<String, String>,
    ports: BTreeMap<(String, u16), Port>,
    http: reqwest::Client,
}

impl Network {
    fn new(names: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        Ok(Self { names: names.into_iter().collect(), ports: BTreeMap::new(), http: http.build()? })
    }

    /// Replaces each `host:port` that means something inside `container`.
    fn localize(&mut self, container: &str, text: &str) -> Result<String> {
        let ends_word = |c: char| !c.is_ascii_alphanumeric() && !".-:".contains(c);
        let mut localized = String::new();
        for piece in text.split_inclusive(ends_word) {
            let word = piece.trim_end_matches(ends_word);
            let target = word.rsplit_once(':').and_then(|(host, port)| {
                let is_own = ["0.0.0.0", "127.0.0.1"].contains(&host);
                let host = if is_own { container } else { self.names.get(host)? };
                Some((host.to_owned(), port.parse().ok()?))
            });
            let address = match target.map(|target| self.ports.entry(target)) {
                Some(Entry::Occupied(port)) => port.get().address().to_string(),
                Some(Entry::Vacant(place)) => place.insert(Port::reserve()?).address().to_string(),
                None => word.into(),
            };
            localized.extend([&address, &piece[word.len()..]]);
        }
        Ok(localized)
    }

    async fn await_success(&mut self, container: &str, url: &str) -> Result<()> {
        let url = self.localize(container, url)?;
        eventually(PATIENCE, async || Ok(self.http.get(&url).send().await?.error_for_status()?))
            .await
            .map(drop)
    }

    /// Waits until a coordinator lists this many nodes.
    async fn await_nodes(&self, url: &str, admin_key: &str, count: usize) -> Result<()> {
        eventually(PATIENCE, async || {
            let request = self.http.get(format!("{url}/v1/nodes")).bearer_auth(admin_key);
            let reply: Value = request.send().await?.json().await?;
            ensure!(items(&reply["nodes"]).count() == count, "{reply}");
            Ok(())
        })
        .await
    }
}

/// A container's files.
struct Disk {
    root: TempDir,
    /// The absolute paths that lead into `root`.
    mounts: &'static [&'static str],
}

impl Disk {
    fn new(mounts: &'static [&'static str]) -> Result<Self> {
        let disk = Self { root: TempDir::new()?, mounts };
        mounts.iter().try_for_each(|mount| fs::create_dir_all(disk.localize(mount)))?;
        Ok(disk)
    }

    fn localize(&self, text: &str) -> String {
        match self.mounts.iter().find(|mount| text.contains(**mount)) {
            Some(mount) => text.replace(mount, &format!("{}{mount}", self.root.path().display())),
            None => text.into(),
        }
    }

    fn write(&self, path: &str, contents: &str) -> Result<()> {
        let path = PathBuf::from(self.localize(path));
        ensure!(path.starts_with(&self.root), "nothing is mounted at {}", path.display());
        fs::create_dir_all(path.parent().context("no directory")?)?;
        Ok(fs::write(path, self.localize(contents))?)
    }

    /// Runs a command line with no variables but these, and with the images' programs on its path.
    fn start(&self, name: &str, environment: &Environment, command: &[String]) -> Result<Process> {
        let (ours, nginx) =
            (Role::All.binary()?.with_file_name(""), repository(TOOLS).join("sbin"));
        let path = format!("PATH={}:{}:/bin", ours.display(), nginx.display());
        let variables = environment.iter().map(|(name, value)| format!("{name}={value}"));
        let words = variables.chain(command.iter().cloned()).map(|word| self.localize(&word));
        let mut process = Process::new(name, "env", ["-i".into(), path].into_iter().chain(words))?;
        process.spawn()?;
        Ok(process)
    }
}

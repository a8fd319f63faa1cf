//! The dashboard, the alerts and the manual, held against real scrapes.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use fanwire_testkit::script;
use serde_json::{Value, json};
use tokio::process::Command;

const DASHBOARD: &str = include_str!("../../../../../deploy/monitoring/dashboard.json");
const ALERTS: &str = include_str!("../../../../../deploy/monitoring/alerts.yml");
const MANUAL: &str = include_str!("../../../../../docs/monitoring.md");

/// `scrapes` has one of each role.
pub async fn check_against(scrapes: &[String]) -> Result<()> {
    for scrape in scrapes {
        promtool(&["check", "metrics"], scrape).await?;
    }
    let all = scrapes.concat();
    let served =
        BTreeSet::from_iter(all.lines().filter(|it| !it.starts_with('#')).flat_map(metrics));
    // A log's targets look like metrics.
    let listed = metrics(MANUAL.split_once("## Logs").context("no section on logs")?.0);
    assert!(listed == served, "only in the manual or a scrape: {:?}", &listed ^ &served);
    for named in [metrics(DASHBOARD), metrics(ALERTS)] {
        assert!(named.len() > 5 && named.is_subset(&served), "{:?}", &named - &served);
    }
    for alert in ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(MANUAL.contains(&format!("### {alert}\n")), "the manual lacks {alert}");
    }
    promtool(&["check", "rules", "/dev/stdin"], &queries_as_rules()?.to_string()).await
}

fn metrics(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.filter(|word| word.starts_with("fanwire_") || word.starts_with("process_")).collect()
}

/// A rule file, so that promtool can parse the dashboard's queries.
fn queries_as_rules() -> Result<Value> {
    let dashboard: Value = serde_json::from_str(&DASHBOARD.replace("$__rate_interval", "1m"))?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let queries = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let rules =
        queries.enumerate().map(|(n, it)| json!({"record": format!("q{n}"), "expr": it["expr"]}));
    let rules = Vec::from_iter(rules);
    ensure!(!rules.is_empty(), "no queries");
    Ok(json!({"groups": [{"name": "dashboard", "rules": rules}]}))
}

async fn promtool(arguments: &[&str], input: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(input.as_bytes())?;
    let mut command = Command::new(script("../.services/prometheus/bin/promtool"));
    let output = command.args(arguments).stdin(file.reopen()?).output().await;
    let output = output.context("cannot run promtool: `make install-prometheus`")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

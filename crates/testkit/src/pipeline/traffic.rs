//! Vehicle positions, and what the two apps should make of them, worked out without jq.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Both apps read the source `buses`.
pub(super) const APPS: &str = r#"
[apps.fleet]
source = "buses"
channel = '["vehicles", (.VP.oper // "none"), .VP.veh]'
public = true

[apps.delays]
source = "buses"
when = '.VP.desi and .VP.dl and .VP.dl < -120'
channel = '["lines", .VP.desi]'
format = '{vehicle: .VP.veh, late_s: -.VP.dl}'
subscribe = ["lines/*"]
"#;

/// Each channel's payloads, in order.
pub type Channels = BTreeMap<String, Vec<String>>;

#[derive(Debug, Default)]
pub struct Traffic {
    pub lines: Vec<String>,
    fleet: Channels,
    delays: Channels,
}

impl Traffic {
    /// One `{"VP":{…}}` a line.
    pub fn parse(text: &str) -> Result<Self> {
        let mut traffic = Self::default();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
            if !line.is_empty() {
                traffic.push(line).with_context(|| format!("line {number}"))?;
            }
        }
        ensure!(!traffic.lines.is_empty(), "there are no messages");
        Ok(traffic)
    }

    pub fn apps(&self) -> [(&'static str, &Channels); 2] {
        [("fleet", &self.fleet), ("delays", &self.delays)]
    }

    fn push(&mut self, line: &str) -> Result<()> {
        let message: Value = serde_json::from_str(line)?;
        let position = &message["VP"];
        let vehicle = segment(&position["veh"]).context("it has no `VP.veh`")?;
        let operator = segment(&position["oper"]).unwrap_or("none".into());
        self.fleet.entry(format!("vehicles/{operator}/{vehicle}")).or_default().push(line.into());

        if let Some(route) = segment(&position["desi"])
            && let Some(delay_s) = position["dl"].as_i64()
            && delay_s < -120
        {
            let report =
                format!(r#"{{"vehicle":{},"late_s":{}}}"#, position["veh"], delay_s.unsigned_abs());
            self.delays.entry(format!("lines/{route}")).or_default().push(report);
        }
        self.lines.push(line.into());
        Ok(())
    }
}

fn segment(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.replace('%', "%25").replace('/', "%2F")),
        other => Some(other.to_string()),
    }
}

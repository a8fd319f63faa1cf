//! What `/readyz` reports: the topics and sources that are not in working order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fanwire_log::{Log, LogError};
use fanwire_model::TopicSpec;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::retry::persist;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<String, String>>>);

/// One thing that must work for the role to be ready. At first it does not.
pub struct Condition {
    readiness: Readiness,
    subject: String,
}

impl Readiness {
    pub fn require(&self, subject: String) -> Condition {
        let condition = Condition { readiness: self.clone(), subject };
        condition.fail("starting");
        condition
    }

    pub fn check(&self) -> Result<(), String> {
        let problems = self.0.lock();
        let lines: Vec<_> = problems.iter().map(|(what, why)| format!("{what}: {why}")).collect();
        if lines.is_empty() { Ok(()) } else { Err(lines.join("; ")) }
    }
}

impl Condition {
    pub fn fail(&self, why: impl ToString) {
        self.readiness.0.lock().insert(self.subject.clone(), why.to_string());
    }

    pub fn meet(&self) {
        self.readiness.0.lock().remove(&self.subject);
    }
}

/// Keeps a topic in existence, if it is Fanwire's to create, and reports whether it is in reach.
pub async fn tend_topic(log: Log, spec: TopicSpec, condition: Condition) {
    let doing = format!("reach topic {}", spec.name);
    let report = |error: &LogError| condition.fail(error);
    loop {
        persist(&doing, || async { log.ensure(&spec).await.inspect_err(report) }).await;
        condition.meet();
        loop {
            sleep(CHECK_INTERVAL).await;
            if log.extent(&spec.name).await.inspect_err(report).is_err() {
                break;
            }
        }
    }
}

//! What `/readyz` reports: whether the log is in reach and has room, and the first config is running.
//!
//! Neither a reload nor one app's trouble makes a replica unready, which would turn away every
//! other app's publishers too. The answer needs no key, so it names no app or source.

use std::sync::Arc;

use fanwire_log::{Log, LogError};
use fanwire_model::TopicSpec;
use fanwire_task::retry_forever;
use parking_lot::Mutex;

#[derive(Clone)]
pub struct Readiness {
    state: Arc<Mutex<State>>,
    log: Log,
}

#[derive(Default)]
struct State {
    /// `None` until the log has been tried.
    log: Option<Result<(), LogError>>,
    holds: usize,
    has_started: bool,
}

/// Keeps the role unready for as long as it lives.
pub struct Hold(Readiness);

impl Readiness {
    pub fn new(log: Log) -> Self {
        Self { state: Arc::default(), log }
    }

    /// `None` for a part that a reload starts.
    pub fn hold(&self) -> Option<Hold> {
        let mut state = self.state.lock();
        (!state.has_started).then(|| {
            state.holds += 1;
            Hold(self.clone())
        })
    }

    pub fn all_started(&self) {
        self.state.lock().has_started = true;
    }

    pub fn report_log(&self, problem: Option<&LogError>) {
        self.state.lock().log = Some(problem.cloned().map_or(Ok(()), Err));
    }

    pub fn has_log(&self) -> bool {
        self.state.lock().log == Some(Ok(()))
    }

    pub fn check(&self) -> Result<(), String> {
        self.log.check_writable().map_err(|problem| problem.to_string())?;
        match &*self.state.lock() {
            State { log: Some(Err(problem)), .. } => Err(problem.to_string()),
            State { log: Some(Ok(())), holds: 0, .. } => Ok(()),
            _ => Err("starting: a topic or source is not open yet".into()),
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.state.lock().holds -= 1;
    }
}

/// Keeps a topic in existence, if it is Fanwire's to create, and reports any problem reaching it.
pub async fn tend_topic(log: Log, spec: TopicSpec, report: impl FnMut(Option<&LogError>)) {
    let (doing, report) = (format!("reach topic {}", spec.name), Mutex::new(report));
    let fail = |error: &LogError| report.lock()(Some(error));
    loop {
        retry_forever(&doing, || async { log.ensure(&spec).await.inspect_err(fail) }).await;
        report.lock()(None);
        let mut topic = log.watch(&spec.name);
        while topic.changed().await.inspect_err(fail).is_ok() {}
    }
}

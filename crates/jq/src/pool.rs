//! A few child processes, which any number of apps take in turn.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::process::{Definition, Process};
use crate::program::Program;
use crate::{App, Failure, Formatted, Input, formatted};

/// After this a turn ends with its next answer.
const TURN: Duration = Duration::from_secs(1);

/// Apps that are run together over each message, which is decoded once.
pub struct AppSet {
    definition: Arc<Definition>,
    /// For the next run. One whose answers do not fit costs the child its life.
    max_inputs: AtomicUsize,
}

impl AppSet {
    /// They must have one payload format. Any of them may be evicted.
    pub fn shared(apps: Vec<Arc<App>>) -> Self {
        Self::of(Program::Shared(apps))
    }

    /// It is never evicted: a message that it loops on fails instead.
    pub fn alone(app: Arc<App>) -> Self {
        Self::of(Program::Alone(app))
    }

    fn of(program: Program) -> Self {
        Self { definition: Definition::new(program), max_inputs: usize::MAX.into() }
    }

    pub fn apps(&self) -> &[Arc<App>] {
        self.definition.program.apps()
    }
}

/// What a set has made of the first inputs of a run. Apps and inputs are named by their places.
#[derive(Debug, Default)]
pub struct Evaluation {
    /// At least one, unless an app has to leave the set.
    pub inputs: usize,
    /// By app, each with its input. Those of which the app makes nothing are left out.
    pub results: Vec<Vec<(usize, Result<Formatted, Failure>)>>,
    /// These take too much time or memory to be run with others.
    pub evicted: Vec<usize>,
    /// For these there is no room in the answer to the next input.
    pub deferred: Vec<usize>,
}

pub struct SandboxPool {
    /// The most recently used comes last, so a child starts only when all others are busy.
    idle: Mutex<Vec<Process>>,
    turns: Semaphore,
    niceness: u8,
}

impl SandboxPool {
    pub fn new(processes: usize, niceness: u8) -> Self {
        Self { idle: Mutex::default(), turns: Semaphore::new(processes), niceness }
    }

    /// It fails only when no child can be kept alive, which is no app's fault: try again later.
    pub async fn run(&self, set: &AppSet, inputs: &[Input]) -> io::Result<Evaluation> {
        let _turn = self.turns.acquire().await.map_err(io::Error::other)?;
        let idle = self.idle.lock().pop();
        let mut process = idle.unwrap_or_else(|| Process::with_niceness(self.niceness));
        let inputs = &inputs[..inputs.len().min(set.max_inputs.load(Relaxed))];
        let answers = process.run(&set.definition, inputs, Some(Instant::now() + TURN)).await?;
        self.idle.lock().push(process);
        set.max_inputs.store(answers.inputs_that_fit(), Relaxed);

        let (inputs, mut results) = (answers.all.len(), vec![Vec::new(); set.apps().len()]);
        for (input, answer) in answers.all.into_iter().enumerate() {
            match answer {
                Ok([encoded, _]) => formatted::decode(&encoded.unwrap_or_default())
                    .filter(|(_, result)| !result.as_ref().is_ok_and(|it| it.steps.is_empty()))
                    .for_each(|(app, result)| results[app].push((input, result))),
                Err(failure) => {
                    results.iter_mut().for_each(|it| it.push((input, Err(failure.clone()))))
                }
            }
        }
        let [evicted, deferred] = [answers.evicted, answers.deferred]
            .map(|apps| apps.into_iter().map(|app| app as usize).collect());
        Ok(Evaluation { inputs, results, evicted, deferred })
    }
}

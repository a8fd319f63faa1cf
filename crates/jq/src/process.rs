//! The parent's side: starts the child, and decides whose fault it is when the child dies.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;
use std::{env, io, slice};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;

use crate::child::{MARKER, MAX_HEAP_MIB};
use crate::frame::{self, Answer, ProgramId, READ_BYTES, Reply};
use crate::program::Program;
use crate::{Failure, Input};

/// Children that may die in a row with nothing answered before a run gives up.
const MAX_FRUITLESS_DEATHS: u32 = 5;
/// A run stops at the input that takes its requests past this,
const MAX_REQUEST_BYTES: usize = 8 << 20;
/// or its answers past this. Each byte of an answer may become dozens, in an output of its own.
const MAX_ANSWER_BYTES: usize = 8 << 20;

/// A program, which each child that has compiled it keeps until this is dropped.
pub(crate) struct Definition {
    id: ProgramId,
    pub program: Program,
}

impl Definition {
    pub fn new(program: Program) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Relaxed), program })
    }
}

/// A child process, started on first use and again whenever it dies.
#[derive(Default)]
pub(crate) struct Process {
    child: Option<Child>,
    niceness: u8,
}

/// To the first inputs of a run, in order.
#[derive(Default)]
pub(crate) struct Answers {
    pub all: Vec<Answer>,
    /// The apps that cannot share the next input with the rest.
    pub evicted: Vec<u32>,
    pub deferred: Vec<u32>,
    size_bytes: usize,
    /// Each gets a copy of a message's failure.
    apps: usize,
    /// After this, one answer is enough.
    deadline: Option<Instant>,
    /// While traced: the app that has the next input.
    running: Option<u32>,
}

impl Process {
    pub fn with_niceness(niceness: u8) -> Self {
        Self { child: None, niceness }
    }

    /// It fails only when no child can be kept alive, which is no message's fault. Cancelling it
    /// kills the child.
    pub async fn run(
        &mut self,
        definition: &Arc<Definition>,
        inputs: &[Input],
        deadline: Option<Instant>,
    ) -> io::Result<Answers> {
        let mut request_bytes = 0;
        let is_full = |Input { payload, meta, item, .. }: &Input| {
            let fields = [payload.as_ref(), meta.as_ref(), item.as_ref().map(|item| &item.json)];
            request_bytes += fields.into_iter().flatten().map(Bytes::len).sum::<usize>();
            request_bytes > MAX_REQUEST_BYTES
        };
        let inputs = inputs.split_inclusive(is_full).next().unwrap_or_default();
        let mut answers =
            Answers { deadline, apps: definition.program.apps().len(), ..Answers::default() };
        // A crash loses the replies that the child had not yet sent, so it does not tell what caused
        // it. From then on messages go one at a time, traced, and the next crash does.
        let mut is_traced = false;
        let mut fruitless_deaths = 0;

        while let rest @ [next, ..] = &inputs[answers.all.len()..]
            && !answers.are_enough()
        {
            let mut child = match self.child.take() {
                Some(child) => child,
                None => Child::spawn(self.niceness)?,
            };
            let answered = answers.all.len();
            let batch = if is_traced { slice::from_ref(next) } else { rest };
            let is_ready = child.define(definition).await?;
            let mut requests = Vec::new();
            for input in batch {
                frame::encode_input(definition.id, input, is_traced, &mut requests);
            }
            if is_ready && child.ask(&requests, batch.len(), &mut answers).await {
                // One that still owes answers is of no use for the next run.
                self.child = (answers.all.len() == answered + batch.len()).then_some(child);
            } else {
                let death = child.reap().await?;
                match (crash(&death).filter(|_| is_ready), answers.running.take()) {
                    (Some(_), Some(app)) => answers.evicted.push(app),
                    (Some(failure), None) if is_traced => answers.push(Reply::Answer(Err(failure))),
                    (Some(_), None) => is_traced = true,
                    (None, _) if fruitless_deaths >= MAX_FRUITLESS_DEATHS => {
                        return Err(unusable(&death));
                    }
                    (None, _) => {
                        tracing::debug!(status = %death.status, "restarting the jq sandbox")
                    }
                }
            }
            fruitless_deaths = if answers.all.len() > answered { 0 } else { fruitless_deaths + 1 };
        }
        Ok(answers)
    }

    #[cfg(test)]
    pub fn child_id(&self) -> Option<u32> {
        self.child.as_ref()?.process.id()
    }
}

impl Answers {
    fn push(&mut self, reply: Reply) {
        match reply {
            Reply::Answer(answer) => {
                self.size_bytes += answer.iter().flatten().flatten().map(Bytes::len).sum::<usize>();
                self.size_bytes +=
                    usize::from(answer.is_err()) * self.apps * Failure::MAX_REASON_BYTES;
                self.all.push(answer);
                self.running = None;
            }
            Reply::Running(app) => self.running = Some(app),
            Reply::Evicted(apps) => self.evicted = apps,
            Reply::Deferred(apps) => self.deferred = apps,
        }
    }

    /// How many inputs like these would half fill a run.
    pub fn inputs_that_fit(&self) -> usize {
        (self.all.len() * MAX_ANSWER_BYTES / 2).div_ceil(self.size_bytes.max(1)).max(1)
    }

    fn is_full(&self) -> bool {
        self.size_bytes > MAX_ANSWER_BYTES || !self.evicted.is_empty() || !self.deferred.is_empty()
    }

    fn are_enough(&self) -> bool {
        self.is_full()
            || !self.all.is_empty() && self.deadline.is_some_and(|it| Instant::now() > it)
    }
}

/// The failure that a death stands for, unless the child left by itself or was killed from outside.
fn crash(death: &Output) -> Option<Failure> {
    if !matches!(death.status.signal()?, libc::SIGABRT | libc::SIGSEGV | libc::SIGBUS) {
        return None;
    }
    // Rust aborts in both cases, and tells them apart only in what it prints.
    let last_words = String::from_utf8_lossy(&death.stderr);
    Some(if last_words.contains("memory allocation") {
        Failure::new(format_args!("jq needed more than {MAX_HEAP_MIB} MiB of memory"))
    } else if last_words.contains("overflowed its stack") {
        Failure::new("jq recursed too deeply")
    } else {
        Failure::new(format_args!("jq crashed ({})", death.status))
    })
}

fn unusable(death: &Output) -> io::Error {
    let last_words = String::from_utf8_lossy(&death.stderr);
    let message = format!("the jq sandbox keeps ending ({}) {last_words}", death.status);
    io::Error::other(message.trim_end())
}

struct Child {
    process: tokio::process::Child,
    /// The child's stdin, used in both directions, so that nothing it prints can pass for a frame.
    socket: UnixStream,
    received: BytesMut,
    /// Those that it has compiled.
    programs: Vec<(ProgramId, Weak<Definition>)>,
}

impl Child {
    fn spawn(niceness: u8) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let process = Command::new(own_executable()?)
            // These two only label the child in `ps`.
            .arg0("fanwire")
            .arg("jq_sandbox")
            .env_clear()
            .env(MARKER, niceness.to_string())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // Out of reach of Ctrl-C, so that the parent can finish its batch as it stops.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let socket = UnixStream::from_std(ours)?;
        Ok(Self { process, socket, received: BytesMut::new(), programs: Vec::new() })
    }

    /// Returns whether the child has the program, which it does unless it died.
    async fn define(&mut self, definition: &Arc<Definition>) -> io::Result<bool> {
        if self.programs.iter().any(|(id, _)| *id == definition.id) {
            return Ok(true);
        }
        self.programs.retain(|(_, definition)| definition.strong_count() > 0);
        let keep = Vec::from_iter(self.programs.iter().map(|(id, _)| *id));
        let (json, mut request) = (serde_json::to_vec(&definition.program)?, Vec::new());
        frame::encode_definition(definition.id, &json, &keep, &mut request);
        let mut answers = Answers::default();
        let is_alive = self.ask(&request, 1, &mut answers).await;
        answers.all.pop().transpose().map_err(io::Error::other)?;
        self.programs.push((definition.id, Arc::downgrade(definition)));
        Ok(is_alive)
    }

    /// Takes in up to `count` answers, until there are enough. Returns whether the child lives.
    async fn ask(&mut self, requests: &[u8], count: usize, answers: &mut Answers) -> bool {
        let wanted = answers.all.len() + count;
        let (mut reader, mut writer) = self.socket.split();
        let receive = async {
            while answers.all.len() < wanted && !answers.is_full() {
                if let Some(reply) = frame::decode_reply(&mut self.received) {
                    answers.push(reply);
                    continue;
                }
                if answers.are_enough() {
                    break;
                }
                if self.received.capacity() == self.received.len() {
                    self.received.reserve(READ_BYTES);
                }
                if !matches!(reader.read_buf(&mut self.received).await, Ok(1..)) {
                    return false;
                }
            }
            true
        };
        // Both at once, since a batch can outgrow the socket's buffers in either direction. A
        // failed write means that the child died, which reading finds out after its last answers.
        let send = async {
            let _sent = writer.write_all(requests).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = send => never,
            is_alive = receive => is_alive,
        }
    }

    async fn reap(self) -> io::Result<Output> {
        drop(self.socket);
        self.process.wait_with_output().await
    }
}

fn own_executable() -> io::Result<PathBuf> {
    // This link still leads to the running program after an upgrade has replaced its file.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

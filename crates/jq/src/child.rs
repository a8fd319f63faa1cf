//! The child process: a thread that answers requests, and a watchdog over it.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::{env, panic, process};

use bytes::BytesMut;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, nice, setrlimit};

use crate::evaluate::{Evaluator, without_panic};
use crate::expression::{Compiler, STACK_BYTES};
use crate::frame::{self, ProgramId, READ_BYTES, Reply, Request};
use crate::watchdog::{Activity, NO_APP, watch};
use crate::{Failure, Input};

/// The one variable in a child's environment. Its value is the child's niceness.
pub(crate) const MARKER: &str = "FANWIRE_JQ_SANDBOX";

pub(crate) const MAX_HEAP_MIB: u64 = 256;

/// Call this first in `main`. It returns at once, except in a sandbox's child, where it never does.
pub fn serve_if_sandbox() {
    if let Ok(niceness) = env::var(MARKER) {
        let _best_effort = nice(niceness.parse().unwrap_or(0));
        exit(serve());
    }
}

fn exit(result: io::Result<()>) -> ! {
    if let Err(error) = &result {
        let _parent_gone = writeln!(io::stderr(), "{error}");
    }
    process::exit(result.is_err().into())
}

fn serve() -> io::Result<()> {
    limit_resources();
    // A panic is answered as a failure. Printing it too would fill the pipe behind stderr.
    panic::set_hook(Box::new(|_| {}));

    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let outbox = Outbox { socket: &socket, unsent: Vec::new(), activity: Activity::default() };
    let (outbox, running, watchdog) =
        (&Mutex::new(outbox), &AtomicU32::new(NO_APP), thread::current());
    let work = || {
        let (compiler, programs) = Default::default();
        exit(Worker { outbox, running, compiler, programs }.answer_requests(&socket, &watchdog))
    };
    thread::scope(|scope| {
        thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        exit(watch(outbox, running))
    })
}

fn limit_resources() {
    let data_bytes = (MAX_HEAP_MIB << 20) + STACK_BYTES as u64;
    for (resource, limit) in [(Resource::Core, 0), (Resource::Data, data_bytes)] {
        // Refused where the limit is already lower, and for data on macOS.
        let _best_effort =
            setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
}

pub(crate) struct Outbox<'a> {
    socket: &'a UnixStream,
    unsent: Vec<u8>,
    pub activity: Activity,
}

impl Outbox<'_> {
    pub fn push(&mut self, reply: &Reply) -> io::Result<()> {
        frame::encode_reply(reply, &mut self.unsent);
        if self.unsent.len() >= READ_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&self.unsent)?;
        self.unsent.clear();
        Ok(())
    }
}

struct Worker<'a> {
    outbox: &'a Mutex<Outbox<'a>>,
    running: &'a AtomicU32,
    compiler: Compiler,
    programs: HashMap<ProgramId, Evaluator>,
}

impl Worker<'_> {
    /// Returns when the parent closes the socket, as it does by dying, or once an app has to leave.
    fn answer_requests(mut self, mut socket: &UnixStream, watchdog: &Thread) -> io::Result<()> {
        let mut received = BytesMut::new();
        let mut chunk = vec![0; READ_BYTES];
        loop {
            match socket.read(&mut chunk)? {
                0 => return Ok(()),
                length => received.extend_from_slice(&chunk[..length]),
            }
            self.outbox.lock().activity.is_busy = true;
            watchdog.unpark();
            while let Some(request) = frame::decode_request(&mut received) {
                let reply = match request {
                    Request::Define { id, json, keep } => Reply::Answer(
                        without_panic(|| self.define(id, &json, &keep)).map(|()| [None, None]),
                    ),
                    Request::Evaluate { id, input, is_traced } => {
                        self.evaluate(id, &input, is_traced)?
                    }
                };
                let mut outbox = self.outbox.lock();
                outbox.activity.end();
                self.running.store(NO_APP, Relaxed);
                outbox.push(&reply)?;
                if matches!(reply, Reply::Evicted(_) | Reply::Deferred(_)) {
                    return outbox.flush();
                }
            }
            let mut outbox = self.outbox.lock();
            outbox.activity.is_busy = false;
            outbox.flush()?;
        }
    }

    fn define(&mut self, id: ProgramId, json: &[u8], keep: &[ProgramId]) -> Result<(), Failure> {
        let program = serde_json::from_slice(json).map_err(Failure::new)?;
        let evaluator = Evaluator::new(&program, &mut self.compiler)?;
        self.programs.retain(|id, _| keep.contains(id));
        self.programs.insert(id, evaluator);
        self.compiler.forget_unused();
        Ok(())
    }

    fn evaluate(&self, id: ProgramId, input: &Input, is_traced: bool) -> io::Result<Reply> {
        let evaluator =
            self.programs.get(&id).ok_or_else(|| io::Error::other("no such program"))?;
        {
            let mut outbox = self.outbox.lock();
            outbox.activity.begin(id, input.payload.as_ref().map_or(0, |payload| payload.len()));
            if is_traced {
                outbox.flush()?;
            }
        }
        Ok(evaluator.evaluate(input, |app| {
            self.running.store(app, Relaxed);
            if is_traced {
                let mut outbox = self.outbox.lock();
                let _or_found_out_later =
                    outbox.push(&Reply::Running(app)).and_then(|()| outbox.flush());
            }
        }))
    }
}

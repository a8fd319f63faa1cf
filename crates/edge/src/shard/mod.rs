//! A shard: one thread that owns its sockets and their subscriptions, takes work from queues, and
//! sleeps when there is none.

mod connection;
mod errands;
mod mailbox;
mod publishing;
mod requests;
mod tcp;
mod timers;
mod turn;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context as _;
use fanwire_model::Cursor;
use fanwire_model::wire::GapReason;
use mio::{Poll, Token, Waker};
use tokio::sync::mpsc::Receiver;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;

use self::connection::Connections;
use self::errands::Errands;
use self::mailbox::Mailbox;
use self::publishing::{Confirmation, Publishing};
use crate::context::Context;
use crate::fanout::{AppId, Batch, ClientId, Fanout, Limits, Outcome};

/// Every other token is a client's id.
const WAKER: Token = Token(usize::MAX);
const READ_BYTES: usize = 64 << 10;
const QUEUED_BATCHES: usize = 256;
const QUEUED_ARRIVALS: usize = 1024;
const QUEUED_ANSWERS: usize = 1024;

/// What the live readers send.
#[derive(Clone)]
pub enum Live {
    Batch(AppId, Arc<Batch>),
    Reposition(AppId, GapReason, Cursor),
}

/// A socket whose handshake is done.
pub struct Arrival {
    pub socket: std::net::TcpStream,
    /// What the client sent without waiting for the handshake's answer.
    pub early_bytes: Vec<u8>,
    /// Counts towards `max_connections` until it is dropped.
    pub seat: OwnedSemaphorePermit,
}

/// What comes back from work that a shard gave to tokio.
enum Answer {
    Errand(Outcome),
    Published(Vec<Confirmation>),
}

pub struct ShardHandle {
    pub live: Mailbox<Live>,
    pub arrivals: Mailbox<Arrival>,
}

impl ShardHandle {
    pub fn wake(&self) {
        self.live.wake();
    }
}

struct Shard {
    context: Arc<Context>,
    poll: Poll,
    fanout: Fanout,
    connections: Connections,
    /// Connections that may have more to read.
    readable: VecDeque<ClientId>,
    /// Each connection's one deadline.
    timers: BTreeSet<(Instant, ClientId)>,
    /// When this turn began.
    now: Instant,
    read_buffer: Box<[u8]>,
    live: Receiver<Live>,
    arrivals: Receiver<Arrival>,
    answers: Receiver<Answer>,
    errands: Errands,
    publishing: Publishing,
}

/// Starts a shard's thread. The future resolves when the thread ends, which it does on being woken
/// after `stop`.
pub fn start(
    number: usize,
    context: &Arc<Context>,
    heads: Vec<Cursor>,
    stop: &CancellationToken,
) -> io::Result<(ShardHandle, impl Future<Output = anyhow::Result<()>> + use<>)> {
    let poll = Poll::new()?;
    let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
    let (live_mailbox, live) = Mailbox::new(QUEUED_BATCHES, &waker);
    let (arrivals_mailbox, arrivals) = Mailbox::new(QUEUED_ARRIVALS, &waker);
    let (answers_mailbox, answers) = Mailbox::new(QUEUED_ANSWERS, &waker);
    let limits = Limits::new(context.config.edge.tail_bytes as usize, context.recall().is_ok());
    let shard = Shard {
        context: Arc::clone(context),
        poll,
        fanout: Fanout::new(heads, limits),
        connections: Connections::default(),
        readable: VecDeque::new(),
        timers: BTreeSet::new(),
        now: Instant::now(),
        read_buffer: vec![0; READ_BYTES].into(),
        live,
        arrivals,
        answers,
        errands: Errands::new(Arc::clone(context), answers_mailbox.clone()),
        publishing: Publishing::start(Arc::clone(context), answers_mailbox),
    };

    let (report, ended) = oneshot::channel();
    let stop = stop.clone();
    std::thread::Builder::new()
        .name(format!("shard-{number}"))
        .spawn(move || report.send(shard.run(&stop)))?;
    let ended = async { ended.await.context("a shard panicked")?.context("a shard failed") };
    Ok((ShardHandle { live: live_mailbox, arrivals: arrivals_mailbox }, ended))
}

//! From a source to its journal: judge, append, confirm, acknowledge.
//!
//! The stages run side by side, each taking whatever has piled up before it. The channels between
//! them need no bounds of their own, since all that they hold is unacknowledged, and so within the
//! [relay sender](super::relay_sender)'s room.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use fanwire_log::{LogError, Receipt, Writer, partition_for};
use fanwire_pipeline::journal::Raw;
use fanwire_pipeline::{DRAIN_TIMEOUT, dead_letter};
use fanwire_task::{after, retry_forever};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::relay_sender::{PendingAck, Received};
use super::reused_ids::ReusedIds;
use super::{JournalSink, Verdict};

const MAX_BATCH_MESSAGES: usize = 512;
const REWRITE_DELAY: Duration = Duration::from_secs(1);
/// How long a replica that cannot reach the log keeps a queue from one that perhaps can.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A source keeps a message that has gone back this often. By default, Artemis drops one at 10
/// returns and RabbitMQ past 20, and the rest of those are left for crashes.
pub const MAX_RETURNS: u32 = 5;

/// Where messages come from, and wait until they are acknowledged.
pub trait Upstream: Sync {
    /// Names a message in its acknowledgement.
    type Tag: Send;

    /// Whether a message that is never acknowledged is sure to come again.
    const REDELIVERS: bool = true;

    /// Precedes each write, and fails if the messages may have gone to another replica. Its error
    /// must not be a [`LogError`], which stands for a write that the journal refused.
    fn hold(&self) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// Whether the broker is sure to keep this message, in its place, if it is given back.
    fn may_return(&self, _tag: &Self::Tag) -> bool {
        true
    }

    /// The log has these, which are the oldest that were unacknowledged, in order.
    fn acknowledge(&self, tags: Vec<Self::Tag>) -> impl Future<Output = anyhow::Result<()>> + Send;
}

pub struct Relay<'a, U: Upstream> {
    journal: &'a JournalSink,
    partitions: u32,
    upstream: &'a U,
    /// Appended and not yet confirmed, oldest first.
    window: Mutex<VecDeque<Pending<U::Tag>>>,
    writes_confirmed: AtomicU64,
    /// How many messages have been acknowledged.
    acknowledged: watch::Sender<u64>,
}

struct Pending<T> {
    verdict: Verdict,
    pending_ack: PendingAck<T>,
}

impl<'a, U: Upstream> Relay<'a, U> {
    pub fn new(journal: &'a JournalSink, partitions: u32, upstream: &'a U) -> Self {
        let (window, writes_confirmed, acknowledged) = Default::default();
        Self { journal, partitions, upstream, window, writes_confirmed, acknowledged }
    }

    /// Returns `Ok` once the relay sender is dropped and all that went through it is acknowledged.
    pub async fn run(
        self,
        received: Received<U::Tag>,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let (judged, to_write) = unbounded_channel();
        let (confirmed, to_acknowledge) = unbounded_channel();
        let stages = async {
            tokio::try_join!(
                self.judge(received, judged),
                self.write(to_write, confirmed),
                self.acknowledge(to_acknowledge),
            )
        };
        tokio::select! {
            drained = stages => drained.map(drop),
            error = self.stalled(), if U::REDELIVERS => {
                bail!("gave the messages back, since the log is out of reach: {error}")
            }
            () = self.drain_expired(stop) => bail!("the log did not confirm the last messages"),
        }
    }

    async fn judge(
        &self,
        mut received: Received<U::Tag>,
        judged: UnboundedSender<Pending<U::Tag>>,
    ) -> anyhow::Result<()> {
        let JournalSink { intake, log, topic, .. } = self.journal;
        let mut reused_ids = ReusedIds::new(self.acknowledged.subscribe());
        let mut batch = Vec::new();
        while received.recv_many(&mut batch, MAX_BATCH_MESSAGES).await > 0 {
            let (pending_acks, messages): (Vec<_>, Vec<Raw>) = batch.drain(..).unzip();
            let judge = || intake.judge(&messages, log.max_record_bytes(topic));
            let verdicts = retry_forever("run the source's expressions", judge).await;
            for ((pending_ack, raw), mut verdict) in
                pending_acks.into_iter().zip(&messages).zip(verdicts)
            {
                match &mut verdict {
                    Verdict::Journal(record) => {
                        let id_tells_repeats = reused_ids.admit(Some(record)).await;
                        record.redelivered |= raw.redelivered && !id_tells_repeats;
                    }
                    Verdict::Reject { .. } => _ = reused_ids.admit(None).await,
                }
                judged
                    .send(Pending { verdict, pending_ack })
                    .map_err(|_| anyhow!("the writes have ended"))?;
            }
        }
        Ok(())
    }

    /// When the log refuses a write, the window is written again rather than given back, since
    /// brokers by default drop a message that has come back 10 or 20 times.
    async fn write(
        &self,
        mut judged: UnboundedReceiver<Pending<U::Tag>>,
        confirmed: UnboundedSender<PendingAck<U::Tag>>,
    ) -> anyhow::Result<()> {
        loop {
            match self.write_through(&mut judged, &confirmed).await {
                Err(error) if error.is::<LogError>() => {
                    warn!(%error, "cannot journal; trying again")
                }
                ended => return ended,
            }
            for Pending { verdict, .. } in self.window.lock().iter_mut() {
                if let Verdict::Journal(record) = verdict {
                    record.redelivered |= record.id.is_none();
                }
            }
            sleep(REWRITE_DELAY).await;
        }
    }

    /// Writes what is left in the window, and then all that is judged, through one writer.
    async fn write_through(
        &self,
        judged: &mut UnboundedReceiver<Pending<U::Tag>>,
        confirmed: &UnboundedSender<PendingAck<U::Tag>>,
    ) -> anyhow::Result<()> {
        let writer = self.journal.log.relay_writer()?;
        let mut left_over: VecDeque<Verdict> =
            self.window.lock().iter().map(|pending| pending.verdict.clone()).collect();
        // The write that failed goes alone, or each new failure would repeat those behind it.
        if let Some(failed) = left_over.pop_front() {
            self.append(&writer, failed).await?.await?;
            self.settle_oldest(confirmed);
        }
        let (appended, mut receipts) = unbounded_channel();
        let append = async move {
            for write in left_over {
                appended.send(self.append(&writer, write).await?)?;
            }
            while let Some(pending) = judged.recv().await {
                let write = pending.verdict.clone();
                self.window.lock().push_back(pending);
                appended.send(self.append(&writer, write).await?)?;
            }
            anyhow::Ok(())
        };
        let confirm = async {
            while let Some(receipt) = receipts.recv().await {
                receipt.await?;
                self.settle_oldest(confirmed);
            }
            Ok(())
        };
        tokio::try_join!(append, confirm).map(drop)
    }

    /// Gives the receipt of the message's last record, which lands only after any others.
    async fn append(&self, writer: &Writer, verdict: Verdict) -> anyhow::Result<Receipt> {
        let JournalSink { intake, log, topic, dead_letter_topic, .. } = self.journal;
        self.upstream.hold().await?;
        // The journal's limit may have been lowered since the message was judged.
        let verdict = match verdict {
            Verdict::Journal(record) => intake.fit(record, log.max_record_bytes(topic)),
            rejected => rejected,
        };
        match verdict {
            Verdict::Journal(record) => {
                let key = record.key.as_deref();
                let partition = key.map_or(0, |key| partition_for(key, self.partitions));
                Ok(writer.append(topic, partition, record).await?)
            }
            Verdict::Reject { dead_letter: letter, .. } => {
                let mut last = None;
                for part in letter.records(log.max_record_bytes(dead_letter_topic)) {
                    last =
                        Some(writer.append(dead_letter_topic, dead_letter::PARTITION, part).await?);
                }
                last.context("a dead letter has no parts")
            }
        }
    }

    fn settle_oldest(&self, confirmed: &UnboundedSender<PendingAck<U::Tag>>) {
        self.writes_confirmed.fetch_add(1, Relaxed);
        if let Some(Pending { pending_ack, .. }) = self.window.lock().pop_front() {
            let _relay_is_ending = confirmed.send(pending_ack);
        }
    }

    /// One acknowledgement covers all that was confirmed while the last was on its way.
    async fn acknowledge(
        &self,
        mut confirmed: UnboundedReceiver<PendingAck<U::Tag>>,
    ) -> anyhow::Result<()> {
        let mut pending_acks = Vec::new();
        while confirmed.recv_many(&mut pending_acks, usize::MAX).await > 0 {
            let (tags, _held_meanwhile): (Vec<_>, Vec<_>) =
                pending_acks.drain(..).map(|PendingAck { tag, permits }| (tag, permits)).unzip();
            let count = tags.len() as u64;
            self.upstream.acknowledge(tags).await?;
            self.acknowledged.send_modify(|acknowledged| *acknowledged += count);
        }
        Ok(())
    }

    fn may_return_all(&self) -> bool {
        let window = self.window.lock();
        window.iter().all(|pending| self.upstream.may_return(&pending.pending_ack.tag))
    }

    async fn drain_expired(&self, stop: &CancellationToken) {
        after(stop, DRAIN_TIMEOUT).await;
        if !self.may_return_all() {
            warn!(
                "waiting for the log, since the broker may drop or reorder what is given back now"
            );
        }
        while !self.may_return_all() {
            sleep(REWRITE_DELAY).await;
        }
    }

    async fn stalled(&self) -> LogError {
        let JournalSink { log, topic, .. } = self.journal;
        loop {
            let is_waiting = !self.window.lock().is_empty();
            let confirmed = self.writes_confirmed.load(Relaxed);
            sleep(STALL_TIMEOUT).await;
            if is_waiting
                && confirmed == self.writes_confirmed.load(Relaxed)
                && self.may_return_all()
                && let Err(error) = log.extent(topic).await
            {
                return error;
            }
        }
    }
}

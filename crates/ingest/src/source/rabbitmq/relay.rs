//! From one consumer to the journal: receive, judge, append, confirm, acknowledge.
//!
//! The stages run side by side, each taking whatever has piled up before it. The channels between
//! them need no bounds of their own, since all that they hold is unacknowledged, and so within the
//! prefetch and [`MAX_HELD_BYTES`].

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use fanwire_log::{LogError, Receipt, Record, Writer, partition_for};
use fanwire_model::Partition;
use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicCancelOptions};
use lapin::types::DeliveryTag;
use lapin::{Channel, Consumer};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::lease::Lease;
use super::{RabbitMqSource, meta};
use crate::retry::persist;
use crate::source::{Raw, Verdict};
use crate::{DRAIN_TIMEOUT, after, dead_letter};

/// A prefetch counts messages, and 2,000 of RabbitMQ's largest would be 32 GiB.
const MAX_HELD_BYTES: usize = 512 << 20;
const MAX_BATCH_MESSAGES: usize = 512;
const REWRITE_DELAY: Duration = Duration::from_secs(1);
/// How long a replica that cannot reach the log keeps the queue from one that perhaps can.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Relay<'a> {
    source: &'a RabbitMqSource,
    channel: &'a Channel,
    partitions: u32,
    held_bytes: AtomicUsize,
    /// Appended and not yet confirmed, oldest first.
    window: Mutex<VecDeque<Write<'a>>>,
}

/// What is kept of a delivery until it is in the log.
#[derive(Clone, Copy)]
struct Debt {
    tag: DeliveryTag,
    bytes: usize,
}

#[derive(Clone)]
struct Write<'a> {
    topic: &'a str,
    partition: Partition,
    record: Record,
    /// Set on the last write of a delivery.
    settles: Option<Debt>,
}

impl Write<'_> {
    async fn append(self, writer: &Writer, lease: &mut Lease<'_>) -> anyhow::Result<Receipt> {
        lease.hold().await?;
        Ok(writer.append(self.topic, self.partition, self.record).await?)
    }
}

impl<'a> Relay<'a> {
    pub fn new(source: &'a RabbitMqSource, channel: &'a Channel, partitions: u32) -> Self {
        Self { source, channel, partitions, held_bytes: 0.into(), window: Mutex::default() }
    }

    /// Returns `Ok` once the consumer has ended and all that it kept is acknowledged.
    pub async fn run(self, consumer: Consumer, stop: &CancellationToken) -> anyhow::Result<()> {
        let (received, to_judge) = unbounded_channel();
        let (judged, to_write) = unbounded_channel();
        let (confirmed, to_acknowledge) = watch::channel(0);
        let stages = async {
            tokio::try_join!(
                self.receive(consumer, received, stop),
                self.judge(to_judge, judged),
                self.journal(to_write, confirmed),
                self.acknowledge(to_acknowledge),
            )
        };
        tokio::select! {
            drained = stages => drained.map(drop),
            error = self.stalled() => bail!("gave the queue up, since the log is out of reach: {error}"),
            () = after(stop, DRAIN_TIMEOUT) => bail!("the log did not confirm the last deliveries"),
        }
    }

    /// Never waits for the later stages, since lapin would go on buffering unseen. Deliveries past
    /// the memory bound are dropped instead, and go back to the queue with the connection.
    async fn receive(
        &self,
        mut consumer: Consumer,
        received: UnboundedSender<(Debt, Raw)>,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let enough = stop.child_token();
        let tag = consumer.tag();
        let cancel = async {
            enough.cancelled().await;
            self.channel.basic_cancel(tag, BasicCancelOptions::default()).await?;
            std::future::pending().await
        };
        let take = async {
            let mut is_full = false;
            while let Some(delivery) = consumer.next().await.transpose()? {
                if is_full {
                    continue;
                }
                let (debt, raw) = unpack(delivery);
                received.send((debt, raw))?;
                if self.held_bytes.fetch_add(debt.bytes, Relaxed) + debt.bytes > MAX_HELD_BYTES {
                    warn!("a full prefetch of these messages does not fit in memory; lower it");
                    is_full = true;
                    enough.cancel();
                }
            }
            Ok(())
        };
        tokio::select! {
            failed = cancel => failed,
            ended = take => ended,
        }
    }

    async fn judge(
        &self,
        mut received: UnboundedReceiver<(Debt, Raw)>,
        judged: UnboundedSender<Write<'a>>,
    ) -> anyhow::Result<()> {
        let RabbitMqSource { intake, journal_topic, dead_letter_topic, .. } = self.source;
        let send = |write| judged.send(write).map_err(|_| anyhow!("the journal's stage has ended"));
        let mut batch = Vec::new();
        while received.recv_many(&mut batch, MAX_BATCH_MESSAGES).await > 0 {
            let (debts, messages): (Vec<Debt>, Vec<Raw>) = batch.drain(..).unzip();
            let verdicts =
                persist("run the source's expressions", || intake.judge(&messages)).await;
            for (debt, verdict) in debts.into_iter().zip(verdicts) {
                match verdict {
                    Verdict::Journal(record) => {
                        let key = record.key.as_deref();
                        let partition = key.map_or(0, |key| partition_for(key, self.partitions));
                        send(Write {
                            topic: journal_topic,
                            partition,
                            record,
                            settles: Some(debt),
                        })?;
                    }
                    Verdict::Reject { dead_letter: parts, .. } => {
                        for (remaining, record) in (0..parts.len()).rev().zip(parts) {
                            let settles = (remaining == 0).then_some(debt);
                            let partition = dead_letter::PARTITION;
                            send(Write { topic: dead_letter_topic, partition, record, settles })?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// When the log refuses a write, the window is written again rather than returned to the
    /// queue, which by default drops a message that has come back 20 times.
    async fn journal(
        &self,
        mut judged: UnboundedReceiver<Write<'a>>,
        confirmed: watch::Sender<DeliveryTag>,
    ) -> anyhow::Result<()> {
        let mut lease = Lease::new(self.channel, self.source.settings.prefetch);
        loop {
            match self.write_through(&mut lease, &mut judged, &confirmed).await {
                Err(error) if error.is::<LogError>() => {
                    warn!(%error, "cannot journal; trying again")
                }
                ended => return ended,
            }
            for write in self.window.lock().iter_mut() {
                write.record.redelivered = write.record.id.is_none();
            }
            sleep(REWRITE_DELAY).await;
        }
    }

    /// Writes what is left in the window, and then all that is judged, through one writer.
    async fn write_through(
        &self,
        lease: &mut Lease<'_>,
        judged: &mut UnboundedReceiver<Write<'a>>,
        confirmed: &watch::Sender<DeliveryTag>,
    ) -> anyhow::Result<()> {
        let writer = self.source.log.writer()?;
        let mut left_over = self.window.lock().clone();
        // The write that failed goes alone, or each new failure would repeat those behind it.
        if let Some(failed) = left_over.pop_front() {
            failed.append(&writer, lease).await?.await?;
            self.settle_oldest(confirmed);
        }
        let (appended, mut receipts) = unbounded_channel();
        let append = async move {
            for write in left_over {
                appended.send(write.append(&writer, lease).await?)?;
            }
            while let Some(write) = judged.recv().await {
                self.window.lock().push_back(write.clone());
                appended.send(write.append(&writer, lease).await?)?;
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

    fn settle_oldest(&self, confirmed: &watch::Sender<DeliveryTag>) {
        if let Some(debt) = self.window.lock().pop_front().and_then(|write| write.settles) {
            self.held_bytes.fetch_sub(debt.bytes, Relaxed);
            confirmed.send_replace(debt.tag);
        }
    }

    /// One acknowledgement covers all that was confirmed while the last was on its way.
    async fn acknowledge(&self, mut confirmed: watch::Receiver<DeliveryTag>) -> anyhow::Result<()> {
        while confirmed.changed().await.is_ok() {
            let tag = *confirmed.borrow_and_update();
            self.channel.basic_ack(tag, BasicAckOptions { multiple: true }).await?;
        }
        Ok(())
    }

    async fn stalled(&self) -> LogError {
        let oldest = || self.window.lock().iter().find_map(|write| Some(write.settles?.tag));
        loop {
            let waiting = oldest();
            sleep(STALL_TIMEOUT).await;
            if waiting.is_some()
                && waiting == oldest()
                && let Err(error) = self.source.log.extent(&self.source.journal_topic).await
            {
                return error;
            }
        }
    }
}

fn unpack(delivery: Delivery) -> (Debt, Raw) {
    let Delivery { delivery_tag: tag, routing_key, redelivered, properties, data, .. } = delivery;
    let id = properties.message_id().as_ref().filter(|id| !id.is_empty());
    let id = id.map(|id| Bytes::copy_from_slice(id.as_str().as_bytes()));
    let meta = meta::encode(routing_key.as_str(), properties.headers().as_ref());
    let bytes = data.capacity() + meta.as_ref().map_or(0, Bytes::len);
    (Debt { tag, bytes }, Raw { payload: data.into(), id, meta, redelivered })
}

//! One formatter's work from a checkpoint on. Whatever upsets it (a failure, a gap, a change in
//! the app's topic) ends the shift, and the next one starts from a checkpoint again.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::bail;
use fanwire_jq::{AppProgram, Failure, Input, Routed, Sandbox};
use fanwire_log::{Entry, Followed, LogError, Receipt, Record, Writer};
use fanwire_model::limits::MAX_PAYLOAD_BYTES;
use fanwire_model::wire::GapReason;
use fanwire_model::{Cursor, Epoch, Offset, Partition, Placement};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};
use xxhash_rust::xxh3::xxh3_64;

use super::audit::Audit;
use super::ledger::{Ledger, width_for};
use super::progress::Progress;
use super::{Assignment, Formatter};
use crate::dead_letter::{self, DeadLetter, JournalPosition, Stage};
use crate::status::Gauge;
use crate::{DRAIN_TIMEOUT, after};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Kafka expires the offsets of a group that has no members and commits nothing.
pub const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(60);
const AUDIT_INTERVAL: Duration = Duration::from_secs(2);
/// How far a certificate may trail, and so about how far a cold reader has to look back.
const AUDIT_SLACK_OFFSETS: u64 = 4096;

const MAX_BATCH_MESSAGES: usize = 512;
/// Batches shrink when they take this long, so that a slow program still shows and saves progress.
const SLOW_BATCH: Duration = Duration::from_millis(250);
const MAX_UNCONFIRMED_BATCHES: usize = 256;

pub struct Shift<'a> {
    formatter: &'a Formatter,
    partition: Partition,
    began_at: Progress,
    topic_epoch: Epoch,
    ledger: Mutex<Ledger>,
    /// The journal offset before which everything is confirmed.
    next: &'a AtomicU64,
    audit_due: Notify,
}

/// The outputs for the journal up to `next`.
struct Batch {
    /// Each with the journal offset that it is stamped with.
    receipts: Vec<(Receipt, Offset)>,
    next: Offset,
}

struct Gap {
    reason: GapReason,
    cursor: Cursor,
}

impl<'a> Shift<'a> {
    /// Loads the checkpoint, and learns what has been written since.
    pub async fn take_over(
        formatter: &'a Formatter,
        gauge: &'a Gauge,
        enrolled_in: &Epoch,
    ) -> anyhow::Result<Self> {
        let partition = gauge.partition;
        // With no checkpoint, the partition is new, or else the journal was recreated and took
        // its checkpoints with it. The old epoch then makes the reader report that as a gap.
        let saved = formatter.load(partition).await?;
        let progress = saved.unwrap_or_else(|| Progress::starting_at(enrolled_in.clone(), 0));
        gauge.next.store(progress.next, Relaxed);
        let lineage = progress.lineage(&formatter.assignment.app, partition);
        let audit = Audit::begin(&formatter.log, &formatter.assignment.app_topic).await?;
        let topic_epoch = audit.extent.epoch.clone();

        let routing = xxh3_64(formatter.assignment.settings.program.channel.as_bytes());
        let (ledger, next) = if let Some(ledger) = progress.ledger(lineage, &topic_epoch) {
            let ledger = Mutex::new(ledger);
            audit.verify(&ledger, 0).await?;
            let (ledger, mut next) = (ledger.into_inner(), progress.next);
            // A replay knows its outputs only by the partition that `channel` sends them to. Under
            // another expression it would repeat some, and take others for written.
            if routing != progress.routing && ledger.width() > 1 && ledger.stamped_to() > next {
                next = ledger.stamped_to();
                warn!(
                    from = progress.next,
                    to = next,
                    "`channel` changed across a crash; marking a gap"
                );
                formatter.counts.gaps.fetch_add(1, Relaxed);
                formatter.mark_gap(&formatter.log.writer()?).await?;
            }
            (ledger, next)
        } else {
            // Stamps from before the checkpoint mean that the app is not new, and lost its own.
            let ledger = audit.discover(lineage).await?;
            let stamped = ledger.verified().filter_map(|verified| verified.highest);
            let next = stamped.map(|offset| offset.saturating_add(1)).fold(progress.next, u64::min);
            (ledger, next)
        };
        let ledger = ledger.widened(&audit.ends(), next).unwrap_or(ledger);

        // A replay must find the width that the outputs were spread with.
        let mut began_at = progress.advanced(next, &ledger, &topic_epoch);
        began_at.routing = routing;
        formatter.save(partition, began_at.clone()).await?;
        gauge.next.store(next, Relaxed);
        Ok(Self {
            formatter,
            partition,
            began_at,
            topic_epoch,
            ledger: Mutex::new(ledger),
            next: &gauge.next,
            audit_due: Notify::new(),
        })
    }

    /// Ends the shift by moving the checkpoint past what the journal took before `oldest_ms`.
    /// Returns how many partitions the journal has.
    pub async fn skip_to(self, oldest_ms: i64) -> anyhow::Result<u32> {
        let Formatter { log, assignment: Assignment { journal_topic, .. }, .. } = self.formatter;
        let journal = log.extent(journal_topic).await?;
        let next = log.offset_at(journal_topic, &journal.epoch, self.partition, oldest_ms).await?;
        let progress = self.progress();
        if next > progress.next || journal.epoch != progress.journal {
            info!(
                from = progress.next,
                to = next,
                "skipping what no one asked for, and marking it"
            );
            self.formatter.mark_gap(&log.writer()?).await?;
            let progress = progress.after_gap(GapReason::Skipped, journal.epoch, next);
            self.formatter.save(self.partition, progress).await?;
        }
        Ok(journal.end.len() as u32)
    }

    pub async fn work(self, stop: &CancellationToken) -> anyhow::Result<()> {
        info!(from = self.began_at.next, "formatting");
        let finish = stop.child_token();
        tokio::select! {
            ended = self.work_and_hand_over(&finish) => ended,
            never = self.audit(&finish) => match never {},
            () = after(&finish, DRAIN_TIMEOUT) => bail!("the log did not confirm the last writes"),
        }
    }

    async fn work_and_hand_over(&self, finish: &CancellationToken) -> anyhow::Result<()> {
        let writer = self.formatter.log.writer()?;
        let (written, unconfirmed) = mpsc::channel(MAX_UNCONFIRMED_BATCHES);
        let format =
            async { finish.run_until_cancelled(self.format(&writer, written)).await.transpose() };
        let (gap, ()) = tokio::select! {
            drained = async { tokio::try_join!(format, self.confirm(unconfirmed)) } => drained?,
            never = self.save_regularly() => match never {},
        };
        let mut progress = self.progress();
        if let Some(Gap { reason, cursor }) = gap {
            let next = cursor.next.get(self.partition);
            warn!(?reason, from = progress.next, to = next, "the journal has a gap; marking it");
            self.formatter.counts.gaps.fetch_add(1, Relaxed);
            self.formatter.mark_gap(&writer).await?;
            progress = progress.after_gap(reason, cursor.epoch, next);
        }
        self.formatter.save(self.partition, progress).await
    }

    /// Follows the journal up to its first gap.
    async fn format(&self, writer: &Writer, written: mpsc::Sender<Batch>) -> anyhow::Result<Gap> {
        let Formatter { log, meters, assignment, .. } = self.formatter;
        let Assignment { journal_topic, settings, .. } = assignment;
        let Progress { journal, next, .. } = &self.began_at;
        let mut follower =
            log.follow_partition(journal_topic, journal.clone(), self.partition, *next);
        let mut sandbox = Sandbox::<AppProgram>::new(settings.program.clone());
        let mut batch_messages = 1;
        loop {
            let page = match follower.next().await {
                Followed::Page(page) => page,
                Followed::Gap { reason, cursor } => return Ok(Gap { reason, cursor }),
            };
            meters.messages_read.fetch_add(page.entries.len() as u64, Relaxed);
            // A mark stands for a record that this version cannot read.
            let marked = page.entries.iter().position(|entry| entry.record.gap);
            let (mut rest, unread) = page.entries.split_at(marked.unwrap_or(page.entries.len()));
            let end = unread.first().map_or(page.range.end, |mark| mark.offset);
            loop {
                let entries;
                (entries, rest) = rest.split_at(rest.len().min(batch_messages));
                let inputs: Vec<Input> = entries.iter().map(|entry| input(&entry.record)).collect();
                let started = Instant::now();
                let results = sandbox.run(&inputs).await?;
                let is_slow = started.elapsed() > SLOW_BATCH;
                batch_messages =
                    if is_slow { 1 } else { MAX_BATCH_MESSAGES.min(batch_messages * 2) };

                let receipts = self.write(writer, entries, results).await?;
                let next = rest.first().map_or(end, |entry| entry.offset);
                written.send(Batch { receipts, next }).await?;
                if rest.is_empty() {
                    break;
                }
            }
            if let Some(mark) = unread.iter().take_while(|entry| entry.record.gap).last() {
                let next = [(self.partition, mark.offset + 1)].into_iter().collect();
                let cursor = Cursor { epoch: journal.clone(), next };
                return Ok(Gap { reason: GapReason::Skipped, cursor });
            }
        }
    }

    async fn write(
        &self,
        writer: &Writer,
        entries: &[Entry],
        results: Vec<Result<Routed, Failure>>,
    ) -> Result<Vec<(Receipt, Offset)>, LogError> {
        let mut outputs = Vec::with_capacity(entries.len());
        let mut letters = Vec::new();
        for (entry, result) in entries.iter().zip(results) {
            match result.and_then(|routed| output(&entry.record, routed)) {
                Ok(output) => outputs.extend(output.map(|output| (entry.offset, output))),
                Err(failure) => {
                    let parts = self.dead_letter(entry, &failure.reason);
                    letters.extend(parts.into_iter().map(|part| (dead_letter::PARTITION, part)));
                }
            }
        }
        // A message that ran out of time may succeed in a replay, and would then be passed over
        // for a later one's stamp. So its letter is durable before any later stamp is written.
        write_durably(writer, &self.formatter.dead_letter_topic, letters).await?;

        let mut receipts = Vec::with_capacity(outputs.len());
        for (offset, mut output) in outputs {
            let placed =
                self.ledger.lock().place(output.key.as_deref().unwrap_or_default(), offset);
            if let Some((partition, stamp)) = placed {
                output.stamp = Some(stamp);
                let receipt =
                    writer.append(&self.formatter.assignment.app_topic, partition, output).await?;
                receipts.push((receipt, offset));
            }
        }
        Ok(receipts)
    }

    fn dead_letter(&self, entry: &Entry, reason: &str) -> Vec<Record> {
        debug!(offset = entry.offset, reason, "dead letter");
        self.formatter.counts.dead_letters.fetch_add(1, Relaxed);
        let placement = Placement { partition: self.partition, offset: entry.offset };
        let journal = JournalPosition { epoch: &self.began_at.journal, placement };
        let stage = Stage::Formatter { app: &self.formatter.assignment.app, journal };
        DeadLetter {
            reason,
            source: self.formatter.assignment.source(),
            stage,
            message: &entry.record,
        }
        .records()
    }

    async fn confirm(&self, mut unconfirmed: mpsc::Receiver<Batch>) -> anyhow::Result<()> {
        while let Some(batch) = unconfirmed.recv().await {
            for (receipt, stamped) in batch.receipts {
                let landed = receipt.await?;
                if self.ledger.lock().confirmed(landed, stamped) > AUDIT_SLACK_OFFSETS {
                    self.audit_due.notify_one();
                }
            }
            self.next.store(batch.next, Relaxed);
        }
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.began_at.advanced(self.next.load(Relaxed), &self.ledger.lock(), &self.topic_epoch)
    }

    async fn save_regularly(&self) -> Infallible {
        let (mut saved_next, mut saved_at) = (self.began_at.next, Instant::now());
        loop {
            sleep(SAVE_INTERVAL).await;
            let progress = self.progress();
            let next = progress.next;
            if next != saved_next || saved_at.elapsed() >= IDLE_SAVE_INTERVAL {
                match self.formatter.save(self.partition, progress).await {
                    Ok(()) => (saved_next, saved_at) = (next, Instant::now()),
                    Err(error) => warn!(%error, "cannot save the checkpoint"),
                }
            }
        }
    }

    /// Keeps the certificates recent, and ends the shift if the topic is recreated or grows.
    async fn audit(&self, finish: &CancellationToken) -> Infallible {
        let Formatter { log, assignment: Assignment { app_topic, .. }, .. } = self.formatter;
        loop {
            let _due_or_late = timeout(AUDIT_INTERVAL, self.audit_due.notified()).await;
            let audited = async {
                let audit = Audit::begin(log, app_topic).await?;
                let has_grown = width_for(audit.extent.end.len()) > self.ledger.lock().width();
                if has_grown || audit.extent.epoch != self.topic_epoch {
                    finish.cancel();
                    return std::future::pending().await;
                }
                audit.verify(&self.ledger, AUDIT_SLACK_OFFSETS).await
            };
            if let Err(error) = audited.await {
                debug!(%error, "cannot audit the app's topic");
            }
        }
    }
}

impl Formatter {
    /// Any channel may have missed something, so every partition is told.
    async fn mark_gap(&self, writer: &Writer) -> Result<(), LogError> {
        let Self { log, assignment: Assignment { app_topic, .. }, .. } = self;
        let ends = log.extent(app_topic).await?.end;
        let mark = Record { gap: true, ..Record::default() };
        let marks: Vec<_> = ends.iter().map(|(partition, _)| (partition, mark.clone())).collect();
        write_durably(writer, app_topic, marks).await
    }
}

fn input(record: &Record) -> Input {
    Input { payload: record.value.clone(), meta: record.meta.clone() }
}

fn output(raw: &Record, routed: Routed) -> Result<Option<Record>, Failure> {
    let Routed::To { channel, payload } = routed else { return Ok(None) };
    // A tombstone stays one, and deletes its channel.
    let payload = payload.or_else(|| raw.value.clone());
    // Fanwire's sources journal nothing this large, but an outside producer can.
    if let Some(payload) = payload.as_ref().filter(|payload| payload.len() > MAX_PAYLOAD_BYTES) {
        return Err(Failure { reason: crate::source::too_large(payload.len()) });
    }
    Ok(Some(Record {
        key: Some(channel.into()),
        value: payload,
        redelivered: raw.redelivered,
        ..Record::default()
    }))
}

async fn write_durably(
    writer: &Writer,
    topic: &str,
    records: Vec<(Partition, Record)>,
) -> Result<(), LogError> {
    let mut receipts = Vec::with_capacity(records.len());
    for (partition, record) in records {
        receipts.push(writer.append(topic, partition, record).await?);
    }
    for receipt in receipts {
        receipt.await?;
    }
    Ok(())
}

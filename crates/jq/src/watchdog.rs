//! The child's watchdog, which ends the process when a message or an app takes too long.
//!
//! It counts CPU time and not wall time, so that a frozen or starved process blames nobody. It
//! samples, so the evaluator reads no clock.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::parent_id;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Failure;
use crate::child::Outbox;
use crate::frame::{ProgramId, Reply};

const MAX_CPU_PER_MESSAGE: Duration = Duration::from_secs(1);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// An app that shares a child is allowed this much for each message,
const ALLOWANCE_PER_MESSAGE: Duration = Duration::from_micros(200);
/// this much for each of its bytes,
const ALLOWANCE_PER_BYTE: Duration = Duration::from_nanos(100);
/// and one part in this many of all time.
const ALLOWED_PART: u32 = 20;
/// It is evicted once it is this far over on one message,
const MAX_OVERRUN: Duration = Duration::from_millis(15);
/// or this far in all. That takes many samples, so chance alone evicts nobody.
const MAX_DEBT: Duration = Duration::from_millis(250);

/// In `running`, while no app of a shared program is.
pub(crate) const NO_APP: u32 = u32::MAX;

/// What the evaluator is doing.
#[derive(Default)]
pub(crate) struct Activity {
    /// The program, and the allowance for the message. `None` between messages.
    message: Option<(ProgramId, Duration)>,
    /// Messages so far. While it stands still, one message has the CPU.
    count: u64,
    /// For the messages that have ended since the last sample.
    allowance: Duration,
    /// False while waiting for the parent.
    pub is_busy: bool,
}

impl Activity {
    pub fn begin(&mut self, program: ProgramId, size_bytes: usize) {
        self.message =
            Some((program, ALLOWANCE_PER_MESSAGE + ALLOWANCE_PER_BYTE * size_bytes as u32));
        self.count += 1;
    }

    pub fn end(&mut self) {
        self.allowance += self.message.take().unwrap_or_default().1;
    }
}

/// Returns when the process must end. It then keeps the outbox locked, so that the message cannot
/// be answered twice.
pub(crate) fn watch(outbox: &Mutex<Outbox>, running: &AtomicU32) -> io::Result<()> {
    let parent = parent_id();
    // The message and app of the last sample, and when they were first seen.
    let (mut step, mut step_began) = ((0, NO_APP), cpu_time());
    let (mut sampled_at, mut sampled) = (Instant::now(), step_began);
    let mut debts = HashMap::<(ProgramId, u32), Duration>::new();
    while parent_id() == parent {
        thread::sleep(SAMPLE_INTERVAL);
        let mut outbox = outbox.lock();
        let (activity, now) = (&mut outbox.activity, cpu_time());
        let spent =
            now.saturating_sub(std::mem::replace(&mut sampled, now)).min(2 * SAMPLE_INTERVAL);
        let elapsed = std::mem::replace(&mut sampled_at, Instant::now()).elapsed();
        let credit = std::mem::take(&mut activity.allowance) + elapsed / ALLOWED_PART;
        debts.retain(|_, debt| debt.checked_sub(credit).map(|left| *debt = left).is_some());
        let app = running.load(Relaxed);
        if (activity.count, app) != step {
            (step, step_began) = ((activity.count, app), now);
        }
        let taken = now.saturating_sub(step_began);
        let verdict = match (activity.message, app) {
            (None, _) if !activity.is_busy => {
                drop(outbox);
                thread::park();
                continue;
            }
            (None, _) => None,
            (Some(_), NO_APP) => (taken >= MAX_CPU_PER_MESSAGE).then(|| {
                let reason = format!("jq took more than {MAX_CPU_PER_MESSAGE:?} of CPU time");
                Reply::Answer(Err(Failure { reason }))
            }),
            (Some((program, allowance)), app) => {
                let debt = debts.entry((program, app)).or_default();
                *debt += spent;
                (taken > MAX_OVERRUN + allowance || *debt > MAX_DEBT + allowance)
                    .then(|| Reply::Evicted(vec![app]))
            }
        };
        verdict.iter().try_for_each(|verdict| outbox.push(verdict))?;
        // So a slow batch shows its progress, and can be cut short.
        outbox.flush()?;
        if verdict.is_some() {
            std::mem::forget(outbox);
            break;
        }
    }
    Ok(())
}

#[allow(unsafe_code)]
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec` through the pointer, which is valid for that.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

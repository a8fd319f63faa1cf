//! What the drills print, and whether they passed.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;

/// Fanwire broke a promise, as opposed to a drill that could not be carried out.
#[derive(Debug)]
pub struct Anomaly(pub String);

impl Display for Anomaly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Anomaly {}

/// Prints each line as soon as it is known.
pub struct Report {
    broken_promises: usize,
    missed_aims: usize,
}

impl Report {
    pub fn begin() -> Result<Self> {
        let cores = std::thread::available_parallelism()?;
        println!("Fanwire, its servers and its clients share {cores} cores.");
        if cfg!(debug_assertions) {
            println!("This is a debug build, so its timings mean nothing.");
        }
        Ok(Self { broken_promises: 0, missed_aims: 0 })
    }

    pub fn heading(&self, text: impl Display) {
        println!("\n{text}");
    }

    pub fn figure(&self, name: &str, value: impl Display) {
        line("", name, value);
    }

    /// A figure that depends on the machine, so that missing it fails nothing.
    pub fn aim(&mut self, name: &str, value: impl Display, is_met: bool) {
        self.missed_aims += usize::from(!is_met);
        line(if is_met { "met" } else { "MISSED" }, name, value);
    }

    pub fn promise(&mut self, name: &str, value: impl Display, is_kept: bool) {
        self.broken_promises += usize::from(!is_kept);
        line(if is_kept { "ok" } else { "FAILED" }, name, value);
    }

    /// For the end of a drill: any of these would have stopped it with an [`Anomaly`].
    pub fn all_delivered(&mut self, messages: u64) {
        self.promise(
            "messages checked",
            format!("{messages}: 0 lost, repeated or reordered"),
            true,
        );
    }

    /// Whether every promise was kept.
    pub fn end(self) -> bool {
        println!("\nPromises broken: {}. Aims missed: {}.", self.broken_promises, self.missed_aims);
        self.broken_promises == 0
    }
}

fn line(verdict: &str, name: &str, value: impl Display) {
    println!("  {verdict:<7}{name:<42} {value}");
}

pub fn mib(bytes: u64) -> String {
    format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20))
}

pub fn ms(duration: Duration) -> String {
    format!("{:.2} ms", duration.as_secs_f64() * 1e3)
}

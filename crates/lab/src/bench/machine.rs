//! Cores, CPU time and memory, on Linux.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::param::clock_ticks_per_second;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The server under test has one core. The generator, and all else that is started, have another.
#[derive(Debug, Clone, Copy)]
pub struct Cores {
    server: usize,
    generator: usize,
}

impl Cores {
    /// Moves this process to the generator's core, and lets it and its children open many sockets.
    pub fn claim() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut allowed = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let (Some(generator), Some(server)) = (allowed.next(), allowed.next_back()) else {
            bail!("the benchmark needs two cores");
        };
        for thread in fs::read_dir("/proc/self/task")? {
            let id = thread?.file_name().to_string_lossy().parse()?;
            pin(Pid::from_raw(id), generator)?;
        }
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        Ok(Self { server, generator })
    }

    /// Threads and processes that `work` starts stay on the server's core, and see only that one.
    pub fn on_server_core<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        pin(None, self.server)?;
        let result = work();
        pin(None, self.generator)?;
        result
    }
}

fn pin(thread: Option<Pid>, core: usize) -> Result<()> {
    let mut cores = CpuSet::new();
    cores.set(core);
    Ok(sched_setaffinity(thread, &cores)?)
}

/// User and system time of all the threads that a process has had. `/proc` has it only in ticks,
/// or only for living threads.
#[allow(unsafe_code)]
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call only writes through its pointer, which is to a live local of its type.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    ensure!(is_read, "process {pid} is gone");
    Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
}

/// The same with its children, whether they have ended or not.
pub fn cpu_with_children(pid: u32) -> Result<Duration> {
    // One that ends meanwhile is counted in `ended` instead.
    let living = family(pid)?.into_iter().filter_map(|pid| cpu_time(pid).ok()).sum::<Duration>();
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let cutime_and_cstime =
        stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(13).take(2);
    let ended = cutime_and_cstime.map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(living + Duration::from_secs(ended.into()) / u32::try_from(clock_ticks_per_second())?)
}

/// Of a process and its children.
pub fn threads(pid: u32) -> Result<usize> {
    let of = |pid| fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
    Ok(family(pid)?.into_iter().map(of).sum())
}

/// Of a process and its children, with the pages that they share counted once.
pub fn proportional_bytes(pid: u32) -> Result<f64> {
    family(pid)?.into_iter().map(|pid| memory_bytes(pid, "Pss")).sum()
}

/// A process and its children.
pub fn family(pid: u32) -> Result<Vec<u32>> {
    let mut all = vec![pid];
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        // A thread may end meanwhile.
        let children = fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
        all.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    Ok(all)
}

pub fn resident_bytes(pid: u32) -> Result<f64> {
    memory_bytes(pid, "Rss")
}

fn memory_bytes(pid: u32, kind: &str) -> Result<f64> {
    let kib = field(&format!("/proc/{pid}/smaps_rollup"), kind)?;
    Ok(kib.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
}

pub fn describe() -> Result<String> {
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("{processor}, Linux {}", kernel.trim()))
}

fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| key.trim() == name).context("no such field")?;
    Ok(value.trim().into())
}

/// The CPU time of some named processes and their children, from now on.
pub struct Meter {
    start: Instant,
    processes: Vec<(&'static str, u32, Duration)>,
}

impl Meter {
    pub fn start(processes: &[(&'static str, u32)]) -> Result<Self> {
        let processes = processes.iter().map(|&(name, pid)| Ok((name, pid, metered(pid)?)));
        Ok(Self { start: Instant::now(), processes: processes.collect::<Result<_>>()? })
    }

    /// By the first of them.
    pub fn spent(&self) -> Result<Duration> {
        let &(_, pid, before) = self.processes.first().context("nothing is metered")?;
        Ok(metered(pid)?.saturating_sub(before))
    }

    /// Each one's share of a core, as in "server 80%, generator 35%".
    pub fn shares(&self) -> Result<String> {
        let shares = self.processes.iter().map(|&(name, pid, before)| {
            let share = metered(pid)?.saturating_sub(before).div_duration_f64(self.start.elapsed());
            Ok(format!("{name} {:.0}%", share * 100.0))
        });
        Ok(shares.collect::<Result<Vec<_>>>()?.join(", "))
    }
}

/// This process's children are the servers, which are metered by themselves.
fn metered(pid: u32) -> Result<Duration> {
    if pid == std::process::id() { cpu_time(pid) } else { cpu_with_children(pid) }
}

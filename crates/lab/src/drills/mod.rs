//! Scenarios at full size, on real servers and binaries, that check every message they deliver.

mod away;
mod crowd;
mod drain;
mod greedy;
mod numbering;
mod observe;
mod report;
mod scale;
mod stall;
mod stampede;
mod stock;
mod storm;
mod subscriber;
mod terminals;
mod traffic;
mod upgrade;

use anyhow::Result;
use clap::ValueEnum;
use fanwire_testkit::{Server, ServerKind, Stack, unique};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::report::{Anomaly, Report};

/// The one app that every drill's deployment has.
const APP: &str = "drill";

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Drill {
    /// Clients that were away for long resume on a new edge
    Away,
    /// All the clients of a killed edge resume on another at once
    Storm,
    /// All the clients of a drained edge move to another, and then back
    Drain,
    /// Clients stop reading under load, beside healthy ones
    Stall,
    /// Clients and publishers take all that they can, beside ordinary ones
    Greedy,
    /// A crowd keeps asking for one cache entry while it expires
    Stampede,
    /// Uncached reads from a small archive and a large one
    Scale,
    /// Thousands of terminals write to an ingest that is killed under them
    Terminals,
    /// An earlier release is replaced under load, one process at a time
    Upgrade,
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Which to run [default: all, but `upgrade` only with --upgrade-from]
    drills: Vec<Drill>,
    #[command(flatten, next_help_heading = "away")]
    away: away::Away,
    #[command(flatten, next_help_heading = "storm")]
    storm: storm::Storm,
    #[command(flatten, next_help_heading = "drain")]
    drain: drain::Drain,
    #[command(flatten, next_help_heading = "stall")]
    stall: stall::Stall,
    #[command(flatten, next_help_heading = "greedy")]
    greedy: greedy::Greedy,
    #[command(flatten, next_help_heading = "stampede")]
    stampede: stampede::Stampede,
    #[command(flatten, next_help_heading = "scale")]
    scale: scale::Scale,
    #[command(flatten, next_help_heading = "terminals")]
    terminals: terminals::Terminals,
    #[command(flatten, next_help_heading = "upgrade")]
    upgrade: upgrade::Upgrade,
}

/// Whether every promise held. A missed aim for speed is only reported.
pub async fn run(options: Options) -> Result<bool> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let drills = if options.drills.is_empty() { Drill::value_variants() } else { &options.drills };
    let kafka = Server::start(ServerKind::Kafka).await?;
    let mut report = Report::begin()?;
    for drill in drills {
        let outcome = match drill {
            Drill::Away => options.away.run(&kafka, &mut report).await,
            Drill::Storm => options.storm.run(&kafka, &mut report).await,
            Drill::Drain => options.drain.run(&kafka, &mut report).await,
            Drill::Stall => options.stall.run(&kafka, &mut report).await,
            Drill::Greedy => options.greedy.run(&kafka, &mut report).await,
            Drill::Stampede => options.stampede.run(&kafka, &mut report).await,
            Drill::Scale => options.scale.run(&kafka, &mut report).await,
            Drill::Terminals => options.terminals.run(&kafka, &mut report).await,
            Drill::Upgrade if options.drills.is_empty() && options.upgrade.from.is_none() => Ok(()),
            Drill::Upgrade => options.upgrade.run(&kafka, &mut report).await,
        };
        match outcome {
            Err(error) if error.is::<Anomaly>() => {
                report.promise("anomaly", format!("{error:#}"), false);
            }
            outcome => outcome?,
        }
    }
    Ok(report.end())
}

/// A deployment on Kafka alone, with topics of its own.
fn stack_on(kafka: &Server) -> Stack {
    Stack { prefix: unique("drill"), kafka: Some(kafka.url()), ..Stack::embedded() }
}

fn positive() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..)
}

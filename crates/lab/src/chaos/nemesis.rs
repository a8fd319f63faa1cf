//! Carries out the schedule.

use std::time::Duration;

use anyhow::{Context, Result};
use fanwire_testkit::{PATIENCE, eventually};
use futures_util::future::try_join_all;
use mongodb::bson::doc;
use tokio::time::sleep;

use super::Run;
use super::cluster::{Group, Member};
use super::schedule::{Action, Fault, Schedule, Target};

/// Enough for a standby to see that the queue has no consumer.
const HANDOVER: Duration = Duration::from_millis(500);

/// A thawed ingest's Kafka client still sends what it held, and duplicates are only promised to be
/// removed within 100,000 offsets.
const MAX_MESSAGES_PAST_AN_INGEST_FAULT: u64 = 70_000;

/// Injects and heals each of a group's faults in turn.
pub async fn afflict(run: &Run, group: &mut Group, schedule: &Schedule) -> Result<()> {
    let target = group.target;
    for fault in schedule.faults.iter().filter(|fault| fault.target == target) {
        if !run.reach(fault.at).await {
            break;
        }
        group.ensure_running()?;
        let index = fault.member % group.members.len();
        let forces_takeover = (target, fault.action) == (Target::Ingest, Action::LongFreeze);
        if forces_takeover {
            // Freezing a standby would prove little. Restarting its peer hands it the queue.
            let peer = &mut group.members[1 - index];
            peer.process().stop().await?;
            sleep(HANDOVER).await;
            peer.restart().await?;
        }
        let victims = match fault.action {
            Action::KillAll => &mut group.members[..],
            _ => &mut group.members[index..=index],
        };
        let names = victims.iter_mut().map(|member| member.process().name().to_owned());
        let name = Vec::from_iter(names).join(" and ");
        run.note(format_args!("{:?} {name} for {:.1?}", fault.action, fault.duration));
        run.evidence.borrow_mut().faults.push((target, fault.action));
        run.gates.borrow_mut().remove(&(fault.at, target));
        let acknowledged = run.stream.borrow().acknowledged();
        let gate = (run.delivered() + MAX_MESSAGES_PAST_AN_INGEST_FAULT, target);
        let gated = target == Target::Ingest && run.gates.borrow_mut().insert(gate);
        let injections = victims.iter_mut().map(|member| inject(run, member, fault));
        try_join_all(injections).await.with_context(|| format!("{:?} {name}", fault.action))?;
        if gated {
            run.gates.borrow_mut().remove(&gate);
        }
        if forces_takeover && run.delivered() > acknowledged {
            run.evidence.borrow_mut().takeovers += 1;
        }
    }
    Ok(())
}

async fn inject(run: &Run, member: &mut Member, fault: &Fault) -> Result<()> {
    let hold = sleep(fault.duration);
    match fault.action {
        Action::Kill | Action::KillAll => {
            member.process().kill();
            hold.await;
            member.restart().await
        }
        Action::Freeze | Action::LongFreeze => {
            member.process().freeze()?;
            hold.await;
            member.process().thaw()
        }
        Action::StallArchiver => {
            let url = run.addresses.stack.mongodb.as_ref().context("there is no MongoDB")?;
            let admin = mongodb::Client::with_uri_str(url).await?.database("admin");
            admin.run_command(doc! {"fsync": 1, "lock": true}).await?;
            hold.await;
            admin.run_command(doc! {"fsyncUnlock": 1}).await?;
            Ok(())
        }
        Action::Flush => tell_redis(run, "FLUSHALL").await,
        Action::Rewind => {
            tell_redis(run, "SAVE").await?;
            hold.await;
            member.restart().await
        }
    }
}

async fn tell_redis(run: &Run, command: &str) -> Result<()> {
    let redis = run.addresses.stack.redis.as_deref().context("there is no Redis")?;
    let client = redis::Client::open(redis)?;
    // Just after a restart it is still loading its dump, and refuses commands.
    eventually(PATIENCE, async || {
        let mut connection = client.get_multiplexed_async_connection().await?;
        Ok(redis::cmd(command).exec_async(&mut connection).await?)
    })
    .await
}

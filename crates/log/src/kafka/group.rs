//! Membership of a consumer group that never reads. It tells who is alive, and on which topics each
//! member works.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};
use tokio::sync::watch;

use super::diagnostics::{Diagnostics, WARNING, report};
use super::native;
use crate::LogError;
use crate::group::{Members, Subscriptions};

/// How soon the group is left once the last membership is dropped.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const REJOIN_DELAY: Duration = Duration::from_secs(1);
/// Each change of topics starts a rebalance, which is given this long to end before the next.
const REBALANCE_PATIENCE: Duration = Duration::from_secs(5);
pub const LISTING_TIMEOUT: Duration = Duration::from_secs(1);

/// Each member's thread holds it for reading, until its group has heard it leave.
static ATTENDANCE: RwLock<()> = RwLock::new(());

/// Call this before the process exits, with every [`Group`](crate::Group) dropped. A member that only
/// vanishes keeps its partitions idle for a whole session.
pub fn await_groups_left(patience: Duration) {
    let _left_or_out_of_reach = ATTENDANCE.try_write_for(patience);
}

pub fn join(
    config: ClientConfig,
    group: String,
    subscriptions: watch::Receiver<Subscriptions>,
) -> watch::Receiver<Members> {
    let (members, known) = watch::channel(Members::Unknown);
    let attendant = Attendant { config, group, subscriptions, members };
    // Leaving blocks for as long as the coordinator is silent, so no runtime may wait for this.
    thread::spawn(move || {
        let _attending = ATTENDANCE.read();
        while !attendant.members.is_closed() {
            if attendant.topics().is_none() {
                thread::sleep(POLL_INTERVAL);
            } else if let Err(error) = attendant.attend() {
                report(WARNING, "GROUP", &LogError::from(error).to_string());
                thread::sleep(REJOIN_DELAY);
            } else {
                attendant.members.send_replace(Members::Unknown);
            }
        }
    });
    known
}

struct Attendant {
    config: ClientConfig,
    group: String,
    subscriptions: watch::Receiver<Subscriptions>,
    members: watch::Sender<Members>,
}

impl Attendant {
    fn topics(&self) -> Option<Vec<Arc<str>>> {
        Some(Vec::from_iter(self.subscriptions.borrow().keys().cloned()))
            .filter(|it| !it.is_empty())
    }

    /// Stays in the group for as long as there is a topic.
    fn attend(&self) -> KafkaResult<()> {
        let consumer: BaseConsumer<Rebalances> = self.config.create_with_context(<_>::default())?;
        let (mut subscribed, mut rebalancing_since) = (Vec::new(), None::<Instant>);
        while let Some(topics) = self.topics() {
            let may_change = rebalancing_since.is_none_or(|it| it.elapsed() > REBALANCE_PATIENCE);
            if may_change && topics != subscribed {
                consumer.subscribe(&Vec::from_iter(topics.iter().map(|topic| &**topic)))?;
                (subscribed, rebalancing_since) = (topics, Some(Instant::now()));
            }
            if let Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) =
                consumer.poll(POLL_INTERVAL)
            {
                return Err(fatal);
            }
            let has_ended = &consumer.context().has_ended;
            if has_ended.load(Relaxed) && self.list_members(&consumer) {
                has_ended.store(false, Relaxed);
                rebalancing_since = None;
            }
        }
        Ok(())
    }

    /// Returns whether it could.
    fn list_members(&self, consumer: &BaseConsumer<Rebalances>) -> bool {
        let own_id = native::member_id(consumer.client());
        match native::members(consumer.client(), &self.group, LISTING_TIMEOUT) {
            Ok(all) if all.iter().any(|member| member.id == own_id) => {
                self.members.send_replace(Members::Known { own_id, all });
                return true;
            }
            Ok(_) => report(
                WARNING,
                "GROUP",
                &format!("group {} does not list this replica", self.group),
            ),
            Err(error) => report(WARNING, "GROUP", &error.to_string()),
        }
        false
    }
}

#[derive(Default)]
struct Rebalances {
    has_ended: AtomicBool,
}

impl ConsumerContext for Rebalances {
    /// Work goes on during a rebalance, since an overlap is harmless and a pause is not.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        _: &mut TopicPartitionList,
    ) {
        let has_ended = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        self.has_ended.store(has_ended, Relaxed);
        let acknowledged = if has_ended {
            consumer.assign(&TopicPartitionList::new())
        } else {
            consumer.unassign()
        };
        if let Err(error) = acknowledged {
            report(WARNING, "GROUP", &error.to_string());
        }
    }
}

impl ClientContext for Rebalances {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        Diagnostics.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Diagnostics.error(error, reason);
    }
}

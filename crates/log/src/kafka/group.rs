//! Membership of a consumer group that never reads: only the assignment matters.

use std::thread;
use std::time::Duration;

use parking_lot::RwLock;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use super::diagnostics::{Diagnostics, WARNING, report};
use crate::membership::Assigner;
use crate::{LogError, Membership};

/// How soon the group is left once the membership is dropped.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const REJOIN_DELAY: Duration = Duration::from_secs(1);

/// Each member's thread holds it for reading, until its group has heard it leave.
static ATTENDANCE: RwLock<()> = RwLock::new(());

/// Call this before the process exits, with every [`Membership`] dropped. A member that only
/// vanishes keeps its partitions idle for a whole session.
pub fn await_groups_left(patience: Duration) {
    let _left_or_out_of_reach = ATTENDANCE.try_write_for(patience);
}

pub fn join(config: ClientConfig, topic: String) -> Membership {
    let (assigner, membership) = Membership::new();
    // Leaving blocks for as long as the coordinator is silent, so no runtime may wait for this.
    thread::spawn(move || {
        let _attending = ATTENDANCE.read();
        while !assigner.has_left() {
            if let Err(error) = attend(&config, &topic, &assigner) {
                report(WARNING, "GROUP", &LogError::from(error).to_string());
                thread::sleep(REJOIN_DELAY);
            }
        }
    });
    membership
}

fn attend(config: &ClientConfig, topic: &str, assigner: &Assigner) -> KafkaResult<()> {
    let consumer: BaseConsumer<Member> = config.create_with_context(Member(assigner.clone()))?;
    consumer.subscribe(&[topic])?;
    while !assigner.has_left() {
        if let Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) =
            consumer.poll(POLL_INTERVAL)
        {
            return Err(fatal);
        }
    }
    Ok(())
}

struct Member(Assigner);

impl ConsumerContext for Member {
    /// Every rebalance first revokes all partitions, and most come straight back. Work goes on
    /// meanwhile, since an overlap is harmless and a pause is not.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let acknowledged = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let partitions = partitions.elements();
            self.0.assign(partitions.iter().map(|one| one.partition().cast_unsigned()).collect());
            consumer.assign(&TopicPartitionList::new())
        } else {
            consumer.unassign()
        };
        if let Err(error) = acknowledged {
            report(WARNING, "GROUP", &error.to_string());
        }
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        Diagnostics.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Diagnostics.error(error, reason);
    }
}

//! Reads and commits the offsets of any group, through one consumer.
//!
//! librdkafka has two faults here. It aborts if such a request times out while it is seeking the
//! coordinator, so these have the longest timeout that there is, and the caller must drop the
//! client instead. And it crashes on some answers unless the client has a `group.id`.

use std::collections::HashMap;
use std::time::Duration;

use fanwire_model::{Offset, Partition};
use rdkafka::TopicPartitionList;
use rdkafka::bindings::{self as sys, rd_kafka_admin_op_t as Operation};
use rdkafka::error::RDKafkaErrorCode;

use super::call::Call;
use super::{Consumer, Owned, array, c_string, refused, slice, text};
use crate::{LogError, Result};

const LONGEST_TIMEOUT: Duration = Duration::from_hours(1);

/// An offset and its metadata.
pub type Committed = (Offset, String);
pub type OffsetError = RDKafkaErrorCode;

/// By topic and partition. Either the whole request or each partition may have been refused.
type Answers =
    Result<HashMap<(String, Partition), Result<Option<Committed>, OffsetError>>, OffsetError>;

impl Consumer {
    pub async fn list_offsets(&self, group: &str, wanted: TopicPartitionList) -> Result<Answers> {
        let (call, group) =
            (self.call(Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS)?, c_string(group)?);
        // SAFETY: all arguments are live, and the request copies what it needs.
        unsafe {
            let request = sys::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), wanted.ptr());
            let request = Owned::new(request, sys::rd_kafka_ListConsumerGroupOffsets_destroy);
            let (request, list) =
                (request.ok_or_else(refused)?, sys::rd_kafka_ListConsumerGroupOffsets);
            list(self.raw(), &mut request.raw(), 1, call.options(), call.queue());
        }
        // SAFETY: the event answers this kind of request.
        answers(&call, |event, len| unsafe {
            let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(event);
            sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, len)
        })
        .await
    }

    pub async fn commit(&self, group: &str, offsets: TopicPartitionList) -> Result<Answers> {
        let (call, group) =
            (self.call(Operation::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS)?, c_string(group)?);
        // SAFETY: all arguments are live, and the request copies what it needs.
        unsafe {
            let request =
                sys::rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), offsets.ptr());
            let request = Owned::new(request, sys::rd_kafka_AlterConsumerGroupOffsets_destroy);
            let (request, alter) =
                (request.ok_or_else(refused)?, sys::rd_kafka_AlterConsumerGroupOffsets);
            alter(self.raw(), &mut request.raw(), 1, call.options(), call.queue());
        }
        // SAFETY: the event answers this kind of request.
        answers(&call, |event, len| unsafe {
            let result = sys::rd_kafka_event_AlterConsumerGroupOffsets_result(event);
            sys::rd_kafka_AlterConsumerGroupOffsets_result_groups(result, len)
        })
        .await
    }

    fn call(&self, operation: Operation) -> Result<Call> {
        // SAFETY: the handle is this client's.
        unsafe { Call::new(self.raw(), self.client.clone(), operation, LONGEST_TIMEOUT) }
    }
}

async fn answers(
    call: &Call,
    groups: impl FnOnce(
        *mut sys::rd_kafka_event_t,
        &mut usize,
    ) -> *mut *const sys::rd_kafka_group_result_t,
) -> Result<Answers> {
    let outcome = call.outcome().await;
    if let Err(code) = checked(outcome.error().0) {
        return Ok(Err(code));
    }
    // SAFETY: the event owns all that is read from it, and a null error reads as no error.
    unsafe {
        let &group = array(|len| groups(outcome.raw(), len)).first().ok_or_else(refused)?;
        let error = sys::rd_kafka_error_code(sys::rd_kafka_group_result_error(group));
        let list = sys::rd_kafka_group_result_partitions(group).as_ref();
        let list = list.ok_or_else(|| LogError::unavailable("Kafka named no partition"))?;
        let answer = |found: &sys::rd_kafka_topic_partition_t| {
            let metadata = slice(found.metadata.cast::<u8>(), found.metadata_size);
            let metadata = String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned();
            let committed = Offset::try_from(found.offset).ok().map(|offset| (offset, metadata));
            let place = (text(found.topic).into_owned(), found.partition.cast_unsigned());
            (place, checked(found.err.into()).map(|()| committed))
        };
        let found = slice(list.elems, list.cnt as usize).unwrap_or_default();
        Ok(checked(error.into()).map(|()| found.iter().map(answer).collect()))
    }
}

fn checked(code: RDKafkaErrorCode) -> Result<(), OffsetError> {
    if code == RDKafkaErrorCode::NoError { Ok(()) } else { Err(code) }
}

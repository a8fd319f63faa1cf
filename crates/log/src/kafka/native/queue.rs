//! librdkafka's event queues, awaited without a thread.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use fanwire_model::{LeaderEpoch, Offset, Partition};
use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::Notify;

use super::{Owned, refused, slice, text};
use crate::Result;

pub struct Queue {
    queue: Owned<sys::rd_kafka_queue_t>,
    /// librdkafka holds its address.
    ready: Arc<Notify>,
    /// Declared last, since it must outlive the queue.
    _client: Arc<dyn Send + Sync>,
}

impl Queue {
    /// # Safety
    /// `queue` is a new handle, of a client that `client` keeps alive.
    pub(super) unsafe fn new(
        queue: *mut sys::rd_kafka_queue_t,
        client: Arc<dyn Send + Sync>,
    ) -> Result<Self> {
        unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, ready: *mut c_void) {
            // SAFETY: `ready` is the queue's `Notify`, which lasts until this callback is removed.
            unsafe { &*ready.cast::<Notify>() }.notify_one();
        }
        let ready = Arc::new(Notify::new());
        // SAFETY: the handle is ours by this function's contract, and `drop` removes the callback.
        unsafe {
            let queue = Owned::new(queue, sys::rd_kafka_queue_destroy).ok_or_else(refused)?;
            let address = Arc::as_ptr(&ready).cast_mut().cast();
            sys::rd_kafka_queue_cb_event_enable(queue.raw(), Some(wake), address);
            Ok(Self { queue, ready, _client: client })
        }
    }

    pub(super) fn raw(&self) -> *mut sys::rd_kafka_queue_t {
        self.queue.raw()
    }

    pub fn poll(&self) -> Option<Event<'_>> {
        // SAFETY: the queue is live, and the event that it returns is the caller's to destroy.
        let event = unsafe {
            Owned::new(sys::rd_kafka_queue_poll(self.raw(), 0), sys::rd_kafka_event_destroy)
        };
        event.map(|event| Event { event, _queue: PhantomData })
    }

    /// After a poll that found nothing, waits until another may find something.
    pub async fn ready(&self) {
        self.ready.notified().await;
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the queue is live. This takes the lock under which the callback runs.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.raw(), None, null_mut()) }
    }
}

pub struct Event<'queue> {
    event: Owned<sys::rd_kafka_event_t>,
    _queue: PhantomData<&'queue Queue>,
}

pub enum EventKind<'a> {
    Message(Message<'a>),
    End { partition: Partition, offset: Offset },
    PartitionError { partition: Partition, code: RDKafkaErrorCode, reason: Cow<'a, str> },
    ClientError { reason: Cow<'a, str>, is_fatal: bool },
    Log { level: i32, facility: Cow<'a, str>, text: Cow<'a, str> },
    Other,
}

impl Event<'_> {
    pub fn raw(&self) -> *mut sys::rd_kafka_event_t {
        self.event.raw()
    }

    /// The event's error, and its description.
    pub fn error(&self) -> (RDKafkaErrorCode, Cow<'_, str>) {
        // SAFETY: the event is live, and owns the string.
        unsafe {
            let reason = text(sys::rd_kafka_event_error_string(self.raw()));
            (sys::rd_kafka_event_error(self.raw()).into(), reason)
        }
    }

    /// A message is given out only once.
    pub fn kind(&self) -> EventKind<'_> {
        // SAFETY: the event is live, each accessor matches its type, and it owns all they return.
        unsafe {
            match sys::rd_kafka_event_type(self.raw()) {
                sys::RD_KAFKA_EVENT_FETCH => (sys::rd_kafka_event_message_next(self.raw())
                    .as_ref())
                .map_or(EventKind::Other, |message| EventKind::Message(Message(message))),
                sys::RD_KAFKA_EVENT_ERROR => self.failure(),
                sys::RD_KAFKA_EVENT_LOG => {
                    let (mut facility, mut line, mut level) = (null(), null(), 0);
                    sys::rd_kafka_event_log(self.raw(), &mut facility, &mut line, &mut level);
                    EventKind::Log { level, facility: text(facility), text: text(line) }
                }
                _ => EventKind::Other,
            }
        }
    }

    fn failure(&self) -> EventKind<'_> {
        let (code, reason) = self.error();
        // SAFETY: the event is live, and the partition is a copy that is the caller's to destroy.
        let (place, is_fatal) = unsafe {
            let place = sys::rd_kafka_event_topic_partition(self.raw());
            let place = Owned::new(place, sys::rd_kafka_topic_partition_destroy);
            let place = place.map(|place| ((*place.raw()).partition, (*place.raw()).offset));
            (place, sys::rd_kafka_event_error_is_fatal(self.raw()) != 0)
        };
        match place.map(|(partition, offset)| (partition.cast_unsigned(), offset.cast_unsigned())) {
            Some((partition, offset)) if code == RDKafkaErrorCode::PartitionEOF => {
                EventKind::End { partition, offset }
            }
            Some((partition, _)) => EventKind::PartitionError { partition, code, reason },
            None => EventKind::ClientError { reason, is_fatal },
        }
    }
}

pub struct Message<'a>(&'a sys::rd_kafka_message_t);

impl<'a> Message<'a> {
    pub fn partition(&self) -> Partition {
        self.0.partition.cast_unsigned()
    }

    pub fn offset(&self) -> Offset {
        self.0.offset.cast_unsigned()
    }

    /// Zero for a record in a format that has none.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        // SAFETY: the message is live.
        unsafe { sys::rd_kafka_message_leader_epoch(self.0) }.try_into().unwrap_or(0)
    }

    /// The timestamp, or zero if it has none, and whether the broker set it.
    pub fn timestamp(&self) -> (i64, bool) {
        use sys::rd_kafka_timestamp_type_t::*;
        let mut kind = RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is live.
        let timestamp_ms = unsafe { sys::rd_kafka_message_timestamp(self.0, &mut kind) };
        (timestamp_ms.max(0), kind == RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME)
    }

    pub fn key(&self) -> Option<&'a [u8]> {
        // SAFETY: the message owns these bytes.
        unsafe { slice(self.0.key.cast(), self.0.key_len) }
    }

    pub fn value(&self) -> Option<&'a [u8]> {
        // SAFETY: the message owns these bytes.
        unsafe { slice(self.0.payload.cast(), self.0.len) }
    }

    /// Names and values. A null value reads as empty, and headers that do not parse as none.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut headers = null_mut();
        // SAFETY: the message is live. `headers` is left null on any error.
        unsafe { sys::rd_kafka_message_headers(self.0, &mut headers) };
        (0..).map_while(move |index| {
            let (mut name, mut value, mut len) = (null(), null(), 0);
            // SAFETY: the message owns the headers, and `name` is set unless the index is too high.
            unsafe {
                if !headers.is_null() {
                    sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len);
                }
                let value = slice(value.cast(), len).unwrap_or_default();
                (!name.is_null()).then(|| (CStr::from_ptr(name).to_bytes(), value))
            }
        })
    }
}

//! librdkafka's simple consumer, which needs no group, and so no coordinator and no group ACL.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use fanwire_model::{Offset, Partition};
use rdkafka::ClientConfig;
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer as _};

use super::queue::Queue;
use super::{Detached, Owned, c_string, refused};
use crate::Result;
use crate::kafka::diagnostics::Diagnostics;

type Client = Arc<Detached<BaseConsumer<Diagnostics>>>;

pub struct Consumer {
    /// Has the log lines, and the errors that are no one partition's.
    pub main_queue: Queue,
    pub(super) client: Client,
}

impl Consumer {
    pub fn new(config: &ClientConfig) -> Result<Self> {
        let client: Client = Arc::new(Detached::new(config.create_with_context(Diagnostics)?));
        // SAFETY: the handle is new, and of this client.
        let main_queue =
            unsafe { Queue::new(sys::rd_kafka_queue_get_main(raw(&client)), client.clone()) }?;
        Ok(Self { main_queue, client })
    }

    pub fn new_queue(&self) -> Result<Queue> {
        // SAFETY: the handle is new, and of this client.
        unsafe { Queue::new(sys::rd_kafka_queue_new(self.raw()), self.client.clone()) }
    }

    pub fn topic(&self, name: &str) -> Result<Topic> {
        let name = c_string(name)?;
        // SAFETY: the client is live, and the handle that it returns is the caller's to destroy.
        let topic = unsafe {
            let topic = sys::rd_kafka_topic_new(raw(&self.client), name.as_ptr(), null_mut());
            Owned::new(topic, sys::rd_kafka_topic_destroy)
        };
        Ok(Topic { topic: topic.ok_or_else(refused)?, name, client: self.client.clone() })
    }

    /// Reads the partition into `queue`. A client can read each only once at a time.
    pub fn start(
        &self,
        topic: &Arc<Topic>,
        partition: Partition,
        from: Offset,
        queue: &Queue,
    ) -> Result<Fetching> {
        let partition = i32::try_from(partition).map_err(|_| refused())?;
        // A negative offset would mean "the end" or the like, rather than "out of range".
        let from = i64::try_from(from).unwrap_or(i64::MAX);
        // SAFETY: both handles are live.
        let status = unsafe {
            sys::rd_kafka_consume_start_queue(topic.topic.raw(), partition, from, queue.raw())
        };
        if status == 0 { Ok(Fetching { topic: topic.clone(), partition }) } else { Err(refused()) }
    }

    pub(super) fn raw(&self) -> *mut sys::rd_kafka_t {
        raw(&self.client)
    }
}

pub struct Topic {
    topic: Owned<sys::rd_kafka_topic_t>,
    name: CString,
    /// Declared last, since it must outlive the handle.
    client: Client,
}

impl Topic {
    /// As of the last fetch response. It asks no broker.
    pub fn last_known_end(&self, partition: Partition) -> Option<Offset> {
        let (mut start, mut end) = (-1, -1);
        let (client, name) = (raw(&self.client), self.name.as_ptr());
        let partition = partition.cast_signed();
        // SAFETY: the client and the name are live. `end` is left alone on any error.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(client, name, partition, &mut start, &mut end)
        };
        Offset::try_from(end).ok()
    }
}

/// A partition that is being read. Dropping it voids all that is queued from it. That waits for
/// librdkafka's main thread, but for no broker.
pub struct Fetching {
    topic: Arc<Topic>,
    partition: i32,
}

impl Drop for Fetching {
    fn drop(&mut self) {
        // SAFETY: the handle is live.
        unsafe { sys::rd_kafka_consume_stop(self.topic.topic.raw(), self.partition) };
    }
}

fn raw(client: &Client) -> *mut sys::rd_kafka_t {
    client.client().native_ptr()
}

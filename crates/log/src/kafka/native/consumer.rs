//! librdkafka's simple consumer, which needs no group, and so no coordinator and no group ACL.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use fanwire_model::{Offset, Partition};
use rdkafka::ClientConfig;
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer as _};

use super::queue::{Event, Queue};
use super::{Detached, Owned, c_string, refused};
use crate::Result;

type Client = Arc<Detached<BaseConsumer>>;

/// Records, errors and log lines all arrive on the one queue.
pub struct Consumer {
    queue: Queue,
    client: Client,
}

impl Consumer {
    pub fn new(config: &ClientConfig) -> Result<Self> {
        let client: Client = Arc::new(Detached::new(config.create()?));
        // SAFETY: the handle is new, and of this client.
        let queue =
            unsafe { Queue::new(sys::rd_kafka_queue_get_main(raw(&client)), client.clone()) }?;
        Ok(Self { queue, client })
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

    pub fn start(
        &self,
        topic: &Arc<Topic>,
        partition: Partition,
        from: Offset,
    ) -> Result<Fetching> {
        let partition = i32::try_from(partition).map_err(|_| refused())?;
        // A negative offset would mean "the end" or the like, rather than "out of range".
        let from = i64::try_from(from).unwrap_or(i64::MAX);
        // SAFETY: both handles are live.
        let status = unsafe {
            sys::rd_kafka_consume_start_queue(topic.topic.raw(), partition, from, self.queue.raw())
        };
        if status == 0 { Ok(Fetching { topic: topic.clone(), partition }) } else { Err(refused()) }
    }

    pub fn poll(&self) -> Option<Event<'_>> {
        self.queue.poll()
    }

    /// See [`Queue::ready`].
    pub async fn ready(&self) {
        self.queue.ready().await;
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

/// A partition that is being read. Dropping it waits for librdkafka's main thread, and voids all
/// that is queued from it.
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

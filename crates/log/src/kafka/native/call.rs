//! One admin request. It is answered on a queue of its own, so it blocks no thread.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode;

use super::queue::{Event, Queue};
use super::{Owned, refused};
use crate::{LogError, Result};

pub struct Call {
    options: Owned<sys::rd_kafka_AdminOptions_t>,
    answers: Queue,
}

impl Call {
    /// # Safety
    /// `raw` is a handle that `client` keeps alive.
    pub unsafe fn new(
        raw: *mut sys::rd_kafka_t,
        client: Arc<dyn Send + Sync>,
        operation: sys::rd_kafka_admin_op_t,
        timeout: Duration,
    ) -> Result<Self> {
        let timeout_ms = i32::try_from(timeout.as_millis()).map_err(|_| refused())?;
        // SAFETY: the client is live, and both objects are new.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(raw, operation);
            let options =
                Owned::new(options, sys::rd_kafka_AdminOptions_destroy).ok_or_else(refused)?;
            let set_timeout = sys::rd_kafka_AdminOptions_set_request_timeout;
            let status = set_timeout(options.raw(), timeout_ms, null_mut(), 0);
            if RDKafkaErrorCode::from(status) != RDKafkaErrorCode::NoError {
                return Err(refused());
            }
            Ok(Self { options, answers: Queue::new(sys::rd_kafka_queue_new(raw), client)? })
        }
    }

    pub fn options(&self) -> *mut sys::rd_kafka_AdminOptions_t {
        self.options.raw()
    }

    pub fn queue(&self) -> *mut sys::rd_kafka_queue_t {
        self.answers.raw()
    }

    /// librdkafka always has one, if only that the time is up.
    pub async fn outcome(&self) -> Event<'_> {
        loop {
            if let Some(outcome) = self.answers.poll() {
                return outcome;
            }
            self.answers.ready().await;
        }
    }

    pub async fn answer(&self) -> Result<Event<'_>> {
        let outcome = self.outcome().await;
        match outcome.error() {
            (RDKafkaErrorCode::NoError, _) => Ok(outcome),
            (_, reason) => Err(LogError::Unavailable(format!("Kafka: {reason}"))),
        }
    }
}

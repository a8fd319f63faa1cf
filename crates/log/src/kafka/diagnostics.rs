//! What librdkafka has to say. In an outage every client repeats itself about every broker, so all
//! of them share one warning in each interval, and the rest is debug output.

use fanwire_model::RateLimiter;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;

use super::native::EventKind;

/// The syslog level of a warning. Lower ones are worse.
pub const WARNING: i32 = 4;

pub fn report(level: i32, facility: &str, text: &str) {
    static WARNINGS: RateLimiter = RateLimiter::for_warnings();
    // All clients get all of the user's properties, and remark on those meant for another kind.
    if level <= WARNING && facility != "CONFWARN" && WARNINGS.allows(1) {
        tracing::warn!(target: "kafka", "{text}");
    } else {
        tracing::debug!(target: "kafka", facility, "{text}");
    }
}

/// Reports a log line or a client's error, and nothing else.
pub fn report_event(event: &EventKind<'_>) {
    match event {
        EventKind::Log { level, facility, text } => report(*level, facility, text),
        EventKind::ClientError { reason, .. } => report(WARNING, "ERROR", reason),
        _ => {}
    }
}

pub struct Diagnostics;

impl ClientContext for Diagnostics {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        report(level as i32, facility, text);
    }

    fn error(&self, _: KafkaError, reason: &str) {
        report(WARNING, "ERROR", reason);
    }
}

impl ConsumerContext for Diagnostics {}

//! The wall clock, as records and tokens count it.

use std::time::SystemTime;

pub fn unix_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

//! `publish_rate`, counted by user so that more tabs do not buy a higher rate.

use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::Mutex;

/// A user may spend this much of the rate at once.
const BURST: Duration = Duration::from_secs(1);

pub struct PublishRate {
    per_second: u32,
    /// When each user's publishes so far would have ended, had they kept to the rate.
    paid_until: Mutex<HashMap<String, Instant>>,
}

impl PublishRate {
    pub fn new(per_second: u32) -> Self {
        Self { per_second, paid_until: Mutex::default() }
    }

    pub fn allows(&self, user: &str, now: Instant) -> bool {
        let Some(cost) = Duration::from_secs(1).checked_div(self.per_second) else { return false };
        let mut users = self.paid_until.lock();
        // Before it grows, the table drops those who owe nothing, so it only holds the active.
        if users.len() == users.capacity() && !users.contains_key(user) {
            users.retain(|_, paid_until| *paid_until > now);
            let active = users.len();
            users.reserve(active);
        }
        let paid_until = users.entry_ref(user).or_insert(now);
        let with_this = now.max(*paid_until) + cost;
        let is_allowed = with_this <= now + BURST;
        if is_allowed {
            *paid_until = with_this;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_one_seconds_worth_and_refills_at_the_rate() {
        let (rate, start) = (PublishRate::new(20), Instant::now());
        let allowed = |user, after_ms| {
            let now = start + Duration::from_millis(after_ms);
            (0..100).filter(|_| rate.allows(user, now)).count()
        };
        assert_eq!(allowed("ann", 0), 20);
        assert_eq!(allowed("bob", 0), 20);
        assert_eq!(allowed("ann", 250), 5);
        assert_eq!(allowed("ann", 60_000), 20);
    }
}

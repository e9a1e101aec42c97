//! A limit on requests for each user or address, which follows the config in force.

use std::hash::Hash;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota};

use crate::config::RateLimit;

/// governor keeps every key until it is told to forget.
const FORGET_EVERY: u32 = 4096;

pub(crate) struct Rate<K: Hash + Eq + Clone> {
    limiter: ArcSwapOption<(RateLimit, DefaultKeyedRateLimiter<K>)>,
    taken: AtomicU32,
}

impl<K: Hash + Eq + Clone> Default for Rate<K> {
    fn default() -> Self {
        Self { limiter: ArcSwapOption::empty(), taken: 0.into() }
    }
}

impl<K: Hash + Eq + Clone> Rate<K> {
    /// Counts one request, or tells how long until there is room for it.
    pub fn take(&self, limit: Option<RateLimit>, key: &K) -> Result<(), Duration> {
        let Some(limit) = limit else { return Ok(()) };
        let current = self.limiter.rcu(|current| match current {
            Some(same) if same.0 == limit => current.clone(),
            _ => {
                let quota = Quota::per_minute(limit.per_minute).allow_burst(limit.burst);
                Some((limit, DefaultKeyedRateLimiter::keyed(quota)).into())
            }
        });
        let Some(current) =
            current.filter(|old| old.0 == limit).or_else(|| self.limiter.load_full())
        else {
            return Ok(());
        };
        let limiter = &current.1;
        if self.taken.fetch_add(1, Ordering::Relaxed).is_multiple_of(FORGET_EVERY) {
            limiter.retain_recent();
        }
        limiter.check_key(key).map_err(|full| full.wait_time_from(limiter.clock().now()))
    }
}

//! Tells the other gateways of this one's destinations, and learns theirs. Any of them may be the
//! first to record a change, and must then add the notices for all.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::Config;
use crate::store::{self, Store, StoreError, Subscriber};

const READ_EVERY: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(600);

pub(super) struct Registry {
    store: Store,
    own: Vec<Subscriber>,
    stored: Vec<Subscriber>,
    /// Names that have left the config, which the store does not know yet.
    removed: Vec<String>,
    started_at: f64,
    /// This master's older jobs are no news, however old a destination is.
    master_since: Option<f64>,
    read_at: Option<Instant>,
    renewed_at: Option<Instant>,
}

fn is_due(last: Option<Instant>, every: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= every)
}

fn named<'a>(subscribers: &'a [Subscriber], name: &str) -> Option<&'a Subscriber> {
    subscribers.iter().find(|subscriber| subscriber.name == name)
}

impl Registry {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            own: Vec::new(),
            stored: Vec::new(),
            removed: Vec::new(),
            started_at: store::now(),
            master_since: None,
            read_at: None,
            renewed_at: None,
        }
    }

    /// Takes effect here at once, without the database.
    pub fn apply(&mut self, config: &Config) {
        let own = config.own.destinations.iter().map(|destination| Subscriber {
            name: destination.name.clone(),
            kinds: destination.kinds.clone(),
            since: named(&self.own, &destination.name).map_or_else(store::now, |old| old.since),
        });
        let own = own.collect();
        let earlier = std::mem::replace(&mut self.own, own);
        self.removed.extend(earlier.into_iter().map(|subscriber| subscriber.name));
        self.removed.retain(|name| config.destination(name).is_none());
        (self.read_at, self.renewed_at) = (None, None);
        self.publish();
    }

    /// Does nothing until it is due again.
    pub async fn sync(&mut self) -> Result<(), StoreError> {
        if !is_due(self.read_at, READ_EVERY) {
            return Ok(());
        }
        while let Some(name) = self.removed.last() {
            self.store.remove_destination(name).await?;
            self.removed.pop();
        }
        let stored = self.store.destinations().await?;
        let is_renewal_due = is_due(self.renewed_at, RENEW_EVERY);
        for own in &self.own {
            let is_known =
                stored.iter().any(|one| one.subscriber.name == own.name && !one.is_removed);
            if is_renewal_due || !is_known {
                self.store.register_destination(own).await?;
            }
        }
        if self.master_since.is_none() && !(stored.is_empty() && self.own.is_empty()) {
            self.master_since = Some(self.store.register_master(self.started_at).await?);
        }
        // Those marked as removed still get notices, since another gateway may yet claim them.
        self.stored = stored.into_iter().map(|one| one.subscriber).collect();
        self.read_at = Some(Instant::now());
        if is_renewal_due {
            self.renewed_at = self.read_at;
        }
        self.publish();
        Ok(())
    }

    fn publish(&self) {
        let own = self.own.iter().map(|own| {
            // The earlier of the two, in case the clock was ahead at the first start.
            let since =
                named(&self.stored, &own.name).map_or(own.since, |it| it.since.min(own.since));
            Subscriber { since, ..own.clone() }
        });
        let others = self.stored.iter().filter(|one| named(&self.own, &one.name).is_none());
        let floor = self.master_since.unwrap_or(self.started_at);
        let all = own.chain(others.cloned());
        let all = all.map(|one| Subscriber { since: one.since.max(floor), ..one });
        self.store.set_subscribers(all.collect());
    }
}

//! Finds the minions that have stopped running highstates. Only time in which a gateway heard the
//! master's bus counts, so its own downtime makes nobody stale.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use super::Status;
use crate::fleet::FleetError;
use crate::model::MasterName;
use crate::model::status::{Micros, SECOND};
use crate::salt::Presence;
use crate::store::now_in_micros;

pub(super) const CHECK_EVERY: Duration = Duration::from_secs(5);
/// After a longer pause between two checks, the process was frozen or the clock has jumped.
const LONGEST_PAUSE: Micros = 30 * SECOND;
const SAVE_EVERY: Micros = 30 * SECOND;

/// The stretch in which this gateway has heard the bus without a break.
pub(super) struct Watch {
    id: String,
    connection: u64,
    times: Range<Micros>,
    saved_at: Micros,
}

impl Watch {
    /// The watch that lasts until now: the last one if nothing has broken it, or else a new one.
    fn until(last: Option<Self>, connection: u64, now: Micros) -> Self {
        let goes_on = |last: &Self| {
            last.connection == connection && (0..=LONGEST_PAUSE).contains(&(now - last.times.end))
        };
        match last.filter(goes_on) {
            Some(last) => Self { times: last.times.start..now, ..last },
            None => {
                let id = hex::encode(rand::random::<[u8; 8]>());
                Self { id, connection, times: now..now, saved_at: now }
            }
        }
    }
}

/// The moment at which `length` of watched time had passed since `start`, if it has. The watches
/// must be sorted by their starts.
fn after_watching(watches: &[Range<Micros>], start: Micros, length: Micros) -> Option<Micros> {
    let (mut reached, mut left) = (start, length);
    for watch in watches {
        let from = reached.max(watch.start);
        if watch.end - from >= left {
            return Some(from + left);
        }
        left -= (watch.end - from).max(0);
        reached = reached.max(watch.end);
    }
    None
}

impl Status {
    pub(super) fn stale_setting(&self) -> Option<Micros> {
        self.master.config().own.stale_after.map(|time| time.as_micros() as Micros)
    }

    /// Returns the watch for the next check. An error ends the watch, since runs may have gone
    /// unstored.
    pub(super) async fn check_stale(
        &self,
        last: Option<Watch>,
    ) -> Result<Option<Watch>, FleetError> {
        let Ok(connection) = self.master.connection() else { return Ok(None) };
        let now = now_in_micros();
        let mut watch = Watch::until(last, connection, now);
        if now - watch.saved_at >= SAVE_EVERY {
            self.store.save_watch(&watch.id, &watch.times).await?;
            watch.saved_at = now;
        }
        self.mark_stale(watch.times.clone()).await?;
        Ok(Some(watch))
    }

    /// `watch` is this gateway's own, and ends now.
    pub(super) async fn mark_stale(&self, watch: Range<Micros>) -> Result<(), FleetError> {
        let now = watch.end;
        let overdue = self.store.overdue_minions(self.stale_setting(), now).await?;
        if overdue.is_empty() {
            return Ok(());
        }
        let mut watches = self.store.watches().await?;
        watches.push(watch);
        watches.sort_unstable_by_key(|watch| watch.start);
        let mut stale = Vec::new();
        for minion in overdue {
            let since = after_watching(&watches, minion.heard_at, minion.allowance);
            stale.extend(since.filter(|since| *since <= now).map(|since| (minion, since)));
        }
        if stale.is_empty() {
            return Ok(());
        }
        let keys = stale.iter().map(|(overdue, _)| overdue.minion.clone()).collect();
        let ours = self.with_masters_to_hear(keys).await?;
        let mut watches_of = HashMap::new();
        let mut confirmed = Vec::new();
        for (minion, since) in stale {
            // Another master's minions are for its own gateways to judge.
            let Some(others) = ours.get(&minion.minion) else { continue };
            let mut since = Some(since);
            for other in others {
                let watches = match watches_of.entry(other) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(place) => {
                        place.insert(self.store.watches_of(other.as_str()).await?)
                    }
                };
                let there = after_watching(watches, minion.heard_at, minion.allowance);
                since = since.zip(there).map(|(here, there)| here.max(there).min(now));
            }
            confirmed.extend(since.map(|since| (minion, since)));
        }
        Ok(self.store.mark_stale(&confirmed).await?)
    }

    /// Those of these status keys that are this master's. Each has the other masters whose buses
    /// must have been heard too, since it is not connected here and may have reported there.
    async fn with_masters_to_hear(
        &self,
        mut keys: HashSet<String>,
    ) -> Result<HashMap<String, Vec<MasterName>>, FleetError> {
        let own_name = self.registry.own_name().clone();
        self.with_members(self.store.status_groups().await?, move |members, groups, hosts| {
            let mut ours = HashMap::new();
            for group in groups {
                for key in
                    group.minions().filter(|key| keys.remove(*key) && members.has(key, group))
                {
                    let holders = hosts.into_iter().flat_map(|hosts| hosts.masters_of(key));
                    let (here, others): (Vec<_>, Vec<_>) =
                        holders.partition(|it| *it.0 == own_name);
                    let is_here = here.iter().any(|(_, key)| key.presence == Presence::Connected);
                    let others = others.into_iter().filter(|_| !is_here).map(|it| it.0.clone());
                    ours.insert(key.to_owned(), others.collect());
                }
            }
            ours
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_watched_time_counts_and_none_twice() {
        let watches = [0..10, 5..20, 6..8, 100..130];
        for (start, length, reached) in [
            (0, 20, Some(20)),
            (0, 21, Some(101)),
            (15, 35, Some(130)),
            (15, 36, None),
            (50, 10, Some(110)),
            (140, 1, None),
        ] {
            assert_eq!(after_watching(&watches, start, length), reached, "{start} {length}");
        }
    }

    #[test]
    fn a_new_connection_a_pause_or_a_jump_of_the_clock_ends_a_watch() {
        let start_after = |connection, now| {
            Watch::until(Some(Watch::until(None, 1, 100 * SECOND)), connection, now * SECOND)
                .times
                .start
                / SECOND
        };
        assert_eq!(
            [(1, 105), (2, 105), (1, 200), (1, 99)].map(|(it, now)| start_after(it, now)),
            [100, 105, 200, 99]
        );
    }
}

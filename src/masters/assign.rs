//! Gives each minion that several masters serve to one of them.
//!
//! A minion is its id and its key. A job must go through a master that the minion is connected to,
//! and only a recent sign of life shows that: presence is a guess from addresses.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::salt::Presence;

/// A minion that was heard this recently is taken to be connected.
const RECENT_MILLIS: u64 = 60_000;

/// What one master knows of an id that others have too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Sighting {
    pub id: String,
    /// `None` for a minion behind a syndic.
    pub fingerprint: Option<String>,
    pub heard_millis_ago: Option<u64>,
    pub presence: Presence,
}

impl Sighting {
    fn is_recent(&self) -> bool {
        self.heard_millis_ago.is_some_and(|ago| ago < RECENT_MILLIS)
    }

    /// Lower is better.
    fn rank(&self) -> impl Ord + use<> {
        let presence = match self.presence {
            _ if self.is_recent() => 0,
            Presence::Connected => 1,
            Presence::Unknown => 2,
            Presence::Disconnected => 3,
        };
        (presence, Reverse(self.fingerprint.is_some()), self.heard_millis_ago.unwrap_or(u64::MAX))
    }
}

/// The sightings of one host, each with its master's index.
type Host<'a> = Vec<(usize, &'a Sighting)>;

/// The hosts that several masters serve. One without a key here counts as the first with its id, so
/// that in doubt it runs the job once.
fn shared_hosts(by_master: &[Vec<Sighting>]) -> Vec<Host<'_>> {
    let mut by_id = BTreeMap::<&str, Host>::new();
    for (master, sightings) in by_master.iter().enumerate() {
        sightings.iter().for_each(|it| by_id.entry(&it.id).or_default().push((master, it)));
    }
    let mut hosts = Vec::new();
    for sightings in by_id.into_values() {
        let first_key = sightings.iter().find_map(|(_, it)| it.fingerprint.as_ref());
        let mut by_key = BTreeMap::<_, Host>::new();
        for (master, it) in sightings {
            by_key.entry(it.fingerprint.as_ref().or(first_key)).or_default().push((master, it));
        }
        hosts.extend(by_key.into_values().filter(|host| host.len() > 1));
    }
    hosts
}

/// For each master, its shared minions that no master has heard lately.
pub(super) fn unheard(by_master: &[Vec<Sighting>]) -> Vec<Vec<String>> {
    let mut ids = vec![Vec::new(); by_master.len()];
    for host in shared_hosts(by_master) {
        if !host.iter().any(|(_, it)| it.is_recent()) {
            host.iter().for_each(|(master, it)| ids[*master].push(it.id.clone()));
        }
    }
    ids
}

/// For each master, the ids that it leaves to another. A tie goes to the earlier master.
pub(super) fn left_to_others(by_master: &[Vec<Sighting>]) -> Vec<HashSet<String>> {
    all_but_first(by_master, |_, it| it.rank())
}

/// For each master, the ids of the hosts that are counted with another. Each host stays with one
/// master, if possible one for which `is_preferred` holds.
pub(super) fn counted_elsewhere(
    by_master: &[Vec<Sighting>],
    is_preferred: impl Fn(usize, &str) -> bool,
) -> Vec<HashSet<String>> {
    all_but_first(by_master, |master, it| !is_preferred(master, &it.id))
}

/// For each master, the ids of the hosts for which another master comes first by `rank`.
fn all_but_first<Rank: Ord>(
    by_master: &[Vec<Sighting>],
    rank: impl Fn(usize, &Sighting) -> Rank,
) -> Vec<HashSet<String>> {
    let mut ids = vec![HashSet::new(); by_master.len()];
    for mut host in shared_hosts(by_master) {
        host.sort_by_key(|(master, it)| rank(*master, it));
        for (master, it) in &host[1..] {
            ids[*master].insert(it.id.clone());
        }
    }
    ids
}

#[cfg(test)]
mod tests {
    use super::Presence::*;
    use super::*;

    fn seen(key: &str, seconds_ago: Option<u64>, presence: Presence) -> Vec<Sighting> {
        let fingerprint = Some(key.to_owned()).filter(|key| !key.is_empty());
        let heard_millis_ago = seconds_ago.map(|seconds| seconds * 1000);
        vec![Sighting { id: "web1".into(), fingerprint, heard_millis_ago, presence }]
    }

    fn senders(by_master: &[Vec<Sighting>]) -> Vec<usize> {
        let left = left_to_others(by_master);
        (0..left.len()).filter(|master| left[*master].is_empty()).collect()
    }

    #[test]
    fn a_host_goes_to_one_master_by_the_best_evidence() {
        let unknown = || seen("k", None, Unknown);
        assert_eq!(senders(&[unknown(), unknown(), unknown()]), [0]);
        assert_eq!(senders(&[seen("k", None, Disconnected), unknown()]), [1]);
        assert_eq!(senders(&[seen("k", None, Connected), seen("k", Some(5), Disconnected)]), [1]);
        assert_eq!(senders(&[seen("k", Some(50), Unknown), seen("k", Some(5), Unknown)]), [1]);
        assert_eq!(senders(&[seen("k", Some(900), Unknown), seen("k", None, Connected)]), [1]);
    }

    #[test]
    fn a_host_is_counted_once_and_with_a_preferred_master() {
        let by_master = ["k", "other", "k"].map(|key| seen(key, None, Unknown));
        let ids = counted_elsewhere(&by_master, |master, _| master == 2);
        assert_eq!(Vec::from_iter(ids.iter().map(HashSet::len)), [1, 0, 0]);
    }

    #[test]
    fn another_key_is_another_host_and_no_key_is_not() {
        let with = |key| seen(key, None, Unknown);
        assert_eq!(senders(&[with("k"), with("other"), with("k")]), [0, 1]);
        assert_eq!(senders(&[with(""), with("k")]), [1]);
        assert_eq!(senders(&[with(""), with("")]), [0]);
        assert_eq!(
            unheard(&[with("k"), with("other"), with("k")]),
            [vec!["web1"], vec![], vec!["web1"]]
        );
    }
}

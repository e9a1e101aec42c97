//! A rollout's minion is its id and its key's fingerprint, since another host may have the same id.

use std::io;

use super::{RolloutError, Rollouts};
use crate::background::boxed;
use crate::jobs::JobError;
use crate::salt::{KeyState, MasterFiles};
use crate::store::{PlannedMinion, RolloutRow};

/// How this master's accepted key for an id compares with the one that a rollout recorded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyMatch {
    Same,
    Changed,
    /// The master has a key, and the rollout recorded none.
    Unrecorded,
    Missing,
}

/// `None` without an accepted key, and where a setting has moved the keys.
pub(super) fn fingerprint_of(files: &MasterFiles, id: &str) -> io::Result<Option<String>> {
    match files.keys() {
        Ok(keys) if files.has_accepted_key(id) => keys.identity(KeyState::Accepted, id),
        _ => Ok(None),
    }
}

fn compare(files: &MasterFiles, planned: &PlannedMinion) -> io::Result<KeyMatch> {
    Ok(match fingerprint_of(files, &planned.minion)? {
        None => KeyMatch::Missing,
        Some(_) if planned.fingerprint.is_empty() => KeyMatch::Unrecorded,
        Some(now) if now == planned.fingerprint => KeyMatch::Same,
        Some(_) => KeyMatch::Changed,
    })
}

impl Rollouts {
    pub(super) async fn match_keys(
        &self,
        minions: Vec<PlannedMinion>,
    ) -> Result<Vec<(PlannedMinion, KeyMatch)>, RolloutError> {
        if minions.is_empty() {
            return Ok(Vec::new());
        }
        let comparing = self.master.files(move |files| {
            let compared = minions.into_iter().map(|it| compare(files, &it).map(|key| (it, key)));
            compared.collect::<io::Result<_>>()
        });
        Ok(comparing.await.flatten().map_err(JobError::Files)?)
    }

    /// Their ids. One without a key stays, since it may be behind a syndic.
    pub(super) async fn with_unchanged_keys(
        &self,
        minions: Vec<PlannedMinion>,
    ) -> Result<Vec<String>, RolloutError> {
        let keys = self.match_keys(minions).await?.into_iter();
        Ok(keys.filter(|(_, key)| *key != KeyMatch::Changed).map(|(it, _)| it.minion).collect())
    }

    /// Whether these minions of another master are all this master's too. A rollout of an earlier
    /// version recorded only ids, which prove nothing on any master but its own.
    pub(super) async fn serves(
        &self,
        row: &RolloutRow,
        minions: Vec<PlannedMinion>,
    ) -> Result<bool, RolloutError> {
        let mut unproven = self.match_keys(minions).await?;
        unproven.retain(|(_, key)| *key != KeyMatch::Same);
        let are_old =
            unproven.iter().all(|(it, key)| *key == KeyMatch::Unrecorded && it.master.is_empty());
        Ok(unproven.is_empty() || (are_old && boxed(self.began_here(row)).await?))
    }
}

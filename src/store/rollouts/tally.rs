//! Counts a rollout's minions in the database, for a page of rollouts at once.

use std::collections::{BTreeMap, HashMap};

use super::minions::{UNSETTLED, WITH_RESULTS};
use crate::model::{CheckState, MinionProgress, Outcome};
use crate::store::sql::sql;
use crate::store::{RolloutRow, Store, StoreError};

/// What is shown of all of a rollout's minions together.
#[derive(Default)]
pub(crate) struct RolloutTally {
    /// How many minions are alike in their progress, and in whether a retry has taken them.
    pub groups: BTreeMap<(MinionProgress, bool), u64>,
    /// Ordered by id.
    pub unconfirmed: Vec<String>,
    /// The number and size of the next batch, unless the rollout has ended.
    pub next_batch: Option<(i64, u64)>,
}

impl RolloutTally {
    /// Counts the minions by `key`, without those for which it gives none.
    pub fn count_by<K: Ord>(&self, key: impl Fn(MinionProgress) -> Option<K>) -> BTreeMap<K, u64> {
        let mut counts = BTreeMap::new();
        for ((progress, _), count) in &self.groups {
            if let Some(key) = key(*progress) {
                *counts.entry(key).or_default() += count;
            }
        }
        counts
    }
}

#[derive(sqlx::FromRow)]
struct Group {
    rollout: String,
    /// `None` in the row that counts all of the rollout's minions.
    outcome: Option<Outcome>,
    check_state: Option<CheckState>,
    unconfirmed: Option<String>,
    is_sent: bool,
    is_retried: bool,
    minions: i64,
}

impl Store {
    /// By rollout.
    pub async fn rollout_tallies(
        &self,
        rows: &[RolloutRow],
    ) -> Result<HashMap<String, RolloutTally>, StoreError> {
        let ids = || rows.iter().map(|row| &row.id);
        // One statement, so that the counts add up while a rollout runs. It counts all minions, the
        // unsent and the unsettled. The rest are well.
        let select = sql("SELECT rollout, CAST(NULL AS TEXT) AS outcome, CAST(NULL AS TEXT) AS check_state,
                CAST(NULL AS TEXT) AS unconfirmed, FALSE AS is_sent, FALSE AS is_retried, count(*) AS minions
            FROM rollout_minions WHERE rollout")
            .then_in(ids())
            .then(" GROUP BY rollout UNION ALL
                SELECT rollout, 'pending', NULL, NULL, FALSE, retried_in IS NOT NULL, count(*)
                FROM rollout_minions WHERE jid IS NULL AND rollout")
            .then_in(ids())
            .then(" GROUP BY 1, 6 UNION ALL
                SELECT rollout, coalesce(results.outcome, planned.outcome, 'pending'), check_state,
                    CASE WHEN planned.unconfirmed AND results.outcome IS NULL THEN planned.minion END,
                    TRUE, retried_in IS NOT NULL, count(*)")
            .then(WITH_RESULTS)
            .then(" rollout")
            .then_in(ids())
            .then(UNSETTLED)
            .then(" GROUP BY 1, 2, 3, 4, 6");
        let mut totals = HashMap::new();
        let mut tallies = HashMap::<_, RolloutTally>::new();
        for group in select.all::<Group>(&self.database).await? {
            let count = group.minions.unsigned_abs();
            let Some(outcome) = group.outcome else {
                totals.insert(group.rollout, count);
                continue;
            };
            let progress = MinionProgress {
                is_sent: group.is_sent,
                outcome,
                is_unconfirmed: group.unconfirmed.is_some(),
                check: group.check_state,
            };
            let tally = tallies.entry(group.rollout).or_default();
            *tally.groups.entry((progress, group.is_retried)).or_default() += count;
            tally.unconfirmed.extend(group.unconfirmed);
        }
        let mut next_batches = self.next_batches(rows).await?;
        for row in rows {
            let tally = tallies.entry(row.id.clone()).or_default();
            let total = totals.get(&row.id).copied().unwrap_or_default();
            let well = total.saturating_sub(tally.groups.values().sum());
            if well > 0 {
                let check = row.check_json.as_ref().map(|_| CheckState::Passed);
                let outcome = Outcome::Succeeded;
                let progress =
                    MinionProgress { is_sent: true, outcome, is_unconfirmed: false, check };
                *tally.groups.entry((progress, false)).or_default() += well;
            }
            tally.unconfirmed.sort_unstable();
            tally.next_batch = next_batches.remove(&row.id);
        }
        Ok(tallies)
    }

    async fn next_batches(
        &self,
        rows: &[RolloutRow],
    ) -> Result<HashMap<String, (i64, u64)>, StoreError> {
        if rows.iter().all(RolloutRow::has_ended) {
            return Ok(HashMap::new());
        }
        let select = sql("SELECT key, number,
                (SELECT count(*) FROM rollout_minions WHERE jid IS NULL AND rollout = key AND batch = number)
            FROM (SELECT key, (SELECT batch FROM rollout_minions WHERE jid IS NULL AND rollout = key
                ORDER BY jid, batch LIMIT 1) AS number FROM")
            .then_table(rows.iter().filter(|row| !row.has_ended()).map(|row| &row.id))
            .then(") AS firsts WHERE number IS NOT NULL");
        let found: Vec<(String, i64, i64)> = select.all(&self.database).await?;
        Ok(found.into_iter().map(|(id, batch, size)| (id, (batch, size.unsigned_abs()))).collect())
    }
}

//! Outcomes counted over time.

use std::collections::BTreeMap;

use super::function_filter::any_matches;
use super::history::RESULT_OF_MASTER;
use super::sql::sql;
use super::{JobFilter, Store, StoreError};
use crate::model::Outcome;

/// How many results had one outcome in one period.
#[derive(Debug, PartialEq)]
pub(crate) struct PeriodCount {
    /// The digits with which the period's jids begin.
    pub jid_prefix: String,
    pub outcome: Outcome,
    pub count: u64,
}

impl JobFilter {
    /// Whether it has a condition that a result's own row cannot answer.
    fn tests_jobs(&self) -> bool {
        let of_results = Self {
            master: self.master.clone(),
            of_no_master: self.of_no_master,
            outcome: self.outcome,
            minion: self.minion.clone(),
            from: self.from.clone(),
            before: self.before.clone(),
            without_checks: self.without_checks,
            ..Self::default()
        };
        *self != of_results
    }
}

impl Store {
    /// Counts results by their outcome and the first `digits` of their jid, which are its time.
    /// Of the filter's jobs, only the results with its `minion` and `outcome` count.
    pub async fn count_outcomes(
        &self,
        filter: &JobFilter,
        digits: i64,
    ) -> Result<Vec<PeriodCount>, StoreError> {
        let glob = filter.function_glob();
        let function = if glob.is_some() { "function" } else { "CAST('' AS TEXT)" };
        let no_checks = " AND NOT EXISTS
            (SELECT 1 FROM rollout_jobs WHERE rollout_jobs.jid = results.jid AND check_of IS NOT NULL)";
        let no_master =
            " AND NOT EXISTS (SELECT 1 FROM masters WHERE masters.name = results.master)";
        let start = format!("SELECT substr(jid, 1, {digits}), outcome, {function}, count(*) FROM ");
        let select = if filter.tests_jobs() {
            // Only `changed` needs the minion to choose among the jobs.
            let minion = filter.changed.and(filter.minion.clone());
            let jobs = JobFilter { minion, outcome: None, of_no_master: false, ..filter.clone() };
            let jobs = jobs.select("jid, function", u32::MAX).after("(");
            jobs.after(&start).then(") AS listed JOIN results USING (jid)")
        } else {
            sql(start).then("results")
        };
        let select = select
            .then(" WHERE TRUE")
            .then_if(" AND jid >= ?", filter.from.as_ref())
            .then_if(" AND jid < ?", filter.before.as_ref())
            .then_if(" AND minion = ?", filter.minion.as_ref())
            .then_if(" AND outcome = ?", filter.outcome)
            .then(if filter.without_checks { no_checks } else { "" })
            .then_if(RESULT_OF_MASTER, filter.master.as_ref())
            .then(if filter.of_no_master { no_master } else { "" })
            .then(" GROUP BY 1, 2, 3");
        let groups: Vec<(String, Outcome, String, i64)> = select.all(&self.database).await?;
        let mut counts = BTreeMap::<_, u64>::new();
        for (time, outcome, functions, count) in groups {
            if glob.as_ref().is_none_or(|glob| any_matches(glob, &functions)) {
                *counts.entry((time, outcome)).or_default() += count.unsigned_abs();
            }
        }
        Ok(counts
            .into_iter()
            .map(|((jid_prefix, outcome), count)| PeriodCount { jid_prefix, outcome, count })
            .collect())
    }
}

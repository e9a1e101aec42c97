//! Queries for a page of jobs at once, and for finding a limited user's jobs among many others.

use std::collections::{HashMap, HashSet};

use super::history::RESULT_OF_MASTER;
use super::sql::{Sql, sql};
use super::{JobFilter, JobRow, MinionOutcome, Store, StoreError};
use crate::model::{Counts, Outcome};

/// As in the index `jobs_by_function`.
const FUNCTION: &str = "(substr(kind, 1, 1) || substr(function, 1, 100))";
const FUNCTION_CHARS: usize = 100;
/// A search starts from the minions' results if they have fewer, and else from the functions' jobs.
const FEW_RESULTS: i64 = 20_000;
/// A job with more minions counts as large.
const FEW_MINIONS: i64 = 100;

/// The first letter of a job's kind, and the start of its function.
#[derive(Clone)]
pub(crate) struct FunctionKey(String);

impl FunctionKey {
    pub fn is_of_minions(&self) -> bool {
        self.0.starts_with('m')
    }

    /// `None` if it may be cut short or altered, or may be a list of functions.
    pub fn name(&self) -> Option<&str> {
        let is_whole = |name: &&str| {
            name.chars().count() < FUNCTION_CHARS && !name.contains([',', '\u{2400}'])
        };
        self.0.get(1..).filter(is_whole)
    }
}

/// The jobs of these functions; with `minions`, only those that ran on one of them.
pub(crate) struct JobGroup {
    pub functions: Vec<FunctionKey>,
    pub minions: Option<Vec<String>>,
}

/// The minions on which a job had one outcome.
pub(crate) struct OutcomeGroup {
    pub outcome: Outcome,
    /// Joined by newlines, or else a single id.
    ids: String,
    is_joined: bool,
}

impl OutcomeGroup {
    pub fn minions(&self) -> impl Iterator<Item = &str> {
        self.ids.splitn(if self.is_joined { usize::MAX } else { 1 }, '\n')
    }
}

/// The different values of an indexed column. It takes one seek for each, where `DISTINCT` would
/// read every row.
pub(super) fn distinct(column: &str, table: &str, most: usize) -> Sql {
    sql(format!(
        "WITH RECURSIVE seen (name) AS (
             SELECT min({column}) FROM {table}
             UNION ALL
             SELECT (SELECT min({column}) FROM {table} WHERE {column} > name) FROM seen WHERE name IS NOT NULL)
         SELECT name FROM seen WHERE name IS NOT NULL LIMIT {}",
        most + 1
    ))
}

impl JobFilter {
    /// Adds the start of a query for the results of these minions in the filter's time.
    fn then_results_of(&self, select: Sql, minions: &[String]) -> Sql {
        select
            .then("SELECT jid FROM results WHERE minion")
            .then_in(minions)
            .then_if(" AND jid >= ?", self.from.as_ref())
            .then_if(" AND jid < ?", self.before.as_ref())
    }

    /// It avoids `EXISTS`, of which SQLite makes a join that does not stop at the limit.
    fn then_group(&self, select: Sql, group: &JobGroup, has_few_results: bool) -> Sql {
        let functions = group.functions.iter().map(|key| &key.0);
        match &group.minions {
            None => select.then(FUNCTION).then_in(functions),
            Some(minions) if has_few_results => {
                let select = select.then_is_among(FUNCTION, functions);
                self.then_results_of(select.then(" AND jid IN ("), minions).then(")")
            }
            Some(minions) => select
                .then(FUNCTION)
                .then_in(functions)
                .then(" AND (SELECT 1 FROM results WHERE results.jid = jobs.jid AND")
                .then_is_among("minion", minions)
                .then(" LIMIT 1) IS NOT NULL"),
        }
    }
}

impl Store {
    /// Every function in the history; `None` if there are more than `most`.
    pub async fn job_functions(&self, most: usize) -> Result<Option<Vec<FunctionKey>>, StoreError> {
        let names: Vec<String> = distinct(FUNCTION, "jobs", most).column(&self.database).await?;
        Ok((names.len() <= most).then(|| names.into_iter().map(FunctionKey).collect()))
    }

    /// Every minion in the history; `None` if there are more than `most`.
    pub async fn job_minions(&self, most: usize) -> Result<Option<Vec<String>>, StoreError> {
        let ids: Vec<String> = distinct("minion", "results", most).column(&self.database).await?;
        Ok((ids.len() <= most).then_some(ids))
    }

    /// The newest jobs that have an owner of this name, or are in one of the groups. The caller must
    /// still test a function glob.
    pub async fn jobs_among(
        &self,
        filter: &JobFilter,
        owner_name: &str,
        groups: &[JobGroup],
        limit: u32,
    ) -> Result<Vec<JobRow>, StoreError> {
        let start = "SELECT jid FROM (SELECT jid FROM jobs WHERE ";
        let owned = sql("SELECT * FROM jobs WHERE jid IN (").then(start);
        let owned = owned.then_if("owner_name = ?", Some(owner_name));
        let mut select = filter.then_newest(owned, limit).then(") AS part");
        for group in groups {
            let has_few_results = match &group.minions {
                Some(minions) => self.has_few_results(filter, minions).await?,
                None => false,
            };
            select = filter.then_group(select.then(" UNION ").then(start), group, has_few_results);
            select = filter.then_newest(select, limit).then(") AS part");
        }
        select.then_if(") ORDER BY jid DESC LIMIT ?", Some(limit)).all(&self.database).await
    }

    async fn has_few_results(
        &self,
        filter: &JobFilter,
        minions: &[String],
    ) -> Result<bool, StoreError> {
        let count = filter.then_results_of(sql("SELECT count(*) FROM ("), minions);
        let count = count.then_if(" LIMIT ?) AS first_rows", Some(FEW_RESULTS));
        Ok(count.value::<i64>(&self.database).await?.unwrap_or_default() < FEW_RESULTS)
    }

    /// Newest first.
    pub async fn jobs_by_jid(&self, jids: &[String]) -> Result<Vec<JobRow>, StoreError> {
        let select = sql("SELECT * FROM jobs WHERE jid").then_in(jids);
        select.then(" ORDER BY jid DESC").all(&self.database).await
    }

    /// By jid. A job without results is left out.
    pub async fn counts_of(
        &self,
        jids: &[&str],
        master: Option<&str>,
    ) -> Result<HashMap<String, Counts>, StoreError> {
        let mut counts = HashMap::<_, Counts>::new();
        if jids.is_empty() {
            return Ok(counts);
        }
        let select = sql("SELECT jid, outcome, count(*) FROM results WHERE jid").then_in(jids);
        let select = select.then_if(RESULT_OF_MASTER, master);
        let rows: Vec<(String, Outcome, i64)> =
            select.then(" GROUP BY jid, outcome").all(&self.database).await?;
        for (jid, outcome, count) in rows {
            counts.entry(jid).or_default().insert(outcome, count.unsigned_abs());
        }
        Ok(counts)
    }

    /// Those of these jobs that have more than a few minions.
    pub async fn large_jobs(&self, jids: &[&str]) -> Result<HashSet<String>, StoreError> {
        let select = sql("SELECT key FROM").then_table(jids).then_if(
            " WHERE (SELECT 1 FROM results WHERE jid = key LIMIT 1 OFFSET ?) IS NOT NULL",
            Some(FEW_MINIONS),
        );
        Ok(select.column(&self.database).await?.into_iter().collect())
    }

    /// Each job's minions, by jid. The database joins the ids, since a row for each would cost
    /// twenty times as much.
    pub async fn outcome_groups(
        &self,
        jids: &[&str],
        master: Option<&str>,
    ) -> Result<HashMap<String, Vec<OutcomeGroup>>, StoreError> {
        let select = sql("SELECT jid, outcome, count(*),")
            .then_if(" string_agg(minion, ?) FROM results WHERE jid", Some("\n"))
            .then_in(jids)
            .then_if(RESULT_OF_MASTER, master);
        let rows: Vec<(String, Outcome, i64, String)> =
            select.then(" GROUP BY jid, outcome").all(&self.database).await?;
        let mut groups = HashMap::<_, Vec<_>>::new();
        let mut with_newlines = HashSet::new();
        for (jid, outcome, count, ids) in rows {
            if ids.bytes().filter(|byte| *byte == b'\n').count() as i64 != count - 1 {
                with_newlines.insert(jid.clone());
            }
            groups.entry(jid).or_default().push(OutcomeGroup { outcome, ids, is_joined: true });
        }
        for jid in with_newlines {
            let single = |MinionOutcome { minion, outcome }| OutcomeGroup {
                outcome,
                ids: minion,
                is_joined: false,
            };
            let singles = self.outcomes(&jid).await?.into_iter().map(single).collect();
            groups.insert(jid, singles);
        }
        Ok(groups)
    }

    /// Those of these jobs in which a state changed something, on the filter's minion if it has one.
    pub async fn changed_jobs(
        &self,
        filter: &JobFilter,
        jids: &[&str],
    ) -> Result<HashSet<String>, StoreError> {
        let select = sql("SELECT jid FROM jobs WHERE jid").then_in(jids).then(" AND");
        let select = filter.then_has_changed(select).then(" IS TRUE");
        Ok(select.column(&self.database).await?.into_iter().collect())
    }

    /// The minions on which a state changed something, by jid. Only the filter's minion, if it has
    /// one.
    pub async fn changed_minions(
        &self,
        filter: &JobFilter,
        jids: &[&str],
    ) -> Result<HashMap<String, Vec<String>>, StoreError> {
        let select = sql("SELECT jid, minion FROM results WHERE states_changed > 0 AND jid");
        let mut select = select.then_in(jids).then_if(RESULT_OF_MASTER, filter.master.as_ref());
        if let Some(minion) = &filter.minion {
            select = select.then(" AND").then_is_among("minion", [minion]);
        }
        let mut minions = HashMap::<_, Vec<_>>::new();
        for (jid, minion) in select.all::<(String, String)>(&self.database).await? {
            minions.entry(jid).or_default().push(minion);
        }
        Ok(minions)
    }

    /// One minion's outcome in each of these jobs, by jid.
    pub async fn outcomes_on(
        &self,
        minion: &str,
        jids: &[&str],
        master: Option<&str>,
    ) -> Result<Vec<(String, Outcome)>, StoreError> {
        let select = sql("SELECT jid, outcome FROM results WHERE minion = $1 AND jid").bind(minion);
        select.then_in(jids).then_if(RESULT_OF_MASTER, master).all(&self.database).await
    }

    /// The newest job that each of these minions has returned, by minion.
    pub async fn last_returned_by(
        &self,
        minions: &[&str],
    ) -> Result<HashMap<String, String>, StoreError> {
        let select = sql("SELECT key, (SELECT jid FROM results
            WHERE minion = key AND outcome IN ('succeeded', 'failed') ORDER BY jid DESC LIMIT 1) FROM");
        let rows: Vec<(String, Option<String>)> =
            select.then_table(minions).all(&self.database).await?;
        Ok(rows.into_iter().filter_map(|(minion, jid)| Some((minion, jid?))).collect())
    }

    /// The newest job that a minion with this id has returned through one of these masters.
    pub async fn last_returned_through(
        &self,
        minion: &str,
        masters: &[String],
    ) -> Result<Option<String>, StoreError> {
        let keys = masters.iter().map(|master| super::result_keys::longer_key(minion, master));
        let select =
            sql("SELECT jid FROM results WHERE minion").then_in(keys.chain([minion.into()]));
        let select = select.then(" AND outcome IN ('succeeded', 'failed') AND");
        let select = select.then_is_among("master", masters);
        select.then(" ORDER BY jid DESC LIMIT 1").value(&self.database).await
    }
}

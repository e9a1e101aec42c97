//! Which results of a job on several masters are this master's, and under which keys.
//!
//! A result's key is its minion's id. Hosts of two masters may share an id: the first to be saved
//! then has the id as its key, and the other has the id followed by its master's name.

use std::collections::{HashSet, VecDeque};

use serde_json::json;

use super::database::Transaction;
use super::results::EncodedResults;
use super::sql::{Sql, sql};
use super::{MinionOutcome, Store, StoreError};
use crate::background::boxed;
use crate::model::{NOTHING_YET, Outcome};

/// It sorts before any letter, so that the results of one id are next to each other.
const SEPARATOR: char = '\u{1f}';

/// Below every serial.
pub(crate) const OLDEST_SERIAL: i64 = -1_000_000;

pub(super) fn longer_key(minion: &str, master: &str) -> String {
    format!("{minion}{SEPARATOR}{master}")
}

/// The id of the minion whose result has this key and this master.
pub(crate) fn minion_of<'a>(key: &'a str, master: Option<&str>) -> &'a str {
    let id = master.and_then(|master| key.strip_suffix(master)?.strip_suffix(SEPARATOR));
    id.unwrap_or(key)
}

/// [`minion_of`] where the master is not at hand.
pub(crate) fn minion_of_any(key: &str) -> &str {
    key.split_once(SEPARATOR).map_or(key, |(id, _)| id)
}

/// This master's results of one job. The default stands for a job without parts, and all its results.
#[derive(Default)]
pub(crate) struct OwnResults {
    master: Option<String>,
    duplicates: HashSet<String>,
}

impl OwnResults {
    pub fn key(&self, minion: &str) -> String {
        match self.master.as_ref().filter(|_| self.duplicates.contains(minion)) {
            Some(master) => longer_key(minion, master),
            None => minion.into(),
        }
    }

    /// The minion's id, unless the key is that of another master's minion with one of our ids.
    pub fn minion(&self, key: &str) -> Option<String> {
        let id = minion_of(key, self.master.as_deref());
        (self.key(id) == key).then(|| id.into())
    }

    pub fn includes(&self, master: Option<&str>) -> bool {
        self.master.is_none() || self.master.as_deref() == master
    }

    /// Adds the condition to a query on `results`.
    pub(super) fn narrow(&self, select: Sql) -> Sql {
        select.then_if(" AND master = ?", self.master.as_ref())
    }
}

/// A result without its return.
#[derive(Clone, sqlx::FromRow)]
pub(crate) struct ResultHead {
    pub key: String,
    pub master: Option<String>,
    pub outcome: Outcome,
    /// Its last change's place among those of the job's results. Null for an old result.
    pub serial: Option<i64>,
}

impl Store {
    pub async fn own_results(&self, jid: &str) -> Result<OwnResults, StoreError> {
        boxed(async move {
            if !self.is_shared() {
                return Ok(OwnResults::default());
            }
            let select =
                sql("SELECT (SELECT duplicates_json FROM job_parts WHERE jid = $1 AND master = $2)
            FROM jobs WHERE jid = $1 AND has_parts");
            let found =
                select.bind(jid).bind(self.master()).value::<Option<String>>(&self.database);
            Ok(found.await?.map(|json| self.with_duplicates(json.as_deref())).unwrap_or_default())
        })
        .await
    }

    fn with_duplicates(&self, json: Option<&str>) -> OwnResults {
        let duplicates = json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        OwnResults { master: self.master().map(String::from), duplicates }
    }

    /// Each of this master's minions of a job with its outcome.
    pub async fn own_outcomes(&self, jid: &str) -> Result<Vec<MinionOutcome>, StoreError> {
        let own = self.own_results(jid).await?;
        let select =
            own.narrow(sql("SELECT minion, outcome FROM results WHERE jid = $1").bind(jid));
        let rows: Vec<MinionOutcome> = select.then(" ORDER BY minion").all(&self.database).await?;
        let by_id =
            |row: MinionOutcome| Some(MinionOutcome { minion: own.minion(&row.minion)?, ..row });
        Ok(rows.into_iter().filter_map(by_id).collect())
    }

    /// All results of a job, by key.
    pub async fn result_heads(&self, jid: &str) -> Result<Vec<ResultHead>, StoreError> {
        let select =
            sql("SELECT minion AS key, master, outcome, serial FROM results WHERE jid = $1");
        select.bind(jid).then(" ORDER BY minion").all(&self.database).await
    }

    /// The results that have changed since this serial, in that order. Each has a serial: results
    /// that are older than that column count as the first.
    pub async fn changed_results(
        &self,
        jid: &str,
        after: i64,
    ) -> Result<VecDeque<ResultHead>, StoreError> {
        let select =
            sql("SELECT minion AS key, master, outcome, serial FROM results WHERE jid = $1
            AND (serial IS NULL OR serial > $2) AND (outcome <> 'pending' OR reason <> $3)
            ORDER BY serial NULLS FIRST, minion");
        let mut results: Vec<ResultHead> =
            select.bind(jid).bind(after).bind(NOTHING_YET).all(&self.database).await?;
        for (serial, result) in (OLDEST_SERIAL + 1..).zip(&mut results) {
            result.serial.get_or_insert(serial);
        }
        results.retain(|result| result.serial > Some(after));
        Ok(results.into())
    }

    /// How often the job has been saved, and whether it is done.
    pub async fn job_version(&self, jid: &str) -> Result<Option<(i64, bool)>, StoreError> {
        sql("SELECT saves, done FROM jobs WHERE jid = $1").bind(jid).first(&self.database).await
    }

    /// Gives a longer key to each result whose id another master has in this job. The caller holds
    /// the lock on the job's row.
    pub(super) async fn choose_keys(
        &self,
        transaction: &mut Transaction,
        jid: &str,
        duplicates_json: &str,
        results: &mut EncodedResults,
    ) -> Result<(), StoreError> {
        let mut own = self.with_duplicates(Some(duplicates_json));
        let ids = results.rows.iter().map(|row| &row.minion);
        let ids: Vec<_> = ids.filter(|id| !own.duplicates.contains(*id)).collect();
        if !ids.is_empty() {
            let select =
                sql("SELECT minion FROM results WHERE jid = $1 AND master <> $2 AND minion");
            let select = select.bind(jid).bind(self.master()).then_in(ids);
            let taken: Vec<String> = select.column(&mut *transaction).await?;
            if !taken.is_empty() {
                own.duplicates.extend(taken);
                let update =
                    sql("UPDATE job_parts SET duplicates_json = $3 WHERE jid = $1 AND master = $2");
                let update = update.bind(jid).bind(self.master());
                update.bind(&json!(own.duplicates).to_string()).run(transaction).await?;
            }
        }
        for row in results.rows.iter_mut().filter(|row| own.duplicates.contains(&row.minion)) {
            row.longer_key = Some(own.key(&row.minion));
        }
        Ok(())
    }
}

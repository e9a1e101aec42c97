//! What several masters mean for recording a run: one id may be two hosts, and one host may send
//! the same return to two masters.

use std::collections::{HashMap, HashSet};

use super::recording::{MinionRuns, RunJob};
use crate::model::status::{HostFacts, Micros, SECOND, long_host_key};
use crate::store::database::Transaction;
use crate::store::sql::sql;
use crate::store::{Store, StoreError};

/// Each master dates a scheduled run by its own clock, so two copies may be this far apart.
const COPY_WINDOW: Micros = 300 * SECOND;
/// In SQL, the accepted keys of other masters under the id of `own`.
const OTHERS: &str = "SELECT 1 FROM master_minions AS other
    WHERE other.minion = own.minion AND other.master <> own.master AND other.state = 'accepted'";

impl Store {
    /// The status keys of those of the master's minions that need a long one, by id.
    pub(super) async fn long_host_keys(
        &self,
        transaction: &mut Transaction,
        master: Option<&str>,
        runs: &[MinionRuns<'_>],
    ) -> Result<HashMap<String, String>, StoreError> {
        if !self.has_several_masters() {
            return Ok(HashMap::new());
        }
        let minions: Vec<_> = runs.iter().map(|runs| runs.minion).collect();
        let select = sql("SELECT minion, master, fingerprint FROM master_minions
            WHERE state = 'accepted' AND minion");
        let mut accepted = HashMap::<String, Vec<(String, String)>>::new();
        for (minion, master, fingerprint) in select.then_in(&minions).all(&mut *transaction).await?
        {
            accepted.entry(minion).or_default().push((master, fingerprint));
        }
        let on = |minion: &str, master: Option<&str>| {
            let found =
                accepted.get(minion)?.iter().find(|(name, _)| Some(name.as_str()) == master);
            found.map(|(_, fingerprint)| fingerprint.as_str())
        };
        let own = minions.iter().filter_map(|id| Some((*id, on(id, master)?)));
        let own: Vec<_> = own.map(|(id, print)| (id, print, long_host_key(id, print))).collect();
        let keys = own.iter().flat_map(|(id, _, long)| [*id, long.as_str()]);
        let select = sql("SELECT minion, master FROM minion_status WHERE minion").then_in(keys);
        let rows: HashMap<String, Option<String>> =
            select.all(transaction).await?.into_iter().collect();
        let long = own.into_iter().filter(|(id, fingerprint, long)| {
            let reported_through = rows.get(*id).and_then(Option::as_deref);
            let facts = HostFacts {
                has_long_row: rows.contains_key(long),
                has_namesake: accepted[*id].iter().any(|(_, other)| other != fingerprint),
                owns_plain_row: on(id, reported_through) == Some(fingerprint),
            };
            facts.needs_long_key()
        });
        Ok(long.map(|(id, _, long)| (id.to_owned(), long)).collect())
    }

    /// Leaves out the scheduled runs that another master has recorded. The minions must be locked.
    pub(super) async fn without_copies<'a>(
        &self,
        transaction: &mut Transaction,
        job: &RunJob<'_>,
        runs: &[MinionRuns<'a>],
    ) -> Result<Vec<MinionRuns<'a>>, StoreError> {
        let mut recorded = HashSet::<(String, i64)>::new();
        // The log keeps only a few runs, so a late copy may find only its changes.
        let tables = ["state_runs", "state_changes"];
        for table in tables.iter().filter(|_| job.row.scheduled && self.has_several_masters()) {
            let select = sql(format!(
                "SELECT DISTINCT minion, return_digest FROM {table}
                 WHERE master <> $1 AND at > $2 AND at < $3 AND return_digest IS NOT NULL"
            ));
            let select = select.bind(job.master).bind(job.time - COPY_WINDOW);
            let select = select.bind(job.time + COPY_WINDOW);
            let select = select.and_in("minion", runs.iter().map(|runs| runs.minion));
            recorded.extend(select.all::<(String, i64)>(&mut *transaction).await?);
        }
        let is_copy = |runs: &&MinionRuns| {
            runs.return_digest.is_some_and(|it| recorded.contains(&(runs.minion.into(), it)))
        };
        Ok(runs.iter().filter(|runs| !is_copy(runs)).copied().collect())
    }

    /// Those of these accepted minions whose status came through `master`, and whose ids are only
    /// other hosts' on the other masters.
    pub(in crate::store) async fn statuses_left_to_other_hosts(
        &self,
        master: &str,
        minions: &[&str],
    ) -> Result<Vec<String>, StoreError> {
        let select = format!(
            "SELECT own.minion FROM master_minions AS own
             JOIN minion_status AS status ON status.minion = own.minion AND status.master = own.master
             WHERE own.master = $1 AND own.state = 'accepted' AND EXISTS ({OTHERS})
             AND NOT EXISTS ({OTHERS} AND other.fingerprint = own.fingerprint) AND own.minion"
        );
        sql(select).bind(master).then_in(minions).column(&self.database).await
    }

    /// The status keys that came through `master`, of hosts that no other master has.
    pub(in crate::store) async fn statuses_only_of(
        &self,
        master: &str,
    ) -> Result<Vec<String>, StoreError> {
        let select = sql(format!(
            "SELECT own.minion, own.fingerprint FROM master_minions AS own WHERE own.master = $1
             AND own.state = 'accepted' AND EXISTS ({OTHERS} AND other.fingerprint = own.fingerprint)"
        ));
        let mut shared = HashSet::new();
        for (id, fingerprint) in select.bind(master).all::<(String, String)>(&self.database).await?
        {
            shared.extend([long_host_key(&id, &fingerprint), id]);
        }
        let select = sql("SELECT minion FROM minion_status WHERE master = $1").bind(master);
        let keys: Vec<String> = select.column(&self.database).await?;
        Ok(keys.into_iter().filter(|key| !shared.contains(key)).collect())
    }
}

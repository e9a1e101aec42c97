//! The states that changed something: adding them, finding them, and keeping them within limits.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Range;

use super::recording::{MinionRuns, RunJob, insert_rows};
use super::{ANY_HOST_OF, micros};
use crate::compression;
use crate::config::Retention;
use crate::model::StateResult;
use crate::model::status::{Micros, short_digest};
use crate::store::database::Transaction;
use crate::store::job_listing::distinct;
use crate::store::sql::{Sql, sql};
use crate::store::{Ages, Store, StoreError};

/// About what a change, and each of its names, takes with its indexes beside its text.
const ROW_BYTES: usize = 300;
const NAME_BYTES: usize = 70;
/// The low bits of an id count the changes of one job on one minion.
const PLACE_BITS: u32 = 16;
const SWEEP_CHUNK: u32 = 500;
/// One statement of a sweep tests about so many changes, which keeps it within its deadline.
const SEARCH_WINDOW: u32 = 50_000;
/// The changes of so few minions are found by minion and sorted. Those of more are met soon enough
/// in the order of time.
const FEW_MINIONS: usize = 100;
const EVERY_RUN: &str = "((SELECT 1 FROM state_findings AS f
    WHERE f.status = 'changed' AND f.state = c.state AND f.minion = c.minion LIMIT 1) IS NOT NULL)";

/// A change's place in the order of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::FromRow)]
pub(crate) struct ChangeKey {
    pub at: Micros,
    id: i64,
}

impl ChangeKey {
    pub fn parse(text: &str) -> Option<Self> {
        let (at, id) = text.split_once(' ')?;
        Some(Self { at: at.parse().ok()?, id: id.parse().ok()? })
    }
}

impl fmt::Display for ChangeKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.at, self.id)
    }
}

#[derive(Clone, Default)]
pub(crate) struct ChangeFilter {
    pub minion: Option<String>,
    pub name: Option<String>,
    pub since: Option<Micros>,
    pub until: Option<Micros>,
    pub every_run: Option<bool>,
    pub before: Option<ChangeKey>,
}

/// Narrows a search to what a limited user may see. The caller still judges each change.
#[derive(Clone, Copy)]
pub(crate) enum ChangeScope<'a> {
    All,
    OfOwner(&'a str),
    OnMinions(&'a [String]),
}

/// As much of a change as it takes to decide who sees it.
#[derive(sqlx::FromRow)]
pub(crate) struct ChangeHead {
    #[sqlx(flatten)]
    pub key: ChangeKey,
    pub minion: String,
    /// The master through which its run came.
    pub master: Option<String>,
    pub call_json: String,
    /// False if the filter's name is not the state's id, but one of its other names.
    pub is_id: bool,
}

#[derive(Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct ChangeRow {
    #[sqlx(flatten)]
    pub key: ChangeKey,
    pub minion: String,
    pub jid: String,
    pub failed: bool,
    pub truncated: bool,
    pub every_run: bool,
    pub call_json: String,
    pub text_json: Option<String>,
    pub changes_json: Option<String>,
}

impl Sql {
    /// Adds the condition that a row has one of these keys, of which there must be some.
    fn where_keys(self, keys: &[ChangeKey]) -> Self {
        // Through a query, since SQLite uses no index for a plain list of rows.
        self.then(" WHERE (at, id) IN (SELECT column1, column2 FROM (VALUES")
            .then_rows(keys.iter().map(|key| vec![key.at.into(), key.id.into()]))
            .then(") AS wanted)")
    }
}

impl ChangeFilter {
    /// `sole_owner` is set for a user who sees names only in their own jobs.
    fn select(
        &self,
        scope: ChangeScope,
        sole_owner: Option<&str>,
        limit: u32,
        has_long_keys: bool,
    ) -> Sql {
        let of_minion = if has_long_keys { ANY_HOST_OF } else { " AND minion = ?" };
        let name = self.name.as_deref().map(|name| short_digest(&[name]));
        let has_few = matches!(scope, ChangeScope::OnMinions(ids) if ids.len() <= FEW_MINIONS);
        let is_narrow = self.minion.is_some() || has_few;
        // SQLite reads the tables of a `CROSS JOIN` in the order in which they are written.
        let (tables, by) = match (name, is_narrow) {
            (None, _) => ("TRUE AS is_id FROM state_changes AS c WHERE TRUE", "c"),
            (Some(_), true) => (
                "n.is_id FROM state_changes AS c CROSS JOIN state_change_names AS n WHERE n.at = c.at AND n.id = c.id",
                "c",
            ),
            (Some(_), false) => (
                "n.is_id FROM state_change_names AS n CROSS JOIN state_changes AS c WHERE n.at = c.at AND n.id = c.id",
                "n",
            ),
        };
        let mut select =
            sql(format!("SELECT c.at, c.id, c.minion, c.master, c.call_json, {tables}"))
                .then_if(" AND n.name = ?", name)
                .then_if(
                    " AND (n.is_id OR c.owner_name = ?)",
                    sole_owner.filter(|_| name.is_some()),
                )
                .then_if(of_minion, self.minion.as_ref())
                .then_if(&format!(" AND {by}.at >= ?"), self.since)
                .then_if(&format!(" AND {by}.at < ?"), self.until)
                .then_if(&format!(" AND ({by}.at, {by}.id) < (?"), self.before.map(|key| key.at))
                .then_if(", ?)", self.before.map(|key| key.id))
                .then_if(&format!(" AND {EVERY_RUN} = ?"), self.every_run);
        select = match scope {
            ChangeScope::All => select,
            ChangeScope::OfOwner(name) => select.then_if(" AND c.owner_name = ?", Some(name)),
            ChangeScope::OnMinions(ids) if has_few => select.then(" AND c.minion").then_in(ids),
            ChangeScope::OnMinions(ids) => select.then(" AND").then_is_among("c.minion", ids),
        };
        select.then_if(&format!(" ORDER BY {by}.at DESC, {by}.id DESC LIMIT ?"), Some(limit))
    }
}

impl Store {
    pub(super) async fn insert_changes(
        transaction: &mut Transaction,
        job: &RunJob<'_>,
        runs: &[MinionRuns<'_>],
    ) -> Result<(), StoreError> {
        let (mut rows, mut names) = (Vec::new(), Vec::new());
        for runs in runs {
            let states = runs.reports.iter().flat_map(|report| &report.states);
            let changes = states.filter_map(|state| Some((state, state.change.as_ref()?)));
            for (place, (state, change)) in (0..).zip(changes) {
                let at = job.time_of(runs);
                let run = compression::digest(&format!("{}/{}", job.row.jid, runs.minion));
                let id: i64 = ((run >> PLACE_BITS) << PLACE_BITS) + place;
                let mut own: BTreeMap<_, _> = change.names.iter().map(|it| (*it, false)).collect();
                own.extend(state.text.iter().map(|text| (short_digest(&[&text.id]), true)));
                let text_json = state.text.as_ref().and_then(|it| serde_json::to_string(it).ok());
                let texts = text_json.iter().chain(&change.json).chain([&job.call_json]);
                let bytes =
                    ROW_BYTES + NAME_BYTES * own.len() + texts.map(String::len).sum::<usize>();
                rows.push(vec![
                    at.into(),
                    id.into(),
                    runs.minion.into(),
                    (&job.row.jid).into(),
                    state.key.into(),
                    (state.result == StateResult::Failed).into(),
                    change.is_truncated.into(),
                    (bytes as i64).into(),
                    (&job.row.owner_name).into(),
                    (&job.call_json).into(),
                    (&text_json).into(),
                    (&change.json).into(),
                    job.master.into(),
                    runs.return_digest.into(),
                ]);
                names.extend(own.into_iter().map(|(name, is_id)| (at, id, name, is_id)));
            }
        }
        let start =
            "INSERT INTO state_changes (at, id, minion, jid, state, failed, truncated, bytes,
            owner_name, call_json, text_json, changes_json, master, return_digest) VALUES";
        let added = insert_rows(transaction, start, rows, " ON CONFLICT DO NOTHING RETURNING id");
        let added: HashSet<_> = added.await?.into_iter().collect();
        names.retain(|(_, id, ..)| added.contains(id));
        let rows: Vec<_> = (names.into_iter())
            .map(|(at, id, name, is_id)| vec![at.into(), id.into(), name.into(), is_id.into()])
            .collect();
        let start = "INSERT INTO state_change_names (at, id, name, is_id) VALUES";
        insert_rows(transaction, start, rows, " ON CONFLICT DO NOTHING").await.map(drop)
    }

    /// Newest first. `sole_owner` is set for a user who sees names only in their own jobs.
    pub async fn change_heads(
        &self,
        filter: &ChangeFilter,
        scope: ChangeScope<'_>,
        sole_owner: Option<&str>,
        limit: u32,
    ) -> Result<Vec<ChangeHead>, StoreError> {
        filter
            .select(scope, sole_owner, limit, self.has_several_masters())
            .all(&self.database)
            .await
    }

    /// Newest first.
    pub async fn changes_at(&self, keys: &[ChangeKey]) -> Result<Vec<ChangeRow>, StoreError> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let select = sql(format!("SELECT c.*, {EVERY_RUN} AS every_run FROM state_changes AS c"));
        select.where_keys(keys).then(" ORDER BY at DESC, id DESC").all(&self.database).await
    }

    /// Every minion that has a change; `None` if there are more than `most`.
    pub async fn minions_with_changes(
        &self,
        most: usize,
    ) -> Result<Option<Vec<String>>, StoreError> {
        let ids: Vec<String> =
            distinct("minion", "state_changes", most).column(&self.database).await?;
        Ok((ids.len() <= most).then_some(ids))
    }

    /// Drops the changes that are too old. If the rest is too large, those of states that change on
    /// every run go first, and then the oldest. Counts those that went for their size.
    pub async fn sweep_changes(
        &self,
        retention: Retention,
        ages: &Ages,
    ) -> Result<u64, StoreError> {
        for dates in &ages.older_than(retention.age.as_secs_f64()).0 {
            self.drop_changes(micros(dates.start)..micros(dates.end), "TRUE", &mut { i64::MAX })
                .await?;
        }
        let total = sql("SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM state_changes");
        let total: i64 = total.value(&self.database).await?.unwrap_or_default();
        let mut surplus = total - i64::try_from(retention.bytes).unwrap_or(i64::MAX);
        let (mut from, mut repeated) = (Micros::MIN, 0);
        while surplus > 0 && from < Micros::MAX {
            let end =
                sql("SELECT at FROM state_changes WHERE at > $1 ORDER BY at LIMIT 1 OFFSET $2");
            let end = end.bind(from).bind(SEARCH_WINDOW).value(&self.database).await?;
            let end = end.unwrap_or(Micros::MAX);
            repeated += self.drop_changes(from..end, EVERY_RUN, &mut surplus).await?;
            from = end;
        }
        Ok(repeated + self.drop_changes(Micros::MIN..Micros::MAX, "TRUE", &mut surplus).await?)
    }

    /// Drops the oldest changes that meet the condition until `surplus` bytes are free, and counts
    /// them.
    async fn drop_changes(
        &self,
        mut times: Range<Micros>,
        condition: &str,
        surplus: &mut i64,
    ) -> Result<u64, StoreError> {
        let mut dropped = 0;
        while *surplus > 0 {
            let select = format!(
                "SELECT at, id, bytes FROM state_changes AS c WHERE at >= $1 AND at < $2 AND {condition}
                 ORDER BY at, id LIMIT $3"
            );
            let select = sql(select).bind(times.start).bind(times.end).bind(SWEEP_CHUNK);
            let mut keys = Vec::new();
            for (at, id, bytes) in select.all::<(Micros, i64, i64)>(&self.database).await? {
                if *surplus > 0 {
                    *surplus -= bytes;
                    keys.push(ChangeKey { at, id });
                }
            }
            let Some(last) = keys.last() else { break };
            times.start = last.at;
            let mut transaction = self.database.begin().await?;
            for delete in ["DELETE FROM state_change_names", "DELETE FROM state_changes"] {
                sql(delete).where_keys(&keys).run(&mut transaction).await?;
            }
            transaction.commit().await?;
            dropped += keys.len() as u64;
        }
        Ok(dropped)
    }
}

//! Adds runs to the minions' logs, in the transaction that saves their results.

use super::deriving::Cause;
use super::findings::states_json;
use super::{CHUNK, micros, now_in_micros};
use crate::background::boxed;
use crate::model::status::{Micros, RunCall, RunReport};
use crate::model::{Jid, LONGEST_ID, is_file_name};
use crate::store::database::Transaction;
use crate::store::sql::{Param, per_statement, sql};
use crate::store::{JobRow, Store, StoreError};

/// What one job did on one minion.
#[derive(Clone, Copy)]
pub(crate) struct MinionRuns<'a> {
    pub minion: &'a str,
    /// Empty if it gave no verdict.
    pub reports: &'a [RunReport],
    /// Whether it overrides what was stored of this job and minion.
    pub replaces: bool,
    /// In Unix seconds.
    pub arrived_at: f64,
    /// Finds the copy of a scheduled run that another master got.
    pub return_digest: Option<i64>,
}

/// The job that some runs belong to.
pub(super) struct RunJob<'a> {
    pub row: &'a JobRow,
    pub call_json: String,
    pub time: Micros,
    /// The master through which the runs came, if that is known.
    pub master: Option<&'a str>,
}

impl RunJob<'_> {
    /// A minion's own clock makes the jid of a scheduled run that has a returner. If that clock is
    /// ahead, the run must not outrank all that follow.
    pub fn time_of(&self, runs: &MinionRuns) -> Micros {
        self.time.min(micros(runs.arrived_at))
    }
}

/// Adds rows in as few statements as their number and size allow, and gives the column that `end`
/// returns.
pub(super) async fn insert_rows(
    transaction: &mut Transaction,
    start: &'static str,
    rows: impl IntoIterator<Item = Vec<Param>>,
    end: &str,
) -> Result<Vec<i64>, StoreError> {
    let mut rows = Vec::from_iter(rows).into_iter();
    let mut returned = Vec::new();
    while rows.len() > 0 {
        let bytes_of = |row: &Vec<Param>| row.iter().map(Param::bytes).sum();
        let next = &rows.as_slice()[..rows.len().min(CHUNK)];
        let count = per_statement(next, CHUNK, bytes_of)[0].len();
        let insert = sql(start).then_rows(rows.by_ref().take(count)).then(end);
        returned.extend(insert.column::<i64>(&mut *transaction).await?);
    }
    Ok(returned)
}

impl Store {
    /// For results that have just been stored. `job` must be locked.
    pub(in crate::store) async fn record_runs(
        &self,
        transaction: &mut Transaction,
        job: &JobRow,
        is_data_deleted: bool,
        mut runs: Vec<MinionRuns<'_>>,
    ) -> Result<(), StoreError> {
        let may_have_run = job.function.contains("state.");
        runs.retain(|runs| !runs.reports.is_empty() || (runs.replaces && may_have_run));
        if runs.is_empty() {
            return Ok(());
        }
        // Only the stored row names the owner, and a scheduled job has none.
        let mut stored = None;
        if !job.scheduled || is_data_deleted {
            let select = sql("SELECT * FROM jobs WHERE jid = $1").bind(&job.jid);
            stored = select.first::<JobRow>(&mut *transaction).await?;
        }
        self.add_runs(transaction, stored.as_ref().unwrap_or(job), runs, true).await
    }

    /// A run that is there already stays as it is, unless it is replaced.
    pub(super) async fn add_runs(
        &self,
        transaction: &mut Transaction,
        job: &JobRow,
        runs: Vec<MinionRuns<'_>>,
        is_news: bool,
    ) -> Result<(), StoreError> {
        boxed(async move {
            // The tries of a rollout's check are expected to fail at first.
            let Some(jid) = Jid::parse(&job.jid).filter(|_| !job.is_check) else { return Ok(()) };
            let call_json = RunCall::new(&job.spec()?, job.owner(), job.source).to_json();
            let master = if is_news { self.master() } else { job.master.as_deref() };
            let job = RunJob { row: job, call_json, time: jid.time().as_microsecond(), master };
            let long_keys = self.long_host_keys(transaction, master, &runs).await?;
            let mut runs = runs;
            runs.retain(|runs| is_file_name(runs.minion) && runs.minion.len() <= LONGEST_ID);
            for runs in &mut runs {
                runs.minion = long_keys.get(runs.minion).map_or(runs.minion, String::as_str);
            }
            runs.sort_unstable_by_key(|runs| runs.minion);
            let cause = if is_news { Cause::Run(job.row) } else { Cause::Upkeep };
            let mut notices = Vec::new();
            for runs in runs.chunks(CHUNK) {
                let minions: Vec<_> = runs.iter().map(|runs| runs.minion).collect();
                let rows = Self::lock_minions(transaction, &minions).await?;
                Self::remove_replaced(transaction, &job, runs).await?;
                let runs = self.without_copies(transaction, &job, runs).await?;
                Self::insert_runs(transaction, &job, &runs).await?;
                Self::insert_changes(transaction, &job, &runs).await?;
                notices.extend(self.derive(transaction, rows, cause).await?);
            }
            if is_news
                && !notices.is_empty()
                && Self::is_since_status_began(transaction, job.time.min(now_in_micros())).await?
            {
                self.add_notices(transaction, &notices).await?;
            }
            Ok(())
        })
        .await
    }

    async fn remove_replaced(
        transaction: &mut Transaction,
        job: &RunJob<'_>,
        runs: &[MinionRuns<'_>],
    ) -> Result<(), StoreError> {
        let minions: Vec<_> = runs.iter().filter(|it| it.replaces).map(|it| it.minion).collect();
        if minions.is_empty() {
            return Ok(());
        }
        for (start, end) in [
            ("state_change_names WHERE (at, id) IN (SELECT at, id FROM state_changes", ")"),
            ("state_changes", ""),
            ("state_runs", ""),
        ] {
            let delete = sql(format!("DELETE FROM {start} WHERE jid = $1")).bind(&job.row.jid);
            let delete = delete.and_in("minion", minions.iter().copied());
            delete.then(end).run(&mut *transaction).await?;
        }
        Ok(())
    }

    async fn insert_runs(
        transaction: &mut Transaction,
        job: &RunJob<'_>,
        runs: &[MinionRuns<'_>],
    ) -> Result<(), StoreError> {
        let mut rows = Vec::new();
        for runs in runs {
            for (part, RunReport { verdict, states }) in (0_i64..).zip(runs.reports) {
                rows.push(vec![
                    runs.minion.into(),
                    (&job.row.jid).into(),
                    part.into(),
                    job.time_of(runs).into(),
                    micros(runs.arrived_at).into(),
                    (&serde_json::to_string(verdict).unwrap_or_default()).into(),
                    (!verdict.whole).then(|| verdict.ran.to_bytes()).into(),
                    (&job.call_json).into(),
                    (&states_json(states)).into(),
                    job.master.into(),
                    runs.return_digest.into(),
                ]);
            }
        }
        let start = "INSERT INTO state_runs
            (minion, jid, part, at, arrived_at, verdict_json, ran, call_json, states_json,
            master, return_digest) VALUES";
        insert_rows(transaction, start, rows, " ON CONFLICT DO NOTHING").await.map(drop)
    }
}

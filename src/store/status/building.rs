//! Reads the jobs that were stored without a status into it, newest first.

use super::{MinionRuns, RunsOf, now_in_micros};
use crate::model::status::Micros;
use crate::store::database::Transaction;
use crate::store::sql::sql;
use crate::store::{JobRow, ResultRow, Store, StoreError};

/// The jobs that one step looks at, of any function.
const JOBS_PER_STEP: u32 = 200;
const PAGE_BYTES: usize = 2 << 20;
/// Sorts after every jid.
const ABOVE_ALL_JIDS: &str = "z";

/// The next jobs to read.
pub(crate) struct UnreadJobs {
    /// Those among them that may have run states.
    pub jobs: Vec<JobRow>,
    below: String,
    /// `None` if there are no more.
    next_below: Option<String>,
}

impl Store {
    /// Notes the time from which runs are news, unless that is known.
    pub async fn begin_status(&self) -> Result<(), StoreError> {
        let update =
            sql("UPDATE status_build SET began_at = $1 WHERE began_at IS NULL OR began_at > $1");
        update.bind(now_in_micros()).run(&self.database).await.map(drop)
    }

    pub(super) async fn is_since_status_began(
        transaction: &mut Transaction,
        time: Micros,
    ) -> Result<bool, StoreError> {
        let began = sql("SELECT began_at FROM status_build").value::<Option<Micros>>(transaction);
        Ok(began.await?.flatten().is_some_and(|began| began <= time))
    }

    async fn unread_below(&self) -> Result<Option<String>, StoreError> {
        let select = sql("SELECT unread_below FROM status_build");
        Ok(select.value::<Option<String>>(&self.database).await?.flatten())
    }

    pub async fn is_status_building(&self) -> Result<bool, StoreError> {
        Ok(self.unread_below().await?.is_some())
    }

    /// `None` once all have been read.
    pub async fn unread_jobs(&self) -> Result<Option<UnreadJobs>, StoreError> {
        let Some(below) = self.unread_below().await? else { return Ok(None) };
        let jids = sql("SELECT jid FROM jobs WHERE jid < $1 ORDER BY jid DESC LIMIT $2");
        let jids: Vec<String> =
            jids.bind(&below).bind(JOBS_PER_STEP).column(&self.database).await?;
        let select = sql("SELECT * FROM jobs WHERE jid").then_in(&jids);
        let select = select.then(" AND function LIKE '%state.%' ORDER BY jid DESC");
        let next_below = jids.last().filter(|_| jids.len() == JOBS_PER_STEP as usize).cloned();
        Ok(Some(UnreadJobs { jobs: select.all(&self.database).await?, below, next_below }))
    }

    /// It changes nothing if another gateway or a restore has moved the mark meanwhile.
    pub async fn mark_read(&self, read: &UnreadJobs) -> Result<(), StoreError> {
        let update = sql("UPDATE status_build SET unread_below = $1 WHERE unread_below = $2");
        update.bind(&read.next_below).bind(&read.below).run(&self.database).await.map(drop)
    }

    /// The first few of these minions' results, each with the time at which it was saved.
    pub async fn results_to_read(
        &self,
        jid: &str,
        minions: &[&str],
    ) -> Result<Vec<(ResultRow, f64)>, StoreError> {
        self.dated_results(jid, minions, PAGE_BYTES).await
    }

    /// Adds runs from the history, and notifies nobody. False, with nothing added, if the job's data
    /// has been deleted since `job` was read.
    pub async fn add_old_runs(
        &self,
        job: &JobRow,
        runs: Vec<MinionRuns<'_>>,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        // This locks the job's row, so a deletion of its data comes wholly before or after.
        let lock = sql("UPDATE jobs SET bytes = bytes WHERE jid = $1 RETURNING *").bind(&job.jid);
        let Some(stored) = lock.first::<JobRow>(&mut transaction).await? else { return Ok(true) };
        if stored.data_deleted && !job.data_deleted {
            return Ok(false);
        }
        self.add_runs(&mut transaction, &stored, runs, false).await?;
        transaction.commit().await.map(|()| true)
    }

    /// After a copy has added rows: they may be older than the deletion of a job's data, what was
    /// derived no longer fits the logs, and the jobs may be older than the status.
    pub(in crate::store) async fn revise_status_after_copy(
        transaction: &mut Transaction,
    ) -> Result<(), StoreError> {
        let deleted = sql("SELECT jid FROM jobs WHERE data_deleted AND function LIKE '%state.%'");
        for jid in deleted.column::<String>(&mut *transaction).await? {
            RunsOf::Job(&jid).erase_data(transaction).await?;
        }
        sql("UPDATE minion_status SET outdated = TRUE").run(&mut *transaction).await?;
        let restart = sql("UPDATE status_build SET unread_below = $1").bind(ABOVE_ALL_JIDS);
        restart.run(transaction).await.map(drop)
    }
}

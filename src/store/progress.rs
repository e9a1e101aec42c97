//! How far each minion has come in a state run.

use super::sql::{Param, sql};
use super::{ResultHead, Store, StoreError};
use crate::model::Progress;

/// Rows in one statement.
const SAVE_CHUNK: usize = 500;
/// About what a row and its index take.
const PROGRESS_BYTES: usize = 128;

#[derive(sqlx::FromRow)]
struct OpenProgressRow {
    #[sqlx(flatten)]
    result: ResultHead,
    #[sqlx(flatten)]
    progress: ProgressRow,
}

#[derive(sqlx::FromRow)]
struct ProgressRow {
    minion: String,
    done: i64,
    total: Option<i64>,
    failed: i64,
    last_state: Option<String>,
}

impl From<ProgressRow> for Progress {
    fn from(row: ProgressRow) -> Self {
        let count = |count: i64| u32::try_from(count).unwrap_or_default();
        let (done, total, failed) = (count(row.done), row.total.map(count), count(row.failed));
        Self { done, total, failed, last: row.last_state }
    }
}

impl Store {
    /// Stores each count that is ahead of the stored one, since two gateways may hear one run.
    /// `new_rows` says how many were never saved. Does nothing for a job that the history lacks.
    pub async fn save_progress(
        &self,
        jid: &str,
        minions: &[(String, Progress)],
        new_rows: usize,
    ) -> Result<(), StoreError> {
        let own = self.own_results(jid).await?;
        let mut transaction = self.database.begin().await?;
        // This locks the job's row, so a deletion of its data comes wholly before or after.
        let lock = sql("UPDATE jobs SET bytes = bytes + $2 WHERE jid = $1 RETURNING data_deleted");
        let lock = lock.bind(jid).bind((new_rows * PROGRESS_BYTES) as i64);
        let Some(data_deleted) = lock.value::<bool>(&mut transaction).await? else { return Ok(()) };
        for chunk in minions.chunks(SAVE_CHUNK) {
            let rows = chunk.iter().map(|(minion, progress)| {
                vec![
                    Param::from(jid),
                    (&own.key(minion)).into(),
                    progress.done.into(),
                    progress.total.map(i64::from).into(),
                    progress.failed.into(),
                    progress.last.as_deref().filter(|_| !data_deleted).into(),
                ]
            });
            sql("INSERT INTO job_progress (jid, minion, done, total, failed, last_state) VALUES")
                .then_rows(rows)
                .then(
                    " ON CONFLICT (jid, minion) DO UPDATE SET done = excluded.done, total = excluded.total,
                        failed = excluded.failed, last_state = excluded.last_state
                    WHERE excluded.done >= job_progress.done",
                )
                .run(&mut transaction)
                .await?;
        }
        transaction.commit().await
    }

    /// The stored progress of a job's minions; with `between`, of the ids in that range.
    pub async fn progress(
        &self,
        jid: &str,
        between: Option<(&str, &str)>,
    ) -> Result<Vec<(String, Progress)>, StoreError> {
        let (first, last) = between.unzip();
        let select = sql("SELECT * FROM job_progress WHERE jid = $1").bind(jid);
        let select = select.then_if(" AND minion >= ?", first).then_if(" AND minion <= ?", last);
        let read = |row: ProgressRow| (row.minion.clone(), row.into());
        Ok(select.all(&self.database).await?.into_iter().map(read).collect())
    }

    /// The stored progress of the minions that have not returned.
    pub async fn open_progress(
        &self,
        jid: &str,
    ) -> Result<Vec<(ResultHead, Progress)>, StoreError> {
        let select = sql(
            "SELECT minion, minion AS key, master, outcome, serial, done, total, failed, last_state
            FROM job_progress JOIN results USING (jid, minion)
            WHERE jid = $1 AND outcome NOT IN ('succeeded', 'failed') ORDER BY 1",
        );
        let rows: Vec<OpenProgressRow> = select.bind(jid).all(&self.database).await?;
        Ok(rows.into_iter().map(|row| (row.result, row.progress.into())).collect())
    }
}

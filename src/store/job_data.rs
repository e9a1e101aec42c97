//! Removes arguments and returns from what is stored.

use super::history::ROW_BYTES;
use super::results::{CLEAR_RETURN, STORED_BYTES};
use super::sql::sql;
use super::status::RunsOf;
use super::{Database, Rebuild, Store, StoreError};
use crate::background::boxed;
use crate::model::CallSpec;

/// A stored call with a mask in place of its arguments.
pub(super) fn without_arguments(call_json: &str) -> Result<String, StoreError> {
    Ok(CallSpec::from_json(call_json)?.without_data().to_json())
}

impl Store {
    /// Deletes a job's arguments and returns, and masks its rollout's call. An unfinished rollout
    /// keeps the real call in `rollout_secrets`. Call [`Self::replace_retired_dictionaries`] next.
    pub async fn delete_job_data(&self, jid: &str) -> Result<(), StoreError> {
        boxed(async move {
            let mut transaction = self.database.begin().await?;
            // This locks the job's row, so a save of more returns comes before it or sees the mark.
            let mark =
                sql("UPDATE jobs SET data_deleted = TRUE WHERE jid = $1 RETURNING call_json");
            let call = mark.bind(jid).value::<String>(&mut transaction).await?;
            let Some(call) = call else {
                // The status may have outlived the job.
                RunsOf::Job(jid).erase_data(&mut transaction).await?;
                return transaction.commit().await;
            };
            let clear =
                sql(format!("UPDATE results SET {CLEAR_RETURN}, truncated = FALSE WHERE jid = $1"));
            let results = clear.bind(jid).run(&mut transaction).await?;
            for statement in [
                "UPDATE job_progress SET last_state = NULL WHERE jid = $1",
                "DELETE FROM job_steps WHERE jid = $1",
                // A short password could be guessed from the call's digest.
                "DELETE FROM call_runs WHERE $1 IN (ok_jid, failed_jid, told_jid)",
            ] {
                sql(statement).bind(jid).run(&mut transaction).await?;
            }
            Self::delete_task_inputs(&mut transaction, jid).await?;
            let call = without_arguments(&call)?;
            let bytes = (results as usize + 1) * ROW_BYTES + call.len();
            self.retire_dictionaries(&mut transaction, jid).await?;
            RunsOf::Job(jid).erase_data(&mut transaction).await?;
            // Not routine: if it were dropped early, its data could be imported again from the job cache.
            let update =
                sql("UPDATE jobs SET call_json = $2, bytes = $3, routine = FALSE WHERE jid = $1");
            update.bind(jid).bind(&call).bind(bytes as i64).run(&mut transaction).await?;
            Self::mask_rollout_of_job(&mut transaction, jid).await?;
            transaction.commit().await
        })
        .await
    }

    pub async fn jobs_with_deleted_data(&self) -> Result<Vec<String>, StoreError> {
        sql("SELECT jid FROM jobs WHERE data_deleted").column(&self.database).await
    }

    /// Call [`Self::replace_retired_dictionaries`] after the last of these.
    pub async fn forget_return(&self, jid: &str, minion: &str) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        for statement in [
            format!(
                "UPDATE jobs SET bytes = bytes - coalesce(
                    (SELECT {STORED_BYTES} FROM results WHERE jid = $1 AND minion = $2), 0)
                 WHERE jid = $1"
            ),
            format!("UPDATE results SET {CLEAR_RETURN} WHERE jid = $1 AND minion = $2"),
            "UPDATE job_progress SET last_state = NULL WHERE jid = $1 AND minion = $2".into(),
        ] {
            sql(statement).bind(jid).bind(minion).run(&mut transaction).await?;
        }
        self.retire_dictionaries(&mut transaction, jid).await?;
        let minion = super::minion_of_any(minion);
        RunsOf::Result { jid, minion }.erase_text(&mut transaction).await?;
        transaction.commit().await
    }

    /// Erases deleted data from SQLite's files. On PostgreSQL that is left to its own vacuum.
    pub async fn erase_deleted(&self, rebuild: Rebuild) -> Result<(), StoreError> {
        match &self.database {
            Database::Sqlite(file) => file.erase_deleted(rebuild).await,
            Database::Postgres(_) => Ok(()),
        }
    }
}

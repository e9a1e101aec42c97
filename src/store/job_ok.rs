//! Whether a finished job went well, for code that works inside a save's transaction.

use super::database::Transaction;
use super::sql::sql;
use super::{Store, StoreError};
use crate::model::{Counts, Outcome, is_job_ok};

impl Store {
    /// The job's `ok` over all its minions, as `/api/v1` shows it. `None` if it is unknown or not
    /// done. Call it after the job's results have been saved in this transaction.
    pub(super) async fn job_ok(
        transaction: &mut Transaction,
        jid: &str,
    ) -> Result<Option<bool>, StoreError> {
        let select = sql("SELECT warnings_json FROM jobs WHERE jid = $1 AND done").bind(jid);
        let Some(warnings) = select.value::<String>(&mut *transaction).await? else {
            return Ok(None);
        };
        let select = sql("SELECT outcome, count(*) FROM results WHERE jid = $1 GROUP BY outcome");
        let counts: Vec<(Outcome, i64)> = select.bind(jid).all(transaction).await?;
        let counts: Counts = counts.into_iter().map(|(it, count)| (it, count as u64)).collect();
        let warnings: Vec<String> = serde_json::from_str(&warnings).unwrap_or_default();
        Ok(Some(is_job_ok(&counts, &warnings)))
    }
}

//! A rollout's calls with their secrets, which are stored apart and only until it ends.

use crate::model::{CallSpec, CheckSpec};
use crate::store::database::Transaction;
use crate::store::job_data::without_arguments;
use crate::store::sql::sql;
use crate::store::{Rebuild, RolloutRow, Store, StoreError};

#[derive(Clone, PartialEq)]
pub(crate) struct RolloutCalls {
    pub job: CallSpec,
    pub check: Option<CheckSpec>,
}

impl RolloutCalls {
    fn from_json(job: &str, check: Option<&str>) -> Result<Self, StoreError> {
        let check = check.map(CheckSpec::from_json).transpose()?;
        Ok(Self { job: CallSpec::from_json(job)?, check })
    }

    pub fn check_json(&self) -> Option<String> {
        self.check.as_ref().map(CheckSpec::to_json)
    }
}

impl RolloutRow {
    /// With masks in place of their secrets.
    pub fn calls(&self) -> Result<RolloutCalls, StoreError> {
        RolloutCalls::from_json(&self.call_json, self.check_json.as_deref())
    }
}

/// A stored check with a mask in place of its arguments and of `expect`.
pub(in crate::store) fn check_without_data(check_json: &str) -> Result<String, StoreError> {
    Ok(CheckSpec::from_json(check_json)?.without_data().to_json())
}

pub(super) async fn add(
    transaction: &mut Transaction,
    id: &str,
    calls: &RolloutCalls,
) -> Result<(), StoreError> {
    let insert =
        sql("INSERT INTO rollout_secrets (rollout, call_json, check_json) VALUES ($1, $2, $3)");
    let insert = insert.bind(id).bind(&calls.job.to_json()).bind(&calls.check_json());
    insert.run(transaction).await.map(drop)
}

/// If the rollout has not ended, its calls first move to `rollout_secrets`.
async fn replace_calls(
    transaction: &mut Transaction,
    id: &str,
    call_json: &str,
    check_json: Option<&str>,
) -> Result<(), StoreError> {
    let keep = sql("INSERT INTO rollout_secrets (rollout, call_json, check_json)
        SELECT id, call_json, check_json FROM rollouts
        WHERE id = $1 AND state IN ('running', 'paused') ON CONFLICT DO NOTHING");
    keep.bind(id).run(&mut *transaction).await?;
    let update = sql("UPDATE rollouts SET call_json = $2, check_json = $3 WHERE id = $1");
    update.bind(id).bind(call_json).bind(check_json).run(transaction).await.map(drop)
}

impl Store {
    /// The whole calls of a rollout that has secrets and has not ended.
    pub async fn rollout_secrets(&self, id: &str) -> Result<Option<RolloutCalls>, StoreError> {
        let select = sql("SELECT call_json, check_json FROM rollout_secrets WHERE rollout = $1");
        let row: Option<(String, Option<String>)> = select.bind(id).first(&self.database).await?;
        row.map(|(job, check)| RolloutCalls::from_json(&job, check.as_deref())).transpose()
    }

    pub async fn mask_rollout(&self, id: &str, masked: &RolloutCalls) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        let check_json = masked.check_json();
        replace_calls(&mut transaction, id, &masked.job.to_json(), check_json.as_deref()).await?;
        transaction.commit().await
    }

    /// If the job is a rollout's batch or check, masks that call in the rollout too.
    pub(in crate::store) async fn mask_rollout_of_job(
        transaction: &mut Transaction,
        jid: &str,
    ) -> Result<(), StoreError> {
        let lock = sql("UPDATE rollouts SET state = state
            WHERE id = (SELECT rollout FROM rollout_jobs WHERE jid = $1)
            RETURNING id, call_json, check_json, (SELECT check_of FROM rollout_jobs WHERE jid = $1)");
        type Row = (String, String, Option<String>, Option<String>);
        let row: Option<Row> = lock.bind(jid).first(&mut *transaction).await?;
        let Some((id, mut call_json, mut check_json, check_of)) = row else { return Ok(()) };
        match check_of {
            None => call_json = without_arguments(&call_json)?,
            Some(_) => check_json = check_json.as_deref().map(check_without_data).transpose()?,
        }
        replace_calls(transaction, &id, &call_json, check_json.as_deref()).await
    }

    /// Whether the data of one of its batches, or else of one of its checks, has been deleted.
    pub async fn is_rollout_data_deleted(
        &self,
        id: &str,
        of_check: bool,
    ) -> Result<bool, StoreError> {
        let select = sql("SELECT jid FROM rollout_jobs JOIN jobs USING (jid)
            WHERE rollout_jobs.rollout = $1 AND data_deleted AND (check_of IS NOT NULL) = $2 LIMIT 1");
        Ok(select.bind(id).bind(of_check).value::<String>(&self.database).await?.is_some())
    }

    /// Deletes the secret arguments of the rollouts that have ended.
    pub async fn forget_rollout_secrets(&self) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM rollout_secrets WHERE NOT EXISTS
            (SELECT 1 FROM rollouts WHERE id = rollout AND state IN ('running', 'paused'))");
        if delete.run(&self.database).await? > 0 {
            self.erase_deleted(Rebuild::Never).await
        } else {
            Ok(())
        }
    }
}

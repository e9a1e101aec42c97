//! Which task started which job or rollout.

use std::collections::HashMap;

use serde_json::json;

use super::database::Transaction;
use super::sql::sql;
use super::{Ages, Store, StoreError, now};
use crate::model::{CallSpecError, Jid, SecretArguments, TaskRun};

/// How long a row waits for its job, and how long its job may still fire events.
const KEEP_SECONDS: f64 = 7.0 * 86_400.0;

fn parsed<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, StoreError> {
    Ok(serde_json::from_str(text).map_err(|_| CallSpecError::Damaged)?)
}

pub(super) fn without_inputs(run_json: &str) -> Result<String, StoreError> {
    Ok(json!(parsed::<TaskRun>(run_json)?.without_inputs()).to_string())
}

impl Store {
    /// `id` is a jid, or the id of a rollout.
    pub async fn add_job_task(&self, id: &str, run: &TaskRun) -> Result<(), StoreError> {
        let insert = sql("INSERT INTO job_tasks (jid, task, run_json, secrets_json, created_at)
            VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING");
        let secrets = run.secrets.as_ref().map(|secrets| json!(secrets).to_string());
        let insert = insert.bind(id).bind(&run.name).bind(&json!(run).to_string());
        insert.bind(&secrets).bind(now()).run(&self.database).await.map(drop)
    }

    /// For a call whose jid the master has yet to choose. The row belongs to no job, and tells
    /// [`Self::recent_task_secrets`] where the secrets are even if the job's own is never written.
    pub async fn add_task_secrets(&self, run: &TaskRun) -> Result<(), StoreError> {
        if run.secrets.is_none() {
            return Ok(());
        }
        let id = format!("unnamed {}", Jid::generate());
        self.add_job_task(&id, &run.clone().without_inputs()).await
    }

    /// By jid, for those of the jobs that a task started.
    pub async fn job_tasks(&self, jids: &[&str]) -> Result<HashMap<String, TaskRun>, StoreError> {
        if jids.is_empty() {
            return Ok(HashMap::new());
        }
        let select = sql("SELECT jid, run_json FROM job_tasks WHERE TRUE");
        let select = select.and_in("jid", jids.iter().copied());
        let rows: Vec<(String, String)> = select.all(&self.database).await?;
        rows.into_iter().map(|(jid, run)| Ok((jid, parsed(&run)?))).collect()
    }

    /// Where the recent jobs of tasks hold secret inputs, whichever gateway started them.
    pub async fn recent_task_secrets(&self) -> Result<Vec<SecretArguments>, StoreError> {
        let select = sql("SELECT DISTINCT secrets_json FROM job_tasks
            WHERE secrets_json IS NOT NULL AND created_at > $1");
        let rows: Vec<String> = select.bind(now() - KEEP_SECONDS).column(&self.database).await?;
        rows.iter().map(|text| parsed(text)).collect()
    }

    pub(super) async fn delete_task_inputs(
        transaction: &mut Transaction,
        jid: &str,
    ) -> Result<(), StoreError> {
        let select = sql("SELECT run_json FROM job_tasks WHERE jid = $1").bind(jid);
        let Some(run) = select.value::<String>(&mut *transaction).await? else { return Ok(()) };
        let update = sql("UPDATE job_tasks SET run_json = $2 WHERE jid = $1");
        update.bind(jid).bind(&without_inputs(&run)?).run(transaction).await.map(drop)
    }

    /// A row stays as long as its job or rollout.
    pub(super) async fn sweep_job_tasks(&self, ages: &Ages) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM job_tasks
            WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.jid = job_tasks.jid)
            AND NOT EXISTS (SELECT 1 FROM rollouts WHERE rollouts.id = job_tasks.jid) AND");
        let delete = delete.then_among("created_at", &ages.older_than(KEEP_SECONDS));
        delete.run(&self.database).await.map(drop)
    }
}

//! Removes from the status what it quotes of arguments and returns. What failed or changed stays.

use super::{ANY_HOST_OF, CHUNK};
use crate::model::status::{RunCall, minion_of};
use crate::store::database::Transaction;
use crate::store::sql::{Sql, sql};
use crate::store::{Store, StoreError};

/// Which runs are meant.
#[derive(Clone, Copy)]
pub(in crate::store) enum RunsOf<'a> {
    Job(&'a str),
    Result { jid: &'a str, minion: &'a str },
    Call(&'a str),
}

impl RunsOf<'_> {
    fn condition(self, statement: Sql) -> Sql {
        match self {
            Self::Job(jid) => statement.then_if(" WHERE jid = ?", Some(jid)),
            Self::Result { jid, minion } => {
                Self::Job(jid).condition(statement).then_if(ANY_HOST_OF, Some(minion_of(minion)))
            }
            Self::Call(json) => statement.then_if(" WHERE call_json = ?", Some(json)),
        }
    }

    /// Without the lock, a save could copy a run's text to its findings after it was erased.
    async fn lock(self, transaction: &mut Transaction) -> Result<(), StoreError> {
        let select = self.condition(sql("SELECT DISTINCT minion FROM state_runs"));
        let minions: Vec<String> =
            select.then(" ORDER BY minion").column(&mut *transaction).await?;
        for ids in Vec::from_iter(minions.iter().map(String::as_str)).chunks(CHUNK) {
            Store::lock_minions(transaction, ids).await?;
        }
        Ok(())
    }

    async fn calls(self, transaction: &mut Transaction) -> Result<Vec<String>, StoreError> {
        let of_runs = self.condition(sql("SELECT call_json FROM state_runs"));
        let all = self.condition(of_runs.then(" UNION SELECT call_json FROM state_changes"));
        all.column(transaction).await
    }

    async fn replace_call(
        self,
        transaction: &mut Transaction,
        call: &RunCall,
    ) -> Result<(), StoreError> {
        for table in ["state_runs", "minion_status", "state_findings", "state_changes"] {
            let update = sql(format!("UPDATE {table} SET call_json = $1")).bind(&call.to_json());
            self.condition(update).run(&mut *transaction).await?;
        }
        Ok(())
    }

    /// Removes all that was taken from the returns.
    pub async fn erase_text(self, transaction: &mut Transaction) -> Result<(), StoreError> {
        self.lock(transaction).await?;
        let names =
            "DELETE FROM state_change_names WHERE (at, id) IN (SELECT at, id FROM state_changes";
        self.condition(sql(names)).then(")").run(&mut *transaction).await?;
        for update in [
            "UPDATE state_runs SET states_json = NULL",
            "UPDATE state_findings SET text_json = NULL",
            "UPDATE state_changes SET text_json = NULL, changes_json = NULL, truncated = FALSE",
        ] {
            self.condition(sql(update)).run(&mut *transaction).await?;
        }
        Ok(())
    }

    /// Removes that, and the arguments.
    pub async fn erase_data(self, transaction: &mut Transaction) -> Result<(), StoreError> {
        let Some(call) = self.calls(transaction).await?.pop() else { return Ok(()) };
        self.erase_text(transaction).await?;
        self.replace_call(transaction, &RunCall::from_json(&call).without_arguments()).await
    }
}

impl Store {
    /// The call of a job's runs in the status, which may have outlived the job.
    pub async fn status_call_of(&self, jid: &str) -> Result<Option<RunCall>, StoreError> {
        let mut transaction = self.database.snapshot().await?;
        let calls = RunsOf::Job(jid).calls(&mut transaction).await?;
        Ok(calls.first().map(|json| RunCall::from_json(json)))
    }

    /// The masters from which the status has a job's runs or changes.
    pub async fn status_masters_of(&self, jid: &str) -> Result<Vec<String>, StoreError> {
        let select = sql("SELECT master FROM state_runs WHERE master IS NOT NULL")
            .then_if(" AND jid = ?", Some(jid))
            .then(" UNION SELECT master FROM state_changes WHERE master IS NOT NULL")
            .then_if(" AND jid = ?", Some(jid));
        select.column(&self.database).await
    }

    /// Every call that the status holds, as it is stored.
    pub async fn status_calls(&self) -> Result<Vec<String>, StoreError> {
        let select =
            sql("SELECT call_json FROM state_runs UNION SELECT call_json FROM state_changes");
        select.column(&self.database).await
    }

    /// Gives the runs of a stored call a masked one, and may take their text.
    pub async fn mask_status_call(
        &self,
        stored: &str,
        masked: &RunCall,
        keeps_text: bool,
    ) -> Result<(), StoreError> {
        let runs = RunsOf::Call(stored);
        let mut transaction = self.database.begin().await?;
        match keeps_text {
            true => runs.lock(&mut transaction).await?,
            false => runs.erase_text(&mut transaction).await?,
        }
        runs.replace_call(&mut transaction, masked).await?;
        transaction.commit().await
    }
}

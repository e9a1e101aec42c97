//! Who started which job. Salt's own `user` field is free text, and proves nothing.

use super::{Store, StoreError, now};
use crate::call::{Identity, Jid};

const KEEP_SECONDS: f64 = 30.0 * 86_400.0;

impl Store {
    /// Records the owner; false if the jid is taken.
    pub async fn claim_jid(&self, jid: &Jid, owner: &Identity) -> Result<bool, StoreError> {
        let query =
            sqlx::query("INSERT INTO job_owners VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        let query = query.bind(jid.as_str()).bind(&owner.eauth).bind(&owner.name).bind(now());
        Ok(query.execute(&self.database.writer).await?.rows_affected() == 1)
    }

    /// Gives back the jid of a job that was never sent.
    pub async fn release_jid(&self, jid: &Jid) -> Result<(), StoreError> {
        sqlx::query("DELETE FROM job_owners WHERE jid = $1")
            .bind(jid.as_str())
            .execute(&self.database.writer)
            .await?;
        Ok(())
    }

    pub async fn owner(&self, jid: &str) -> Result<Option<Identity>, StoreError> {
        let query = sqlx::query_as("SELECT eauth, name FROM job_owners WHERE jid = $1").bind(jid);
        Ok(query
            .fetch_optional(&self.database.readers)
            .await?
            .map(|(eauth, name)| Identity { eauth, name }))
    }

    /// The newest jobs' owners, newest first.
    pub async fn recent_owners(&self, limit: u32) -> Result<Vec<(String, Identity)>, StoreError> {
        let query = sqlx::query_as(
            "SELECT jid, eauth, name FROM job_owners ORDER BY created_at DESC LIMIT $1",
        );
        let rows: Vec<(String, String, String)> =
            query.bind(limit).fetch_all(&self.database.readers).await?;
        Ok(rows.into_iter().map(|(jid, eauth, name)| (jid, Identity { eauth, name })).collect())
    }

    pub(super) async fn sweep_owners(&self) -> Result<(), StoreError> {
        let query = sqlx::query("DELETE FROM job_owners WHERE created_at < $1");
        query.bind(now() - KEEP_SECONDS).execute(&self.database.writer).await?;
        Ok(())
    }
}

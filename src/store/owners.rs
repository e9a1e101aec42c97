//! Who started which job. Salt's own `user` field is free text, and proves nothing.

use super::sql::sql;
use super::{Store, StoreError, now};
use crate::call::{Identity, Jid};

const KEEP_SECONDS: f64 = 30.0 * 86_400.0;

impl Store {
    /// Records the owner; false if the jid is taken.
    pub async fn claim_jid(&self, jid: &Jid, owner: &Identity) -> Result<bool, StoreError> {
        let insert = sql("INSERT INTO job_owners VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        let insert = insert.bind(jid.as_str()).bind(&owner.eauth).bind(&owner.name).bind(now());
        Ok(insert.run(&self.database).await? == 1)
    }

    /// Gives back the jid of a job that was never sent.
    pub async fn release_jid(&self, jid: &Jid) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM job_owners WHERE jid = $1");
        delete.bind(jid.as_str()).run(&self.database).await.map(drop)
    }

    pub async fn owner(&self, jid: &str) -> Result<Option<Identity>, StoreError> {
        let select = sql("SELECT eauth, name FROM job_owners WHERE jid = $1").bind(jid);
        Ok(select.first(&self.database).await?.map(|(eauth, name)| Identity { eauth, name }))
    }

    /// The newest jobs' owners, newest first.
    pub async fn recent_owners(&self, limit: u32) -> Result<Vec<(String, Identity)>, StoreError> {
        let select =
            sql("SELECT jid, eauth, name FROM job_owners ORDER BY created_at DESC LIMIT $1");
        let rows: Vec<(String, String, String)> = select.bind(limit).all(&self.database).await?;
        Ok(rows.into_iter().map(|(jid, eauth, name)| (jid, Identity { eauth, name })).collect())
    }

    pub(super) async fn sweep_owners(&self) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM job_owners WHERE created_at < $1");
        delete.bind(now() - KEEP_SECONDS).run(&self.database).await.map(drop)
    }
}

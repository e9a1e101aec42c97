//! `Idempotency-Key`: which request a user has sent under which key, and what it made.

use super::sql::{Sql, sql};
use super::{Store, StoreError, now};
use crate::call::Identity;

const KEEP_SECONDS: f64 = 7.0 * 86_400.0;

#[derive(sqlx::FromRow)]
pub(crate) struct EarlierRequest {
    pub request_sha256: String,
    pub resource: Option<String>,
}

fn keyed(text: &'static str, who: &Identity, key: &str) -> Sql {
    sql(text).bind(&who.eauth).bind(&who.name).bind(key)
}

impl Store {
    /// Takes the key, or tells what took it first.
    pub async fn claim_key(
        &self,
        who: &Identity,
        key: &str,
        request_sha256: &str,
    ) -> Result<Option<EarlierRequest>, StoreError> {
        let insert =
            "INSERT INTO idempotency_keys VALUES ($1, $2, $3, $4, NULL, $5) ON CONFLICT DO NOTHING";
        if keyed(insert, who, key).bind(request_sha256).bind(now()).run(&self.database).await? == 1
        {
            return Ok(None);
        }
        let select = "SELECT * FROM idempotency_keys WHERE eauth = $1 AND name = $2 AND key = $3";
        // One that was released just now reads as still going, and the caller asks again.
        let released = || EarlierRequest { request_sha256: request_sha256.into(), resource: None };
        Ok(Some(keyed(select, who, key).first(&self.database).await?.unwrap_or_else(released)))
    }

    pub async fn bind_key(
        &self,
        who: &Identity,
        key: &str,
        resource: &str,
    ) -> Result<(), StoreError> {
        let update =
            "UPDATE idempotency_keys SET resource = $4 WHERE eauth = $1 AND name = $2 AND key = $3";
        keyed(update, who, key).bind(resource).run(&self.database).await.map(drop)
    }

    /// Frees the key of a request that ran nothing.
    pub async fn release_key(&self, who: &Identity, key: &str) -> Result<(), StoreError> {
        let delete = "DELETE FROM idempotency_keys WHERE eauth = $1 AND name = $2 AND key = $3";
        keyed(delete, who, key).run(&self.database).await.map(drop)
    }

    pub(super) async fn sweep_keys(&self) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM idempotency_keys WHERE created_at < $1");
        delete.bind(now() - KEEP_SECONDS).run(&self.database).await.map(drop)
    }
}

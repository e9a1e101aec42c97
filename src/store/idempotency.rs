//! `Idempotency-Key`: which request a user has sent under which key, and what it made.

use super::{Store, StoreError, now};
use crate::call::Identity;

const KEEP_SECONDS: f64 = 7.0 * 86_400.0;

#[derive(sqlx::FromRow)]
pub(crate) struct EarlierRequest {
    pub request_sha256: String,
    pub resource: Option<String>,
}

impl Store {
    /// Takes the key, or tells what took it first.
    pub async fn claim_key(
        &self,
        who: &Identity,
        key: &str,
        request_sha256: &str,
    ) -> Result<Option<EarlierRequest>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let select = sqlx::query_as(
            "SELECT * FROM idempotency_keys WHERE eauth = $1 AND name = $2 AND key = $3",
        );
        let earlier = select
            .bind(&who.eauth)
            .bind(&who.name)
            .bind(key)
            .fetch_optional(&mut *transaction)
            .await?;
        let insert = sqlx::query(
            "INSERT INTO idempotency_keys VALUES ($1, $2, $3, $4, NULL, $5) ON CONFLICT DO NOTHING",
        );
        insert
            .bind(&who.eauth)
            .bind(&who.name)
            .bind(key)
            .bind(request_sha256)
            .bind(now())
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(earlier)
    }

    pub async fn bind_key(
        &self,
        who: &Identity,
        key: &str,
        resource: &str,
    ) -> Result<(), StoreError> {
        let update = sqlx::query(
            "UPDATE idempotency_keys SET resource = $4 WHERE eauth = $1 AND name = $2 AND key = $3",
        );
        update
            .bind(&who.eauth)
            .bind(&who.name)
            .bind(key)
            .bind(resource)
            .execute(&self.database.writer)
            .await?;
        Ok(())
    }

    /// Frees the key of a request that ran nothing.
    pub async fn release_key(&self, who: &Identity, key: &str) -> Result<(), StoreError> {
        let delete =
            sqlx::query("DELETE FROM idempotency_keys WHERE eauth = $1 AND name = $2 AND key = $3");
        delete.bind(&who.eauth).bind(&who.name).bind(key).execute(&self.database.writer).await?;
        Ok(())
    }

    pub(super) async fn sweep_keys(&self) -> Result<(), StoreError> {
        sqlx::query("DELETE FROM idempotency_keys WHERE created_at < $1")
            .bind(now() - KEEP_SECONDS)
            .execute(&self.database.writer)
            .await?;
        Ok(())
    }
}

//! Logins, and the tokens of Salt's that were logged out.

use sha2::{Digest, Sha256};

use super::{Store, StoreError, now};

#[derive(sqlx::FromRow)]
pub(crate) struct SessionRow {
    pub id: String,
    pub eauth: String,
    pub name: String,
    pub groups_json: String,
    pub rules_json: Option<String>,
    pub salt_token: Option<String>,
    pub started_at: f64,
    pub expires_at: f64,
}

impl Store {
    pub async fn add_session(&self, row: &SessionRow) -> Result<(), StoreError> {
        sqlx::query(
            "INSERT INTO sessions (id, eauth, name, groups_json, rules_json, salt_token, started_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        )
        .bind(&row.id)
        .bind(&row.eauth)
        .bind(&row.name)
        .bind(&row.groups_json)
        .bind(&row.rules_json)
        .bind(&row.salt_token)
        .bind(row.started_at)
        .bind(row.expires_at)
        .execute(&self.database.writer)
        .await?;
        Ok(())
    }

    /// The session, unless it has expired or been logged out.
    pub async fn session(&self, id: &str) -> Result<Option<SessionRow>, StoreError> {
        let query = sqlx::query_as("SELECT * FROM sessions WHERE id = $1 AND expires_at > $2");
        Ok(query.bind(id).bind(now()).fetch_optional(&self.database.readers).await?)
    }

    pub async fn remove_session(&self, id: &str) -> Result<(), StoreError> {
        sqlx::query("DELETE FROM sessions WHERE id = $1")
            .bind(id)
            .execute(&self.database.writer)
            .await?;
        Ok(())
    }

    pub async fn revoke_salt_token(&self, token: &str, expires_at: f64) -> Result<(), StoreError> {
        let query =
            sqlx::query("INSERT INTO revoked_salt_tokens VALUES ($1, $2) ON CONFLICT DO NOTHING");
        query
            .bind(hex::encode(Sha256::digest(token)))
            .bind(expires_at)
            .execute(&self.database.writer)
            .await?;
        Ok(())
    }

    pub async fn is_salt_token_revoked(&self, token: &str) -> Result<bool, StoreError> {
        let query = sqlx::query("SELECT 1 FROM revoked_salt_tokens WHERE sha256 = $1");
        Ok(query
            .bind(hex::encode(Sha256::digest(token)))
            .fetch_optional(&self.database.readers)
            .await?
            .is_some())
    }

    pub(super) async fn sweep_sessions(&self) -> Result<(), StoreError> {
        for sql in [
            "DELETE FROM sessions WHERE expires_at < $1",
            "DELETE FROM revoked_salt_tokens WHERE expires_at < $1",
        ] {
            sqlx::query(sql).bind(now()).execute(&self.database.writer).await?;
        }
        Ok(())
    }
}

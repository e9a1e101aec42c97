//! Logins, and the tokens of Salt's that were logged out.

use std::time::Duration;

use super::database::Transaction;
use super::sql::sql;
use super::{Ages, Store, StoreError, digest, now};
use crate::background::boxed;
use crate::model::Identity;

/// The timeout of a poll for revocations. Short, since open streams continue until it answers.
const POLL_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct SessionRow {
    /// A digest of the token's `jti`, so that reading the database is not enough to forge one.
    pub id: String,
    pub eauth: String,
    pub name: String,
    pub groups_json: String,
    pub rules_json: Option<String>,
    pub salt_token: Option<String>,
    /// The master that issued `rules_json` and `salt_token`.
    pub rules_master: Option<String>,
    pub started_at: f64,
    pub expires_at: f64,
    pub signing_key: String,
    pub api_key: Option<String>,
    pub address: String,
}

impl Store {
    /// Commits a revocation durably, and bumps the counter that every gateway polls for its
    /// streams.
    pub(super) async fn commit_revocation(
        &self,
        mut transaction: Transaction,
    ) -> Result<(), StoreError> {
        boxed(async move {
            sql("UPDATE revocations SET total = total + 1").run(&mut transaction).await?;
            transaction.commit().await?;
            self.sync().await
        })
        .await
    }

    /// Adds a session. The user's API keys get this login's groups, unless `sign_ons` tracks the
    /// user.
    pub async fn add_session(&self, row: &SessionRow) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        let insert = sql(
            "INSERT INTO sessions (id, eauth, name, groups_json, rules_json, salt_token, started_at, expires_at, signing_key, api_key, address, rules_master)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        );
        let insert = insert.bind(&row.id).bind(&row.eauth).bind(&row.name).bind(&row.groups_json);
        let insert = insert.bind(&row.rules_json).bind(&row.salt_token).bind(row.started_at);
        let insert = insert.bind(row.expires_at).bind(&row.signing_key).bind(&row.api_key);
        insert.bind(&row.address).bind(&row.rules_master).run(&mut transaction).await?;
        if row.api_key.is_none() {
            let update = sql(
                "UPDATE api_keys SET groups_json = $3 WHERE owner_eauth = $1 AND owner_name = $2
                 AND NOT EXISTS (SELECT 1 FROM sign_ons WHERE sign_ons.eauth = $1 AND sign_ons.name = $2)",
            );
            let update = update.bind(&row.eauth).bind(&row.name).bind(&row.groups_json);
            update.run(&mut transaction).await?;
        }
        transaction.commit().await
    }

    /// Whether rules or a Salt token that are stored under this name are this master's. What 0.1.0
    /// stored has no name, and may be any master's if there are several.
    pub async fn is_own_issue(&self, issuer: Option<&str>) -> Result<bool, StoreError> {
        if !self.is_shared() {
            return Ok(true);
        } else if issuer.is_some() {
            return Ok(issuer == self.master());
        }
        // Not `has_several_masters`, which is false until the registry has been read.
        let masters = boxed(self.masters()).await?;
        Ok(masters.iter().all(|row| Some(row.name.as_str()) == self.master()))
    }

    /// The session, unless it has expired or been logged out.
    pub async fn session(&self, id: &str) -> Result<Option<SessionRow>, StoreError> {
        let select = sql("SELECT * FROM sessions WHERE id = $1 AND expires_at > $2 AND NOT ended");
        select.bind(id).bind(now()).first(&self.database).await
    }

    /// The sessions that are valid, by id.
    pub async fn sessions(
        &self,
        user: Option<&str>,
        eauth: Option<&str>,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<SessionRow>, StoreError> {
        sql("SELECT * FROM sessions WHERE NOT ended AND expires_at > $1")
            .bind(now())
            .then_if(" AND name = ?", user)
            .then_if(" AND eauth = ?", eauth)
            .then_if(" AND id > ?", after)
            .then_if(" ORDER BY id LIMIT ?", Some(limit))
            .all(&self.database)
            .await
    }

    /// Ends one of a user's sessions, or all, and returns them. The rows stay until they expire, so
    /// that restoring an older copy of the store cannot revive them.
    pub async fn end_sessions(
        &self,
        who: &Identity,
        id: Option<&str>,
    ) -> Result<Vec<SessionRow>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let ended = sql("UPDATE sessions SET ended = TRUE WHERE NOT ended AND eauth = $1 AND name = $2 AND expires_at > $3")
            .bind(&who.eauth)
            .bind(&who.name)
            .bind(now())
            .then_if(" AND id = ?", id)
            .then(" RETURNING *")
            .all(&mut transaction)
            .await?;
        self.commit_revocation(transaction).await.map(|()| ended)
    }

    pub async fn revoke_salt_token(&self, token: &str, expires_at: f64) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        let insert = sql(
            "INSERT INTO revoked_salt_tokens (sha256, expires_at, revoked_at) VALUES ($1, $2, $3)
                ON CONFLICT DO NOTHING",
        );
        insert.bind(&digest(token)).bind(expires_at).bind(now()).run(&mut transaction).await?;
        self.commit_revocation(transaction).await
    }

    pub async fn is_salt_token_revoked(&self, token: &str) -> Result<bool, StoreError> {
        let select = sql("SELECT sha256 FROM revoked_salt_tokens WHERE sha256 = $1");
        Ok(select.bind(&digest(token)).value::<String>(&self.database).await?.is_some())
    }

    /// Changes whenever any gateway revokes anything.
    pub async fn revocations(&self) -> Result<i64, StoreError> {
        let reading = sql("SELECT total FROM revocations").value(&self.database);
        Ok(tokio::time::timeout(POLL_WAIT, reading).await??.unwrap_or_default())
    }

    pub(super) async fn sweep_sessions(&self, ages: &Ages) -> Result<(), StoreError> {
        for (table, made_at) in [("sessions", "started_at"), ("revoked_salt_tokens", "revoked_at")]
        {
            let delete = sql(format!("DELETE FROM {table} WHERE"));
            delete.then_expired(made_at, 0.0, ages).run(&self.database).await?;
        }
        Ok(())
    }
}

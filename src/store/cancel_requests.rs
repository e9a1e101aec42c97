//! Requests to cancel a job, which outlast the gateway that took them.

use super::sql::sql;
use super::{Store, StoreError, now};
use crate::model::Outcome;

const MAY_STILL_RUN: &str = " outcome IN ('pending', 'running', 'unresponsive', 'offline')";
const CHUNK: usize = 500;

/// A request for one minion, with what has become of the job there.
#[derive(Clone, sqlx::FromRow)]
pub(crate) struct CancelRow {
    pub minion: String,
    pub master: Option<String>,
    pub user_name: String,
    pub expires_at: f64,
    pub killed: bool,
    pub outcome: Outcome,
}

/// A minion on which a job may be running, now or later.
#[derive(sqlx::FromRow)]
pub(crate) struct UnfinishedMinion {
    /// The key of its result.
    pub minion: String,
    pub master: Option<String>,
    /// Empty if its outcome has none.
    pub reason: String,
}

impl Store {
    /// The minions on which the job may still run, ordered by id.
    pub async fn unfinished(&self, jid: &str) -> Result<Vec<UnfinishedMinion>, StoreError> {
        let select = sql(
            "SELECT minion, master, coalesce(reason, '') AS reason FROM results WHERE jid = $1 AND",
        );
        select.then(MAY_STILL_RUN).then(" ORDER BY minion").bind(jid).all(&self.database).await
    }

    /// Records a cancel request for each minion. A repeated request extends the expiry.
    pub async fn request_cancel(
        &self,
        jid: &str,
        minions: &[String],
        user: &str,
        expires_at: f64,
    ) -> Result<(), StoreError> {
        let own = self.own_results(jid).await?;
        let mut transaction = self.database.begin().await?;
        for chunk in minions.chunks(CHUNK) {
            let rows = chunk.iter().map(|minion| {
                vec![
                    jid.into(),
                    (&own.key(minion)).into(),
                    user.into(),
                    expires_at.into(),
                    false.into(),
                ]
            });
            sql("INSERT INTO cancel_requests (jid, minion, user_name, expires_at, killed) VALUES")
                .then_rows(rows)
                .then(
                    " ON CONFLICT (jid, minion) DO UPDATE SET user_name = excluded.user_name,
                         expires_at = excluded.expires_at
                     WHERE excluded.expires_at > cancel_requests.expires_at",
                )
                .run(&mut transaction)
                .await?;
        }
        transaction.commit().await
    }

    pub async fn confirm_kill(&self, jid: &str, minion: &str) -> Result<(), StoreError> {
        let update = sql("UPDATE cancel_requests SET killed = TRUE WHERE jid = $1 AND minion = $2");
        let key = self.own_results(jid).await?.key(minion);
        update.bind(jid).bind(&key).run(&self.database).await.map(drop)
    }

    pub async fn cancel_expiry(&self, jid: &str, minion: &str) -> Result<Option<f64>, StoreError> {
        let select = sql("SELECT expires_at FROM cancel_requests WHERE jid = $1 AND minion = $2");
        let key = self.own_results(jid).await?.key(minion);
        select.bind(jid).bind(&key).value(&self.database).await
    }

    /// The job's cancel requests, ordered by minion.
    pub async fn cancel_requests(&self, jid: &str) -> Result<Vec<CancelRow>, StoreError> {
        let select = sql("SELECT minion, master, user_name, expires_at, killed, outcome
            FROM cancel_requests JOIN results USING (jid, minion) WHERE jid = $1 ORDER BY minion");
        select.bind(jid).all(&self.database).await
    }

    /// The jobs from `first` to `last` that someone has asked to cancel.
    pub async fn cancelled_jids(&self, first: &str, last: &str) -> Result<Vec<String>, StoreError> {
        let select = sql("SELECT DISTINCT jid FROM cancel_requests WHERE jid BETWEEN $1 AND $2");
        select.bind(first).bind(last).column(&self.database).await
    }

    /// The jobs with a request that has neither expired nor been met.
    pub async fn jids_being_cancelled(&self) -> Result<Vec<String>, StoreError> {
        let select =
            sql("SELECT DISTINCT jid FROM cancel_requests JOIN results USING (jid, minion)
            WHERE expires_at > $1 AND");
        select.then(MAY_STILL_RUN).bind(now()).column(&self.database).await
    }
}

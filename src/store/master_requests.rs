//! Requests to the gateways of another master, and their answers.
//!
//! A request is waiting, then claimed, then answered. Only one statement can take it out of
//! `waiting`: one gateway's claim, or its withdrawal. Nothing puts it back.

use super::database::Database;
use super::prompts::Subject;
use super::sql::{Sql, sql};
use super::{Store, StoreError};

/// The most requests, and bytes of them and their answers, that one master may have in the table.
const MOST_REQUESTS: i64 = 1024;
const MOST_BYTES: i64 = 128 << 20;
/// One user may take this fraction of each.
const USER_SHARE: i64 = 4;
/// How long a row outlives its deadline, for an answer that comes late.
const KEPT_SECONDS: f64 = 10.0;

pub(crate) struct NewRequest {
    pub id: String,
    pub master: String,
    pub kind: &'static str,
    pub runner: Option<String>,
    pub user_name: String,
    pub caller_json: Option<String>,
    pub body_json: String,
}

#[derive(sqlx::FromRow)]
pub(crate) struct WaitingRequest {
    pub id: String,
    pub kind: String,
    pub caller_json: Option<String>,
    pub body_json: String,
    /// Until its deadline, when it was read.
    pub seconds_left: f64,
}

pub(crate) enum RequestState {
    Waiting,
    Claimed,
    Answered(String),
    /// It was never stored, or PostgreSQL has restarted and emptied the table.
    Gone,
}

impl Store {
    /// The database's time in Unix seconds, as an SQL expression. Gateways' own clocks may differ.
    pub(super) fn clock_sql(&self) -> String {
        #[cfg(not(test))]
        use super::now;
        #[cfg(test)]
        use crate::testing::paused_time as now;
        match self.database {
            Database::Postgres(_) => {
                "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)".into()
            }
            Database::Sqlite(_) => format!("{:.6}", now()),
        }
    }

    /// The database's time in Unix seconds.
    pub async fn shared_time(&self) -> Result<f64, StoreError> {
        let time = sql(format!("SELECT {}", self.clock_sql())).value(&self.database).await?;
        Ok(time.ok_or(sqlx::Error::RowNotFound)?)
    }

    /// False if there is no room for it. The times are absolute, so that a statement that is held
    /// up on its way does not extend them.
    pub async fn add_request(
        &self,
        request: &NewRequest,
        claim_by: f64,
        deadline: f64,
    ) -> Result<bool, StoreError> {
        let has_room = |whose: &str, share: i64| {
            format!(
                "(SELECT count(*) < {} AND coalesce(sum(bytes), 0) + $8 <= {} FROM master_requests
                  WHERE master = $2 {whose} AND deadline > $6 - {KEPT_SECONDS})",
                MOST_REQUESTS / share,
                MOST_BYTES / share,
            )
        };
        let insert = sql(format!(
            "INSERT INTO master_requests
                 (id, master, kind, user_name, caller_json, state, claim_by, deadline, bytes, body_json, runner)
             SELECT $1, $2, $3, $4, $5, 'waiting', $6, $7, $8, $9, $10 WHERE {} AND {}",
            has_room("", 1),
            has_room("AND user_name = $4", USER_SHARE),
        ));
        let insert = insert.bind(&request.id).bind(&request.master).bind(request.kind);
        let insert = insert.bind(&request.user_name).bind(&request.caller_json);
        let insert = insert.bind(claim_by).bind(deadline).bind(request.body_json.len() as i64);
        let is_added =
            self.hand_over(insert.bind(&request.body_json).bind(&request.runner)).await?;
        if is_added {
            self.prompt(Subject::Requests(&request.master)).await;
        }
        Ok(is_added)
    }

    /// The oldest requests that a gateway of this master, which runs these runners, may still claim.
    pub async fn waiting_requests(
        &self,
        runners: &[String],
        limit: u32,
    ) -> Result<Vec<WaitingRequest>, StoreError> {
        let now = self.clock_sql();
        let select = sql(format!(
            "SELECT id, kind, caller_json, body_json, deadline - {now} AS seconds_left FROM master_requests
             WHERE master = $1 AND state = 'waiting' AND claim_by > {now} AND (runner IS NULL OR runner"
        ));
        let select = select.bind(self.master()).then_in(runners);
        select.then_if(") ORDER BY claim_by LIMIT ?", Some(limit)).all(&self.database).await
    }

    /// True for only one caller. It erases the request's body, which may hold secrets.
    pub async fn claim_request(&self, id: &str) -> Result<bool, StoreError> {
        let update = sql(format!(
            "UPDATE master_requests SET state = 'claimed', caller_json = NULL, body_json = NULL, bytes = 0
             WHERE id = $1 AND state = 'waiting' AND claim_by > {}",
            self.clock_sql()
        ));
        self.hand_over(update.bind(id)).await
    }

    /// True if no gateway has claimed it, so that none ever will.
    pub async fn withdraw_request(&self, id: &str) -> Result<bool, StoreError> {
        let delete = sql("DELETE FROM master_requests WHERE id = $1 AND state = 'waiting'");
        self.hand_over(delete.bind(id)).await
    }

    pub async fn answer_request(&self, id: &str, answer_json: &str) -> Result<(), StoreError> {
        let update =
            sql("UPDATE master_requests SET state = 'answered', body_json = $2, bytes = $3
            WHERE id = $1 AND state = 'claimed'");
        self.hand_over(update.bind(id).bind(answer_json).bind(answer_json.len() as i64)).await?;
        self.prompt(Subject::Answer(id)).await;
        Ok(())
    }

    pub async fn request_state(&self, id: &str) -> Result<RequestState, StoreError> {
        let select =
            sql("SELECT state = 'waiting', CASE WHEN state = 'answered' THEN body_json END
            FROM master_requests WHERE id = $1");
        Ok(match select.bind(id).first::<(bool, Option<String>)>(&self.database).await? {
            None => RequestState::Gone,
            Some((true, _)) => RequestState::Waiting,
            Some((false, None)) => RequestState::Claimed,
            Some((false, Some(answer))) => RequestState::Answered(answer),
        })
    }

    pub async fn remove_request(&self, id: &str) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM master_requests WHERE id = $1").bind(id);
        delete.run(&self.database).await.map(drop)
    }

    /// Removes what gateways that died have left behind.
    pub(super) async fn sweep_requests(&self) -> Result<(), StoreError> {
        let now = self.clock_sql();
        // The second condition is for a database whose clock has been set back.
        let delete = sql(format!(
            "DELETE FROM master_requests WHERE deadline < {now} - {KEPT_SECONDS} OR deadline > {now} + 3600"
        ));
        delete.run(&self.database).await.map(drop)
    }

    /// Runs a statement that passes work from one gateway to another. True if it changed a row.
    pub(super) async fn hand_over(&self, statement: Sql) -> Result<bool, StoreError> {
        #[cfg(test)]
        let fault = self.faults.before_statement().await;
        let is_changed = statement.run(&self.database).await? == 1;
        #[cfg(test)]
        fault.after_statement().await?;
        Ok(is_changed)
    }
}

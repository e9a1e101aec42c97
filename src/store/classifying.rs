//! Fills in what older jobs lack: their source, whether they were dry runs, and what their states did.

use super::sql::sql;
use super::{JobRow, Store, StoreError};
use crate::model::{Outcome, Source, StateCounts};

impl Store {
    /// The newest jobs that are older than the column `source`, and have not been looked at.
    pub async fn unclassified_jobs(&self, limit: u32) -> Result<Vec<JobRow>, StoreError> {
        let select = sql("SELECT * FROM jobs WHERE NOT classified ORDER BY jid DESC LIMIT $1");
        select.bind(limit).all(&self.database).await
    }

    /// The minions whose return has no counts of states.
    pub async fn uncounted_returns(&self, jid: &str) -> Result<Vec<String>, StoreError> {
        let select = sql("SELECT minion FROM results
            WHERE jid = $1 AND outcome IN ('succeeded', 'failed') AND states_total IS NULL ORDER BY minion");
        select.bind(jid).column(&self.database).await
    }

    /// Stores what an old return turns out to hold.
    pub async fn classify_result(
        &self,
        jid: &str,
        minion: &str,
        outcome: Outcome,
        states: Option<StateCounts>,
    ) -> Result<(), StoreError> {
        let count = |of: fn(StateCounts) -> u32| states.map(|counts| i64::from(of(counts)));
        let update = sql("UPDATE results SET outcome = $3, states_total = $4, states_failed = $5,
            states_changed = $6, states_would_change = $7 WHERE jid = $1 AND minion = $2 AND states_total IS NULL");
        let update = update.bind(jid).bind(minion).bind(outcome);
        let update = update.bind(count(|it| it.total)).bind(count(|it| it.failed));
        let update = update.bind(count(|it| it.changed)).bind(count(|it| it.would_change));
        update.run(&self.database).await.map(drop)
    }

    /// Marks the jobs as looked at. Each has its source, if that is news, and whether it is a dry
    /// run. A run with a failed state becomes `failed`, whatever its retcode said.
    pub async fn classify_jobs(
        &self,
        jobs: &[(&str, Option<Source>, bool)],
    ) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        for (jid, source, dry_run) in jobs.iter().copied() {
            let update = sql("UPDATE jobs SET classified = TRUE, dry_run = $2,
                source = CASE WHEN source = 'other' THEN $3 ELSE source END, scheduled = scheduled OR $4,
                may_have_changed = EXISTS (SELECT 1 FROM results WHERE jid = $1 AND states_changed > 0)
                WHERE jid = $1");
            let update = update.bind(jid).bind(dry_run).bind(source.unwrap_or_default());
            update.bind(source == Some(Source::Schedule)).run(&mut transaction).await?;
            let correct = sql("UPDATE results SET outcome = 'failed'
                WHERE jid = $1 AND outcome = 'succeeded' AND states_failed > 0");
            correct.bind(jid).run(&mut transaction).await?;
        }
        transaction.commit().await
    }
}

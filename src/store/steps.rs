//! The steps of orchestrations, and which runner started which job.

use super::sql::{Param, sql};
use super::{JobRow, Store, StoreError, now};
use crate::model::{LinkEvidence, ParentLink, StepState};

/// Rows in one statement.
const SAVE_CHUNK: usize = 200;
/// About what a row and its index take. A step is saved twice.
const STEP_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct StepRow {
    /// Its key, which sorts by the time at which it began.
    pub step: String,
    pub id: String,
    pub sls: Option<String>,
    pub function: String,
    pub state: StepState,
    pub changed: bool,
    pub run_number: Option<i64>,
    pub total: Option<i64>,
    pub guessed: bool,
    pub started_at: Option<f64>,
    pub ended_at: Option<f64>,
}

impl StepRow {
    fn values(&self, jid: &str) -> Vec<Param> {
        vec![
            jid.into(),
            (&self.step).into(),
            (&self.id).into(),
            (&self.sls).into(),
            (&self.function).into(),
            self.state.into(),
            self.changed.into(),
            self.run_number.into(),
            self.total.into(),
            self.guessed.into(),
            self.started_at.into(),
            self.ended_at.into(),
        ]
    }
}

impl Store {
    /// Adds the steps, whose keys must differ, or ends them. False if the history lacks the job.
    pub async fn save_steps(&self, jid: &str, steps: &[StepRow]) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        // This locks the job's row, so a deletion of its data comes wholly before or after.
        let lock = sql("UPDATE jobs SET bytes = bytes + $2 WHERE jid = $1 RETURNING data_deleted");
        let lock = lock.bind(jid).bind((steps.len() * STEP_BYTES / 2) as i64);
        match lock.value::<bool>(&mut transaction).await? {
            Some(false) => {}
            data_deleted => return Ok(data_deleted.is_some()),
        }
        for chunk in steps.chunks(SAVE_CHUNK) {
            sql("INSERT INTO job_steps (jid, step, id, sls, function, state, changed, run_number, total,
                guessed, started_at, ended_at) VALUES")
                .then_rows(chunk.iter().map(|step| step.values(jid)))
                .then(
                    " ON CONFLICT (jid, step) DO UPDATE SET state = excluded.state, changed = excluded.changed,
                        run_number = excluded.run_number, ended_at = excluded.ended_at
                    WHERE job_steps.ended_at IS NULL",
                )
                .run(&mut transaction)
                .await?;
        }
        transaction.commit().await.map(|()| true)
    }

    /// In the order in which they began.
    pub async fn steps(&self, jid: &str) -> Result<Vec<StepRow>, StoreError> {
        let select = sql("SELECT * FROM job_steps WHERE jid = $1 ORDER BY step");
        select.bind(jid).all(&self.database).await
    }

    /// Takes the parent from the jobs that were only guessed to be its children.
    pub async fn unlink_guesses(&self, parent: &str) -> Result<(), StoreError> {
        let guessed = sql("SELECT * FROM jobs WHERE parent = $1 AND parent_guessed").bind(parent);
        for row in guessed.all::<JobRow>(&self.database).await? {
            let update =
                sql("UPDATE jobs SET parent = NULL, parent_step = NULL, parent_guessed = FALSE,
                source = $2 WHERE jid = $1 AND parent_guessed");
            let source = row.spec().map(|spec| spec.source()).unwrap_or_default();
            update.bind(&row.jid).bind(source).run(&self.database).await?;
        }
        Ok(())
    }

    /// Ties a job to its parent, unless stronger evidence has. Gives the job if this changed it,
    /// which of several gateways only one sees.
    pub async fn link_job(
        &self,
        jid: &str,
        link: &ParentLink,
    ) -> Result<Option<JobRow>, StoreError> {
        let condition = match link.evidence {
            LinkEvidence::Note { .. } => "NOT parent_noted",
            // An orchestration's result also names the jobs of those nested in it, which began later.
            LinkEvidence::Result => {
                "NOT parent_noted AND source IN ('cli', 'other', 'orchestration')
                AND (parent IS NULL OR parent_guessed OR parent < $2)"
            }
            LinkEvidence::Guess => "parent IS NULL AND source IN ('cli', 'other')",
        };
        let owner = link.owner();
        let eauth = owner.map(|owner| owner.identity.eauth.as_str());
        let name = owner.map(|owner| owner.identity.name.as_str());
        let api_key = owner.and_then(|owner| owner.api_key.as_deref());
        let mut transaction = self.database.begin().await?;
        let update = sql(format!(
            "UPDATE jobs SET parent = $2, parent_step = $3, parent_guessed = $4, parent_noted = $5, source = $6,
                 owner_eauth = coalesce(owner_eauth, $7), owner_name = coalesce(owner_name, $8),
                 user_name = coalesce(owner_name, $8, user_name),
                 owner_api_key = CASE WHEN owner_name IS NULL THEN $9 ELSE owner_api_key END
             WHERE jid = $1 AND jid > $2 AND {condition} RETURNING *"
        ));
        let update = update.bind(jid).bind(link.parent.as_str()).bind(&link.step);
        let update = update.bind(link.evidence == LinkEvidence::Guess);
        let update = update.bind(matches!(link.evidence, LinkEvidence::Note { .. }));
        let update = update.bind(link.source()).bind(eauth).bind(name).bind(api_key);
        let linked: Option<JobRow> = update.first(&mut transaction).await?;
        if linked.is_some() && owner.is_some() {
            let claim =
                sql("INSERT INTO job_owners (jid, eauth, name, api_key, created_at, master)
                VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING");
            let claim = claim.bind(jid).bind(eauth).bind(name).bind(api_key).bind(now());
            claim.bind(self.master()).run(&mut transaction).await?;
        }
        transaction.commit().await.map(|()| linked)
    }
}

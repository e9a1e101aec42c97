//! Gives the jobs of an older store their source, and reads their outcomes from their states.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::jobs::{JobError, Jobs};
use crate::json;
use crate::model::{Jid, JobKind, JobSpec, KEYWORD_MARK, Outcome, Source};
use crate::salt::returns;
use crate::store::{JobRow, StoreError};

/// Jobs in one transaction.
const JOBS_AT_ONCE: u32 = 100;
/// The history is cut to its limits between turns.
const LONGEST_TURN: Duration = Duration::from_secs(60);
const RETURNS_AT_ONCE: usize = 16;

impl Jobs {
    /// Looks for a while at the jobs that are older than the column `source`, and counts them.
    /// Call it after the returns are compressed, which counts the states of the large ones.
    pub async fn classify_old_jobs(self: &Arc<Self>) -> Result<usize, JobError> {
        let began = Instant::now();
        let mut classified = 0;
        loop {
            let rows = self.store.unclassified_jobs(JOBS_AT_ONCE).await?;
            if rows.is_empty() || began.elapsed() > LONGEST_TURN {
                return Ok(classified);
            }
            let mut found = Vec::new();
            for row in &rows {
                let (source, dry_run) = match self.classify(row).await {
                    // A damaged job must not keep every older one from its turn.
                    Err(error @ (StoreError::Call(_) | StoreError::Return(_))) => {
                        tracing::warn!(jid = row.jid, %error, "an old job cannot be read");
                        (None, false)
                    }
                    other => other?,
                };
                found.push((row.jid.as_str(), source, dry_run));
            }
            self.store.classify_jobs(&found).await?;
            classified += rows.len();
        }
    }

    /// The job's source where its user does not tell, and whether it is a dry run.
    async fn classify(&self, row: &JobRow) -> Result<(Option<Source>, bool), StoreError> {
        let spec = row.spec()?;
        let Some(jid) = Jid::parse(&row.jid) else { return Ok((None, false)) };
        if spec.runs_states() {
            self.classify_returns(&jid, |returned| Some(returned)).await?;
        } else if spec.is_orchestration() && row.done {
            self.classify_returns(&jid, returns::orchestration_run).await?;
            self.link_by_stored_result(&jid).await?;
        }
        if row.source != Source::Other || spec.kind != JobKind::Minion || !spec.user.is_empty() {
            return Ok((None, spec.is_dry_run()));
        }
        // Version 0.1.0 stored a scheduled job and one of `salt-call` alike.
        let reading = self.master.files(move |files| files.job_cache()?.load(jid.as_str()));
        if let Ok(Some(load)) = reading.await.flatten() {
            let whole = JobSpec::minion_job(&load);
            return Ok((Some(whole.source()), whole.is_dry_run()));
        }
        // `salt-call` reports only words, and a schedule its keywords as a plain map.
        let last = spec.call.arguments.as_array().and_then(|list| list.last());
        let keywords = last.and_then(Value::as_object).filter(|it| !it.contains_key(KEYWORD_MARK));
        Ok(match keywords.filter(|_| spec.call.target.is_string()) {
            Some(keywords) => {
                let has_test = spec.runs_states() && keywords.get("test") == Some(&true.into());
                (Some(Source::Schedule), has_test || spec.is_dry_run())
            }
            None => (None, spec.is_dry_run()),
        })
    }

    /// Counts the states of small returns, and finds the failures that passed for a success.
    async fn classify_returns(
        &self,
        jid: &Jid,
        run_in: fn(&Value) -> Option<&Value>,
    ) -> Result<(), StoreError> {
        let jid = jid.as_str();
        for minions in self.store.uncounted_returns(jid).await?.chunks(RETURNS_AT_ONCE) {
            let minions: Vec<_> = minions.iter().map(String::as_str).collect();
            for row in self.store.results(jid, &minions, usize::MAX >> 1).await? {
                let value = row.return_json.and_then(|text| json::parse(&text).ok());
                let has_failed = value.as_ref().and_then(run_in).is_some_and(|run| {
                    returns::is_state_error(run) || returns::has_failed_state(run)
                });
                let outcome = if has_failed { Outcome::Failed } else { row.outcome };
                if outcome != row.outcome || row.states.is_some() {
                    self.store.classify_result(jid, &row.minion, outcome, row.states).await?;
                }
            }
        }
        Ok(())
    }
}

//! Reads the steps, and the jobs that they name, from what an orchestration returned.

use serde_json::Value;

use crate::background::boxed;
use crate::jobs::Jobs;
use crate::model::{Jid, LinkEvidence, ParentLink, STATE_KEY_SEPARATOR, StepState};
use crate::salt::returns::orchestration_run;
use crate::store::{StepRow, StoreError};
use crate::{json, large, python};

/// A longer comment is cut, to this many characters. The orchestration's return has all of it.
const LONGEST_COMMENT: usize = 4096;

pub(super) struct ReturnedStep {
    pub row: StepRow,
    pub comment: Option<String>,
    /// The job that it started, and those of an orchestration nested in it.
    pub jids: Vec<Jid>,
}

fn states_of(returned: &Value) -> impl Iterator<Item = (&String, &Value)> {
    orchestration_run(returned).and_then(Value::as_object).into_iter().flatten()
}

fn add_jids(state: &Value, jids: &mut Vec<Jid>) {
    jids.extend(state["__jid__"].as_str().and_then(Jid::parse));
    // `salt.runner` keeps its runner's return there. Minions' returns, which name no job, are in `ret`.
    let nested = &state["changes"]["return"];
    if state["name"].as_str().is_some_and(crate::model::is_orchestration) {
        states_of(nested).for_each(|(_, state)| add_jids(state, jids));
    }
}

/// In the order in which they ran. Empty if its states did not render.
pub(super) fn returned_steps(returned: &Value) -> Vec<ReturnedStep> {
    let read = |(key, state): (&String, &Value)| {
        let (module, rest) = key.split_once(STATE_KEY_SEPARATOR)?;
        let (id, _) = rest.split_once(STATE_KEY_SEPARATOR)?;
        let (_, function) = rest.rsplit_once(STATE_KEY_SEPARATOR)?;
        let result = StepState::of_result(state.get("result")?);
        let row = StepRow {
            step: String::new(),
            id: id.into(),
            sls: state["__sls__"].as_str().map(String::from),
            function: format!("{module}.{function}"),
            state: result,
            changed: python::truthy(&state["changes"]) && result != StepState::WouldChange,
            run_number: state["__run_num__"].as_i64(),
            total: None,
            guessed: false,
            started_at: None,
            ended_at: None,
        };
        let comment = Some(&state["comment"]).filter(|comment| !comment.is_null());
        let comment = comment.map(|it| python::text(it).chars().take(LONGEST_COMMENT).collect());
        let mut jids = Vec::new();
        add_jids(state, &mut jids);
        Some(ReturnedStep { row, comment, jids })
    };
    let mut steps: Vec<_> = states_of(returned).filter_map(read).collect();
    steps.sort_by_key(|step| step.row.run_number);
    steps
}

pub(super) fn stored_steps(return_json: &str) -> Vec<ReturnedStep> {
    large::work_on(return_json.len(), || {
        returned_steps(&json::parse(return_json).unwrap_or_default())
    })
}

impl Jobs {
    /// Ties the jobs that an orchestration's result names to it.
    pub(in crate::jobs) async fn link_by_result(
        &self,
        jid: &Jid,
        returned: Value,
    ) -> Result<(), StoreError> {
        let steps = returned_steps(&returned);
        drop(returned);
        self.link_named(jid, steps).await
    }

    /// [`Self::link_by_result`] with the result in the history, if that has it.
    pub(in crate::jobs) async fn link_by_stored_result(&self, jid: &Jid) -> Result<(), StoreError> {
        boxed(async move {
            let Some(master) = self.store.outcomes(jid.as_str()).await?.pop() else {
                return Ok(());
            };
            let steps = match self.store.result(jid.as_str(), &master.minion).await {
                Ok(row) => row.and_then(|row| row.return_json).as_deref().map(stored_steps),
                // The stored return is unreadable, so a retry would fail too.
                Err(StoreError::Return(_)) => None,
                Err(error) => return Err(error),
            };
            self.link_named(jid, steps.unwrap_or_default()).await
        })
        .await
    }

    async fn link_named(&self, jid: &Jid, steps: Vec<ReturnedStep>) -> Result<(), StoreError> {
        if steps.is_empty() {
            return Ok(());
        }
        let link = ParentLink { parent: jid.clone(), step: None, evidence: LinkEvidence::Result };
        for child in steps.into_iter().flat_map(|step| step.jids) {
            if let Some(job) = self.live(child.as_str()) {
                let _ = tokio::time::timeout(super::NOTES_WAIT, job.saved()).await;
            }
            self.link(&child, &link).await?;
        }
        self.store.unlink_guesses(jid.as_str()).await
    }
}

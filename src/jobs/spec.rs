//! A job's spec in the forms that the store and the policy take.

use serde_json::json;

use crate::model::{Jid, JobKind, JobSpec};
use crate::policy::JobCall;
use crate::store::JobRow;

impl JobSpec {
    pub fn to_row(&self, jid: &Jid) -> JobRow {
        JobRow {
            jid: jid.to_string(),
            kind: self.kind,
            function: self.function_name(),
            call_json: self.call.to_json(),
            user_name: self.user.clone(),
            owner_eauth: None,
            owner_name: None,
            owner_api_key: None,
            done: false,
            confirmed: true,
            data_deleted: false,
            has_parts: false,
            scheduled: self.schedule().is_some(),
            source: self.source(),
            rollout: None,
            is_check: false,
            parent: None,
            parent_step: None,
            parent_guessed: false,
            master: None,
            dry_run: self.is_dry_run(),
            warnings_json: "[]".into(),
        }
    }

    /// The call, for deciding who may see the job on these minions.
    pub fn job_call(&self, minions: Vec<String>) -> Option<JobCall> {
        match self.kind {
            JobKind::Minion => JobCall::minions(&self.call.function, &self.call.arguments, minions),
            _ => JobCall::function(
                &json!({"fun": self.call.function, "fun_args": self.call.arguments}),
            ),
        }
    }
}

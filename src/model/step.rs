//! The steps of an orchestration, and what ties a job to the runner that started it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

use super::{Family, FunctionCall, Jid, Owner, Source};
use crate::python;

/// The parameter of `state.orchestrate` that names the tag of its steps' events.
pub(crate) const ORCHESTRATION_JID: &str = "orchestration_jid";
/// How many parameters come before it.
const ORCHESTRATION_JID_POSITION: usize = 7;

/// Whether this runner runs the states of an orchestration.
pub(crate) fn is_orchestration(runner: &str) -> bool {
    takes_orchestration_jid(runner)
        || matches!(runner, "state.orchestrate_single" | "state.orchestrate_high")
}

/// Whether this runner is `state.orchestrate`, under any of its names.
pub(crate) fn takes_orchestration_jid(runner: &str) -> bool {
    matches!(runner, "state.orchestrate" | "state.orch" | "state.sls")
}

impl FunctionCall {
    /// The call as `salt-run` would make it: an orchestration fires its steps under this jid, unless
    /// its caller has chosen another.
    pub fn with_orchestration_jid(&self, jid: &Jid) -> Self {
        let mut call = self.clone();
        if call.family == Family::Runner
            && takes_orchestration_jid(&call.function)
            && call.arguments.positional.len() <= ORCHESTRATION_JID_POSITION
        {
            let given = call.arguments.keywords.entry(ORCHESTRATION_JID).or_insert(Value::Null);
            if given.is_null() {
                *given = jid.as_str().into();
            }
        }
        call
    }
}

/// What became of a step. `would_change` is the result of a dry run. `unknown` means that the step
/// began and nothing shows how it ended, as when its orchestration was killed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum StepState {
    Running,
    Succeeded,
    Failed,
    WouldChange,
    Unknown,
}

impl StepState {
    /// From a state's `result`.
    pub fn of_result(result: &Value) -> Self {
        match result {
            Value::Null => Self::WouldChange,
            result if python::truthy(result) => Self::Succeeded,
            _ => Self::Failed,
        }
    }
}

/// Links a job to the runner that started it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ParentLink {
    pub parent: Jid,
    /// The key of the step that started it.
    pub step: Option<String>,
    pub evidence: LinkEvidence,
}

/// From the weakest to the strongest. Only a note can give a job an owner.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LinkEvidence {
    /// The job came just after a step announced the same call.
    Guess,
    /// The orchestration's result names the job.
    Result,
    /// The worker that ran the parent noted the job before it started it.
    Note {
        source: Source,
        /// Who started the outermost runner.
        caller: Option<Owner>,
        /// Whether the job belongs to `caller`.
        is_owned: bool,
    },
}

impl ParentLink {
    pub fn source(&self) -> Source {
        match self.evidence {
            LinkEvidence::Note { source, .. } => source,
            LinkEvidence::Guess | LinkEvidence::Result => Source::Orchestration,
        }
    }

    pub fn owner(&self) -> Option<&Owner> {
        match &self.evidence {
            LinkEvidence::Note { caller, is_owned: true, .. } => caller.as_ref(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_orchestration_without_a_jid_is_given_one() {
        let jid = Jid::generate();
        for (function, given, expected) in [
            ("state.orch", json!({}), json!({"orchestration_jid": jid.as_str()})),
            ("state.orch", json!({"orchestration_jid": "1"}), json!({"orchestration_jid": "1"})),
            ("state.orchestrate_high", json!({}), json!({})),
        ] {
            let given = given.as_object().unwrap().clone();
            let call = FunctionCall::new(Family::Runner, function, given);
            assert_eq!(json!(call.with_orchestration_jid(&jid).arguments.keywords), expected);
        }
    }
}

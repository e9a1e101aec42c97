//! What became of a job on one minion.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// What became of a job on one minion. Under `unresponsive` and `offline` the job may still run,
/// and a late return replaces any outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    /// Nothing is known yet.
    Pending,
    /// A probe found the job's process.
    Running,
    Succeeded,
    Failed,
    /// The minion answers, but has neither the job nor its return.
    Lost,
    /// It answers no probe, but may be connected. The job may still run.
    Unresponsive,
    /// It answers no probe and is not connected, or has no key. The job may still run.
    Offline,
    /// The master expected it, but it does not match the target.
    NotTargeted,
}

impl Outcome {
    /// As the store and the API spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Unresponsive => "unresponsive",
            Self::Offline => "offline",
            Self::NotTargeted => "not_targeted",
        }
    }

    pub fn named(name: &str) -> Self {
        serde_json::from_value(name.into()).unwrap_or(Self::Pending)
    }

    /// A failure, or a silence where an answer was due.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Lost | Self::Unresponsive | Self::Offline)
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct MinionResult {
    pub outcome: Outcome,
    /// The evidence, in plain words, for any outcome without a return.
    pub reason: Option<String>,
    /// The return as Salt has it: `return`, `retcode`, and whatever else its event or file holds.
    pub answer: Option<Arc<Value>>,
    /// The job's process, if a probe has seen one.
    pub pid: Option<u64>,
    /// Whether this is a listed name that has no accepted key.
    pub keyless: bool,
}

impl MinionResult {
    pub(super) fn silent(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome, reason: Some(reason.into()), answer: None, pid: None, keyless: false }
    }

    pub(super) fn pending() -> Self {
        Self::silent(Outcome::Pending, "Nothing has come from the minion yet.")
    }

    pub(super) fn keyless() -> Self {
        let reason = "The master has no accepted key of this name.";
        Self { keyless: true, ..Self::silent(Outcome::Offline, reason) }
    }

    pub(super) fn returned(answer: Value) -> Self {
        let mut result = Self {
            outcome: Outcome::Succeeded,
            reason: None,
            answer: Some(answer.into()),
            pid: None,
            keyless: false,
        };
        if result.retcode().is_some_and(|code| code != 0)
            || result.answer.as_ref().is_some_and(|answer| answer["success"] == false)
        {
            result.outcome = Outcome::Failed;
        }
        result
    }

    pub fn value(&self) -> Option<&Value> {
        self.answer.as_ref()?.get("return")
    }

    /// For a list of functions, the first that is not zero.
    pub fn retcode(&self) -> Option<i64> {
        let worst = |codes: Vec<&Value>| {
            codes.into_iter().filter_map(Value::as_i64).find(|code| *code != 0).unwrap_or(0)
        };
        match &self.answer.as_ref()?["retcode"] {
            Value::Object(by_function) => Some(worst(by_function.values().collect())),
            Value::Array(in_order) => Some(worst(in_order.iter().collect())),
            single => single.as_i64(),
        }
    }
}

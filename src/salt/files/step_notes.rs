//! The lines of a call's lock file that tell of its steps, and of what each has started.
//!
//! `saltgate_steps.py` writes them, as a word and a JSON object. Those of nested calls are in the
//! file of the outermost one.

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(crate) enum StepNote {
    /// `step`: written when a state begins, and again when it has ended.
    Step(NotedStep),
    /// `child`: written before a job or a call starts.
    Child(NotedChild),
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct NotedStep {
    /// The jid of the call whose step it is.
    pub call: String,
    pub step: String,
    pub id: String,
    pub sls: Option<String>,
    pub function: String,
    pub total: u32,
    pub started_at: f64,
    /// The fields below are set once this is.
    pub ended_at: Option<f64>,
    #[serde(default)]
    pub result: Value,
    #[serde(default)]
    pub has_changes: bool,
    pub run_number: Option<u32>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct NotedChild {
    pub jid: String,
    pub parent: String,
    pub step: Option<String>,
    /// Set for a runner.
    pub runner: Option<String>,
}

impl StepNote {
    /// `None` for a line of another kind, or a torn one.
    pub(super) fn parse(line: &str) -> Option<Self> {
        match line.split_once(' ')? {
            ("step", fields) => serde_json::from_str(fields).ok().map(Self::Step),
            ("child", fields) => serde_json::from_str(fields).ok().map(Self::Child),
            _ => None,
        }
    }
}

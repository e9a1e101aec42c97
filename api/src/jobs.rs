//! Starting, reading and listing jobs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

use crate::Map;
use crate::masters::MasterChoice;
use crate::results::{Counts, MinionResult};
use crate::targets::{Target, TargetType};

/// Where a job runs: on minions, or on the master as a runner or a wheel function.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobKind {
    #[default]
    Minion,
    Runner,
    Wheel,
}

/// What started a job.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Source {
    /// A request to a gateway, a rollout, or a runner that a gateway runs.
    Api,
    /// `salt`, `salt-run` or another program on the master, as `root`, `salt` or under `sudo`.
    Cli,
    /// A minion's schedule.
    Schedule,
    /// `salt-call` on a minion.
    SaltCall,
    /// A step of an orchestration.
    Orchestration,
    /// Anything else, such as a user of another API, or a job of which too little is known.
    #[default]
    Other,
}

impl Source {
    /// As the store and the API spell it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"target": "web*", "function": "test.echo", "args": ["hello"], "wait_seconds": 30}))]
pub struct JobRequest {
    /// `minion` unless given.
    #[serde(default)]
    pub kind: JobKind,
    /// Required for a minion job, and refused for the others.
    pub target: Option<Target>,
    /// Unless given, `glob` for text and `list` for a list.
    pub target_type: Option<TargetType>,
    #[schema(min_length = 1)]
    pub function: String,
    /// Passed as they are. Text of the form `name=value` is refused for a minion job, since the
    /// minion would read it as a keyword: pass it in `kwargs`.
    #[serde(default)]
    pub args: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub kwargs: Map,
    /// Has each result show its `progress`, by adding `state_events: true` to `kwargs`. Only for
    /// `state.apply`, `state.highstate`, `state.sls` and `state.test` on minions.
    #[serde(default)]
    pub progress: bool,
    /// The masters to run it on; this gateway's own unless given. A runner or wheel call takes one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masters: Option<MasterChoice>,
    /// How long to wait for the job to be done before answering. It goes on either way.
    #[schema(minimum = 0, maximum = 300)]
    pub wait_seconds: Option<f64>,
}

/// What a job or a rollout runs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Call {
    /// The functions of a list are joined by commas.
    #[schema(example = "test.ping")]
    pub function: String,
    /// For a list of functions, one list for each.
    pub args: Vec<Value>,
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub kwargs: Map,
    /// Whether `<redacted>` stands in `args` or `kwargs` for what is no longer stored: a secret that
    /// has left Salt's job cache, or data that was deleted. To run it again, give those values anew.
    pub arguments_gone: bool,
    /// Null for a runner or wheel call, and for a job that a minion started itself.
    #[schema(required)]
    pub target: Option<Target>,
    #[schema(required, example = "glob")]
    pub target_type: Option<String>,
    /// The task that made the call. Null also for someone else's job that is shown in outline.
    #[schema(required, example = "deploy")]
    pub task: Option<String>,
    /// Its inputs, with `<redacted>` for each secret. Null also once the job's data is deleted.
    #[schema(required, value_type = Option<std::collections::BTreeMap<String, Value>>)]
    pub task_inputs: Option<Map>,
}

/// `done` means that every minion has an outcome. A late return can still replace one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Done,
}

/// What became of one master's part of a job. The last three make the job's `ok` false.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobMasterState {
    /// It is about to be published. Within half a minute it has one of the other states.
    Pending,
    /// The master published it, or has no minion to send it to.
    Sent,
    Refused,
    /// It was not published, and will not be.
    NotReached,
    /// It may have been published, and is not sent again.
    Unknown,
}

/// One master's part of a job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobMaster {
    #[schema(example = "salt")]
    pub master: String,
    pub state: JobMasterState,
    /// Why it sent nothing, or why that is unknown.
    #[schema(required)]
    pub reason: Option<String>,
}

/// A job without its results.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = JobSummary)]
pub struct Summary {
    #[schema(example = "20261224210243142170")]
    pub jid: String,
    pub kind: JobKind,
    pub state: JobState,
    /// Null while it runs. True only if a minion succeeded, all others did or were not targeted, and
    /// no master or syndic is missing. Like `counts`, it covers only the minions that you may see.
    #[schema(required)]
    pub ok: Option<bool>,
    pub source: Source,
    /// The jid of the orchestration, or other runner in a Python worker, that started it.
    #[schema(required)]
    pub parent: Option<String>,
    /// Whether `parent` is only a guess: the job came just after a step that announced the same
    /// call. The orchestration's result confirms or corrects it.
    pub parent_guessed: bool,
    /// The rollout of which it is a batch or a check. Null also for someone else's job in outline.
    #[schema(required)]
    pub rollout: Option<String>,
    /// Whether it is one try of a rollout's check.
    pub is_check: bool,
    /// The master whose gateway stored it. Null for a job stored by version 0.1.0.
    #[schema(required, example = "salt")]
    pub master: Option<String>,
    /// Each master that it was meant for, by name. Left out unless the database is PostgreSQL.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masters: Vec<JobMaster>,
    /// Whether its arguments ask a state run or an orchestration to change nothing. False for
    /// someone else's job whose states are hidden.
    pub dry_run: bool,
    #[serde(flatten)]
    pub call: Call,
    /// Whether `args` and `kwargs` lack something, since this is someone else's job. Such a call
    /// must not be sent again as it is shown.
    pub arguments_hidden: bool,
    /// Whether `target` is empty or cut to your minions, for the same reason.
    pub target_hidden: bool,
    /// Whether its arguments and returns have been deleted.
    pub data_deleted: bool,
    /// The name that Salt recorded. Only for a job with an `eauth` does the gateway vouch for it.
    #[schema(example = "ann")]
    pub user: String,
    /// Set if the job was started through the gateway.
    #[schema(required, example = "pam")]
    pub eauth: Option<String>,
    /// The id of the API key that started it, if one did.
    #[schema(required)]
    pub api_key: Option<String>,
    /// The name of the minion's schedule that started it, if one did.
    #[schema(required, example = "nightly")]
    pub schedule: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// What makes the results less than the whole truth, such as a syndic that does not answer.
    pub warnings: Vec<String>,
    /// How many minions have each outcome. An outcome that none has is left out.
    #[schema(value_type = std::collections::BTreeMap<String, u64>, example = json!({"succeeded": 2, "offline": 1}))]
    pub counts: Counts,
}

/// A job with one page of its results.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    #[serde(flatten)]
    pub summary: Summary,
    /// By minion id. A runner or wheel call has one, under the master's id.
    pub results: Vec<MinionResult>,
    #[schema(required)]
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobList {
    pub items: Vec<Summary>,
    /// A page can be short, or empty, and still have a next one.
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// One for each master whose jobs are missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warnings: Option<Vec<String>>,
}

//! The shapes of jobs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::http::{ApiError, AppState};
use crate::jobs::JobSummary;
use crate::model::{self, Counts, JobKind, JobSpec, Map, Outcome, Progress, Source, StateCounts};
use crate::store::ResultRow;

/// An expression, or for the type `list`, also a list of ids.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected text, or a list of texts")]
pub(super) enum Target {
    Expression(String),
    Ids(Vec<String>),
}

/// How `target` is read.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum TargetType {
    #[default]
    Glob,
    List,
    Pcre,
    Grain,
    GrainPcre,
    Pillar,
    PillarPcre,
    PillarExact,
    Ipcidr,
    Nodegroup,
    Compound,
}

/// The API has its own enum because it was released without the model's `range`.
impl From<TargetType> for model::TargetType {
    fn from(kind: TargetType) -> Self {
        match kind {
            TargetType::Glob => Self::Glob,
            TargetType::List => Self::List,
            TargetType::Pcre => Self::Pcre,
            TargetType::Grain => Self::Grain,
            TargetType::GrainPcre => Self::GrainPcre,
            TargetType::Pillar => Self::Pillar,
            TargetType::PillarPcre => Self::PillarPcre,
            TargetType::PillarExact => Self::PillarExact,
            TargetType::Ipcidr => Self::Ipcidr,
            TargetType::Nodegroup => Self::Nodegroup,
            TargetType::Compound => Self::Compound,
        }
    }
}

impl Target {
    /// Without a type, a list is a list and text is a glob.
    pub fn parse(
        &self,
        kind: Option<TargetType>,
        app: &AppState,
    ) -> Result<model::Target, ApiError> {
        let kind = kind.unwrap_or(if let Self::Ids(_) = self {
            TargetType::List
        } else {
            TargetType::Glob
        });
        Ok(model::Target::parse(kind.into(), &json!(self), None, &app.config.master.nodegroups)?)
    }
}

/// What a job or a rollout runs.
#[derive(Serialize, ToSchema)]
pub(super) struct Call {
    /// The functions of a list are joined by commas.
    #[schema(example = "test.ping")]
    function: String,
    /// For a list of functions, one list for each.
    args: Vec<Value>,
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    kwargs: Map,
    /// Whether `<redacted>` stands in `args` or `kwargs` for what is no longer stored: a secret that
    /// has left Salt's job cache, or data that was deleted. To run it again, give those values anew.
    arguments_gone: bool,
    /// Null for a runner or wheel call, and for a job that a minion started itself.
    #[schema(required)]
    target: Option<Target>,
    #[schema(required, example = "glob")]
    target_type: Option<String>,
}

impl From<&JobSpec> for Call {
    fn from(spec: &JobSpec) -> Self {
        let arguments = spec.arguments();
        Self {
            function: spec.function_name(),
            args: arguments.positional,
            kwargs: arguments.keywords,
            arguments_gone: spec.has_masked_arguments(),
            target: Target::deserialize(&spec.call.target).ok(),
            target_type: spec.call.target_type.clone(),
        }
    }
}

/// `done` means that every minion has an outcome. A late return can still replace one.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum JobState {
    Running,
    Done,
}

/// A job without its results.
#[derive(Serialize, ToSchema)]
#[schema(as = JobSummary)]
pub(super) struct Summary {
    #[schema(example = "20261224210243142170")]
    jid: String,
    kind: JobKind,
    state: JobState,
    /// Null while it runs. True only if a minion succeeded, all others did or were not targeted, and
    /// no syndic is missing. Like `counts`, it covers only the minions that you may see.
    #[schema(required)]
    ok: Option<bool>,
    source: Source,
    /// The jid of the orchestration, or other runner in a Python worker, that started it.
    #[schema(required)]
    parent: Option<String>,
    /// Whether `parent` is only a guess: the job came just after a step that announced the same
    /// call. The orchestration's result confirms or corrects it.
    parent_guessed: bool,
    /// The master whose gateway stored it. Null for a job stored by version 0.1.0.
    #[schema(required, example = "salt")]
    master: Option<String>,
    /// Whether its arguments ask a state run or an orchestration to change nothing. False for
    /// someone else's job whose states are hidden.
    dry_run: bool,
    #[serde(flatten)]
    call: Call,
    /// Whether `args` and `kwargs` lack something, since this is someone else's job. Such a call
    /// must not be sent again as it is shown.
    arguments_hidden: bool,
    /// Whether `target` is empty or cut to your minions, for the same reason.
    target_hidden: bool,
    /// Whether its arguments and returns have been deleted.
    data_deleted: bool,
    /// The name that Salt recorded. Only for a job with an `eauth` does the gateway vouch for it.
    #[schema(example = "ann")]
    user: String,
    /// Set if the job was started through the gateway.
    #[schema(required, example = "pam")]
    eauth: Option<String>,
    /// The id of the API key that started it, if one did.
    #[schema(required)]
    api_key: Option<String>,
    /// The name of the minion's schedule that started it, if one did.
    #[schema(required, example = "nightly")]
    schedule: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    started_at: Timestamp,
    /// What makes the results less than the whole truth, such as a syndic that does not answer.
    warnings: Vec<String>,
    /// How many minions have each outcome. An outcome that none has is left out.
    #[schema(value_type = std::collections::BTreeMap<String, u64>, example = json!({"succeeded": 2, "offline": 1}))]
    counts: Counts,
}

impl From<JobSummary> for Summary {
    fn from(job: JobSummary) -> Self {
        let api_key = job.owner.as_ref().and_then(|owner| owner.api_key.clone());
        let (eauth, owner) =
            job.owner.map(|owner| (owner.identity.eauth, owner.identity.name)).unzip();
        Self {
            jid: job.jid.to_string(),
            arguments_hidden: job.arguments_hidden,
            target_hidden: job.target_hidden,
            data_deleted: job.data_deleted,
            kind: job.spec.kind,
            state: if job.done { JobState::Done } else { JobState::Running },
            ok: job.ok,
            source: job.source,
            parent: job.parent,
            parent_guessed: job.parent_guessed,
            master: job.master,
            dry_run: job.dry_run,
            call: (&job.spec).into(),
            schedule: job.spec.schedule().map(String::from),
            user: owner.unwrap_or(job.spec.user),
            eauth,
            api_key,
            started_at: job.jid.time(),
            warnings: job.warnings,
            counts: job.counts,
        }
    }
}

/// A job with one page of its results.
#[derive(Serialize, ToSchema)]
pub(super) struct Job {
    #[serde(flatten)]
    pub summary: Summary,
    /// By minion id. A runner or wheel call has one, under the master's id.
    pub results: Vec<MinionResult>,
    #[schema(required)]
    pub next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct JobList {
    pub items: Vec<Summary>,
    /// A page can be short, or empty, and still have a next one.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// A job on one minion.
#[derive(Serialize, ToSchema)]
pub(super) struct MinionResult {
    #[schema(example = "web1")]
    minion: String,
    outcome: Outcome,
    /// The evidence for any outcome without a return.
    #[schema(required)]
    reason: Option<String>,
    #[schema(required)]
    retcode: Option<i64>,
    /// Whether the return is hidden, since this is someone else's job. `return` is then null, or
    /// for a state run has the states without their names and changes.
    return_hidden: bool,
    /// Whether the minion returned a value that is not stored: the master stores no returns, it was
    /// a secret and has left Salt's job cache, or it was deleted.
    return_gone: bool,
    /// The function's value. Null without a return, and if it is gone.
    #[schema(value_type = Value, example = true)]
    r#return: Option<Returned>,
    /// Whether Salt cut the value down to `max_event_size`, and the job cache has no more of it.
    truncated: bool,
    /// For a state run, how many of its states ended in each way.
    #[schema(required)]
    states: Option<StateCounts>,
    /// How far its state run has come, if the job was started with `progress`. A minion that goes
    /// silent keeps its last. Null also for someone else's job whose states are hidden.
    #[schema(required)]
    progress: Option<Progress>,
    /// Whether `return` lacks the run's unchanged states, which were dropped to keep the history
    /// within `history_megabytes`. `states` still counts them.
    thinned: bool,
    /// The job's process, if a probe has seen one.
    #[schema(required)]
    pid: Option<i64>,
    /// How long ago the job started, while it is `running`.
    #[schema(required)]
    age_seconds: Option<f64>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Returned {
    Verbatim(Box<RawValue>),
    /// serde_json does not pass on text that holds its own reserved key.
    Parsed(Value),
}

impl Returned {
    fn read(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
            .map(Self::Verbatim)
            .or_else(|_| crate::json::parse(json).map(Self::Parsed))
    }
}

impl MinionResult {
    pub fn new(row: ResultRow, progress: Option<Progress>, job: &JobSummary) -> Self {
        let started_at = job.jid.time();
        let outcome = row.outcome;
        Self {
            minion: row.minion,
            outcome,
            reason: row.reason,
            retcode: row.retcode,
            return_hidden: outcome.is_return() && job.hides_returns(),
            return_gone: outcome.is_return() && !job.hides_returns() && row.return_json.is_none(),
            r#return: row
                .return_json
                .and_then(|json| crate::large::work_on(json.len(), || Returned::read(&json).ok())),
            truncated: row.truncated,
            states: row.states,
            progress,
            thinned: row.thinned,
            pid: row.pid,
            age_seconds: (outcome == Outcome::Running)
                .then(|| started_at.duration_until(Timestamp::now()).as_secs_f64().max(0.0)),
        }
    }
}

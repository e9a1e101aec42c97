//! Converts between the API's types for jobs and the gateway's own.

use jiff::Timestamp;
use saltgate_api::jobs::{Call, JobMaster, JobMasterState, JobState, Summary};
use saltgate_api::results::{MinionResult, Returned};
use saltgate_api::targets::{Target, TargetType};
use serde::Deserialize;
use serde_json::json;

use crate::http::{ApiError, AppState};
use crate::jobs::JobSummary;
use crate::model::{self, JobPart, JobSpec, Outcome, PartState, Progress};
use crate::store::ResultRow;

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

pub(super) trait ParseTarget {
    /// Without a type, a list is a list and text is a glob.
    fn parse(&self, kind: Option<TargetType>, app: &AppState) -> Result<model::Target, ApiError>;
}

impl ParseTarget for Target {
    fn parse(&self, kind: Option<TargetType>, app: &AppState) -> Result<model::Target, ApiError> {
        let kind = kind.unwrap_or(if let Self::Ids(_) = self {
            TargetType::List
        } else {
            TargetType::Glob
        });
        Ok(model::Target::parse(kind.into(), &json!(self), None, &app.config.master.nodegroups)?)
    }
}

impl From<&JobSpec> for Call {
    fn from(spec: &JobSpec) -> Self {
        let task = spec.call.task.as_ref();
        // A task's secret inputs are shown to nobody, even while they can be had.
        let arguments = task.map_or_else(|| spec.arguments(), |run| run.masked(spec.arguments()));
        Self {
            function: spec.function_name(),
            args: arguments.positional,
            kwargs: arguments.keywords,
            arguments_gone: spec.has_masked_arguments()
                || task.is_some_and(|run| run.secrets.is_some()),
            target: Target::deserialize(&spec.call.target).ok(),
            target_type: spec.call.target_type.clone(),
            task: task.map(|run| run.name.clone()),
            task_inputs: task.and_then(|run| run.inputs.clone()),
        }
    }
}

impl From<JobPart> for JobMaster {
    fn from(JobPart { master, state, reason, .. }: JobPart) -> Self {
        let state = match state {
            PartState::Waiting | PartState::Sending => JobMasterState::Pending,
            PartState::Sent => JobMasterState::Sent,
            PartState::Refused => JobMasterState::Refused,
            PartState::NotReached => JobMasterState::NotReached,
            PartState::Unknown => JobMasterState::Unknown,
        };
        Self { master, state, reason }
    }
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
            rollout: job.rollout,
            is_check: job.is_check,
            master: job.master,
            masters: job.masters.into_iter().map(Into::into).collect(),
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

fn read_return(json: &str) -> serde_json::Result<Returned> {
    serde_json::from_str(json).or_else(|_| crate::json::parse(json).map(Returned::Parsed))
}

pub(super) fn minion_result(
    row: ResultRow,
    progress: Option<Progress>,
    job: &JobSummary,
) -> MinionResult {
    let started_at = job.jid.time();
    let outcome = row.outcome;
    let is_hidden = job.outline_of(row.master.as_deref()).is_some();
    MinionResult {
        minion: row.minion_id().into(),
        master: row.master.filter(|_| !job.masters.is_empty()),
        outcome,
        reason: row.reason,
        retcode: row.retcode,
        return_hidden: outcome.is_return() && is_hidden,
        return_gone: outcome.is_return() && !is_hidden && row.return_json.is_none(),
        r#return: row
            .return_json
            .and_then(|json| crate::large::work_on(json.len(), || read_return(&json).ok())),
        truncated: row.truncated,
        states: row.states,
        progress,
        thinned: row.thinned,
        pid: row.pid,
        age_seconds: (outcome == Outcome::Running)
            .then(|| started_at.duration_until(Timestamp::now()).as_secs_f64().max(0.0)),
    }
}

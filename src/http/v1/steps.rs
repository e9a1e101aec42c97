//! The steps of an orchestration.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use saltgate_api::jobs::Summary;
use serde::Serialize;
use utoipa::ToSchema;

use super::extract::{Caller, Id};
use super::jobs::{parse_jid, summary_as_stored};
use crate::http::place::RequestPermit;
use crate::http::{ApiError, AppState};
use crate::jobs::{JobSummary, SeenStep};
use crate::model::StepState;
use crate::store;

#[derive(Serialize, ToSchema)]
pub(super) struct StepList {
    /// In the order in which they began. A step that has not begun is not known yet.
    items: Vec<Step>,
    /// How many steps the orchestration has, where that is known.
    #[schema(required)]
    total: Option<u32>,
    /// Whether `items` is empty because this is someone else's job.
    steps_hidden: bool,
    /// The jobs that it started and that are in none of `items`, oldest first.
    other_jobs: Vec<Summary>,
    /// Whether it started over 1,000 jobs. Only the newest are here; `GET /jobs?parent=` has all.
    jobs_truncated: bool,
    /// One for each master whose jobs may be missing.
    warnings: Vec<String>,
}

/// One state of an orchestration.
#[derive(Serialize, ToSchema)]
struct Step {
    /// The state's id. For a step that is `guessed`, its name.
    #[schema(example = "deploy-web")]
    id: String,
    #[schema(required, example = "orch.deploy")]
    sls: Option<String>,
    #[schema(example = "salt.state")]
    function: String,
    state: StepState,
    /// Whether it reported changes.
    changed: bool,
    /// Salt's comment, once the whole orchestration has returned.
    #[schema(required)]
    comment: Option<String>,
    /// Whether only an event on the bus tells of it, as in an orchestration that `salt-run` or the
    /// master is still running. Its end is then not known, and its jobs are matched by their calls.
    guessed: bool,
    /// Null for a step that is known only from the orchestration's result.
    #[schema(required, value_type = Option<String>, format = DateTime)]
    started_at: Option<Timestamp>,
    #[schema(required, value_type = Option<String>, format = DateTime)]
    ended_at: Option<Timestamp>,
    /// The jobs that it started, oldest first. A runner among them may have steps of its own.
    jobs: Vec<Summary>,
}

fn summaries(jobs: Vec<JobSummary>) -> Vec<Summary> {
    jobs.into_iter().map(Into::into).collect()
}

impl From<SeenStep> for Step {
    fn from(SeenStep { row, comment, jobs }: SeenStep) -> Self {
        Self {
            id: row.id,
            sls: row.sls,
            function: row.function,
            state: row.state,
            changed: row.changed,
            comment,
            guessed: row.guessed,
            started_at: row.started_at.map(store::timestamp),
            ended_at: row.ended_at.map(store::timestamp),
            jobs: summaries(jobs),
        }
    }
}

/// List an orchestration's steps
///
/// Each step so far, with the jobs that it started. Ask again after the event
/// `saltgate/job/<jid>/steps`. Any other job has no steps, but a runner may have `other_jobs`.
#[utoipa::path(get, path = "/jobs/{jid}/steps", tag = "jobs", params(("jid" = String, Path, description = "The job's id")),
    responses((status = OK, body = StepList, description = "The steps")))]
pub(super) async fn list_steps(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(jid): Id,
) -> Result<Json<StepList>, ApiError> {
    let who = &session.principal;
    let mut job = summary_as_stored(&app, who, &parse_jid(&jid)?).await?;
    let place = RequestPermit::required()?;
    let _turn = place.turn_to_read_page().await?;
    let steps = app.masters.steps(who, &mut job).await?;
    Ok(Json(StepList {
        items: steps.items.into_iter().map(Into::into).collect(),
        total: steps.total,
        steps_hidden: job.hides_returns(),
        other_jobs: summaries(steps.other_jobs),
        jobs_truncated: steps.has_more_jobs,
        warnings: steps.warnings,
    }))
}

//! Starting, reading, listing and cancelling jobs.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use saltgate_api::jobs::{Job, JobList, JobRequest};
use saltgate_api::masters::MasterChoice;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Caller, Id, Nothing, Params};
use super::idempotency::{IdempotencyKey, call_has_secret, replay_header};
use super::job_schemas::{ParseTarget, minion_result};
use super::paging;
use crate::auth::Principal;
use crate::background::boxed;
use crate::dispatch::{Submission, Submitted, ask_for_progress, exact_work};
use crate::http::place::RequestPermit;
use crate::http::{ApiError, AppState};
use crate::jobs::{self, JobSummary, ResultFilter};
use crate::large;
use crate::model::{Arguments, Family, FunctionCall, Jid, MinionCall, Outcome, Source};
use crate::store::{JobFilter, ResultRow};

const RESULTS_PER_PAGE: u32 = 1000;
/// About the JSON of a job without its results, and of a result without its return.
const JOB_BYTES: usize = 1024;
const RESULT_BYTES: usize = 256;
/// Long enough for minions to confirm a kill.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ResultParams {
    /// How long to wait for the job to be done before answering.
    #[param(minimum = 0, maximum = 300)]
    wait_seconds: Option<f64>,
    /// Only the results with this outcome.
    outcome: Option<Outcome>,
    /// Only the results of these minions; repeat it for several.
    #[serde(default)]
    minion: Vec<String>,
    /// Only the results of this master, for two hosts that share an id.
    master: Option<String>,
    /// Results in a page; 1000 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// Not from the query: what the route adds to the job's warnings.
    #[serde(skip)]
    warnings: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListParams {
    /// Jobs in a page; 50 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// Jobs in which a minion has this outcome; with `minion`, that minion.
    outcome: Option<Outcome>,
    /// Jobs of this function, or of those that a glob such as `state.*` matches.
    function: Option<String>,
    /// Jobs of this minion.
    minion: Option<String>,
    /// Jobs under this user's name.
    user: Option<String>,
    /// Jobs from this source; repeat it for several.
    #[serde(default)]
    source: Vec<Source>,
    /// Jobs that the orchestration or runner with this jid started.
    parent: Option<String>,
    /// The batches and checks of this rollout. Checks are listed only with this, or with `function`.
    rollout: Option<String>,
    /// Jobs in which a state changed something, or none did; with `minion`, on that minion.
    changed: Option<bool>,
    /// Jobs that this task started, of those that you may see in full.
    task: Option<String>,
    /// Dry runs, or all other jobs.
    dry_run: Option<bool>,
    /// Jobs started at this time or later.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Jobs started before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// `all`, or names separated by commas: only these masters' jobs, each by its own rules.
    #[serde(default)]
    masters: Vec<String>,
}

/// Start a job
///
/// Publishes a job to minions, or calls a runner or wheel function. A 503 means that nothing was
/// sent. A 504 names a job that may have been; it is never sent again.
#[utoipa::path(post, path = "/jobs", tag = "jobs", request_body = JobRequest,
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
        description = "A repeat with the same key and body answers with the first job, for 7 days.")),
    responses((status = CREATED, body = Job, description = "The job, done or not")))]
pub(super) async fn start_job(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    key: IdempotencyKey,
    Body(request, raw): Body<JobRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let who = session.principal;
    let wait_seconds = request.wait_seconds;
    paging::wait(wait_seconds)?;
    let key = key.for_request("jobs", raw, |body| call_has_secret(&app.config.own.masks, body));
    let masters = request.masters.clone();
    let submitted = match submission(request, &app) {
        Ok(submission) => app.masters.submit(&who, submission, masters, key).await?,
        // Its node group may have been removed since the first request.
        Err(invalid) => {
            let jid = app.dispatch.earlier_job(&who.identity, key).await.ok_or(invalid)?;
            Submitted { jid, job: None, is_replay: true }
        }
    };
    created(&app, &who, submitted, wait_seconds).await
}

/// The answer to a request that has started a job.
pub(super) async fn created(
    app: &AppState,
    who: &Principal,
    Submitted { jid, job: live, is_replay }: Submitted,
    wait_seconds: Option<f64>,
) -> Result<Response, ApiError> {
    let job = view(app, who, &jid, live, ResultParams { wait_seconds, ..ResultParams::default() })
        .await
        .map_err(|error| error.after_change(format!("job {jid} was sent"), Some(jid.clone())))?;
    let location = format!("{}{}/jobs/{jid}", app.settings.root_prefix, super::V1_PREFIX);
    Ok((StatusCode::CREATED, [(header::LOCATION, location)], replay_header(is_replay), job)
        .into_response())
}

fn submission(request: JobRequest, app: &AppState) -> Result<Submission, ApiError> {
    let JobRequest { kind, target, target_type, function, args, mut kwargs, progress, .. } =
        request;
    if progress {
        ask_for_progress(kind, &function, &args, &mut kwargs)?;
    }
    match (Family::of(kind), target) {
        (None, Some(target)) => {
            let target = target.parse(target_type, app)?;
            let work = exact_work(&function, args, kwargs)?;
            Ok(Submission::Minions(MinionCall::new(target, work).into()))
        }
        (Some(family), None) if target_type.is_none() => {
            let arguments = Arguments { positional: args, keywords: kwargs };
            Ok(Submission::Function(FunctionCall { family, function, arguments, task: None }))
        }
        (None, None) => Err(ApiError::invalid_field("missing field `target`")),
        (Some(_), _) => Err(ApiError::invalid_field(
            "a runner or wheel call takes no `target` or `target_type`",
        )),
    }
}

fn unknown() -> ApiError {
    ApiError::not_found("there is no such job, or it is not yours to see")
}

pub(super) fn parse_jid(text: &str) -> Result<Jid, ApiError> {
    Jid::parse(text).ok_or_else(unknown)
}

/// For a route that shows no arguments.
pub(super) async fn summary_as_stored(
    app: &AppState,
    who: &Principal,
    jid: &Jid,
) -> Result<JobSummary, ApiError> {
    app.masters.summary_as_stored(who, jid).await?.ok_or_else(unknown)
}

async fn summary(app: &AppState, who: &Principal, jid: &Jid) -> Result<JobSummary, ApiError> {
    app.masters.summary(who, jid).await?.ok_or_else(unknown)
}

async fn view(
    app: &AppState,
    who: &Principal,
    jid: &Jid,
    live: Option<Arc<jobs::Job>>,
    params: ResultParams,
) -> Result<Response, ApiError> {
    boxed(async move {
        let wait = paging::wait(params.wait_seconds)?;
        let limit = paging::limit(params.limit, RESULTS_PER_PAGE)?;
        let after = paging::from_cursor(params.cursor)?;
        let live = if live.is_some() { live } else { app.history.resume_if_local(jid).await? };
        let mut job = summary(app, who, jid).await?;
        if !job.done && !wait.is_zero() {
            let ending = app.masters.until_done(&job, live.as_deref());
            app.closing.run_until_cancelled(tokio::time::timeout(wait, ending)).await;
            job = summary(app, who, jid).await?;
        }
        job.warnings.extend(params.warnings);
        let filter = ResultFilter {
            master: params.master,
            outcome: params.outcome,
            minions: params.minion.into_iter().collect(),
            after,
        };
        let place = RequestPermit::required()?;
        let _turn = place.turn_to_read_page().await?;
        let mut page = app.masters.results(who, &mut job, live.as_deref(), &filter, limit).await?;
        let size = |rows: &[ResultRow]| {
            rows.iter()
                .map(|row| RESULT_BYTES + row.return_json.as_ref().map_or(0, String::len))
                .sum()
        };
        place.hold_answer(size(&page.items))?;
        // After a job has gone out nothing is refused, so its page ends early.
        while !place.count_answer(size(&page.items)) && page.items.len() > 1 {
            page.items.truncate(page.items.len() / 2);
            page.next = page.items.last().map(|last| last.minion.clone());
        }
        let bytes = size(&page.items);
        let progress = app.history.progress(&job, &page.items).await?;
        let body = large::work_on(bytes, || {
            let results = page.items.into_iter().zip(progress);
            let results = results.map(|(row, it)| minion_result(row, it, &job)).collect();
            let job =
                Job { summary: job.into(), results, next_cursor: paging::to_cursor(page.next) };
            let mut body = Vec::with_capacity(bytes + JOB_BYTES);
            serde_json::to_writer(&mut body, &job).map(|()| body)
        });
        let body = body.map_err(|_| ApiError::crashed())?;
        Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
    })
    .await
}

/// Get a job
///
/// With `wait_seconds`, answers as soon as the job is done, or when that time is up.
#[utoipa::path(get, path = "/jobs/{jid}", tag = "jobs", params(("jid" = String, Path, description = "The job's id"), ResultParams),
    responses((status = OK, body = Job, description = "The job")))]
pub(super) async fn get_job(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(jid): Id,
    Params(params): Params<ResultParams>,
) -> Result<Response, ApiError> {
    view(&app, &session.principal, &parse_jid(&jid)?, None, params).await
}

/// Each source is a part of the statement, so repeats must not make that longer.
pub(super) fn distinct_sources(mut sources: Vec<Source>) -> Vec<Source> {
    sources.sort_unstable_by_key(|source| source.name());
    sources.dedup();
    sources
}

pub(super) fn checked_parent(parent: Option<String>) -> Result<Option<String>, ApiError> {
    if parent.as_deref().is_some_and(|parent| Jid::parse(parent).is_none()) {
        return Err(ApiError::invalid_field("in the query, `parent` is not a jid"));
    }
    Ok(parent)
}

/// List jobs
///
/// Newest first, whoever started them: your own, and in outline those that you could have run.
#[utoipa::path(get, path = "/jobs", tag = "jobs", params(ListParams), responses((status = OK, body = JobList, description = "One page")))]
pub(super) async fn list_jobs(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<ListParams>,
) -> Result<Json<JobList>, ApiError> {
    let at = |time| Jid::at(time).to_string();
    let filter = JobFilter {
        without_checks: params.rollout.is_none() && params.function.is_none(),
        rollout: params.rollout,
        master: None,
        of_no_master: false,
        outcome: params.outcome,
        function: params.function,
        minion: params.minion,
        user: params.user,
        from: params.since.map(at),
        before: paging::from_cursor(params.cursor)?.into_iter().chain(params.until.map(at)).min(),
        running_only: false,
        sources: distinct_sources(params.source),
        parent: checked_parent(params.parent)?,
        changed: params.changed,
        task: params.task,
        dry_run: params.dry_run,
    };
    let who = &session.principal;
    let limit = paging::limit(params.limit, 50)?;
    let (page, warnings) = match MasterChoice::from_query(params.masters) {
        Some(choice) => {
            let (page, warnings) = app.masters.list(who, &choice, filter, limit).await?;
            (page, Some(warnings))
        }
        None => {
            let (page, warnings) = app.masters.list_history(who, filter, limit).await?;
            (page, Some(warnings).filter(|warnings| !warnings.is_empty()))
        }
    };
    Ok(Json(JobList {
        items: page.items.into_iter().map(Into::into).collect(),
        next_cursor: paging::to_cursor(page.next),
        warnings,
    }))
}

/// Cancel a job
///
/// Kills its process on each minion that has not returned, or the worker that runs a runner. Its
/// owner may; others need `saltutil.kill_job` there, or for a runner full rights.
#[utoipa::path(post, path = "/jobs/{jid}/cancel", tag = "jobs", params(("jid" = String, Path, description = "The job's id")),
    responses((status = OK, body = Job, description = "The job, after up to 5 seconds' wait for it to end")))]
pub(super) async fn cancel_job(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(jid): Id,
    _: Body<Nothing>,
) -> Result<Response, ApiError> {
    let who = &session.principal;
    let jid = parse_jid(&jid)?;
    let job = summary_as_stored(&app, who, &jid).await?;
    let warnings = app.masters.cancel(who, &job).await?;
    view(
        &app,
        who,
        &jid,
        None,
        ResultParams {
            wait_seconds: Some(CANCEL_WAIT.as_secs_f64()),
            warnings,
            ..ResultParams::default()
        },
    )
    .await
    .map_err(|error| error.after_change(format!("job {jid} was told to stop"), Some(jid.clone())))
}

/// Delete a job's arguments and returns
///
/// Removes them from the history, the status, the journal and memory, with any that come later. Its outcomes
/// and its audit record stay, and so does Salt's own job cache. For its owner, and full rights.
#[utoipa::path(delete, path = "/jobs/{jid}/data", tag = "jobs", params(("jid" = String, Path, description = "The job's id")),
    responses((status = NO_CONTENT, description = "They are gone")))]
pub(super) async fn delete_job_data(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(jid): Id,
    _: Body<Nothing>,
) -> Result<StatusCode, ApiError> {
    let (jid, viewer) = (parse_jid(&jid)?, app.policy.viewer(&session.principal));
    let owner = match app.masters.summary_as_stored(&session.principal, &jid).await? {
        Some(job) => job.owner,
        None => app.status.call_of(&viewer, &jid).await?.ok_or_else(unknown)?.owner(),
    };
    app.masters.delete_job_data(&session.principal, &jid, owner.as_ref()).await?;
    Ok(StatusCode::NO_CONTENT)
}

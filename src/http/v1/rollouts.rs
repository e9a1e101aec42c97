//! Rollouts.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use saltgate_api::rollouts::{Rollout, RolloutList, RolloutRequest, RolloutResult, RolloutSummary};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::extract::{Body, Caller, Id, Nothing, Params};
use super::idempotency::IdempotencyKey;
use super::job_schemas::ParseTarget;
use super::paging;
use crate::auth::Principal;
use crate::dispatch::exact_work;
use crate::http::{ApiError, AppState};
use crate::model::{MinionCall, RolloutState};
use crate::rollouts::{self, RolloutPlan, outcome_of};
use crate::store::timestamp;

const LONGEST_WAIT: f64 = 7.0 * 86_400.0;
const MINIONS_PER_PAGE: u32 = 1000;

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ResultParams {
    /// How long to wait for the rollout to stop running before answering.
    #[param(minimum = 0, maximum = 300)]
    wait_seconds: Option<f64>,
    /// Minions in a page; 1000 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListParams {
    /// Rollouts in a page; 50 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

impl From<&rollouts::Rollout> for RolloutSummary {
    fn from(rollout: &rollouts::Rollout) -> Self {
        let row = &rollout.row;
        Self {
            id: row.id.clone(),
            state: rollout.state(),
            reason: row.reason.clone(),
            call: (&rollout.spec).into(),
            batch_size: row.batch_size,
            batch_wait_seconds: row.batch_wait,
            max_failures: row.max_failures,
            user: row.owner_name.clone(),
            eauth: row.owner_eauth.clone(),
            started_at: timestamp(row.created_at),
            counts: rollout.tally.counts.clone(),
            unconfirmed: rollout.tally.unconfirmed.clone(),
        }
    }
}

async fn view(
    app: &AppState,
    who: &Principal,
    id: &str,
    params: ResultParams,
) -> Result<Json<Rollout>, ApiError> {
    let wait = paging::wait(params.wait_seconds)?;
    let limit = paging::limit(params.limit, MINIONS_PER_PAGE)?;
    let after = paging::from_cursor(params.cursor)?;
    if !wait.is_zero() {
        app.rollouts.check_visible(who, id).await?;
        app.closing.run_until_cancelled(tokio::time::timeout(wait, app.rollouts.stopped(id))).await;
    }
    let (rollout, page) = app.rollouts.get(who, id, after.as_deref(), limit).await?;
    let summary = (&rollout).into();
    let results = page.items.into_iter().map(|row| {
        let unsent = row.jid.is_none().then(|| "The job has not been sent to it.".into());
        RolloutResult {
            outcome: outcome_of(&row),
            minion: row.minion,
            reason: row.reason.or(unsent),
            jid: row.jid,
        }
    });
    Ok(Json(Rollout {
        summary,
        results: results.collect(),
        next_cursor: paging::to_cursor(page.next),
    }))
}

/// Start a rollout
///
/// Runs a job in batches, on the minions that the target matches now. It needs no open
/// connection, and goes on after a restart of the gateway.
#[utoipa::path(post, path = "/rollouts", tag = "rollouts", request_body = RolloutRequest,
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
        description = "A repeat with the same key and body answers with the first rollout, for 7 days.")),
    responses((status = CREATED, body = Rollout, description = "The rollout")))]
pub(super) async fn start_rollout(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    key: IdempotencyKey,
    Body(request, raw): Body<RolloutRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let who = session.principal;
    let wait_seconds = request.wait_seconds;
    paging::wait(wait_seconds)?;
    let pause =
        Some(request.batch_wait_seconds).filter(|seconds| (0.0..=LONGEST_WAIT).contains(seconds));
    let plan = RolloutPlan {
        size: crate::model::BatchSize::parse(&json!(request.batch_size)).ok_or_else(|| {
            ApiError::invalid_field(
                "`batch_size` must be a count of at least 1, or a share such as \"25%\"",
            )
        })?,
        wait: pause.map(Duration::from_secs_f64).ok_or_else(|| {
            ApiError::invalid_field(format!(
                "`batch_wait_seconds` must be from 0 to {LONGEST_WAIT}"
            ))
        })?,
        max_failures: request.max_failures,
    };
    let call = MinionCall::new(
        request.target.parse(request.target_type, &app)?,
        exact_work(&request.function, request.args, request.kwargs)?,
    );
    let id = app.rollouts.start(&who, call, plan, key.for_request("rollouts", raw)).await?;
    let rollout = view(&app, &who, &id, ResultParams { wait_seconds, ..ResultParams::default() })
        .await
        .map_err(|error| error.after_change(format!("rollout {id} has started"), None))?;
    Ok((
        StatusCode::CREATED,
        [(
            header::LOCATION,
            format!("{}{}/rollouts/{id}", app.settings.root_prefix, super::V1_PREFIX),
        )],
        rollout,
    ))
}

/// List rollouts
///
/// Newest first: your own, or all if you may call `jobs.lookup_jid`.
#[utoipa::path(get, path = "/rollouts", tag = "rollouts", params(ListParams), responses((status = OK, body = RolloutList, description = "One page")))]
pub(super) async fn list_rollouts(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<ListParams>,
) -> Result<Json<RolloutList>, ApiError> {
    let page = app
        .rollouts
        .list(
            &session.principal,
            paging::from_cursor(params.cursor)?.as_deref(),
            paging::limit(params.limit, 50)?,
        )
        .await?;
    Ok(Json(RolloutList {
        items: page.items.iter().map(Into::into).collect(),
        next_cursor: paging::to_cursor(page.next),
    }))
}

/// Get a rollout
#[utoipa::path(get, path = "/rollouts/{id}", tag = "rollouts", params(("id" = String, Path, description = "The rollout's id"), ResultParams),
    responses((status = OK, body = Rollout, description = "The rollout")))]
pub(super) async fn get_rollout(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Params(params): Params<ResultParams>,
) -> Result<Json<Rollout>, ApiError> {
    view(&app, &session.principal, &id, params).await
}

async fn steer(
    app: &AppState,
    who: &Principal,
    id: &str,
    to: RolloutState,
) -> Result<Json<Rollout>, ApiError> {
    app.rollouts.steer(who, id, to).await?;
    let rollout = view(app, who, id, ResultParams::default()).await;
    rollout.map_err(|error| error.after_change(format!("rollout {id} has been changed"), None))
}

/// Pause a rollout
///
/// The batch that is out runs to its end, and no other is sent.
#[utoipa::path(post, path = "/rollouts/{id}/pause", tag = "rollouts", params(("id" = String, Path, description = "The rollout's id")),
    responses((status = OK, body = Rollout, description = "The rollout")))]
pub(super) async fn pause_rollout(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    _: Body<Nothing>,
) -> Result<Json<Rollout>, ApiError> {
    steer(&app, &session.principal, &id, RolloutState::Paused).await
}

/// Resume a paused rollout
#[utoipa::path(post, path = "/rollouts/{id}/resume", tag = "rollouts", params(("id" = String, Path, description = "The rollout's id")),
    responses((status = OK, body = Rollout, description = "The rollout")))]
pub(super) async fn resume_rollout(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    _: Body<Nothing>,
) -> Result<Json<Rollout>, ApiError> {
    steer(&app, &session.principal, &id, RolloutState::Running).await
}

/// Cancel a rollout
///
/// No further batch is sent. To kill the batch that is out, cancel its job.
#[utoipa::path(post, path = "/rollouts/{id}/cancel", tag = "rollouts", params(("id" = String, Path, description = "The rollout's id")),
    responses((status = OK, body = Rollout, description = "The rollout")))]
pub(super) async fn cancel_rollout(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    _: Body<Nothing>,
) -> Result<Json<Rollout>, ApiError> {
    steer(&app, &session.principal, &id, RolloutState::Cancelled).await
}

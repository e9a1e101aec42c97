//! Rollouts.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use saltgate_api::rollout_plans::{ResumeRequest, RetryRequest};
use saltgate_api::rollouts::{Rollout, RolloutList, RolloutRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Caller, Id, Nothing, Params};
use super::idempotency::{IdempotencyKey, call_has_secret, replay_header, retry_has_secret};
use super::paging;
use super::rollout_schemas::{new_rollout, result_of};
use crate::auth::Principal;
use crate::background::boxed;
use crate::dispatch::Made;
use crate::http::{ApiError, AppState};
use crate::model::RolloutState;
use crate::rollouts::MinionPage;

const MINIONS_PER_PAGE: u32 = 1000;

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ResultParams {
    /// How long to wait for the rollout to stop running before answering.
    #[param(minimum = 0, maximum = 300)]
    wait_seconds: Option<f64>,
    /// Only the minions that count against `max_failures`.
    #[serde(default)]
    failed: bool,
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
    /// Rollouts that this task started.
    task: Option<String>,
    /// Rollouts in a page; 50 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

async fn view(
    app: &AppState,
    who: &Principal,
    id: &str,
    params: ResultParams,
) -> Result<Json<Rollout>, ApiError> {
    boxed(async move {
        let wait = paging::wait(params.wait_seconds)?;
        let limit = paging::limit(params.limit, MINIONS_PER_PAGE)?;
        let after = paging::from_cursor(params.cursor)?;
        if !wait.is_zero() {
            app.rollouts.check_visible(who, id).await?;
            app.closing
                .run_until_cancelled(tokio::time::timeout(wait, app.rollouts.stopped(id)))
                .await;
        }
        let page = MinionPage { after, failed_only: params.failed, limit };
        let (rollout, page) = app.rollouts.get(who, id, page).await?;
        Ok(Json(Rollout {
            summary: (&rollout).into(),
            results: page.items.into_iter().map(|row| result_of(&rollout, row)).collect(),
            next_cursor: paging::to_cursor(page.next),
        }))
    })
    .await
}

/// The answer to a request that has started a rollout.
pub(super) async fn created(
    app: &AppState,
    who: &Principal,
    Made { id, is_replay }: Made,
    wait_seconds: Option<f64>,
) -> Result<Response, ApiError> {
    let rollout = view(app, who, &id, ResultParams { wait_seconds, ..ResultParams::default() })
        .await
        .map_err(|error| error.after_change(format!("rollout {id} has started"), None))?;
    let location = format!("{}{}/rollouts/{id}", app.settings.root_prefix, super::V1_PREFIX);
    Ok((StatusCode::CREATED, [(header::LOCATION, location)], replay_header(is_replay), rollout)
        .into_response())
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
    let new = new_rollout(request, &app)?;
    let key = key.for_request("rollouts", raw, |body| call_has_secret(&app.config.own.masks, body));
    let made = app.rollouts.start(&who, new, key).await?;
    created(&app, &who, made, wait_seconds).await
}

/// Retry a rollout
///
/// Starts a new rollout on the minions on which an ended one failed, or to which it never sent the
/// job. Each minion is retried once: a repeat answers with the same retry.
#[utoipa::path(post, path = "/rollouts/{id}/retry", tag = "rollouts", request_body = Option<RetryRequest>,
    params(("id" = String, Path, description = "The rollout's id"),
        ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
        description = "A repeat with the same key and body answers with the first retry, for 7 days.")),
    responses((status = CREATED, body = Rollout, description = "The new rollout")))]
pub(super) async fn retry_rollout(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(origin): Id,
    key: IdempotencyKey,
    Body(request, raw): Body<RetryRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let who = session.principal;
    let wait_seconds = request.wait_seconds;
    paging::wait(wait_seconds)?;
    let key = key.for_request(&format!("rollouts/{origin}/retry"), raw, retry_has_secret);
    let made = app.rollouts.retry(&who, &origin, request, key).await?;
    created(&app, &who, made, wait_seconds).await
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
            params.task.as_deref(),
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
    changed(app, who, id).await
}

async fn changed(app: &AppState, who: &Principal, id: &str) -> Result<Json<Rollout>, ApiError> {
    let rollout = view(app, who, id, ResultParams::default()).await;
    rollout.map_err(|error| error.after_change(format!("rollout {id} has been changed"), None))
}

/// Pause a rollout
///
/// The batch that is out runs to its end, with its check, and no other is sent.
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
///
/// This also releases a hold. Its `on_resume` says what will happen.
#[utoipa::path(post, path = "/rollouts/{id}/resume", tag = "rollouts", request_body = Option<ResumeRequest>, params(("id" = String, Path, description = "The rollout's id")),
    responses((status = OK, body = Rollout, description = "The rollout")))]
pub(super) async fn resume_rollout(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Body(request, _): Body<ResumeRequest>,
) -> Result<Json<Rollout>, ApiError> {
    app.rollouts.resume(&session.principal, &id, request.expected_batch).await?;
    changed(&app, &session.principal, &id).await
}

/// Cancel a rollout
///
/// No further batch or check is sent. To kill the batch that is out, cancel its job.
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

//! The fleet's status, and what has changed.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use saltgate_api::changes::ChangeList;
use saltgate_api::status::{
    FleetStateDetail, FleetStateList, MinionStatusItem, MinionStatusList, StatusCounts,
};
use saltgate_api::targets::{Target, TargetType};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Caller, Id, Nothing, Params};
use super::job_schemas::ParseTarget;
use super::paging;
use crate::http::{ApiError, AppState};
use crate::model;
use crate::model::status::{MinionStatus, StateStatus};
use crate::store::{ChangeFilter, ChangeKey};

pub(super) fn parse_target(
    target: Option<String>,
    kind: Option<TargetType>,
    app: &AppState,
) -> Result<Option<model::Target>, ApiError> {
    target.map(|target| Target::Expression(target).parse(kind, app)).transpose()
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct MinionStatusParams {
    /// Only minions with this status. Repeat it for several.
    #[serde(default)]
    #[param(required = false)]
    status: Vec<MinionStatus>,
    /// Only the minions that match, by their ids and cached data.
    target: Option<String>,
    /// `glob` unless given.
    target_type: Option<TargetType>,
    /// Minions in a page; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List minions by status
///
/// By id, from the state runs that the gateway has seen; nothing is published.
#[utoipa::path(get, path = "/status/minions", tag = "status", params(MinionStatusParams), responses((status = OK, body = MinionStatusList, description = "One page")))]
pub(super) async fn list_minion_statuses(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<MinionStatusParams>,
) -> Result<Json<MinionStatusList>, ApiError> {
    let target = parse_target(params.target, params.target_type, &app)?;
    let after = paging::from_cursor(params.cursor)?;
    let limit = paging::limit(params.limit, 100)?;
    let page = app.status.minions(&session.principal, target, &params.status, after, limit).await?;
    Ok(Json(MinionStatusList { items: page.items, next_cursor: paging::to_cursor(page.next) }))
}

/// Get a minion's status
///
/// With all of its failing and drifting states.
#[utoipa::path(get, path = "/status/minions/{id}", tag = "status", params(("id" = String, Path, description = "The minion's id, not a glob")),
    responses((status = OK, body = MinionStatusItem, description = "Its status")))]
pub(super) async fn get_minion_status(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    _: Params<Nothing>,
) -> Result<Json<MinionStatusItem>, ApiError> {
    let found = app.status.minion(&session.principal, &id).await?;
    found.map(Json).ok_or_else(|| ApiError::not_found("there is no minion of this name"))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TargetParams {
    /// Only the minions that match, by their ids and cached data.
    target: Option<String>,
    /// `glob` unless given.
    target_type: Option<TargetType>,
}

/// Count minions by status
///
/// Those that `GET /status/minions` lists.
#[utoipa::path(get, path = "/counts/status", tag = "status", params(TargetParams), responses((status = OK, body = StatusCounts, description = "The counts")))]
pub(super) async fn count_statuses(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<TargetParams>,
) -> Result<Json<StatusCounts>, ApiError> {
    let target = parse_target(params.target, params.target_type, &app)?;
    Ok(Json(app.status.counts(&session.principal, target).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct StateParams {
    /// `failed` and `drifted` unless given. `changed` lists the states that change on every run.
    /// Repeat it for several.
    #[serde(default)]
    #[param(required = false)]
    status: Vec<StateStatus>,
    /// Only on the minions that match, by their ids and cached data.
    target: Option<String>,
    /// `glob` unless given.
    target_type: Option<TargetType>,
    /// States in a page; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List failing and drifting states
///
/// Failures first, causes before the states that require them, and then those on most minions.
#[utoipa::path(get, path = "/status/states", tag = "status", params(StateParams), responses((status = OK, body = FleetStateList, description = "One page")))]
pub(super) async fn list_states(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<StateParams>,
) -> Result<Json<FleetStateList>, ApiError> {
    let target = parse_target(params.target, params.target_type, &app)?;
    let statuses = match &params.status[..] {
        [] => &[StateStatus::Failed, StateStatus::Drifted],
        given => given,
    };
    let after = paging::from_cursor(params.cursor)?;
    let limit = paging::limit(params.limit, 100)?;
    let page = app.status.states(&session.principal, target, statuses, after, limit).await?;
    Ok(Json(FleetStateList { items: page.items, next_cursor: paging::to_cursor(page.next) }))
}

/// Get a failing or drifting state
///
/// Its minions grouped by message, and the first of them with its last good run.
#[utoipa::path(get, path = "/status/states/{key}", tag = "status", params(("key" = String, Path, description = "The state's `key` in a list"), TargetParams),
    responses((status = OK, body = FleetStateDetail, description = "The state")))]
pub(super) async fn get_state(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(key): Id,
    Params(params): Params<TargetParams>,
) -> Result<Json<FleetStateDetail>, ApiError> {
    let target = parse_target(params.target, params.target_type, &app)?;
    let found = app.status.state(&session.principal, target, &key).await?;
    found.map(Json).ok_or_else(|| ApiError::not_found("no minion has a state of this key now"))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ChangeParams {
    /// A minion's id, not a glob.
    minion: Option<String>,
    /// A state's id or name, such as a file's path, or a package among its changes. It must match
    /// exactly. Of a run whose return you may not see, only the id counts.
    name: Option<String>,
    /// Runs of this time or later.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Runs before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// `false` leaves out the states that change on every run, and `true` all others.
    changes_every_run: Option<bool>,
    /// Changes in a page; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List changes
///
/// Each state that changed something, newest first, whoever started its run. A page may be short,
/// or empty, and still have a next one.
#[utoipa::path(get, path = "/changes", tag = "status", params(ChangeParams), responses((status = OK, body = ChangeList, description = "One page")))]
pub(super) async fn list_changes(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<ChangeParams>,
) -> Result<Json<ChangeList>, ApiError> {
    let filter = ChangeFilter {
        minion: params.minion,
        name: params.name,
        since: params.since.map(Timestamp::as_microsecond),
        until: params.until.map(Timestamp::as_microsecond),
        every_run: params.changes_every_run,
        before: paging::parsed_cursor(params.cursor, ChangeKey::parse)?,
    };
    let limit = paging::limit(params.limit, 100)?;
    let page = app.status.changes(&session.principal, filter, limit).await?;
    Ok(Json(ChangeList { items: page.items, next_cursor: paging::to_cursor(page.next) }))
}

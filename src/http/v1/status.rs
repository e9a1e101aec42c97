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

use super::extract::{Caller, Id, Params};
use super::job_schemas::ParseTarget;
use super::masters::{self, MastersParams};
use super::paging;
use crate::auth::Principal;
use crate::background::boxed;
use crate::http::{ApiError, AppState};
use crate::model;
use crate::model::status::{MinionStatus, StateStatus};
use crate::registry::Views;
use crate::status::Scope;
use crate::store::{ChangeFilter, ChangeKey};

pub(super) fn parse_target(
    target: Option<String>,
    kind: Option<TargetType>,
    app: &AppState,
) -> Result<Option<model::Target>, ApiError> {
    target.map(|target| Target::Expression(target).parse(kind, app)).transpose()
}

/// The minions that a request is about, and with `masters` each one's part.
async fn scope(
    app: &AppState,
    who: &Principal,
    (target, kind): (Option<String>, Option<TargetType>),
    masters: Vec<String>,
) -> Result<(Scope, Option<Views>), ApiError> {
    boxed(async move {
        let target = parse_target(target, kind, app)?;
        let views = masters::views(app, who, masters, target.as_ref()).await?;
        Ok((Scope { target, masters: views.as_ref().map(|views| views.masters.clone()) }, views))
    })
    .await
}

/// It says too if a master's part is old or missing, since the thing may be there.
fn not_found(message: &str, warnings: &Option<Vec<String>>) -> ApiError {
    match warnings.as_deref().unwrap_or_default() {
        [] => ApiError::not_found(message),
        warnings => ApiError::not_found(format!("{message}. {}", warnings.join(" "))),
    }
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
    /// `all`, or masters' names. Unless given, this gateway's master.
    #[serde(default)]
    #[param(required = false)]
    masters: Vec<String>,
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
    let (who, target) = (&session.principal, (params.target, params.target_type));
    let (scope, views) = scope(&app, who, target, params.masters).await?;
    let after = paging::from_cursor(params.cursor)?;
    let limit = paging::limit(params.limit, 100)?;
    let page = app.status.minions(who, scope, &params.status, after, limit).await?;
    let (masters, warnings) = masters::parts(views);
    let next_cursor = paging::to_cursor(page.next);
    Ok(Json(MinionStatusList { items: page.items, next_cursor, masters, warnings }))
}

/// Get a minion's status
///
/// With all of its failing and drifting states. It is a 409 if `masters` have different hosts under
/// this id.
#[utoipa::path(get, path = "/status/minions/{id}", tag = "status", params(("id" = String, Path, description = "The minion's id, not a glob"), MastersParams),
    responses((status = OK, body = MinionStatusItem, description = "Its status")))]
pub(super) async fn get_minion_status(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Params(params): Params<MastersParams>,
) -> Result<Json<MinionStatusItem>, ApiError> {
    let (scope, views) = scope(&app, &session.principal, (None, None), params.masters).await?;
    let found = app.status.minion(&session.principal, scope, &id).await?;
    let (_, warnings) = masters::parts(views);
    let item = found.ok_or_else(|| not_found("there is no minion of this name", &warnings))?;
    Ok(Json(MinionStatusItem { warnings, ..item }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TargetParams {
    /// Only the minions that match, by their ids and cached data.
    target: Option<String>,
    /// `glob` unless given.
    target_type: Option<TargetType>,
    /// `all`, or masters' names. Unless given, this gateway's master.
    #[serde(default)]
    #[param(required = false)]
    masters: Vec<String>,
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
    let (who, target) = (&session.principal, (params.target, params.target_type));
    let (scope, views) = scope(&app, who, target, params.masters).await?;
    let (masters, warnings) = masters::parts(views);
    Ok(Json(StatusCounts { masters, warnings, ..app.status.counts(who, scope).await? }))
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
    /// `all`, or masters' names. Unless given, this gateway's master.
    #[serde(default)]
    #[param(required = false)]
    masters: Vec<String>,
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
    let (who, target) = (&session.principal, (params.target, params.target_type));
    let (scope, views) = scope(&app, who, target, params.masters).await?;
    let statuses = match &params.status[..] {
        [] => &[StateStatus::Failed, StateStatus::Drifted],
        given => given,
    };
    let after = paging::from_cursor(params.cursor)?;
    let limit = paging::limit(params.limit, 100)?;
    let page = app.status.states(who, scope, statuses, after, limit).await?;
    let (masters, warnings) = masters::parts(views);
    let next_cursor = paging::to_cursor(page.next);
    Ok(Json(FleetStateList { items: page.items, next_cursor, masters, warnings }))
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
    let (who, target) = (&session.principal, (params.target, params.target_type));
    let (scope, views) = scope(&app, who, target, params.masters).await?;
    let found = app.status.state(who, scope, &key).await?;
    let (masters, warnings) = masters::parts(views);
    let state = found.ok_or_else(|| {
        not_found("no minion currently has a state with this state key", &warnings)
    })?;
    Ok(Json(FleetStateDetail { masters, warnings, ..state }))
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
    /// `all`, or masters' names. Unless given, this gateway's master.
    #[serde(default)]
    #[param(required = false)]
    masters: Vec<String>,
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
    let (scope, views) = scope(&app, &session.principal, (None, None), params.masters).await?;
    let page = app.status.changes(&session.principal, scope.masters, filter, limit).await?;
    let (masters, warnings) = masters::parts(views);
    let next_cursor = paging::to_cursor(page.next);
    Ok(Json(ChangeList { items: page.items, next_cursor, masters, warnings }))
}

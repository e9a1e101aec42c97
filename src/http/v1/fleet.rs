//! Minions and previews.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use saltgate_api::minions::{MinionList, PreviewRequest};
use saltgate_api::targets::{Target, TargetType};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Caller, Params};
use super::job_schemas::ParseTarget;
use super::{masters, paging};
use crate::dispatch::exact_work;
use crate::fleet::{InventoryFilter, KeyStatus, Preview};
use crate::http::{ApiError, AppState};
use crate::salt::Presence;

const USUAL_GRAINS: &str = "os,osrelease,saltversion";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct MinionParams {
    /// Only the minions that match, by their ids and cached data.
    target: Option<String>,
    /// `glob` unless given.
    target_type: Option<TargetType>,
    key_state: Option<KeyStatus>,
    presence: Option<Presence>,
    /// The grains to show, joined by commas, such as `os,site:dc`; `*` is all of them. Unless
    /// given, `os,osrelease,saltversion`.
    grains: Option<String>,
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

/// List minions
///
/// By id, from the master's keys and cache; nothing is published. Without the right to
/// `key.list_all`, only the accepted minions that you may target.
#[utoipa::path(get, path = "/minions", tag = "minions", params(MinionParams), responses((status = OK, body = MinionList, description = "One page")))]
pub(super) async fn list_minions(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<MinionParams>,
) -> Result<Json<MinionList>, ApiError> {
    let filter = InventoryFilter {
        target: params
            .target
            .map(|target| Target::Expression(target).parse(params.target_type, &app))
            .transpose()?,
        key_state: params.key_state,
        presence: params.presence,
        grains: params
            .grains
            .as_deref()
            .unwrap_or(USUAL_GRAINS)
            .split(',')
            .map(|grain| grain.trim().into())
            .collect(),
        after: paging::from_cursor(params.cursor)?,
        limit: paging::limit(params.limit, 100)?,
    };
    let who = &session.principal;
    let mut views = masters::views(&app, who, params.masters, filter.target.as_ref()).await?;
    let page = match &mut views {
        Some(views) => app.fleet.minions_of(views, filter).await?,
        None => app.fleet.minions(who, filter).await?,
    };
    let (masters, warnings) = masters::parts(views);
    let next_cursor = paging::to_cursor(page.next);
    Ok(Json(MinionList { items: page.items, next_cursor, masters, warnings }))
}

/// Preview a job
///
/// Whom would this target reach, may I run this there, and by which rule? Nothing is published.
#[utoipa::path(post, path = "/preview", tag = "jobs", operation_id = "preview_job", request_body = PreviewRequest,
    responses((status = OK, body = Preview, description = "The forecast and the verdict")))]
pub(super) async fn preview(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Body(request, _): Body<PreviewRequest>,
) -> Result<Json<Preview>, ApiError> {
    let work = request
        .function
        .map(|function| exact_work(&function, request.args, request.kwargs))
        .transpose()?;
    let target = request.target.parse(request.target_type, &app)?;
    Ok(Json(match &request.masters {
        Some(choice) => app.masters.preview(&session.principal, choice, target, work).await?,
        None => app.fleet.preview(&session.principal, target, work).await?,
    }))
}

//! The masters that share the database, and the `masters` parameter of lists.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use saltgate_api::masters::{ListPart, MasterChoice, MasterList};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Caller, Id, Nothing, Params};
use crate::auth::Principal;
use crate::http::{ApiError, AppState};
use crate::model::Target;
use crate::registry::{RegistryError, Views};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct MastersParams {
    /// `all`, or masters' names. Unless given, this gateway's master.
    #[serde(default)]
    #[param(required = false)]
    pub masters: Vec<String>,
}

/// `None` without `masters`.
pub(super) async fn views(
    app: &AppState,
    who: &Principal,
    masters: Vec<String>,
    target: Option<&Target>,
) -> Result<Option<Views>, ApiError> {
    let Some(choice) = MasterChoice::from_query(masters) else { return Ok(None) };
    Ok(Some(app.registry.views(who, &choice, target).await?))
}

/// The fields `masters` and `warnings` of a list.
pub(super) fn parts(views: Option<Views>) -> (Option<Vec<ListPart>>, Option<Vec<String>>) {
    views.map(|views| (views.parts, views.warnings)).unzip()
}

/// List masters
///
/// By name: every master whose gateways share this gateway's database. On SQLite that is one.
#[utoipa::path(get, path = "/masters", tag = "minions", responses((status = OK, body = MasterList, description = "All of them")))]
pub(super) async fn list_masters(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    _: Params<Nothing>,
) -> Result<Json<MasterList>, ApiError> {
    Ok(Json(MasterList { items: app.registry.list(&session.principal).await? }))
}

/// Forget a master
///
/// For one that is retired, so that `all` no longer includes it. Its inventory and its minions'
/// status go, and its jobs stay. It is a 409 while one of its gateways is running. Needs full rights,
/// both on this gateway's master and on the one to forget.
#[utoipa::path(delete, path = "/masters/{name}", tag = "minions", params(("name" = String, Path, description = "The master's name")),
    responses((status = NO_CONTENT, description = "The master is forgotten")))]
pub(super) async fn forget_master(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(name): Id,
    _: Params<Nothing>,
    request: Request,
) -> Result<StatusCode, ApiError> {
    Body::<Nothing>::read(request, &app).await?;
    let registry = Arc::clone(&app.registry);
    let forgetting =
        app.tasks.spawn(async move { registry.forget(&session.principal, &name).await });
    match forgetting.await.map_err(|_| ApiError::crashed())? {
        Err(error @ RegistryError::UnknownMaster { .. }) => Err(ApiError::not_found(error)),
        forgotten => Ok(forgotten.map(|()| StatusCode::NO_CONTENT)?),
    }
}

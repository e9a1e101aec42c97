//! Whether an action could work, for a client that offers only those that can.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use super::catalog::KindParams;
use super::extract::{Caller, Id, Nothing, Params};
use super::jobs;
use crate::http::{ApiError, AppState};

/// Whether an action is worth trying. The action itself is still decided when it is asked for.
#[derive(Serialize, ToSchema)]
pub(super) struct Possibility {
    possible: bool,
    /// Why it is not.
    #[schema(required)]
    reason: Option<String>,
}

impl Possibility {
    fn unless(obstacle: Option<String>) -> Json<Self> {
        Json(Self { possible: obstacle.is_none(), reason: obstacle })
    }
}

/// Can I cancel a job
///
/// Whether `POST /jobs/{jid}/cancel` could work now. Nothing is sent.
#[utoipa::path(get, path = "/jobs/{jid}/cancellable", tag = "jobs", params(("jid" = String, Path, description = "The job's id")),
    responses((status = OK, body = Possibility, description = "The verdict")))]
pub(super) async fn check_cancel(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(jid): Id,
    _: Params<Nothing>,
) -> Result<Json<Possibility>, ApiError> {
    let who = &session.principal;
    let job = jobs::summary_as_stored(&app, who, &jobs::parse_jid(&jid)?).await?;
    Ok(Possibility::unless(app.masters.obstacle_to_cancel(who, &job).await?))
}

/// Can I run a function
///
/// Whether `POST /jobs` could take this function with some target and arguments. It does not say
/// that the function exists. For a minion job, `POST /preview` judges the whole call.
#[utoipa::path(get, path = "/functions/{name}/runnable", tag = "jobs", params(("name" = String, Path, description = "Such as `key.gen`"), KindParams),
    responses((status = OK, body = Possibility, description = "The verdict")))]
pub(super) async fn check_function(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(name): Id,
    Params(params): Params<KindParams>,
) -> Result<Json<Possibility>, ApiError> {
    let family = params.family();
    Ok(Possibility::unless(app.fleet.obstacle_to_run(&session.principal, family, name).await?))
}

//! What a session may do, and the functions that it may name.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Caller, Id, Params};
use super::paging;
use crate::fleet::{FunctionDoc, FunctionSummary, Permissions};
use crate::http::{ApiError, AppState};
use crate::model::{Family, JobKind};
use crate::python::Glob;

const LONGEST_PATTERN: usize = 200;

/// What may I do
#[utoipa::path(get, path = "/permissions", tag = "session", responses((status = OK, body = Permissions, description = "The session's permissions")))]
pub(super) async fn get_permissions(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
) -> Result<Json<Permissions>, ApiError> {
    Ok(Json(app.fleet.permissions(&session.principal).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListParams {
    /// `minion` unless given.
    kind: Option<JobKind>,
    /// Only names that fit this glob, such as `state.*`.
    #[param(max_length = 200)]
    name: Option<String>,
    /// Functions in a page; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct FunctionList {
    items: Vec<FunctionSummary>,
    #[schema(required)]
    next_cursor: Option<String>,
}

/// List functions
///
/// By name, those that one of your rules names. They are read from the master's own Salt and from
/// `_modules` and its like in `file_roots`, though not those where the master decides your calls.
/// Nothing is published, and a minion may have others.
#[utoipa::path(get, path = "/functions", tag = "jobs", params(ListParams), responses((status = OK, body = FunctionList, description = "One page")))]
pub(super) async fn list_functions(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<ListParams>,
) -> Result<Json<FunctionList>, ApiError> {
    let pattern = params.name.as_deref().unwrap_or("*");
    if pattern.chars().count() > LONGEST_PATTERN {
        return Err(ApiError::invalid_field(format!(
            "`name` may have at most {LONGEST_PATTERN} characters"
        )));
    }
    let page = app
        .fleet
        .function_names(
            &session.principal,
            Family::of(params.kind.unwrap_or_default()),
            Glob::new(pattern),
            paging::from_cursor(params.cursor)?,
            paging::limit(params.limit, 100)?,
        )
        .await?;
    Ok(Json(FunctionList { items: page.items, next_cursor: paging::to_cursor(page.next) }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct KindParams {
    /// `minion` unless given.
    kind: Option<JobKind>,
}

impl KindParams {
    pub fn family(&self) -> Option<Family> {
        Family::of(self.kind.unwrap_or_default())
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct FunctionDocs {
    #[schema(example = "pkg.install")]
    name: String,
    /// One for each module that defines it. A minion loads the one that suits its system.
    docs: Vec<FunctionDoc>,
}

/// Get a function's docs
#[utoipa::path(get, path = "/functions/{name}", tag = "jobs", params(("name" = String, Path, description = "Such as `pkg.install`"), KindParams),
    responses((status = OK, body = FunctionDocs, description = "Its parameters and docs")))]
pub(super) async fn get_function(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(name): Id,
    Params(params): Params<KindParams>,
) -> Result<Json<FunctionDocs>, ApiError> {
    let family = params.family();
    let docs = app.fleet.function_docs(&session.principal, family, name.clone()).await?;
    if docs.is_empty() {
        return Err(ApiError::not_found(
            "the master has no docs for this function, or no rule of yours names it",
        ));
    }
    Ok(Json(FunctionDocs { name, docs }))
}

//! `/api/v1`, the gateway's own API. Each handler's comment and annotation are its reference.

mod api_keys;
mod arguments;
mod audit;
mod catalog;
mod counts;
mod docs;
mod events;
mod extract;
mod fleet;
mod hook_deliveries;
mod idempotency;
mod job_schemas;
mod jobs;
mod keys;
mod masters;
mod paging;
mod possibility;
mod problem;
mod rollout_schemas;
mod rollouts;
mod session;
mod sessions;
mod sign_on;
mod status;
mod steps;
mod switches;
mod tasks;
mod users;

use std::sync::Arc;

pub(super) use problem::{Problem, as_problem};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::paths::V1_PREFIX;
use super::{ApiError, AppState};

pub(super) fn routes() -> OpenApiRouter<Arc<AppState>> {
    let described = OpenApiRouter::new()
        .routes(routes!(session::log_in, session::who_am_i, session::log_out))
        .routes(routes!(jobs::start_job, jobs::list_jobs))
        .routes(routes!(jobs::get_job))
        .routes(routes!(steps::list_steps))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(possibility::check_cancel))
        .routes(routes!(jobs::delete_job_data))
        .routes(routes!(events::stream_events))
        .routes(routes!(rollouts::start_rollout, rollouts::list_rollouts))
        .routes(routes!(rollouts::get_rollout))
        .routes(routes!(rollouts::pause_rollout))
        .routes(routes!(rollouts::resume_rollout))
        .routes(routes!(rollouts::cancel_rollout))
        .routes(routes!(rollouts::retry_rollout))
        .routes(routes!(tasks::list_tasks))
        .routes(routes!(tasks::get_task))
        .routes(routes!(tasks::run_task))
        .routes(routes!(fleet::list_minions))
        .routes(routes!(fleet::preview))
        .routes(routes!(arguments::parse_arguments))
        .routes(routes!(keys::list_keys))
        .routes(routes!(keys::accept_key))
        .routes(routes!(keys::accept_keys))
        .routes(routes!(keys::reject_key))
        .routes(routes!(keys::delete_key))
        .routes(routes!(masters::list_masters))
        .routes(routes!(masters::forget_master))
        .routes(routes!(catalog::get_permissions))
        .routes(routes!(catalog::list_functions))
        .routes(routes!(catalog::get_function))
        .routes(routes!(possibility::check_function))
        .routes(routes!(status::list_minion_statuses))
        .routes(routes!(status::get_minion_status))
        .routes(routes!(status::list_states))
        .routes(routes!(status::get_state))
        .routes(routes!(status::list_changes))
        .routes(routes!(status::count_statuses))
        .routes(routes!(counts::count_minions))
        .routes(routes!(counts::count_outcomes))
        .routes(routes!(sign_on::get_login_methods))
        .routes(routes!(sign_on::begin_sign_on, sign_on::begin_program_sign_on))
        .routes(routes!(sign_on::finish_sign_on))
        .routes(routes!(sign_on::finish_program_sign_on))
        .routes(routes!(api_keys::create_api_key, api_keys::list_api_keys))
        .routes(routes!(api_keys::preview_api_key))
        .routes(routes!(api_keys::revoke_api_key))
        .routes(routes!(sessions::list_sessions))
        .routes(routes!(sessions::revoke_sessions))
        .routes(routes!(users::revoke_user))
        .routes(routes!(sessions::rotate_signing_key))
        .routes(routes!(hook_deliveries::allow_redelivery))
        .routes(routes!(audit::list_audit_records))
        .routes(routes!(docs::get_openapi));
    let with_page = described
        .route("/docs", axum::routing::get(docs::page))
        .route("/docs/{file}", axum::routing::get(docs::asset));
    OpenApiRouter::new()
        .nest(V1_PREFIX, with_page.fallback(async || ApiError::not_found("there is no such route")))
}

//! Health checks and Prometheus metrics.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{ApiError, AppState};
use crate::config::MetricsAccess;
use crate::metrics::METRICS;

pub(super) fn routes() -> OpenApiRouter<Arc<AppState>> {
    OpenApiRouter::new().routes(routes!(healthz)).routes(routes!(readyz)).routes(routes!(metrics))
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
    /// True while the master takes seconds to answer a ping, and otherwise missing. It is busy or
    /// frozen, but does not count as down yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    master_slow: Option<bool>,
}

/// Is the process serving?
#[utoipa::path(get, path = "/healthz", tag = "gateway", operation_id = "get_health", security(()), responses((status = OK, body = Health, description = "It is")))]
async fn healthz() -> Json<Health> {
    Json(Health { status: "ok", master_slow: None })
}

/// Can calls be served?
///
/// Without the master or the database, this is a 503. It is open to all, so the cause is only in
/// the log.
#[utoipa::path(get, path = "/readyz", tag = "gateway", operation_id = "get_readiness", security(()), responses((status = OK, body = Health, description = "They can")))]
async fn readyz(State(app): State<Arc<AppState>>) -> Result<Json<Health>, ApiError> {
    if app.closing.is_cancelled() || !app.is_master_connected() {
        let message = "the gateway is not connected to the Salt master";
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "master_unavailable", message));
    }
    app.ping_store().await?;
    Ok(Json(Health { status: "ready", master_slow: app.is_master_slow().then_some(true) }))
}

/// Get the metrics
///
/// For Prometheus. `saltgate.metrics_access` says who may read them.
#[utoipa::path(get, path = "/metrics", tag = "gateway", operation_id = "get_metrics", responses((status = OK,
    content((String = "text/plain"), (String = "application/openmetrics-text")),
    description = "In OpenMetrics' text format, as `text/plain` for a client that asks for that and not for OpenMetrics")))]
async fn metrics(
    State(app): State<Arc<AppState>>,
    request: Request,
) -> Result<impl IntoResponse, ApiError> {
    let accepted =
        super::headers::header_text(request.headers(), header::ACCEPT).unwrap_or_default();
    let media_type = if accepted.contains("text/plain") && !accepted.contains("openmetrics") {
        "text/plain; charset=utf-8"
    } else {
        "application/openmetrics-text; version=1.0.0; charset=utf-8"
    };
    if app.config.own.metrics_access != MetricsAccess::Anyone {
        let (session, _) = app.session_of(&request.into_parts().0).await?;
        // This is not a salt-api route, so it avoids the code `FORBIDDEN`, which would become a
        // 401.
        let refused = |why| ApiError::new(StatusCode::FORBIDDEN, "metrics_refused", why);
        app.policy.require_metrics(&session.principal).map_err(refused)?;
    }
    METRICS.master_up.set(app.is_master_connected().into());
    let is_store_up = app.ping_store().await.is_ok();
    METRICS.store_up.set(is_store_up.into());
    app.measure_retention(is_store_up).await;
    app.status.measure(is_store_up).await;
    METRICS.journal_backlog.set(app.events.backlog());
    let workers = app.worker_stats();
    for (state, count) in
        [("idle", workers.idle), ("busy", workers.busy), ("queued", workers.queued)]
    {
        METRICS.workers.get_or_create(&[("state", state.into())]).set(count as i64);
    }
    Ok(([(header::CONTENT_TYPE, media_type)], METRICS.text()))
}

//! HTTP: parse, hand on, answer.

mod body;
mod compat;
mod console;
mod credentials;
mod error;
mod gateway;
mod layers;
pub(crate) mod openapi;
mod server;
mod socket;
mod streaming;
pub(crate) mod tls;
mod v1;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;

use axum::{Json, Router};
pub(crate) use compat::CLIENTS;
use error::ApiError;
pub(crate) use gateway::Gateway;
pub(crate) use layers::ACCESS_LOG;
use serde::Serialize;
pub(crate) use server::Server;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::config::Listener;

/// One listening port: what every handler is given.
struct Port {
    gateway: Arc<Gateway>,
    settings: Listener,
    counters: layers::Counters,
}

impl std::ops::Deref for Port {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

fn router(gateway: Arc<Gateway>, settings: Listener) -> Router {
    let port = Arc::new(Port { gateway, settings, counters: layers::Counters::new() });
    let routes = compat::routes(&port).merge(own_routes()).merge(console::routes());
    layers::around(routes.with_state(Arc::clone(&port)), port)
}

fn own_routes() -> OpenApiRouter<Arc<Port>> {
    v1::routes().routes(routes!(healthz)).routes(routes!(readyz))
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
}

/// Is the process serving?
#[utoipa::path(get, path = "/healthz", tag = "gateway", operation_id = "get_health", security(()), responses((status = OK, body = Health, description = "It is")))]
async fn healthz() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Can calls reach the master?
///
/// If not, this is a 503. It is open to all, so the cause is only in the log.
#[utoipa::path(get, path = "/readyz", tag = "gateway", operation_id = "get_readiness", security(()), responses((status = OK, body = Health, description = "They can")))]
async fn readyz(State(port): State<Arc<Port>>) -> Result<Json<Health>, ApiError> {
    if port.closing.is_cancelled() || port.master.connection().is_err() {
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "master_unavailable",
            "the gateway is not connected to the Salt master",
        ));
    }
    Ok(Json(Health { status: "ready" }))
}

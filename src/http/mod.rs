//! HTTP: parse, hand on, answer.

mod body;
mod compat;
mod credentials;
mod error;
mod gateway;
mod layers;
mod server;
mod socket;
mod streaming;
pub(crate) mod tls;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use error::ApiError;
pub(crate) use gateway::Gateway;
pub(crate) use layers::ACCESS_LOG;
use serde_json::{Value, json};
pub(crate) use server::Server;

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
    let routes =
        compat::routes(&port).route("/healthz", get(healthz)).route("/readyz", get(readyz));
    layers::around(routes.with_state(Arc::clone(&port)), port)
}

/// The process is serving.
async fn healthz() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// Calls can reach the master. Open to all, so the cause stays in the log.
async fn readyz(State(port): State<Arc<Port>>) -> Result<Json<Value>, ApiError> {
    if port.closing.is_cancelled() || port.master.connection().is_err() {
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "master_unavailable",
            "the gateway is not connected to the Salt master",
        ));
    }
    Ok(Json(json!({"status": "ready"})))
}

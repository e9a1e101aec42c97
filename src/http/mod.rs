//! The HTTP layer: parses requests, passes them to the gateway's services, and writes responses.

mod answer;
mod body;
mod compat;
mod connections;
mod console;
mod counters;
mod credentials;
mod error;
mod headers;
mod layers;
mod limits;
mod monitoring;
mod observe;
pub(crate) mod openapi;
mod paths;
mod peer;
mod place;
mod server;
mod signature;
mod socket;
mod state;
mod streaming;
pub(crate) mod tls;
mod v1;

use std::sync::Arc;

use axum::Router;
pub(crate) use compat::CLIENTS;
use error::ApiError;
pub(crate) use limits::Limits;
pub(crate) use observe::ACCESS_LOG;
pub(crate) use server::{Server, Serving};
use state::AppState;
use utoipa_axum::router::OpenApiRouter;

fn router(app: Arc<AppState>) -> Router {
    layers::around(routes(&app).with_state(Arc::clone(&app)), app)
}

fn routes(app: &Arc<AppState>) -> Router<Arc<AppState>> {
    let own =
        Router::from(own_routes()).method_not_allowed_fallback(async || ApiError::wrong_method());
    compat::routes(app).merge(own).merge(console::routes())
}

fn own_routes() -> OpenApiRouter<Arc<AppState>> {
    v1::routes().merge(monitoring::routes())
}

#[cfg(test)]
mod tests;

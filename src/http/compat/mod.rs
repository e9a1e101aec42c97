//! salt-api's routes. Its quirks live here, and nowhere else.

mod batch;
mod calls;
mod described;
mod execute;
mod expr_form;
mod files;
mod formatted;
mod hook;
mod list_memory;
mod login;
mod lowstate;
mod payload;
mod reply;
mod report;
mod responses;
mod session;
mod spare_fields;
mod stats;
mod streams;
mod subset;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::{HeaderValue, Method, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
pub(super) use described::Described;
pub(crate) use lowstate::CLIENTS;
pub(super) use responses::{TIMED_OUT, as_salt_api_error};

use super::{ApiError, AppState};
use crate::config::Flavor;
use crate::config::url_path::below;

type Routes = MethodRouter<Arc<AppState>>;

impl AppState {
    fn is_tornado(&self) -> bool {
        self.settings.flavor == Flavor::Tornado
    }
}

pub(super) fn routes(app: &Arc<AppState>) -> Router<Arc<AppState>> {
    let cherrypy = !app.is_tornado();
    let sessions = app.settings.sessions;
    let websockets = app.settings.websockets;
    let both = |routes: Routes| allow(routes, "GET, HEAD, POST");
    let read_only = |routes: Routes| allow(routes, "GET, HEAD");
    // In CherryPy a route inherits the methods of `/` that it does not define.
    let table = [
        (true, "/", both(get(calls::welcome).post(calls::run_in_session))),
        (cherrypy, "/index", both(get(calls::welcome).post(calls::run_in_session))),
        (true, "/run", both(get(calls::welcome).post(calls::run))),
        (sessions, "/login", both(get(login::invite).post(login::log_in))),
        (sessions, "/logout", both(post(login::log_out).get(calls::welcome))),
        (cherrypy, "/token", both(get(calls::welcome).post(login::make_token))),
        (sessions, "/minions", both(get(calls::minions).post(calls::start_jobs))),
        (sessions, "/minions/{mid}", read_only(get(calls::minions))),
        (sessions, "/jobs", both(get(calls::jobs).post(calls::run_in_session))),
        (sessions, "/jobs/{jid}", read_only(get(calls::jobs))),
        (cherrypy, "/keys", both(get(calls::keys).post(calls::generate_key))),
        (cherrypy, "/keys/{mid}", read_only(get(calls::keys))),
        (cherrypy, "/stats", read_only(get(stats::stats))),
        (true, "/events", read_only(get(streams::events))),
        (cherrypy, "/ws", read_only(get(streams::websocket))),
        (cherrypy, "/ws/{token}", read_only(get(streams::websocket))),
        (websockets, "/all_events/{token}", read_only(get(streams::websocket))),
        (websockets, "/formatted_events/{token}", read_only(get(streams::websocket))),
    ];
    let served = table.into_iter().filter(|(is_served, ..)| *is_served);
    let router = served.fold(Router::new(), |router, (_, path, routes)| router.route(path, routes));
    router.fallback(configured_paths).layer(from_fn_with_state(Arc::clone(app), session::around))
}

fn allow(routes: Routes, methods: &'static str) -> Routes {
    routes
        .fallback(async || ApiError::wrong_method())
        .layer(map_response(move |response| std::future::ready(allowing(methods, response))))
}

fn allowing(methods: &'static str, mut response: Response) -> Response {
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(methods));
    response
}

/// The routes whose paths are settings, and so could collide with others in the table.
async fn configured_paths(State(app): State<Arc<AppState>>, request: Request) -> Response {
    if below(request.uri().path(), &app.settings.webhook_path).is_none() {
        return files::serve(&app, request).await.into_response();
    }
    let response = if request.method() == Method::POST {
        hook::fire.call(request, app).await
    } else {
        ApiError::wrong_method().into_response()
    };
    allowing("POST", response)
}

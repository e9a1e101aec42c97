//! The routes that run commands.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::execute::{Answers, run_all};
use super::lowstate::{self, CREDENTIALS};
use super::payload::Payload;
use super::reply::Format;
use super::session::LoggedIn;
use crate::auth::{AuthError, Principal};
use crate::background::boxed;
use crate::http::error::FORBIDDEN;
use crate::http::peer::Peer;
use crate::http::place::RequestPermit;
use crate::http::{ApiError, AppState};
use crate::model::{Map, Origin, Returned};
use crate::python;

const SERVED_BY: &str = "x-saltgate-served-by";

type Reply = Result<Response, ApiError>;

/// The last part of a GET's path, which CherryPy also takes as a query parameter.
pub(super) struct Named(Option<String>);

impl FromRequestParts<Arc<AppState>> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<AppState>) -> Result<Self, ApiError> {
        let in_path =
            RawPathParams::from_request_parts(parts, app).await.map_err(ApiError::bad_request)?;
        let mut named = in_path.iter().next().map(|(_, value)| value.to_owned());
        let known: &[&str] = match parts.uri.path().split('/').nth(1) {
            Some("jobs") => &["jid", "timeout"],
            Some("minions" | "keys") => &["mid"],
            _ => &[],
        };
        for (name, value) in form_urlencoded::parse(
            parts.uri.query().filter(|_| !app.is_tornado()).unwrap_or_default().as_bytes(),
        ) {
            match known.iter().position(|known| *known == name) {
                Some(0) => named = named.or(Some(value.into())),
                Some(_) => {}
                None => {
                    return Err(ApiError::not_found(format!(
                        "this route has no query parameter `{name}`"
                    )));
                }
            }
        }
        Ok(Self(named.filter(|name| !name.is_empty())))
    }
}

impl Answers {
    /// Builds the response from `body(entries)`.
    pub(super) async fn reply(
        self,
        format: Format,
        body: impl FnOnce(Vec<Returned>) -> Returned,
    ) -> Reply {
        let response = format.stream(body(self.entries)).await?;
        let refusal = self.refusal.map(Extension);
        Ok(served_by(self.served_by.join(", "), (refusal, response).into_response()))
    }

    /// Answers with the entries under `return`.
    async fn reply_plainly(self, format: Format) -> Reply {
        self.reply(format, |entries| returning(Returned::List(entries))).await
    }
}

fn served_by(executors: String, mut response: Response) -> Response {
    if let Ok(executors) = HeaderValue::try_from(executors)
        && !executors.is_empty()
    {
        response.headers_mut().insert(SERVED_BY, executors);
    }
    response
}

fn returning(value: impl Into<Returned>) -> Returned {
    Returned::map([("return", value)])
}

/// rest_tornado answers a refusal with a 200.
fn in_flavor(app: &AppState, ran: Result<Answers, ApiError>) -> Result<Answers, ApiError> {
    match ran {
        Err(mut error)
            if app.is_tornado()
                && (error.code == FORBIDDEN || error.status == StatusCode::UNAUTHORIZED) =>
        {
            let entries = error
                .completed
                .take()
                .into_iter()
                .flatten()
                .chain([json!("Failed to authenticate").into()])
                .collect();
            Ok(Answers { entries, refusal: Some(error), ..Answers::default() })
        }
        ran => ran,
    }
}

async fn run_as(
    app: &Arc<AppState>,
    who: &Principal,
    commands: Vec<Map>,
) -> Result<Answers, ApiError> {
    boxed(async move {
        // rest_cherrypy runs every command as the session, and rest_tornado those without a token.
        let is_own = |command: &Map| app.is_tornado() && command.contains_key("token");
        let session = |command: &Map| (!is_own(command)).then_some(who);
        in_flavor(app, run_with_credentials(app, &who.origin, commands, session).await)
    })
    .await
}

async fn run_one(
    app: &Arc<AppState>,
    who: &Principal,
    command: Value,
) -> Result<Answers, ApiError> {
    run_as(app, who, command.as_object().cloned().into_iter().collect()).await
}

/// Runs each command as the user that `session` gives for it, or else by its own credentials.
pub(super) async fn run_with_credentials<'a>(
    app: &Arc<AppState>,
    from: &Origin,
    commands: Vec<Map>,
    session: impl Fn(&Map) -> Option<&'a Principal>,
) -> Result<Answers, ApiError> {
    let mut checked = Vec::<(Map, Principal)>::new();
    let mut parsed = Vec::new();
    for command in commands {
        lowstate::client(app, &command)?;
        if let Some(who) = session(&command) {
            parsed.push((who.clone(), lowstate::parse(app, command)?));
            continue;
        }
        let given = command
            .iter()
            .filter(|(name, value)| CREDENTIALS.contains(&name.as_str()) && !value.is_null());
        let credentials: Map = given.map(|(name, value)| (name.clone(), value.clone())).collect();
        let known = checked.iter().find(|(same, _)| *same == credentials).map(|(_, who)| who);
        let who = match known {
            Some(who) => who.clone(),
            None => identify(app, from, &credentials).await?,
        };
        RequestPermit::charge(&who.identity)?;
        parsed.push((who.clone(), lowstate::parse(app, command)?));
        checked.push((credentials, who));
    }
    run_all(app, parsed).await
}

async fn identify(
    app: &AppState,
    from: &Origin,
    credentials: &Map,
) -> Result<Principal, AuthError> {
    RequestPermit::pause_if_unauthenticated();
    let has_eauth = credentials.contains_key("eauth");
    if let Some(token) = credentials.get("token") {
        match app.auth.session(&python::text(token).as_ref().into(), from).await {
            // A back end may take a `token` of its own in place of a password.
            Err(AuthError::BadToken) if has_eauth => {}
            session => return Ok(session?.principal),
        }
    }
    match has_eauth {
        true => app.auth.check(credentials, from).await.map_err(AuthError::into_refusal),
        false => Err(AuthError::Missing),
    }
}

pub(super) async fn welcome(
    State(app): State<Arc<AppState>>,
    _: Named,
    format: Format,
) -> Response {
    format.reply(&json!({"return": "Welcome", "clients": lowstate::clients(&app)}))
}

pub(super) async fn run_in_session(
    State(app): State<Arc<AppState>>,
    LoggedIn(session): LoggedIn,
    format: Format,
    payload: Payload,
) -> Reply {
    run_as(&app, &session.principal, payload.commands()?).await?.reply_plainly(format).await
}

pub(super) async fn run(
    State(app): State<Arc<AppState>>,
    from: Peer,
    format: Format,
    request: Request,
) -> Reply {
    let (parts, body) = request.into_parts();
    // Only rest_tornado looks at the session here.
    let session = if app.is_tornado() {
        match app.session_of(&parts).await {
            Err(error) if error.retry_after.is_some() => return Err(error),
            found => found.ok(),
        }
    } else {
        None
    };
    let commands =
        Payload::from_request(Request::from_parts(parts, body), &app).await?.commands()?;
    let without_own = |command: &Map| {
        let has_own = command.contains_key("token")
            || command.get("password").is_some_and(|text| !text.is_null());
        session.as_ref().filter(|_| !has_own).map(|(session, _)| &session.principal)
    };
    let ran = run_with_credentials(&app, &from.origin, commands, without_own).await;
    in_flavor(&app, ran)?.reply_plainly(format).await
}

pub(super) async fn minions(
    State(app): State<Arc<AppState>>,
    LoggedIn(session): LoggedIn,
    Named(glob): Named,
    format: Format,
) -> Reply {
    let command =
        json!({"client": "local", "fun": "grains.items", "tgt": glob.as_deref().unwrap_or("*")});
    run_one(&app, &session.principal, command).await?.reply_plainly(format).await
}

pub(super) async fn start_jobs(
    State(app): State<Arc<AppState>>,
    LoggedIn(session): LoggedIn,
    format: Format,
    payload: Payload,
) -> Reply {
    let mut commands = payload.commands()?;
    for command in &mut commands {
        let named = command.insert("client".into(), "local_async".into());
        if app.is_tornado() && named.is_some_and(|client| client != "local_async") {
            return Err(ApiError::bad_request("`client` must be local_async here"));
        }
    }
    let answers = run_as(&app, &session.principal, commands).await?;
    if app.is_tornado() {
        return answers.reply_plainly(format).await;
    }
    let with_links = |jobs: Vec<Returned>| {
        let jobs: Vec<_> = jobs.into_iter().map(Returned::into_value).collect();
        let links: Vec<_> = jobs
            .iter()
            .filter_map(|job| job["jid"].as_str())
            .map(|jid| json!({"href": format!("/jobs/{jid}")}))
            .collect();
        json!({"return": jobs, "_links": {"jobs": links}}).into()
    };
    Ok((StatusCode::ACCEPTED, answers.reply(format, with_links).await?).into_response())
}

pub(super) async fn jobs(
    State(app): State<Arc<AppState>>,
    LoggedIn(session): LoggedIn,
    Named(jid): Named,
    format: Format,
) -> Reply {
    let command = match &jid {
        Some(jid) => json!({"client": "runner", "fun": "jobs.list_job", "jid": jid}),
        None => json!({"client": "runner", "fun": "jobs.list_jobs"}),
    };
    let answers = run_one(&app, &session.principal, command).await?;
    if jid.is_none() || app.is_tornado() {
        return answers.reply_plainly(format).await;
    }
    let with_returns = |info: Vec<Returned>| {
        let value = |stored: Returned| stored.field("return").unwrap_or(Value::Null.into());
        let returns = info.first().and_then(|job| job.field("Result")?.map_values(value));
        let returns = vec![returns.unwrap_or(json!({}).into())];
        Returned::map([("info", Returned::List(info)), ("return", Returned::List(returns))])
    };
    answers.reply(format, with_returns).await
}

fn wheel_value(mut entries: Vec<Returned>) -> Value {
    entries.pop().map(|entry| entry.into_value()["data"]["return"].take()).unwrap_or_default()
}

pub(super) async fn keys(
    State(app): State<Arc<AppState>>,
    LoggedIn(session): LoggedIn,
    Named(glob): Named,
    format: Format,
) -> Reply {
    let command = match glob {
        Some(glob) => json!({"client": "wheel", "fun": "key.finger", "match": glob}),
        None => json!({"client": "wheel", "fun": "key.list_all"}),
    };
    let answers = run_one(&app, &session.principal, command).await?;
    answers.reply(format, |entries| returning(wheel_value(entries))).await
}

/// Answers with a tar file of the new pair. For an id that is taken, both files are empty.
pub(super) async fn generate_key(
    State(app): State<Arc<AppState>>,
    from: Peer,
    payload: Payload,
) -> Reply {
    let mut command = payload.first()?;
    let id = command
        .shift_remove("mid")
        .or_else(|| command.shift_remove("id_"))
        .ok_or_else(|| ApiError::bad_request("the request lacks `mid`"))?;
    let name: String = python::text(&id)
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "._-".contains(*c))
        .collect();
    command.extend([
        ("client".into(), "wheel".into()),
        ("fun".into(), "key.gen_accept".into()),
        ("id_".into(), id),
    ]);
    let pair = wheel_value(
        run_with_credentials(&app, &from.origin, vec![command], |_| None).await?.entries,
    );
    if let Some(failure) = pair.as_str() {
        return Err(ApiError::bad_request(failure.trim().lines().last().unwrap_or_default()));
    }
    let mut archive = tar::Builder::new(Vec::new());
    for (file, field, mode) in [("minion.pub", "pub", 0o644), ("minion.pem", "priv", 0o600)] {
        let text = pair[field].as_str().unwrap_or_default();
        let mut entry = tar::Header::new_ustar();
        entry.set_size(text.len() as u64);
        entry.set_mode(mode);
        entry.set_uid(0);
        entry.set_gid(0);
        entry.set_mtime(crate::store::now() as u64);
        archive.append_data(&mut entry, file, text.as_bytes())?;
    }
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"saltkeys-{name}.tar\"")),
        (header::CACHE_CONTROL, "no-cache".into()),
    ];
    Ok((headers, archive.into_inner()?).into_response())
}

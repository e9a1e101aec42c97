//! salt-api's routes for the OpenAPI document.
//!
//! One handler serves several of these paths, and reads shapes too loose for a type, so the
//! routes are declared here and not on the handlers.
#![expect(dead_code, reason = "these items exist for their annotations")]

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use utoipa::{OpenApi, ToSchema};

#[derive(OpenApi)]
#[openapi(
    paths(
        welcome,
        run_commands,
        run_with_credentials,
        log_in,
        log_out,
        make_token,
        get_grains,
        get_grains_of,
        start_jobs,
        list_jobs,
        get_job,
        list_keys,
        get_fingerprints,
        generate_key,
        fire_hook,
        get_stats,
        stream_events,
        open_websocket
    ),
    components(schemas(SaltApiError))
)]
pub(in crate::http) struct Described;

/// One command. For a runner or wheel function, any further field is a keyword argument.
#[derive(Serialize, ToSchema)]
#[schema(example = json!({"client": "local", "tgt": "web*", "fun": "test.ping"}))]
struct SaltApiCommand {
    /// `local`, `local_async`, `local_batch`, `local_subset`, `runner`, `runner_async`, `wheel`,
    /// `wheel_async` or `ssh`. `POST /minions` needs none.
    client: Option<String>,
    /// A function's name, or for minions a list of them.
    fun: Value,
    /// Text, or a list.
    tgt: Option<Value>,
    tgt_type: Option<String>,
    arg: Option<Vec<Value>>,
    kwarg: Option<BTreeMap<String, Value>>,
    timeout: Option<f64>,
    full_return: Option<bool>,
    /// For `/run`: a token, or else `username`, `password` and `eauth`.
    token: Option<String>,
    username: Option<String>,
    password: Option<String>,
    eauth: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"username": "ann", "password": "secret", "eauth": "pam"}))]
struct SaltApiCredentials {
    username: String,
    #[schema(format = Password)]
    password: String,
    eauth: String,
}

#[derive(Serialize, ToSchema)]
struct SaltApiKeyRequest {
    #[serde(flatten)]
    credentials: SaltApiCredentials,
    /// The new minion's id.
    mid: String,
    force: Option<bool>,
    keysize: Option<u32>,
}

/// One entry for each command, or for a batch one for each minion.
#[derive(Serialize, ToSchema)]
#[schema(example = json!({"return": [{"web1": true}]}))]
struct SaltApiReturns {
    r#return: Vec<Value>,
}

#[derive(Serialize, ToSchema)]
struct SaltApiValue {
    r#return: Value,
}

#[derive(Serialize, ToSchema)]
struct SaltApiJob {
    /// The answer of `jobs.list_job`.
    info: Vec<Value>,
    /// Each minion's value.
    r#return: Vec<Value>,
}

#[derive(Serialize, ToSchema)]
struct SaltApiLogin {
    r#return: Vec<SaltApiSession>,
}

#[derive(Serialize, ToSchema)]
struct SaltApiSession {
    token: String,
    /// Unix seconds.
    start: f64,
    expire: f64,
    user: String,
    eauth: String,
    /// A list of rules, or `{}` if there are none.
    perms: Value,
}

#[derive(Serialize, ToSchema)]
struct SaltApiError {
    status: u16,
    /// The cause.
    r#return: String,
    /// Set where a job was sent, and may still run.
    jid: Option<String>,
    /// The answers of the commands that ran before the one that failed.
    completed: Option<Vec<Value>>,
}

/// List the clients
#[utoipa::path(get, path = "/", tag = "salt-api", operation_id = "salt_api_welcome", security(()), responses((status = OK, body = SaltApiValue, description = "A welcome, with `clients`")))]
fn welcome() {}

/// Run commands in order
#[utoipa::path(post, path = "/", tag = "salt-api", operation_id = "salt_api_run_commands", request_body = Vec<SaltApiCommand>, responses((status = OK, body = SaltApiReturns, description = "The answers")))]
fn run_commands() {}

/// Run commands that each carry credentials
#[utoipa::path(post, path = "/run", tag = "salt-api", operation_id = "salt_api_run_with_credentials", security(()), request_body = Vec<SaltApiCommand>, responses((status = OK, body = SaltApiReturns, description = "The answers")))]
fn run_with_credentials() {}

/// Log in
#[utoipa::path(post, path = "/login", tag = "salt-api", operation_id = "salt_api_log_in", security(()), request_body = SaltApiCredentials, responses((status = OK, body = SaltApiLogin, description = "The session")))]
fn log_in() {}

/// Log out
#[utoipa::path(post, path = "/logout", tag = "salt-api", operation_id = "salt_api_log_out", responses((status = OK, body = SaltApiValue, description = "A sentence")))]
fn log_out() {}

/// Make a token of Salt's own
#[utoipa::path(post, path = "/token", tag = "salt-api", operation_id = "salt_api_make_token", security(()), request_body = SaltApiCredentials, responses((status = OK, body = Vec<Value>, description = "The answer of `auth.mk_token`")))]
fn make_token() {}

/// Ask every minion for its grains
#[utoipa::path(get, path = "/minions", tag = "salt-api", operation_id = "salt_api_get_grains", responses((status = OK, body = SaltApiReturns, description = "Grains by minion")))]
fn get_grains() {}

/// Ask some minions for their grains
#[utoipa::path(get, path = "/minions/{mid}", tag = "salt-api", operation_id = "salt_api_get_grains_of", params(("mid" = String, Path, description = "A glob")), responses((status = OK, body = SaltApiReturns, description = "Grains by minion")))]
fn get_grains_of() {}

/// Start jobs without waiting
#[utoipa::path(post, path = "/minions", tag = "salt-api", operation_id = "salt_api_start_jobs", request_body = Vec<SaltApiCommand>, responses((status = ACCEPTED, body = SaltApiReturns, description = "Each job's `jid` and `minions`")))]
fn start_jobs() {}

/// List the job cache
#[utoipa::path(get, path = "/jobs", tag = "salt-api", operation_id = "salt_api_list_jobs", responses((status = OK, body = SaltApiReturns, description = "The answer of `jobs.list_jobs`")))]
fn list_jobs() {}

/// Read a job from the job cache
#[utoipa::path(get, path = "/jobs/{jid}", tag = "salt-api", operation_id = "salt_api_get_job", params(("jid" = String, Path, description = "The job's id")), responses((status = OK, body = SaltApiJob, description = "The job")))]
fn get_job() {}

/// List keys
#[utoipa::path(get, path = "/keys", tag = "salt-api", operation_id = "salt_api_list_keys", responses((status = OK, body = SaltApiValue, description = "The answer of `key.list_all`")))]
fn list_keys() {}

/// Get fingerprints
#[utoipa::path(get, path = "/keys/{mid}", tag = "salt-api", operation_id = "salt_api_get_fingerprints", params(("mid" = String, Path, description = "A glob")), responses((status = OK, body = SaltApiValue, description = "The answer of `key.finger`")))]
fn get_fingerprints() {}

/// Generate and accept a key pair
#[utoipa::path(post, path = "/keys", tag = "salt-api", operation_id = "salt_api_generate_key", security(()), request_body = SaltApiKeyRequest, responses((status = OK, description = "A tar file with `minion.pub` and `minion.pem`")))]
fn generate_key() {}

/// Fire `salt/netapi/hook/<tag>`
#[utoipa::path(post, path = "/hook/{tag}", tag = "salt-api", operation_id = "salt_api_fire_hook", params(("tag" = String, Path, description = "The end of the tag")), request_body = BTreeMap<String, Value>, responses((status = OK, body = BTreeMap<String, bool>, description = "`success`")))]
fn fire_hook() {}

/// Get this port's counters
#[utoipa::path(get, path = "/stats", tag = "salt-api", operation_id = "salt_api_get_stats", responses((status = OK, body = BTreeMap<String, Value>, description = "Counters under CherryPy's names")))]
fn get_stats() {}

/// Stream Salt's events
#[utoipa::path(get, path = "/events", tag = "salt-api", operation_id = "salt_api_stream_events", responses((status = OK, body = String, content_type = "text/event-stream", description = "Frames whose `data` is `{tag, data}`")))]
fn stream_events() {}

/// Stream Salt's events over a WebSocket
///
/// It is silent until the client sends `websocket client ready`.
#[utoipa::path(get, path = "/ws", tag = "salt-api", operation_id = "salt_api_open_websocket", responses((status = SWITCHING_PROTOCOLS, description = "Messages of the form `data: {tag, data}`")))]
fn open_websocket() {}

//! Puts the OpenAPI document together from the handlers' annotations.

use std::sync::LazyLock;

use serde_json::{Value, json};
use utoipa::OpenApi;

use super::paths::V1_PREFIX;
use super::{compat, v1};
use crate::events::ProgressEventData;
use crate::jobs::{DoneEventData, OutcomeEventData};
use crate::rollouts::RolloutEventData;

#[derive(OpenApi)]
#[openapi(
    info(title = "saltgate", description = "An HTTP and WebSocket gateway to a Salt master: its own API under /api/v1, and salt-api's routes beside it."),
    components(schemas(v1::Problem, OutcomeEventData, DoneEventData, ProgressEventData, RolloutEventData)),
    tags(
        (name = "session", description = "Logging in and out"),
        (name = "jobs", description = "Jobs, with an outcome for every minion"),
        (name = "events", description = "The event stream"),
        (name = "rollouts", description = "Jobs in batches, which outlive the connection and the process"),
        (name = "tasks", description = "Calls that the config fixes, with typed inputs"),
        (name = "minions", description = "The inventory"),
        (name = "status", description = "Which minions are wrong, since when, and what has changed"),
        (name = "keys", description = "Minions' keys"),
        (name = "access", description = "API keys, sessions and the audit trail"),
        (name = "gateway", description = "The gateway itself"),
        (name = "salt-api", description = "salt-api's routes, in rest_cherrypy's shapes"),
    )
)]
struct Frame;

/// Each error status: its name in the document, and when it is given.
const ERRORS: [(u16, &str, &str); 13] = [
    (400, "BadRequest", "The request cannot be read"),
    (401, "Unauthenticated", "The credentials are missing or not valid"),
    (403, "Forbidden", "The user's rules, or a setting, do not allow this"),
    (404, "NotFound", "There is no such thing, or it is not this user's to see"),
    (408, "TooSlow", "The body did not arrive in time"),
    (409, "Conflict", "The present state does not allow this"),
    (413, "TooLarge", "The body is larger than `max_request_body_size`"),
    (415, "UnsupportedType", "The body is not JSON"),
    (422, "Unprocessable", "A field is unknown, missing or wrong, or the target matches no minion"),
    (429, "TooMany", "A limit was reached; `Retry-After` says when to go on"),
    (502, "Failed", "The master or a worker failed, perhaps after the call had begun"),
    (503, "Unavailable", "Nothing was sent, and the request may be repeated"),
    (504, "Unconfirmed", "The call was sent and may still run; do not send it again"),
];

pub(crate) fn document() -> &'static Value {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
        let mut typed = Frame::openapi();
        typed.merge(super::own_routes().into_openapi());
        typed.merge(compat::Described::openapi());
        let mut document = json!(typed);
        document["security"] = json!([{"bearer": []}, {"header": []}, {"cookie": []}]);
        let components = &mut document["components"];
        components["securitySchemes"] = json!({
            "bearer": {"type": "http", "scheme": "bearer", "description": "The token of a login, an API key, a JWT of a configured issuer, or a token of Salt's own"},
            "header": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"},
            "cookie": {"type": "apiKey", "in": "cookie", "name": "session_id", "description": "It authorises no write from another origin"},
        });
        components["schemas"]["Event"] = event_schema();
        components["schemas"]["EventFrame"] = frame_schema(&schema("Event"));
        components["schemas"]["SaltApiEventFrame"] =
            frame_schema(&json!({"type": "object", "required": ["tag", "data"]}));
        for (_, name, description) in ERRORS {
            components["responses"][name] = json!({"description": description, "content": {"application/problem+json": {"schema": schema("Problem")}}});
        }
        components["responses"]["SaltApiError"] = json!({"description": "An error. A refused call is a 401", "content": {"application/json": {"schema": schema("SaltApiError")}}});
        for (path, operations) in document["paths"].as_object_mut().into_iter().flatten() {
            for (method, operation) in operations.as_object_mut().into_iter().flatten() {
                add_errors(path, method != "get", operation);
                add_replay_header(operation);
                if let Some(body) =
                    operation.pointer_mut("/responses/200/content/text~1event-stream")
                {
                    body["schema"] = stream_schema(path);
                }
            }
        }
        document
    });
    &DOCUMENT
}

fn schema(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// Errors come from layers that every route shares, so they are added here and not to each handler.
fn add_errors(path: &str, has_body: bool, operation: &mut Value) {
    let response = |name: &str| json!({"$ref": format!("#/components/responses/{name}")});
    for (status, name, _) in
        ERRORS.into_iter().filter(|(status, ..)| has_body || !matches!(status, 408 | 413 | 415))
    {
        match (path.starts_with(V1_PREFIX), status) {
            (true, _) => operation["responses"][status.to_string()] = response(name),
            (false, 409 | 422) => {}
            (false, 415) => operation["responses"]["406"] = response("SaltApiError"),
            (false, _) => operation["responses"][status.to_string()] = response("SaltApiError"),
        }
    }
}

/// Every route that takes an `Idempotency-Key` marks a replay in the same way.
fn add_replay_header(operation: &mut Value) {
    let is_key = |parameter: &Value| parameter["name"] == "Idempotency-Key";
    if operation.get("parameters").and_then(Value::as_array).is_some_and(|it| it.iter().any(is_key))
    {
        operation["responses"]["201"]["headers"]["Idempotent-Replayed"] = json!({
            "description": "Present if another request with the same `Idempotency-Key` started this, so that nothing was sent again",
            "schema": {"type": "string", "enum": ["true"]},
        });
    }
}

/// OpenAPI 3.1 cannot describe a stream. Generators read this schema as the whole body and
/// validators as one frame, so it allows both.
fn stream_schema(path: &str) -> Value {
    let frame = if path.starts_with(V1_PREFIX) { "EventFrame" } else { "SaltApiEventFrame" };
    json!({"oneOf": [{"type": "string", "description": "The whole stream"}, schema(frame)]})
}

fn frame_schema(data: &Value) -> Value {
    json!({
        "type": "object",
        "description": "One server-sent event",
        "required": ["data"],
        "properties": {"data": {"type": "string", "contentMediaType": "application/json", "contentSchema": data}},
    })
}

/// Events are sent as ready-made text, so no Rust type has this shape.
fn event_schema() -> Value {
    let object = |description: &str, properties: Value| json!({"type": "object", "description": description, "properties": properties, "additionalProperties": true});
    let text = json!({"type": "string"});
    let texts = json!({"type": "array", "items": {"type": "string"}});
    let titled = |title: &str, mut schema: Value| {
        schema["title"] = title.into();
        schema
    };
    let payloads = [
        schema("OutcomeEventData"),
        schema("DoneEventData"),
        schema("ProgressEventData"),
        schema("RolloutEventData"),
        titled(
            "GapEventData",
            object("`saltgate/gap`: events are missing here", json!({"reason": text})),
        ),
        titled(
            "NewJobEventData",
            object(
                "`salt/job/<jid>/new`",
                json!({"jid": text, "fun": {}, "arg": {}, "tgt": {}, "tgt_type": text, "user": text, "minions": texts}),
            ),
        ),
        titled(
            "ReturnEventData",
            object(
                "`salt/job/<jid>/ret/<minion>`",
                json!({"jid": text, "id": text, "fun": {}, "return": {}, "retcode": {}, "success": {}}),
            ),
        ),
        titled("OtherEventData", object("Any other event of Salt's, as it was fired", json!({}))),
    ];
    json!({
        "type": "object",
        "description": "One message of the event stream. The tag tells which payload `data` is.",
        "required": ["id", "tag", "data"],
        "properties": {
            "id": {"type": "string", "description": "Opaque. Give it as `after` to resume"},
            "time": {"type": ["string", "null"], "format": "date-time", "description": "When the gateway read it from the master's bus, or made it. Null or missing where that is not known, as for a gap"},
            "tag": {"type": "string", "examples": ["saltgate/job/20261224210243142170/outcome/web1"]},
            "data": {"anyOf": payloads},
        },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    #[test]
    fn the_checked_in_document_is_current() {
        let checked_in: Value =
            serde_json::from_str(include_str!("../../openapi/saltgate.json")).unwrap();
        assert!(
            checked_in == *super::document(),
            "run `cargo run -- openapi > openapi/saltgate.json`"
        );
    }
}

//! Reads the header `Idempotency-Key`.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2;
use axum::extract::FromRequestParts;
use axum::http::HeaderValue;
use axum::http::request::Parts;
use axum::response::Response;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::config::{Config, MaskSettings};
use crate::dispatch::RequestKey;
use crate::http::ApiError;
use crate::masking::{ArgumentPlace, CallSecrets, masked_inputs, secret_arguments};
use crate::model::Arguments;
use crate::model::secrets::MASK;
use crate::{json, large};

const LONGEST_KEY: usize = 255;
/// Some 20 ms of one core.
const PBKDF2_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("it is not zero");

pub(super) struct IdempotencyKey(Option<String>);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let key = parts
            .headers
            .get("idempotency-key")
            .map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
        if key.as_ref().is_some_and(|key| !(1..=LONGEST_KEY).contains(&key.chars().count())) {
            return Err(ApiError::invalid_field(format!(
                "`Idempotency-Key` must have 1 to {LONGEST_KEY} characters"
            )));
        }
        Ok(Self(key))
    }
}

impl IdempotencyKey {
    /// A stored digest lets a reader of the database test guesses at the body's secrets. So if
    /// `mask` finds any, the digest is salted and slow, like that of a password.
    pub fn for_request(
        self,
        route: &str,
        mut body: Value,
        mask: impl FnOnce(&mut Value),
    ) -> Option<RequestKey> {
        let key = self.0?;
        // These do not change what runs, so a repeat may use other values.
        if let Some(fields) = body.as_object_mut() {
            fields
                .retain(|name, _| !matches!(name.as_str(), "wait_seconds" | "progress" | "digest"));
        }
        body.sort_all_objects();
        let digest = |body: &Value| hex::encode(Sha256::digest(format!("{route} {body}")));
        let plain = digest(&body);
        large::work_on(json::text_bytes(&body), || mask(&mut body));
        if digest(&body) == plain {
            return Some(RequestKey { key, request_digest: plain, plain_digest: None });
        }
        let (mut slow, salt, secret) = ([0; 32], key.as_bytes(), plain.as_bytes());
        large::work_on(usize::MAX, || {
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, PBKDF2_ROUNDS, salt, secret, &mut slow);
        });
        Some(RequestKey { key, request_digest: hex::encode(slow), plain_digest: Some(plain) })
    }
}

/// Tells a client that an earlier request with its key started what `answer` shows. The ids
/// differ if that request was still sending, and then sent nothing.
pub(super) fn mark_replay(mut answer: Response, earlier: Option<&str>, id: &str) -> Response {
    if earlier == Some(id) {
        answer.headers_mut().insert("idempotent-replayed", HeaderValue::from_static("true"));
    }
    answer
}

/// For the body of a job or a rollout, and for a rollout's `check`.
pub(super) fn mask_call(settings: &MaskSettings, call: &mut Value) {
    let arguments = Arguments {
        positional: call["args"].as_array().cloned().unwrap_or_default(),
        keywords: call["kwargs"].as_object().cloned().unwrap_or_default(),
    };
    let function = call["function"].clone();
    let name = function.as_str().unwrap_or_default();
    for secret in secret_arguments(settings, name, &arguments.positional, &arguments.keywords) {
        match secret.place {
            ArgumentPlace::Positional(index) => call["args"][index] = secret.masked,
            ArgumentPlace::Keyword(name) => call["kwargs"][name] = secret.masked,
        }
    }
    if let Some(expect) = call.get_mut("expect")
        && CallSecrets::of(settings, &function, &arguments.to_fun_args())
            .is_expected(settings, expect)
    {
        *expect = MASK.into();
    }
    if let Some(check) = call.get_mut("check") {
        mask_call(settings, check);
    }
}

/// A retry's calls can differ from its origin's only in their secrets.
pub(super) fn mask_retry(body: &mut Value) {
    for field in ["inputs", "args", "kwargs", "check"] {
        if let Some(value) = body.get_mut(field) {
            *value = Value::Null;
        }
    }
}

/// Masks every input if the task is unknown or refuses them.
pub(super) fn mask_inputs(config: &Config, task: &str, body: &mut Value) {
    let Some(given) = body.get_mut("inputs").and_then(Value::as_object_mut) else { return };
    let kept = config
        .own
        .task(task)
        .and_then(|task| Some(masked_inputs(&config.own.masks, task, &task.values(given).ok()?)));
    let kept = kept.unwrap_or_default();
    for (name, value) in given {
        *value = kept.get(name).cloned().unwrap_or_else(|| MASK.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::tests::config_with;
    use crate::testing::{Site, command};

    fn key_of(body: Value, mask: impl FnOnce(&mut Value)) -> RequestKey {
        IdempotencyKey(Some("k".into())).for_request("jobs", body, mask).unwrap()
    }

    /// Whether the stored digest is the plain one. Either kind must depend on the text in place of `§`.
    fn is_plain(body: &Value, mask: impl Fn(&mut Value)) -> bool {
        let key = |text: &str| {
            key_of(serde_json::from_str(&body.to_string().replace('§', text)).unwrap(), &mask)
        };
        let first = key("hunter2");
        assert_ne!(first.request_digest, key("hunter3").request_digest, "{body}");
        first.plain_digest.is_none_or(|plain| plain == first.request_digest)
    }

    #[test]
    fn only_an_answer_with_the_earlier_id_is_a_replay() {
        for (earlier, expected) in [(Some("1"), true), (Some("2"), false), (None, false)] {
            let answer = mark_replay(Response::default(), earlier, "1");
            assert_eq!(answer.headers().contains_key("idempotent-replayed"), expected);
        }
    }

    #[test]
    fn a_call_with_a_secret_gets_the_slow_digest() {
        let config = config_with(&json!({}));
        let secret = json!({"function": "test.arg", "kwargs": {"password": "§"}, "expect": "§"});
        for (body, expected) in [
            (json!({"function": "test.arg", "kwargs": {"password": "§"}}), false),
            (json!({"function": "shadow.set_password", "args": ["ann", "§"]}), false),
            (json!({"function": "state.apply", "kwargs": {"pillar": {"db": "§"}}}), false),
            (json!({"function": "test.ping", "check": secret}), false),
            (json!({"function": "test.arg", "kwargs": {"unit": "§"}}), true),
            (json!({"check": {"function": "test.echo", "expect": "§"}}), true),
        ] {
            assert_eq!(is_plain(&body, |it| mask_call(&config.own.masks, it)), expected, "{body}");
        }
        let retry = json!({"args": ["§"], "kwargs": {"password": "§"}, "check": {"expect": "§"}});
        assert!(!is_plain(&retry, mask_retry));
    }

    #[test]
    fn a_secret_input_gets_the_slow_digest() {
        let text = json!({"type": "string", "pattern": ".+", "default": "a"});
        let input = |name: &str| json!({"$input": name});
        let task = json!({
            "target": "*", "function": "test.arg",
            "kwargs": {"a": input("password"), "b": input("word"), "c": input("unit")},
            "inputs": {
                "password": text, "unit": text,
                "word": {"type": "string", "pattern": ".+", "default": "a", "secret": true},
            },
        });
        let config = config_with(&json!({"saltgate": {"tasks": {"t": task}}}));
        for (task, name, expected) in [
            ("t", "password", false),
            ("t", "word", false),
            ("t", "unit", true),
            ("u", "unit", false),
        ] {
            let body = json!({"inputs": {name: "§"}});
            assert_eq!(is_plain(&body, |it| mask_inputs(&config, task, it)), expected, "{body}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_was_stored_with_its_secrets_still_finds_its_job() {
        let site = Site::start().await;
        let config = site.gateway.config();
        let body = json!({"function": "cmd.run", "kwargs": {"password": "hunter2"}});
        let stored = hex::encode(Sha256::digest(format!("jobs {body}")));
        let first = site.submit("ann", command("web1", "a"), crate::testing::key("k", &stored));
        let jid = first.await.unwrap();
        let key = key_of(body, |it| mask_call(&config.own.masks, it));
        assert_ne!(key.request_digest, stored);
        assert_eq!(site.submit("ann", command("web1", "a"), Some(key)).await.unwrap(), jid);
    }
}

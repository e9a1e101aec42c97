//! Reads the header `Idempotency-Key`.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::config::{Config, MaskSettings};
use crate::dispatch::RequestKey;
use crate::http::ApiError;
use crate::masking::{CallSecrets, masked_inputs, secret_arguments};
use crate::model::Arguments;
use crate::{json, large};

const LONGEST_KEY: usize = 255;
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
    /// `has_secret` finds any, the digest is salted and slow, like that of a password.
    pub fn for_request(
        self,
        route: &str,
        mut body: Value,
        has_secret: impl FnOnce(&Value) -> bool,
    ) -> Option<RequestKey> {
        let key = self.0?;
        // These do not change what runs, so a repeat may use other values.
        if let Some(fields) = body.as_object_mut() {
            fields
                .retain(|name, _| !matches!(name.as_str(), "wait_seconds" | "progress" | "digest"));
        }
        body.sort_all_objects();
        let plain = hex::encode(Sha256::digest(format!("{route} {body}")));
        if !large::work_on(json::text_bytes(&body), || has_secret(&body)) {
            return Some(RequestKey { key, request_digest: plain, plain_digest: None });
        }
        let (mut slow, salt, secret) = ([0; 32], key.as_bytes(), plain.as_bytes());
        large::work_on(usize::MAX, || {
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, PBKDF2_ROUNDS, salt, secret, &mut slow);
        });
        Some(RequestKey { key, request_digest: hex::encode(slow), plain_digest: Some(plain) })
    }
}

/// Tells a client that another request with its key started what the answer shows.
pub(super) fn replay_header(is_replay: bool) -> Option<[(&'static str, &'static str); 1]> {
    is_replay.then_some([("idempotent-replayed", "true")])
}

/// For the body of a job or a rollout, and for a rollout's `check`.
pub(super) fn call_has_secret(settings: &MaskSettings, call: &Value) -> bool {
    let arguments = Arguments {
        positional: call["args"].as_array().cloned().unwrap_or_default(),
        keywords: call["kwargs"].as_object().cloned().unwrap_or_default(),
    };
    let function = &call["function"];
    let name = function.as_str().unwrap_or_default();
    let is_secret = |expect: &Value| {
        CallSecrets::of(settings, function, &arguments.to_fun_args()).is_expected(settings, expect)
    };
    !secret_arguments(settings, name, &arguments.positional, &arguments.keywords).is_empty()
        || call.get("expect").is_some_and(is_secret)
        || call.get("check").is_some_and(|check| call_has_secret(settings, check))
}

/// A retry's calls can differ from its origin's only in their secrets.
pub(super) fn retry_has_secret(body: &Value) -> bool {
    ["inputs", "args", "kwargs", "check"].into_iter().any(|field| !body[field].is_null())
}

/// Every input counts as secret if the task is unknown or refuses them.
pub(super) fn inputs_have_secret(config: &Config, task: &str, body: &Value) -> bool {
    let Some(given) = body["inputs"].as_object() else { return false };
    let kept = config
        .own
        .task(task)
        .and_then(|task| Some(masked_inputs(&config.own.masks, task, &task.values(given).ok()?)));
    let kept = kept.unwrap_or_default();
    given.iter().any(|(name, value)| kept.get(name) != Some(value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::tests::config_with;
    use crate::testing::{Site, command};

    fn key_of(body: Value, has_secret: impl FnOnce(&Value) -> bool) -> RequestKey {
        IdempotencyKey(Some("k".into())).for_request("jobs", body, has_secret).unwrap()
    }

    /// Whether the stored digest is the plain one. Either kind must depend on the text in place of `§`.
    fn is_plain(body: &Value, has_secret: impl Fn(&Value) -> bool) -> bool {
        let key = |text: &str| {
            key_of(serde_json::from_str(&body.to_string().replace('§', text)).unwrap(), &has_secret)
        };
        let first = key("hunter2");
        assert_ne!(first.request_digest, key("hunter3").request_digest, "{body}");
        first.plain_digest.is_none_or(|plain| plain == first.request_digest)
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
            (json!({"check": {"function": "test.echo", "expect": {"password": "§"}}}), false),
            (json!({"function": "test.arg", "kwargs": {"unit": "§"}}), true),
            (json!({"check": {"function": "test.echo", "expect": "§"}}), true),
        ] {
            assert_eq!(
                is_plain(&body, |it| call_has_secret(&config.own.masks, it)),
                expected,
                "{body}"
            );
        }
        let retry = json!({"args": ["§"], "kwargs": {"password": "§"}, "check": {"expect": "§"}});
        assert!(!is_plain(&retry, retry_has_secret));
        assert!(!retry_has_secret(&json!({"max_failures": 1, "check": null})));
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
            assert_eq!(
                is_plain(&body, |it| inputs_have_secret(&config, task, it)),
                expected,
                "{body}"
            );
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
        let key = key_of(body, |it| call_has_secret(&config.own.masks, it));
        assert_ne!(key.request_digest, stored);
        assert_eq!(site.submit("ann", command("web1", "a"), Some(key)).await.unwrap(), jid);
    }
}

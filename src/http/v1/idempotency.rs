//! Reads the header `Idempotency-Key`.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::dispatch::RequestKey;
use crate::http::ApiError;

const LONGEST_KEY: usize = 255;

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
    pub fn for_request(self, route: &str, mut body: Value) -> Option<RequestKey> {
        let key = self.0?;
        // These do not change what runs, so a repeat may use other values.
        if let Some(fields) = body.as_object_mut() {
            fields
                .retain(|name, _| !matches!(name.as_str(), "wait_seconds" | "progress" | "digest"));
        }
        body.sort_all_objects();
        Some(RequestKey {
            key,
            request_digest: hex::encode(Sha256::digest(format!("{route} {body}"))),
        })
    }
}

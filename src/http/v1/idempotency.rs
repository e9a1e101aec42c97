//! `Idempotency-Key`: the same key never starts anything twice, across restarts too.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::call::Identity;
use crate::http::layers::crashed;
use crate::http::{ApiError, Port};

const LONGEST_KEY: usize = 255;
/// How long a repeat waits for the first request to get its answer.
const TURNS: u32 = 50;
const TURN: Duration = Duration::from_millis(200);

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
    /// Runs `start`, which gives the id of what it made, unless this key has run it before.
    pub async fn once(
        self,
        port: &Arc<Port>,
        who: &Identity,
        route: &str,
        mut body: Value,
        start: impl Future<Output = Result<String, ApiError>> + Send + 'static,
    ) -> Result<String, ApiError> {
        // How long the caller waits is no part of what they ask for.
        body.as_object_mut().map(|fields| fields.shift_remove("wait_seconds"));
        body.sort_all_objects();
        let (digest, own_port, who) =
            (hex::encode(Sha256::digest(format!("{route} {body}"))), Arc::clone(port), who.clone());
        // In a task, so that a caller who hangs up does not leave the key taken and unbound.
        let starting = port.tasks.spawn(async move {
            let Some(key) = self.0 else { return start.await };
            if let Some(earlier) = claim(&own_port, &who, &key, &digest).await? {
                return Ok(earlier);
            }
            let started = start.await;
            let noted = match &started {
                Ok(id) => own_port.store.bind_key(&who, &key, id).await,
                Err(ApiError { jid: Some(jid), .. }) => {
                    own_port.store.bind_key(&who, &key, jid.as_str()).await
                }
                // It may have run, so the key stays taken.
                Err(error)
                    if matches!(
                        error.status,
                        StatusCode::GATEWAY_TIMEOUT | StatusCode::BAD_GATEWAY
                    ) =>
                {
                    Ok(())
                }
                Err(_) => own_port.store.release_key(&who, &key).await,
            };
            if let Err(error) = noted {
                tracing::error!(%error, "an idempotency key stays taken without its result");
            }
            started
        });
        starting.await.map_err(|_| crashed())?
    }
}

/// Takes the key, or gives the id that it made before.
async fn claim(
    port: &Port,
    who: &Identity,
    key: &str,
    digest: &str,
) -> Result<Option<String>, ApiError> {
    for _ in 0..TURNS {
        let Some(earlier) = port.store.claim_key(who, key, digest).await? else { return Ok(None) };
        if earlier.request_sha256 != digest {
            return Err(ApiError::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_mismatch",
                "this `Idempotency-Key` was used with another request",
            ));
        }
        if earlier.resource.is_some() {
            return Ok(earlier.resource);
        }
        tokio::time::sleep(TURN).await;
    }
    Err(ApiError::conflict(
        "the first request with this `Idempotency-Key` is still going, or was cut off and may have run; it is not run again",
    ))
}

//! Checks that a webhook comes from whoever has its path's secret.

use aws_lc_rs::{constant_time, hmac};
use axum::http::{HeaderMap, StatusCode};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use super::ApiError;
use super::credentials::header_text;
use crate::config::{SignatureScheme, Webhook};

const GITHUB: &str = "x-hub-signature-256";
const GITLAB: &str = "x-gitlab-token";
/// With any of these, whoever reads the event could send it again.
const PROOFS: [&str; 3] = [GITHUB, "x-hub-signature", GITLAB];

/// Checks the request, and takes the proofs out of its headers.
pub(super) fn verify(hook: &Webhook, headers: &mut HeaderMap, body: &[u8]) -> Result<(), ApiError> {
    let secret = hook.secret.expose_secret().as_bytes();
    let by_github = || {
        let signature = hex::decode(header_text(headers, GITHUB)?.strip_prefix("sha256=")?).ok()?;
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret), body, &signature).ok()
    };
    let by_gitlab = || {
        let given = Sha256::digest(headers.get(GITLAB)?);
        constant_time::verify_slices_are_equal(&given, &Sha256::digest(secret)).ok()
    };
    let verdict = match hook.scheme {
        Some(SignatureScheme::GitHub) => by_github(),
        Some(SignatureScheme::GitLab) => by_gitlab(),
        None => by_github().or_else(by_gitlab),
    };
    PROOFS.iter().for_each(|name| drop(headers.remove(*name)));
    let message = "this hook needs a valid `X-Hub-Signature-256` or `X-Gitlab-Token`";
    verdict.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "bad_signature", message))
}

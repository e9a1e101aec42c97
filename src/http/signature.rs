//! Checks that a webhook comes from whoever has its path's secret.

use aws_lc_rs::{constant_time, hmac};
use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use super::body::{Admitted, RawBody};
use super::headers::header_text;
use super::{ApiError, AppState};
use crate::config::{SignatureScheme, Webhook};
use crate::standard_webhooks::{self, SigningKey};
use crate::{large, store};

const GITHUB: &str = "x-hub-signature-256";
const GITLAB_TOKEN: &str = "x-gitlab-token";
/// GitLab's signing token follows Standard Webhooks.
const STANDARD_SIGNATURE: &str = standard_webhooks::SIGNATURE_HEADER;
const CLOCK_TOLERANCE_SECONDS: f64 = 300.0;
/// GitHub sends no more.
const MOST_SIGNED_BYTES: usize = 25 << 20;

/// Identifies a delivery with a valid signature. It is a hash, so it does not reveal the signature.
#[derive(Clone)]
pub(super) struct DeliveryId(pub String);

enum Proof {
    Signature(hmac::Tag),
    /// The secret itself was sent. Anyone who saw it can send any body, so replays are not checked
    /// for.
    Token,
}

/// Reads and verifies the request, and removes signatures and secrets from its headers. The
/// returned body is exempt from the port's size limit.
pub(super) async fn admit(
    app: &AppState,
    hook: &Webhook,
    parts: &mut Parts,
    body: Body,
) -> Result<Body, ApiError> {
    let headers = &parts.headers;
    let may_be_signed = headers.contains_key(GITHUB)
        || headers.contains_key(STANDARD_SIGNATURE)
        || by_token(hook, headers).is_some();
    let limit = if may_be_signed { MOST_SIGNED_BYTES } else { 0 };
    let request = Request::from_parts(parts.clone(), body);
    let body = RawBody::read_large(request, app, limit).await?;
    let proof =
        large::work_on(body.bytes.len(), || verify(hook, headers, &body.bytes, store::now()))?;
    drop_proofs(&mut parts.headers, hook, &proof);
    if let Proof::Signature(signature) = proof {
        parts.extensions.insert(DeliveryId(hex::encode(&Sha256::digest(signature)[..16])));
    }
    parts.extensions.insert(Admitted);
    Ok(body.bytes.into())
}

fn verify(hook: &Webhook, headers: &HeaderMap, body: &[u8], now: f64) -> Result<Proof, ApiError> {
    let refusal = |message| ApiError::new(StatusCode::UNAUTHORIZED, "bad_signature", message);
    if let Some((signature, signed_at)) = by_signing_token(hook, headers, body) {
        if (now - signed_at as f64).abs() > CLOCK_TOLERANCE_SECONDS {
            return Err(refusal(
                "this hook's `webhook-timestamp` is more than 5 minutes from the gateway's clock",
            ));
        }
        return Ok(Proof::Signature(signature));
    }
    by_github(hook, headers, body).or_else(|| by_token(hook, headers)).ok_or_else(|| {
        refusal(
            "this hook needs a valid `X-Hub-Signature-256`, `webhook-signature` or `X-Gitlab-Token`",
        )
    })
}

fn secret_for(hook: &Webhook, scheme: SignatureScheme) -> Option<&str> {
    hook.scheme.is_none_or(|own| own == scheme).then(|| hook.secret.expose_secret())
}

fn is_same(one: &[u8], other: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(one, other).is_ok()
}

fn by_github(hook: &Webhook, headers: &HeaderMap, body: &[u8]) -> Option<Proof> {
    let secret = secret_for(hook, SignatureScheme::GitHub)?;
    let given = hex::decode(header_text(headers, GITHUB)?.strip_prefix("sha256=")?).ok()?;
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body);
    is_same(&given, signature.as_ref()).then_some(Proof::Signature(signature))
}

fn by_token(hook: &Webhook, headers: &HeaderMap) -> Option<Proof> {
    let secret = secret_for(hook, SignatureScheme::GitLab)?;
    let given = Sha256::digest(headers.get(GITLAB_TOKEN)?);
    is_same(&given, &Sha256::digest(secret)).then_some(Proof::Token)
}

/// The signature, and the time that it covers.
fn by_signing_token(hook: &Webhook, headers: &HeaderMap, body: &[u8]) -> Option<(hmac::Tag, i64)> {
    let key = SigningKey::parse(secret_for(hook, SignatureScheme::GitLab)?, 1)?;
    let mut given = standard_webhooks::signatures_in(header_text(headers, STANDARD_SIGNATURE)?);
    let id = header_text(headers, standard_webhooks::ID_HEADER)?;
    let timestamp = header_text(headers, standard_webhooks::TIMESTAMP_HEADER)?;
    let signed_at = timestamp.parse().ok()?;
    let signature = key.sign(id, timestamp, body);
    given.any(|one| is_same(&one, signature.as_ref())).then_some((signature, signed_at))
}

/// Removes every header that holds the secret or a signature. Senders repeat the signature under
/// other header names, and add further signatures made with the same secret.
fn drop_proofs(headers: &mut HeaderMap, hook: &Webhook, proof: &Proof) {
    let mut spellings = vec![hook.secret.expose_secret().to_owned()];
    if let Proof::Signature(signature) = proof {
        spellings.push(hex::encode(signature));
        spellings.extend([STANDARD_NO_PAD.encode(signature), URL_SAFE_NO_PAD.encode(signature)]);
    }
    spellings.iter_mut().for_each(|spelling| spelling.make_ascii_lowercase());
    let proofs = headers.iter().filter(|(name, value)| {
        let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
        // A short secret may be a part of any header by chance.
        let holds = |text: &String| value == *text || (text.len() >= 12 && value.contains(text));
        *name == GITLAB_TOKEN || name.as_str().contains("signature") || spellings.iter().any(holds)
    });
    for name in proofs.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    /// The example of Standard Webhooks' libraries.
    const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
    const SIGNATURE: &str = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    const BODY: &[u8] = br#"{"test": 2432232314}"#;
    const SIGNED_AT: f64 = 1_614_265_330.0;

    fn hook(scheme: Option<SignatureScheme>) -> Webhook {
        Webhook { path: "/a".into(), secret: SECRET.into(), scheme }
    }

    fn signed(changes: &[(&'static str, &str)]) -> HeaderMap {
        let usual = [
            ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
            ("webhook-timestamp", "1614265330"),
            (STANDARD_SIGNATURE, SIGNATURE),
        ];
        let mut headers = HeaderMap::new();
        for (name, value) in usual.iter().chain(changes) {
            headers.insert(*name, value.parse().unwrap());
        }
        headers
    }

    #[test]
    fn a_signing_token_covers_the_id_the_time_and_the_body() {
        let holds = |changes, body, now| verify(&hook(None), &signed(changes), body, now).is_ok();
        let among_others = format!("v1,AAAA v2,x {SIGNATURE}");
        let among_others = [(STANDARD_SIGNATURE, among_others.as_str())];
        assert!(holds(&[], BODY, SIGNED_AT + 299.0));
        assert!(holds(&among_others, BODY, SIGNED_AT));
        assert!(!holds(&[], BODY, SIGNED_AT + 301.0));
        assert!(!holds(&[], BODY, SIGNED_AT - 301.0));
        assert!(!holds(&[], b"{}", SIGNED_AT));
        assert!(!holds(&[("webhook-id", "other")], BODY, SIGNED_AT));
        assert!(!holds(&[("webhook-timestamp", "1614265331")], BODY, SIGNED_AT));
        assert!(!holds(&[(STANDARD_SIGNATURE, "v1,")], BODY, SIGNED_AT));
        let only_github = hook(Some(SignatureScheme::GitHub));
        assert!(verify(&only_github, &signed(&[]), BODY, SIGNED_AT).is_err());
    }

    #[test]
    fn no_spelling_of_a_proof_stays() {
        let digest = STANDARD.decode(&SIGNATURE[3..]).unwrap();
        let mut headers = signed(&[
            ("x-a", &format!("sha256={}", hex::encode_upper(&digest))),
            ("x-b", &STANDARD.encode(&digest)),
            ("x-c", &URL_SAFE_NO_PAD.encode(&digest)),
            ("x-d", &format!("Token {SECRET}")),
            ("x-hub-signature", "sha1=00"),
        ]);
        let proof = verify(&hook(None), &headers, BODY, SIGNED_AT).unwrap();
        drop_proofs(&mut headers, &hook(None), &proof);
        let mut left: Vec<_> = headers.keys().map(|name| name.as_str()).collect();
        left.sort_unstable();
        assert_eq!(left, ["webhook-id", "webhook-timestamp"]);
    }
}

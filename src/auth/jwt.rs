//! Our login token: a signed JWT that names a session in the store.

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::{Deserialize, Serialize};

use crate::store::SessionRow;

const ISSUER: &str = "saltgate";
/// `{"typ":"JWT","alg":"HS256"}`, as each of our tokens starts.
const HEADER: &str = "eyJ0eXAiOiJKV1QiLCJhbGciOiJIUzI1NiJ9.";

/// Groups stay in the store: with a large directory's, the token would not fit in a cookie.
#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    aud: &'a str,
    sub: &'a str,
    eauth: &'a str,
    jti: &'a str,
    iat: u64,
    exp: u64,
}

#[derive(Deserialize)]
struct SessionClaim {
    jti: String,
}

pub(super) struct Signer {
    signing: EncodingKey,
    checking: DecodingKey,
    validation: Validation,
}

impl Signer {
    pub fn new(key: &SecretSlice<u8>) -> Self {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_issuer(&[ISSUER]);
        validation.set_audience(&[ISSUER]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.leeway = 0;
        Self {
            signing: EncodingKey::from_secret(key.expose_secret())
                .expect("the store gives a long enough key"),
            checking: DecodingKey::from_secret(key.expose_secret())
                .expect("the store gives a long enough key"),
            validation,
        }
    }

    pub fn sign(&self, session: &SessionRow) -> SecretString {
        let claims = Claims {
            iss: ISSUER,
            aud: ISSUER,
            sub: &session.name,
            eauth: &session.eauth,
            jti: &session.id,
            iat: session.started_at as u64,
            exp: session.expires_at.ceil() as u64,
        };
        let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing);
        token.expect("an HMAC key signs HS256").into()
    }

    /// The session's id, if we signed this token and it has not expired.
    pub fn verify(&self, token: &SecretString) -> Option<String> {
        // A header is parsed before the signature is checked, and not safely: see `call::json`.
        if !token.expose_secret().starts_with(HEADER) {
            return None;
        }
        let decoded = jsonwebtoken::decode::<SessionClaim>(
            token.expose_secret(),
            &self.checking,
            &self.validation,
        );
        decoded.ok().map(|token| token.claims.jti)
    }
}

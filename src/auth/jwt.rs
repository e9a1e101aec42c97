//! Our login token: a signed JWT that names a session in the store.

use std::collections::HashMap;
use std::sync::Arc;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::AuthError;
use crate::model::{Credential, Identity, Origin};
use crate::recent::Recent;
use crate::store::{self, SessionRow, Store};

pub(super) const ISSUER: &str = "saltgate";
const MOST_KEYS: usize = 64;
const MOST_VERIFIED: usize = 1024;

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
    sub: String,
    eauth: String,
    exp: u64,
}

/// What a token with a good signature says. Whether its session has ended, only the store knows.
struct Verified {
    session: String,
    owner: Identity,
    expires_at: u64,
}

pub(super) struct Signer {
    store: Store,
    /// By id. A key never changes, and another gateway's new one is fetched when it is first seen.
    keys: Mutex<HashMap<String, Arc<(EncodingKey, DecodingKey)>>>,
    validation: Validation,
    /// By the token's digest.
    verified: Mutex<Recent<Verified>>,
}

impl Signer {
    pub fn new(store: Store) -> Self {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_issuer(&[ISSUER]);
        validation.set_audience(&[ISSUER]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.leeway = 0;
        Self {
            store,
            keys: Mutex::default(),
            validation,
            verified: Recent::new(MOST_VERIFIED).into(),
        }
    }

    async fn key(&self, id: &str) -> Result<Arc<(EncodingKey, DecodingKey)>, AuthError> {
        let known = || self.keys.lock();
        if let Some(pair) = known().get(id) {
            return Ok(Arc::clone(pair));
        }
        let secret = self.store.signing_key(id).await?.ok_or(AuthError::BadToken)?;
        let secret = secret.expose_secret().as_bytes();
        let pair = EncodingKey::from_secret(secret).ok().zip(DecodingKey::from_secret(secret).ok());
        let pair = Arc::new(pair.ok_or(AuthError::BadToken)?);
        let mut known = known();
        if known.len() >= MOST_KEYS {
            known.clear();
        }
        known.insert(id.into(), Arc::clone(&pair));
        Ok(pair)
    }

    pub async fn sign(&self, session: &SessionRow, jti: &str) -> Result<SecretString, AuthError> {
        let claims = Claims {
            iss: ISSUER,
            aud: ISSUER,
            sub: &session.name,
            eauth: &session.eauth,
            jti,
            iat: session.started_at as u64,
            exp: session.expires_at.ceil() as u64,
        };
        let mut header = Header::new(Algorithm::HS256);
        header.kid = Some(session.signing_key.clone());
        let token =
            jsonwebtoken::encode(&header, &claims, &self.key(&session.signing_key).await?.0);
        Ok(token.expect("an HMAC key signs HS256").into())
    }

    /// [`Self::verify`] without the parsing, for a token that has passed it and has not expired.
    pub fn verified_before(&self, token: &str, from: &Origin) -> Option<String> {
        let digest = store::digest(token);
        let verified = self.verified.lock();
        let known = verified.get(&digest).filter(|known| store::now() < known.expires_at as f64)?;
        from.note_credential(Credential { owner: known.owner.clone(), api_key: None });
        Some(known.session.clone())
    }

    /// The id of the token's session, if we signed it and it has not expired.
    pub async fn verify(&self, token: &str, from: &Origin) -> Result<String, AuthError> {
        let id = jsonwebtoken::decode_header(token).ok().and_then(|header| header.kid);
        let key = self.key(&id.ok_or(AuthError::BadToken)?).await?;
        let decoded = jsonwebtoken::decode::<SessionClaim>(token, &key.1, &self.validation);
        let SessionClaim { jti, sub, eauth, exp } =
            decoded.map_err(|_| AuthError::BadToken)?.claims;
        let (session, owner) = (store::digest(&jti), Identity { eauth, name: sub });
        from.note_credential(Credential { owner: owner.clone(), api_key: None });
        let verified = Verified { session: session.clone(), owner, expires_at: exp };
        self.verified.lock().remember(&store::digest(token), verified, 1);
        Ok(session)
    }
}

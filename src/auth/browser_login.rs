//! Single sign-on: OIDC's code flow with PKCE.
//!
//! All that a login must remember is one random seed, which the browser keeps in a cookie. So any
//! gateway can finish it, and a flood of beginnings stores nothing.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::login::{NewSession, note_login};
use super::provider::{away, json_of};
use super::{Auth, AuthError, Session, oidc};
use crate::call::{Actor, Map, Origin};
use crate::config::{Config, Issuer, OidcClient};
use crate::store::digest;

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: Option<String>,
}

/// The state, the nonce or the verifier. Each is tied to its provider, and tells nothing of the others.
fn derived(seed: &SecretString, issuer: &Issuer, purpose: &str) -> String {
    digest(&format!("{purpose} {} {}", issuer.name, seed.expose_secret()))
}

fn find<'a>(config: &'a Config, name: &str) -> Result<(&'a Issuer, &'a OidcClient), AuthError> {
    let issuer = config.own.issuer(name).and_then(|issuer| Some((issuer, issuer.client.as_ref()?)));
    issuer.ok_or(AuthError::Unknown("identity provider"))
}

impl Auth {
    /// Where to send the browser, and the seed for it to keep.
    pub async fn begin_browser_login(
        &self,
        name: &str,
    ) -> Result<(String, SecretString), AuthError> {
        let config = self.master.config();
        let (issuer, client) = find(&config, name)?;
        let published = self.providers.of(issuer)?.published(|_| true).await?;
        let seed = hex::encode(rand::random::<[u8; 32]>()).into();
        let challenge = Sha256::digest(derived(&seed, issuer, "verifier"));
        let fields = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &client.redirect_url),
            ("scope", &client.scopes.join(" ")),
            ("state", &derived(&seed, issuer, "state")),
            ("nonce", &derived(&seed, issuer, "nonce")),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge)),
            ("code_challenge_method", "S256"),
        ];
        let endpoint = published.discovery.authorization_endpoint.as_deref().unwrap_or_default();
        let url =
            Url::parse_with_params(endpoint, fields).map_err(|error| away(&issuer.url, &error))?;
        Ok((url.into(), seed))
    }

    /// `answer` is the `state` and the `code` that the provider sent the browser back with.
    pub async fn finish_browser_login(
        &self,
        name: &str,
        seed: Option<SecretString>,
        answer: Option<(String, String)>,
        from: &Origin,
    ) -> Result<(Session, SecretString), AuthError> {
        let config = self.master.config();
        let (issuer, client) = find(&config, name)?;
        let logging_in = async {
            let (seed, (state, code)) = seed.zip(answer).ok_or(AuthError::Refused)?;
            if state != derived(&seed, issuer, "state") {
                return Err(AuthError::Refused);
            }
            let claims = self.redeem(issuer, client, &seed, &code).await?;
            let (identity, groups) = oidc::user_of(issuer, &claims).ok_or(AuthError::Refused)?;
            let times = self.lifetime(&identity, &Map::new())?;
            let actor = Actor { identity, api_key: None, origin: from.clone() };
            self.start_session(NewSession {
                actor,
                groups,
                kept_rules: None,
                salt_token: None,
                times,
            })
            .await
        };
        let login = logging_in.await;
        match &login {
            Ok((session, _)) => note_login(&session.principal.identity, from),
            Err(error) => self.note_refusal(name, "", from, error).await,
        }
        login
    }

    async fn redeem(
        &self,
        issuer: &Issuer,
        client: &OidcClient,
        seed: &SecretString,
        code: &str,
    ) -> Result<Value, AuthError> {
        let provider = self.providers.of(issuer)?;
        let published = provider.published(|_| true).await?;
        let endpoint = published.discovery.token_endpoint.as_deref().unwrap_or_default();
        let mut request = provider.http.post(endpoint).form(&[
            ("grant_type", "authorization_code"),
            ("code", code),
            ("client_id", &client.id),
            ("redirect_uri", &client.redirect_url),
            ("code_verifier", &derived(seed, issuer, "verifier")),
        ]);
        if let Some(secret) = &client.secret {
            let encoded =
                |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request =
                request.basic_auth(encoded(&client.id), Some(encoded(secret.expose_secret())));
        }
        let tokens: Tokens = json_of(request).await.map_err(|error| {
            let status = error.downcast_ref().and_then(reqwest::Error::status);
            let away = away(&issuer.url, &*error);
            if status.is_some_and(|status| status.is_client_error()) {
                AuthError::Refused
            } else {
                away
            }
        })?;
        let audience = std::slice::from_ref(&client.id);
        let mut claims = self.checked_claims(issuer, audience, &tokens.id_token).await?;
        if claims["nonce"] != derived(seed, issuer, "nonce")
            || claims.get("azp").is_some_and(|party| *party != client.id)
        {
            return Err(AuthError::Refused);
        }
        // Many providers tell the name and the groups only at this endpoint.
        let mut wanted = issuer.groups_claims.iter().chain([&issuer.user_claim]);
        if wanted.any(|name| oidc::claim(&claims, name).is_none())
            && let Some((endpoint, token)) =
                published.discovery.userinfo_endpoint.as_ref().zip(tokens.access_token)
        {
            let asked = json_of::<Map>(provider.http.get(endpoint).bearer_auth(token)).await;
            let mut more = asked.map_err(|error| away(&issuer.url, &*error))?;
            if more.get("sub") != claims.get("sub") {
                return Err(AuthError::Refused);
            }
            more.extend(claims.as_object().cloned().unwrap_or_default());
            claims = more.into();
        }
        Ok(claims)
    }
}

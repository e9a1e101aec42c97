//! Single sign-on: OIDC's code flow with PKCE.
//!
//! A login's only state is one random seed, which the browser keeps in a cookie. So any gateway can
//! finish the login, and starting many logins stores nothing on the server.
//!
//! A program such as `saltctl` keeps the seed itself, and has the browser pass the code on to its
//! loopback port (RFC 8252). The browser then never holds the seed or the token.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::login::{NewSession, note_login};
use super::oauth_client::{OauthClient, SignedOn, scopes};
use super::provider::away;
use super::{Auth, AuthError, Session};
use crate::background::boxed;
use crate::config::{Config, Issuer, OidcClient};
use crate::model::{Actor, Map, Origin};
use crate::store::{self, digest};

/// Derives the state, nonce or PKCE verifier from the seed. Each is specific to the provider, and
/// reveals nothing about the others.
fn derived(seed: &SecretString, issuer: &Issuer, purpose: &str) -> String {
    digest(&format!("{purpose} {} {}", issuer.name, seed.expose_secret()))
}

fn find<'a>(config: &'a Config, name: &str) -> Result<(&'a Issuer, &'a OidcClient), AuthError> {
    let issuer = config.own.issuer(name).and_then(|issuer| Some((issuer, issuer.client.as_ref()?)));
    issuer.ok_or(AuthError::Unknown("identity provider"))
}

/// Below this port only root can listen.
pub(crate) const LOWEST_LOOPBACK_PORT: u16 = 1024;

pub(crate) struct BrowserLogin {
    /// Where to send the browser.
    pub url: String,
    pub state: String,
    pub seed: SecretString,
}

/// The port of the program that began the login with this `state`, if one did. It is in the state
/// because the browser of such a login has no cookie.
pub(crate) fn loopback_port(state: &str) -> Option<u16> {
    state.split_once('.')?.1.parse().ok().filter(|port| *port >= LOWEST_LOOPBACK_PORT)
}

fn state_of(seed: &SecretString, issuer: &Issuer, port: Option<u16>) -> String {
    let port = port.map(|port| format!(".{port}")).unwrap_or_default();
    derived(seed, issuer, &format!("state{port}")) + &port
}

impl Auth {
    /// `port` is that of a program which waits for the code.
    pub async fn begin_browser_login(
        &self,
        name: &str,
        port: Option<u16>,
    ) -> Result<BrowserLogin, AuthError> {
        let config = self.master.config();
        let (issuer, client) = find(&config, name)?;
        let published = self.providers.of(issuer)?.published(|_| true).await?;
        let seed = hex::encode(rand::random::<[u8; 32]>()).into();
        let challenge = Sha256::digest(derived(&seed, issuer, "verifier"));
        let scopes = scopes(client, &published);
        let state = state_of(&seed, issuer, port);
        let fields = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &client.redirect_url),
            ("scope", &scopes.join(" ")),
            ("state", &state),
            ("nonce", &derived(&seed, issuer, "nonce")),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge)),
            ("code_challenge_method", "S256"),
        ];
        let endpoint = published.discovery.authorization_endpoint.as_deref().unwrap_or_default();
        let url =
            Url::parse_with_params(endpoint, fields).map_err(|error| away(&issuer.url, &error))?;
        Ok(BrowserLogin { url: url.into(), state, seed })
    }

    /// `answer` is the `state` and the `code` that the provider sent the browser back with.
    pub async fn finish_browser_login(
        &self,
        name: &str,
        seed: Option<SecretString>,
        answer: Option<(String, String)>,
        from: &Origin,
    ) -> Result<(Session, SecretString), AuthError> {
        boxed(async move {
            let config = self.master.config();
            let (issuer, _) = find(&config, name)?;
            let proved_at = store::now();
            let logging_in = async {
                let (seed, (state, code)) = seed.zip(answer).ok_or(AuthError::Refused)?;
                if state != state_of(&seed, issuer, loopback_port(&state)) {
                    return Err(AuthError::Refused);
                }
                let client = OauthClient::new(issuer, self.providers.of(issuer)?).await?;
                let [verifier, nonce] =
                    ["verifier", "nonce"].map(|one| derived(&seed, issuer, one));
                let SignedOn { identity, groups, grant } =
                    client.redeem(&code, &verifier, &nonce).await?;
                let grant_json = grant.map(|grant| json!(grant).to_string());
                let groups_json = groups.as_ref().map(|groups| json!(groups).to_string());
                let groups = groups.unwrap_or_default();
                let has_no_rules = self.decider().has_no_rules(&identity, &groups, None);
                // A new user without rules is not stored. A known user is always updated, so that
                // losing their groups also affects their other sessions and API keys.
                if !has_no_rules || self.store.sign_on(&identity).await?.is_some() {
                    self.store
                        .save_sign_on(&identity, grant_json.as_deref(), groups_json.as_deref())
                        .await?;
                }
                if has_no_rules {
                    return Err(AuthError::no_rules(&identity));
                }
                let times = self.lifetime(&identity, &Map::new())?;
                let actor = Actor { identity, api_key: None, origin: from.clone() };
                self.start_session(NewSession {
                    actor,
                    groups,
                    kept_rules: None,
                    salt_token: None,
                    times,
                    proved_at,
                })
                .await
            };
            let login = logging_in.await;
            match &login {
                Ok((session, _)) => note_login(&session.principal.identity, from),
                Err(error) => self.note_refusal(name, "", from, error).await,
            }
            login
        })
        .await
    }
}

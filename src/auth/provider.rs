//! Talks to an OIDC provider: its discovery document and its public keys.

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::AuthError;
use crate::config::{Issuer, is_secure_url};
use crate::store::Store;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The least time between fetches, since anyone can trigger one by sending a token with an unknown
/// key.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const LARGEST_ANSWER: usize = 1 << 20;
/// Limits on how much of an error's description is logged.
const MOST_WORDS: usize = 40;
const LONGEST_WORD: usize = 24;

pub(super) type Failure = Box<dyn Error + Send + Sync>;

#[derive(Serialize, Deserialize)]
pub(super) struct Discovery {
    issuer: String,
    jwks_uri: String,
    /// A CI system's issuer has none of these.
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub userinfo_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl Discovery {
    pub fn offers_scope(&self, scope: &str) -> bool {
        self.scopes_supported.iter().flatten().any(|offered| offered == scope)
    }

    /// Basic authentication is the standard's default.
    pub fn wants_secret_in_body(&self) -> bool {
        let methods = self.token_endpoint_auth_methods_supported.as_deref().unwrap_or_default();
        let takes = |method: &str| methods.iter().any(|taken| taken == method);
        takes("client_secret_post") && !takes("client_secret_basic")
    }
}

/// An answer with an error's status, and the fields that OAuth gives one.
#[derive(Debug, thiserror::Error)]
#[error("it answered {status} {code:?} {description:?}")]
pub(super) struct ErrorAnswer {
    status: StatusCode,
    pub code: String,
    description: String,
}

impl ErrorAnswer {
    fn new(status: StatusCode, body: &[u8]) -> Self {
        let fields: HashMap<String, &RawValue> = serde_json::from_slice(body).unwrap_or_default();
        // Some providers quote the token that they refuse, which is one long word.
        let text = |name: &str| {
            let text =
                fields.get(name).and_then(|raw| serde_json::from_str::<String>(raw.get()).ok());
            let words = text.iter().flat_map(|text| text.split_whitespace()).take(MOST_WORDS);
            let shown = words.map(|word| if word.len() > LONGEST_WORD { "…" } else { word });
            shown.collect::<Vec<_>>().join(" ")
        };
        Self { status, code: text("error"), description: text("error_description") }
    }
}

/// The provider's answer, if it rejected the request itself: a 4xx other than 408 or 429.
pub(super) fn rejection(error: &Failure) -> Option<&ErrorAnswer> {
    let later = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
    let answer = error.downcast_ref::<ErrorAnswer>()?;
    (answer.status.is_client_error() && !later.contains(&answer.status)).then_some(answer)
}

/// The provider's discovery document and keys, as last fetched.
#[derive(Serialize, Deserialize)]
pub(super) struct ProviderMetadata {
    pub discovery: Discovery,
    /// Unparsed, so that one key of an unknown kind spoils no other.
    keys: Vec<Value>,
}

impl ProviderMetadata {
    /// The signing keys with this id; all of them for a token that names none.
    pub fn keys(&self, id: Option<&str>) -> Vec<DecodingKey> {
        let named = self.keys.iter().filter(|key| id.is_none_or(|id| key["kid"] == id));
        let keys = named.filter_map(|key| Jwk::deserialize(key).ok());
        let signing =
            keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        signing.filter_map(|key| DecodingKey::from_jwk(&key).ok()).collect()
    }
}

pub(super) struct Provider {
    url: String,
    store: Store,
    pub http: Client,
    published: ArcSwapOption<ProviderMetadata>,
    /// Locked during a fetch. The value is when the latest fetch began and ended.
    asking: tokio::sync::Mutex<Option<(Instant, Instant)>>,
}

type UrlAndCaFile = (String, Option<PathBuf>);

pub(super) struct Providers {
    store: Store,
    known: Mutex<HashMap<UrlAndCaFile, Arc<Provider>>>,
}

impl Providers {
    pub fn new(store: Store) -> Self {
        Self { store, known: Mutex::default() }
    }

    /// Drops the cached providers, so that each `ca_file` is read again.
    pub fn forget(&self) {
        self.known.lock().clear();
    }

    pub fn of(&self, issuer: &Issuer) -> Result<Arc<Provider>, AuthError> {
        let mut known = self.known.lock();
        let key = (issuer.url.clone(), issuer.ca_file.clone());
        if let Some(provider) = known.get(&key) {
            return Ok(Arc::clone(provider));
        }
        let provider = Provider {
            http: client(issuer).map_err(|error| away(&issuer.url, &*error))?,
            url: issuer.url.clone(),
            store: self.store.clone(),
            published: ArcSwapOption::empty(),
            asking: Default::default(),
        };
        Ok(Arc::clone(known.entry(key).or_insert(provider.into())))
    }
}

fn client(issuer: &Issuer) -> Result<Client, Failure> {
    let builder = Client::builder().timeout(REQUEST_TIMEOUT).redirect(redirect::Policy::none());
    let builder = match &issuer.ca_file {
        Some(file) => builder.tls_certs_only(Certificate::from_pem_bundle(&std::fs::read(file)?)?),
        None => builder,
    };
    // A plain-HTTP issuer is on loopback, and must not be reached through a proxy.
    Ok(if issuer.url.starts_with("http:") { builder.no_proxy() } else { builder }.build()?)
}

pub(super) fn away(issuer: &str, error: &dyn Error) -> AuthError {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    let error = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    tracing::warn!(issuer, error, "the identity provider cannot be asked");
    AuthError::IssuerUnavailable
}

pub(super) async fn json_of<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Failure> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > LARGEST_ANSWER {
            return Err("its answer is larger than 1 MiB".into());
        }
    }
    if !response.status().is_success() {
        return Err(ErrorAnswer::new(response.status(), &body).into());
    }
    // serde's own message may quote a token.
    serde_json::from_slice(&body).map_err(|_| "its answer lacks a field, or is not JSON".into())
}

impl Provider {
    /// The cached discovery document and keys, fetched again first if they fail `is_sufficient`.
    pub async fn published(
        &self,
        is_sufficient: impl Fn(&ProviderMetadata) -> bool,
    ) -> Result<Arc<ProviderMetadata>, AuthError> {
        if !self.published.load().as_deref().is_some_and(&is_sufficient) {
            self.refresh().await;
        }
        self.published.load_full().ok_or(AuthError::IssuerUnavailable)
    }

    /// Fetches the discovery document and keys. On failure it keeps the old ones, or loads the
    /// stored ones if there are none in memory.
    pub async fn refresh(&self) {
        let arrived = Instant::now();
        let mut latest = self.asking.lock().await;
        match *latest {
            Some((began, _)) if began >= arrived => return,
            // This caller has already waited for a fetch that timed out, so it does not start
            // another.
            Some((began, ended)) if ended >= arrived && ended - began >= REQUEST_TIMEOUT => return,
            Some((_, ended)) => sleep_until(ended + MIN_FETCH_INTERVAL).await,
            None => {}
        }
        let began = Instant::now();
        // Set now too, since a caller who hangs up cancels this.
        *latest = Some((arrived, began));
        match self.ask().await {
            Ok(published) => {
                if let Err(error) =
                    self.store.keep_issuer_keys(&self.url, &json!(published).to_string()).await
                {
                    tracing::warn!(%error, "an issuer's signing keys could not be stored");
                }
                self.published.store(Some(published.into()));
            }
            Err(error) => {
                away(&self.url, &*error);
                if self.published.load().is_none()
                    && let Ok(Some(stored)) = self.store.issuer_keys(&self.url).await
                {
                    self.published.store(serde_json::from_str(&stored).ok().map(Arc::new));
                }
            }
        }
        *latest = Some((began, Instant::now()));
    }

    async fn ask(&self) -> Result<ProviderMetadata, Failure> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let address =
            format!("{}/.well-known/openid-configuration", self.url.trim_end_matches('/'));
        let discovery: Discovery = json_of(self.http.get(address)).await?;
        if discovery.issuer != self.url {
            return Err(format!(
                "it calls itself {:?}, which `issuer` must equal",
                discovery.issuer
            )
            .into());
        }
        let Discovery { authorization_endpoint, token_endpoint, userinfo_endpoint, .. } =
            &discovery;
        let endpoints = [authorization_endpoint, token_endpoint, userinfo_endpoint];
        if !endpoints
            .into_iter()
            .flatten()
            .chain([&discovery.jwks_uri])
            .all(|url| is_secure_url(url))
        {
            return Err("it names an endpoint that is not https".into());
        }
        let KeySet { keys } = json_of(self.http.get(&discovery.jwks_uri)).await?;
        Ok(ProviderMetadata { discovery, keys })
    }
}

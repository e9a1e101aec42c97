//! The gateway as a provider's client: it redeems a login's code, and later asks about that user.

use std::sync::Arc;

use reqwest::{Url, header};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::provider::{Failure, Provider, ProviderMetadata, away, json_of, rejection};
use super::{AuthError, claims};
use crate::config::{Issuer, OidcClient};
use crate::model::{self, Identity, Map};
use crate::store;

/// The scope for a refresh token that outlasts the user's session at the provider.
const OFFLINE_ACCESS: &str = "offline_access";
/// An access token is not used this close to expiry, since its rejection would look like the user's
/// removal.
const EXPIRY_MARGIN_SECONDS: f64 = 30.0;
/// Token endpoint errors that mean the user has lost access, as opposed to a fault of the client or
/// the provider.
const USER_IS_GONE: [&str; 4] =
    ["invalid_grant", "access_denied", "interaction_required", "login_required"];

#[derive(Deserialize)]
struct Tokens {
    id_token: Option<String>,
    access_token: Option<String>,
    refresh_token: Option<String>,
    /// Some providers send it as text.
    #[serde(default)]
    expires_in: Value,
}

/// What lets the gateway ask about a user again.
#[derive(Serialize, Deserialize)]
pub(super) struct Grant {
    subject: String,
    token: GrantToken,
    /// If so, an answer of userinfo without groups means that the user has none.
    userinfo_tells_groups: bool,
    /// If false, the grant ends with the user's session at the provider, so a refusal does not
    /// prove that the user was removed.
    pub is_offline: bool,
}

#[derive(Serialize, Deserialize)]
enum GrantToken {
    Refresh(String),
    /// Good at userinfo, until a time in Unix seconds.
    Access(String, f64),
    /// The provider has refused it, and it is not kept.
    Refused,
}

impl Grant {
    pub fn has_expired(&self) -> bool {
        matches!(self.token, GrantToken::Access(_, until) if until <= store::now())
    }

    pub fn forget_token(&mut self) {
        self.token = GrantToken::Refused;
    }
}

/// The scopes that a browser login requests.
pub(super) fn scopes<'a>(client: &'a OidcClient, published: &ProviderMetadata) -> Vec<&'a str> {
    let mut scopes: Vec<_> = client.scopes.iter().map(String::as_str).collect();
    if client.offline_access
        && published.discovery.offers_scope(OFFLINE_ACCESS)
        && !scopes.contains(&OFFLINE_ACCESS)
    {
        scopes.push(OFFLINE_ACCESS);
    }
    scopes
}

pub(super) struct SignedOn {
    pub identity: Identity,
    /// `None` if the provider did not tell them.
    pub groups: Option<Vec<String>>,
    pub grant: Option<Grant>,
}

pub(super) enum Verdict {
    /// With their groups, if the provider told them.
    Confirmed(Option<Vec<String>>),
    Refused,
}

pub(super) struct OauthClient<'a> {
    issuer: &'a Issuer,
    settings: &'a OidcClient,
    provider: Arc<Provider>,
    published: Arc<ProviderMetadata>,
}

impl<'a> OauthClient<'a> {
    pub async fn new(issuer: &'a Issuer, provider: Arc<Provider>) -> Result<Self, AuthError> {
        let settings = issuer.client.as_ref().ok_or(AuthError::Unknown("identity provider"))?;
        Ok(Self { issuer, settings, published: provider.published(|_| true).await?, provider })
    }

    pub async fn redeem(
        &self,
        code: &str,
        verifier: &str,
        nonce: &str,
    ) -> Result<SignedOn, AuthError> {
        let fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.settings.redirect_url),
            ("code_verifier", verifier),
        ];
        let tokens = self.tokens(fields).await.map_err(|error| match rejection(&error) {
            Some(answer) => {
                AuthError::NotAdmitted(format!("the provider refused the login's code: {answer}"))
            }
            None => self.away(&error),
        })?;
        let id_token =
            tokens.id_token.as_deref().ok_or_else(|| self.away(&"no ID token".into()))?;
        let id_claims = self.id_claims(id_token).await?;
        if id_claims["nonce"] != nonce {
            return Err(AuthError::Refused);
        }
        let subject = id_claims["sub"].as_str().unwrap_or_default().to_owned();
        let access_token = tokens.access_token.as_deref();
        // Many providers tell the name and the groups only at userinfo.
        let userinfo = if !claims::are_complete(self.issuer, &id_claims) {
            self.userinfo(access_token, &subject).await?
        } else if tokens.refresh_token.is_none() {
            // Called only to learn whether userinfo can be used to recheck the user later.
            self.userinfo(access_token, &subject).await.unwrap_or_default()
        } else {
            None
        };
        let all = claims::merged(&id_claims, userinfo.clone().unwrap_or_default());
        let identity = claims::user_of(self.issuer, &all).map_err(AuthError::NotAdmitted)?;
        let groups = self.groups(&all, access_token).await;
        let lifetime = model::seconds(&tokens.expires_in).unwrap_or_default().as_secs_f64();
        let until = store::now() + lifetime - EXPIRY_MARGIN_SECONDS;
        // Judged by the requested scopes: a provider may grant this scope without listing it.
        let is_offline = tokens.refresh_token.is_some()
            && scopes(self.settings, &self.published).contains(&OFFLINE_ACCESS);
        let at_userinfo = tokens.access_token.filter(|_| userinfo.is_some());
        let token = (tokens.refresh_token.map(GrantToken::Refresh))
            .or(at_userinfo.map(|token| GrantToken::Access(token, until)));
        let userinfo_tells_groups = userinfo.is_some_and(|told| self.has_groups(&told));
        let grant = token.map(|token| Grant { subject, token, userinfo_tells_groups, is_offline });
        Ok(SignedOn { identity, groups, grant })
    }

    /// Asks the provider whether the user is still valid. A new refresh token is saved in `grant`
    /// even if a later step fails, since the old one may be used up.
    pub async fn ask_again(&self, grant: &mut Grant) -> Result<Verdict, AuthError> {
        let (id_token, access_token) = match &mut grant.token {
            GrantToken::Refused => return Ok(Verdict::Refused),
            GrantToken::Access(token, _) => (None, Some(token.clone())),
            GrantToken::Refresh(token) => {
                let fields = vec![("grant_type", "refresh_token"), ("refresh_token", &**token)];
                let is_gone =
                    |error| rejection(error).is_some_and(|one| USER_IS_GONE.contains(&&*one.code));
                let tokens = match self.tokens(fields).await {
                    Ok(tokens) => tokens,
                    Err(error) if is_gone(&error) => return Ok(Verdict::Refused),
                    Err(error) => return Err(self.away(&error)),
                };
                if let Some(next) = tokens.refresh_token {
                    *token = next;
                }
                (tokens.id_token, tokens.access_token)
            }
        };
        let id_claims = match &id_token {
            Some(token) => self.id_claims(token).await?,
            None => json!({"sub": grant.subject}),
        };
        let access_token = access_token.as_deref();
        let userinfo = match id_token.is_some() && claims::are_complete(self.issuer, &id_claims) {
            true => None,
            false => self.userinfo(access_token, &grant.subject).await?,
        };
        let is_confirmed = userinfo.is_some() || matches!(grant.token, GrantToken::Refresh(_));
        if !is_confirmed || id_claims["sub"] != grant.subject {
            return Ok(Verdict::Refused);
        }
        grant.userinfo_tells_groups |= userinfo.as_ref().is_some_and(|told| self.has_groups(told));
        if id_token.is_none() && !(userinfo.is_some() && grant.userinfo_tells_groups) {
            return Ok(Verdict::Confirmed(None));
        }
        let all = claims::merged(&id_claims, userinfo.unwrap_or_default());
        Ok(Verdict::Confirmed(self.groups(&all, access_token).await))
    }

    /// Calls the token endpoint. It uses only one method of client authentication, since Okta
    /// refuses a request with two.
    async fn tokens<'f>(&'f self, mut fields: Vec<(&'f str, &'f str)>) -> Result<Tokens, Failure> {
        let discovery = &self.published.discovery;
        let id = self.settings.id.as_str();
        let mut request =
            self.provider.http.post(discovery.token_endpoint.as_deref().unwrap_or_default());
        match self.settings.secret.as_ref().map(ExposeSecret::expose_secret) {
            None => fields.push(("client_id", id)),
            Some(secret) if discovery.wants_secret_in_body() => {
                fields.extend([("client_id", id), ("client_secret", secret)]);
            }
            Some(secret) => {
                let encoded = |text: &str| -> String {
                    form_urlencoded::byte_serialize(text.as_bytes()).collect()
                };
                request = request.basic_auth(encoded(id), Some(encoded(secret)));
            }
        }
        json_of(request.form(&fields)).await
    }

    async fn id_claims(&self, id_token: &str) -> Result<Value, AuthError> {
        let audience = std::slice::from_ref(&self.settings.id);
        let claims = self.provider.checked_claims(self.issuer, audience, id_token).await?;
        let is_ours = claims.get("azp").is_none_or(|party| *party == self.settings.id);
        is_ours.then_some(claims).ok_or(AuthError::Refused)
    }

    /// `None` if there is no such endpoint or it refuses the token, which AD FS does as a rule.
    async fn userinfo(&self, token: Option<&str>, subject: &str) -> Result<Option<Map>, AuthError> {
        let Some((endpoint, token)) =
            self.published.discovery.userinfo_endpoint.as_ref().zip(token)
        else {
            return Ok(None);
        };
        match json_of::<Map>(self.provider.http.get(endpoint).bearer_auth(token)).await {
            Ok(told) if told.get("sub").is_some_and(|named| named == subject) => Ok(Some(told)),
            Ok(_) => {
                Err(AuthError::NotAdmitted("the provider's userinfo describes another user".into()))
            }
            Err(error) if rejection(&error).is_some() => {
                tracing::info!(issuer = self.issuer.name, %error, "userinfo refused");
                Ok(None)
            }
            Err(error) => Err(self.away(&error)),
        }
    }

    fn has_groups(&self, userinfo: &Map) -> bool {
        !claims::groups_of(self.issuer, &userinfo.clone().into()).is_empty()
    }

    /// `None` if Entra ID has left them out, and they cannot be fetched either.
    async fn groups(&self, claims: &Value, access_token: Option<&str>) -> Option<Vec<String>> {
        let mut groups = claims::groups_of(self.issuer, claims);
        if claims::has_group_overage(self.issuer, claims) {
            let fetched = self.groups_from_graph(access_token.unwrap_or_default()).await;
            groups.extend(fetched.inspect_err(|error| {
                tracing::warn!(
                    issuer = self.issuer.name,
                    %error,
                    "group overage: the user has too many groups for a token, and Microsoft Graph did not list them; add the scope `User.Read`, emit only the groups assigned to the application, or use `groups_claim: roles`"
                );
            }).ok()?);
        }
        Some(groups)
    }

    /// Entra's userinfo is on Graph's host, so the token goes nowhere new. The address in the
    /// token's `_claim_sources` may be that of a retired API.
    async fn groups_from_graph(&self, access_token: &str) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        struct Ids {
            value: Vec<String>,
        }
        let userinfo = self.published.discovery.userinfo_endpoint.as_deref();
        let url = Url::parse(userinfo.ok_or("the provider has no userinfo")?)?;
        let request = (self.provider.http.post(url.join("/v1.0/me/getMemberObjects")?))
            .bearer_auth(access_token)
            .header(header::CONTENT_TYPE, "application/json")
            .body(json!({"securityEnabledOnly": false}).to_string());
        Ok(json_of::<Ids>(request).await?.value)
    }

    fn away(&self, error: &Failure) -> AuthError {
        away(&self.issuer.url, &**error)
    }
}

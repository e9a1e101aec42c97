//! A token's session: finding it, and ending it.

use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::recheck::Holder;
use super::{Auth, AuthError, MasterToken, Principal, Rights, api_keys, oidc, remove_token};
use crate::audit::{Action, Entry};
use crate::background::boxed;
use crate::model::{Identity, Origin};
use crate::salt::SaltToken;
use crate::store::{self, SessionRow};

#[derive(Clone)]
pub(crate) struct Session {
    pub principal: Principal,
    /// Unix seconds.
    pub started_at: f64,
    pub expires_at: f64,
    pub(super) proof: Proof,
}

/// The credential behind a session, kept so that it can be checked again.
#[derive(Clone)]
pub(super) enum Proof {
    /// The id of its row.
    Login(String),
    /// The key's id.
    ApiKey(String),
    Salt(SecretString),
    Oidc(SecretString),
}

impl Proof {
    pub fn text(&self) -> &str {
        match self {
            Self::Login(id) | Self::ApiKey(id) => id,
            Self::Salt(token) | Self::Oidc(token) => token.expose_secret(),
        }
    }
}

impl Session {
    pub fn time_left(&self) -> Duration {
        Duration::try_from_secs_f64(self.expires_at - store::now()).unwrap_or_default()
    }

    /// False for an API key or an issuer's token, which no logout ends and no cookie should hold.
    pub fn is_login(&self) -> bool {
        matches!(self.proof, Proof::Login(_) | Proof::Salt(_))
    }
}

impl Auth {
    /// The session of any kind of token.
    pub async fn session(&self, token: &SecretString, from: &Origin) -> Result<Session, AuthError> {
        boxed(async move {
            let text = token.expose_secret();
            let mut session = if api_keys::is_api_key(text) {
                self.use_api_key(text, from).await?
            } else if SaltToken::is_well_formed(text) {
                self.find(&Proof::Salt(token.clone()), from).await?
            } else if let Some(id) = self.signer.verified_before(text, from) {
                self.find(&Proof::Login(id), from).await?
            } else if oidc::claimed_issuer(text).ok_or(AuthError::BadToken)? == super::jwt::ISSUER {
                self.find(&Proof::Login(self.signer.verify(text, from).await?), from).await?
            } else {
                self.find(&Proof::Oidc(token.clone()), from).await?
            };
            self.admit(&mut session.principal, from)?;
            session.principal.proof = Some(session.proof.clone());
            Ok(session)
        })
        .await
    }

    /// The caller with their current rights, for work that continues long after its request.
    pub async fn refreshed(&self, who: &Principal) -> Result<Principal, AuthError> {
        self.require_unrevoked(&who.identity, who.proved_at).await?;
        let current = match (&who.proof, &who.rights) {
            (Some(proof), _) => self.find(proof, &who.origin).await?.principal,
            (None, Rights::Rules { kept: false, .. }) => {
                self.principal(who.identity.clone(), who.groups.clone(), None, None)?
            }
            (None, _) => return Ok(who.clone()),
        };
        let origin = who.origin.clone();
        let proof = who.proof.clone();
        Ok(Principal { origin, proof, proved_at: who.proved_at, ..current })
    }

    /// The logins in force, by id. With `user` or `eauth`, only theirs.
    pub async fn sessions(
        &self,
        user: Option<&str>,
        eauth: Option<&str>,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<SessionRow>, AuthError> {
        Ok(self.store.sessions(user, eauth, after, limit).await?)
    }

    pub(super) async fn find(&self, proof: &Proof, from: &Origin) -> Result<Session, AuthError> {
        boxed(async move {
            match proof {
                Proof::Login(id) => {
                    let row = self.session_rows.get(id, self.store.session(id)).await?;
                    let row = row.ok_or(AuthError::BadToken)?;
                    self.session_from(row, from).await
                }
                Proof::ApiKey(id) => self.session_of_key(id, from).await,
                Proof::Oidc(token) => self.session_of_bearer(token).await,
                Proof::Salt(secret) => {
                    // Checked first, since the master may be unreachable.
                    if self.store.is_salt_token_revoked(secret.expose_secret()).await? {
                        return Err(AuthError::BadToken);
                    }
                    let token = self
                        .master
                        .look_up_token(secret, from)
                        .await?
                        .ok_or(AuthError::BadToken)?;
                    let (started_at, expires_at) = token.times();
                    if expires_at <= store::now()
                        || self.master.config().own.issuer(&token.identity().eauth).is_some()
                    {
                        return Err(AuthError::BadToken);
                    }
                    let identity = token.identity();
                    let groups = token.groups();
                    self.require_unrevoked(&identity, started_at).await?;
                    let principal =
                        self.principal(identity, groups, token.kept_rules(), Some(secret.clone()))?;
                    Ok(Session { principal, started_at, expires_at, proof: proof.clone() })
                }
            }
        })
        .await
    }

    pub(super) async fn session_from(
        &self,
        mut row: SessionRow,
        from: &Origin,
    ) -> Result<Session, AuthError> {
        if (row.rules_json.is_some() || row.salt_token.is_some())
            && !self.store.is_own_issue(row.rules_master.as_deref()).await?
        {
            // They are another master's verdict, so this one's `external_auth` decides.
            row.rules_json = None;
            row.salt_token = None;
        }
        let principal = match &row.api_key {
            Some(id) => self.session_of_key(id, from).await?.principal,
            None => {
                let identity = Identity { eauth: row.eauth, name: row.name };
                let (groups, kept) = stored_grants(&row.groups_json, row.rules_json.as_deref());
                let groups = self.confirmed_groups(&identity, groups, Holder::Session).await?;
                self.principal(identity, groups, kept.as_ref(), row.salt_token.map(Into::into))?
            }
        };
        let (started_at, expires_at) = (row.started_at, row.expires_at);
        Ok(Session { principal, started_at, expires_at, proof: Proof::Login(row.id) })
    }

    /// Rules are looked up on each use, so a token follows the config that is in force.
    pub(super) fn principal(
        &self,
        identity: Identity,
        groups: Vec<String>,
        kept: Option<&Value>,
        salt_token: Option<SecretString>,
    ) -> Result<Principal, AuthError> {
        if !self.master.config().access.has_backend(&identity.eauth) {
            return Err(AuthError::BadToken);
        }
        let Some(rights) = self.decider().rights_of_token(&identity, &groups, kept) else {
            tracing::info!(cause = %AuthError::no_rules(&identity), "token refused");
            return Err(AuthError::BadToken);
        };
        let rights = match rights {
            Ok(rights) => rights,
            Err(_) => Rights::Master(Arc::new(MasterToken {
                secret: salt_token.ok_or(AuthError::BadToken)?,
                remove_from: None,
            })),
        };
        Ok(Principal::new(identity, groups, rights))
    }

    pub async fn log_out(&self, session: &Session) -> Result<(), AuthError> {
        let who = &session.principal;
        match &session.proof {
            Proof::Login(id) => self.end_sessions(&who.identity, Some(id)).await.map(drop)?,
            Proof::Salt(token) => {
                self.store.revoke_salt_token(token.expose_secret(), session.expires_at).await?;
                self.stream_rights.poke();
                remove_token(&self.master, token).await;
            }
            Proof::ApiKey(_) | Proof::Oidc(_) => {
                let why = "this token is not from a login, so it cannot be logged out: revoke an API key \
                     instead, or let an identity provider's token expire";
                return Err(AuthError::Invalid(why.into()));
            }
        }
        // Noted afterwards: a full audit file must not keep anyone logged in.
        self.audit.note(Entry::new(Action::Logout, &who.actor()));
        Ok(())
    }

    /// Ends one or all of a user's sessions, audited as done by `by`. Returns how many ended.
    pub async fn revoke_sessions(
        &self,
        by: &Origin,
        user: &Identity,
        id: Option<&str>,
    ) -> Result<usize, AuthError> {
        let subject = format!("{} of {} ({})", id.unwrap_or("all"), user.name, user.eauth);
        self.audit.record(Entry::of_request(Action::SessionRevoke, by).about(subject)).await?;
        self.end_sessions(user, id).await
    }

    pub(super) async fn end_sessions(
        &self,
        user: &Identity,
        id: Option<&str>,
    ) -> Result<usize, AuthError> {
        boxed(async move {
            let ended = self.store.end_sessions(user, id).await?;
            for (token, row) in
                ended.iter().filter_map(|row| Some((row.salt_token.as_deref()?, row)))
            {
                remove_token(&self.master, &token.into()).await;
                // Its file may be on another gateway's host.
                self.store.revoke_salt_token(token, row.expires_at).await?;
            }
            self.stream_rights.poke();
            Ok(ended.len())
        })
        .await
    }

    /// New logins get a new key, whose id this gives. Sessions keep the key that signed them.
    pub async fn rotate_signing_key(&self, by: &Origin) -> Result<String, AuthError> {
        self.audit.record(Entry::of_request(Action::SigningKeyRotate, by)).await?;
        Ok(self.store.add_signing_key().await?)
    }
}

/// The groups and the kept rules of a stored row. What cannot be read grants nothing.
pub(super) fn stored_grants(groups: &str, kept: Option<&str>) -> (Vec<String>, Option<Value>) {
    let kept = kept.map(|rules| serde_json::from_str(rules).unwrap_or_default());
    (serde_json::from_str(groups).unwrap_or_default(), kept)
}

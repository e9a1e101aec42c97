//! A token's session: finding it, ending it, and noticing that it has ended.

use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::sleep;

use super::{Auth, AuthError, MasterToken, Principal, Rights, remove_token};
use crate::call::Identity;
use crate::salt::SaltToken;
use crate::store::{self, SessionRow};

/// How soon a stream notices an end that another process brought about.
const RECHECK: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Session {
    pub principal: Principal,
    /// Unix seconds.
    pub started_at: f64,
    pub expires_at: f64,
    key: Key,
}

#[derive(Clone)]
enum Key {
    Own(String),
    Salt(SecretString),
}

impl Key {
    fn text(&self) -> &str {
        match self {
            Self::Own(id) => id,
            Self::Salt(token) => token.expose_secret(),
        }
    }
}

impl Session {
    pub fn time_left(&self) -> Duration {
        Duration::try_from_secs_f64(self.expires_at - store::now()).unwrap_or_default()
    }
}

impl Auth {
    /// The session of one of our tokens, or of one of Salt's.
    pub async fn session(&self, token: &SecretString) -> Result<Session, AuthError> {
        if SaltToken::is_well_formed(token.expose_secret()) {
            return self.find(&Key::Salt(token.clone())).await;
        }
        self.find(&Key::Own(self.signer.verify(token).ok_or(AuthError::BadToken)?)).await
    }

    async fn find(&self, key: &Key) -> Result<Session, AuthError> {
        let secret = match key {
            Key::Own(id) => {
                return self
                    .session_from(self.store.session(id).await?.ok_or(AuthError::BadToken)?);
            }
            Key::Salt(secret) => secret,
        };
        let token = self.master.look_up_token(secret).await?.ok_or(AuthError::BadToken)?;
        let (started_at, expires_at) = token.times();
        if expires_at <= store::now()
            || self.store.is_salt_token_revoked(secret.expose_secret()).await?
        {
            return Err(AuthError::BadToken);
        }
        let principal = self.principal(
            token.identity(),
            token.groups(),
            token.kept_rules(),
            Some(secret.clone()),
        )?;
        Ok(Session { principal, started_at, expires_at, key: key.clone() })
    }

    pub(super) fn session_from(&self, row: SessionRow) -> Result<Session, AuthError> {
        let groups = serde_json::from_str(&row.groups_json).map_err(|_| AuthError::BadToken)?;
        let kept: Option<Value> =
            row.rules_json.map(|rules| serde_json::from_str(&rules).unwrap_or_default());
        let identity = Identity { eauth: row.eauth, name: row.name };
        let principal =
            self.principal(identity, groups, kept.as_ref(), row.salt_token.map(Into::into))?;
        Ok(Session {
            principal,
            started_at: row.started_at,
            expires_at: row.expires_at,
            key: Key::Own(row.id),
        })
    }

    /// Rules are looked up on each use, so a token follows the config that is in force.
    pub fn principal(
        &self,
        identity: Identity,
        groups: Vec<String>,
        kept: Option<&Value>,
        salt_token: Option<SecretString>,
    ) -> Result<Principal, AuthError> {
        if !self.master.config.access.has_backend(&identity.eauth) {
            return Err(AuthError::BadToken);
        }
        let rights = match self.decider.rights(&identity, &groups, kept) {
            Ok(rights) => rights,
            Err(_) => Rights::Master(Arc::new(MasterToken {
                secret: salt_token.ok_or(AuthError::BadToken)?,
                remove_from: None,
            })),
        };
        Ok(Principal { identity, groups, rights })
    }

    pub async fn log_out(&self, session: &Session) -> Result<(), AuthError> {
        match &session.key {
            Key::Own(id) => self.store.remove_session(id).await?,
            Key::Salt(token) => {
                self.store.revoke_salt_token(token.expose_secret(), session.expires_at).await?;
                remove_token(&self.master, token);
            }
        }
        if let Rights::Master(token) = &session.principal.rights {
            remove_token(&self.master, &token.secret);
        }
        let _ = self.logouts.send(session.key.text().into());
        Ok(())
    }

    /// Completes when the session expires or is logged out.
    pub async fn ended(&self, session: &Session) {
        let mut logouts = self.logouts.subscribe();
        // Checked after subscribing, so that no logout falls between the two. A master that is
        // away proves nothing, and fires no events meanwhile.
        while matches!(self.find(&session.key).await, Ok(_) | Err(AuthError::Master(_)))
            && !session.time_left().is_zero()
        {
            let logged_out = async {
                while logouts.recv().await.is_ok_and(|key| *key != *session.key.text()) {}
            };
            tokio::select! {
                () = logged_out => {}
                () = sleep(RECHECK.min(session.time_left())) => {}
            }
        }
    }
}

//! Checks a login's fields: PAM in the gateway, and every other back end through the master.

use std::net::IpAddr;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{Auth, AuthError, MasterToken, Principal, Rights, Session, remove_token};
use crate::call::{self, Identity, Map};
use crate::salt::SaltToken;
use crate::store::{self, SessionRow};

struct Checked {
    identity: Identity,
    groups: Vec<String>,
    token: Option<SaltToken>,
}

impl Auth {
    /// Checks credentials for one request, and leaves no session behind.
    pub async fn check(&self, fields: &Map, from: IpAddr) -> Result<Principal, AuthError> {
        let Checked { identity, groups, token } = self.verify(fields, from).await?;
        let for_one_request = |token: &SaltToken| MasterToken {
            secret: token.secret(),
            remove_from: Some(Arc::clone(&self.master)),
        };
        let held = token.as_ref().map(for_one_request);
        // Salt keeps null for a back end without `acl`, but reads the config for a password.
        let kept = token.as_ref().and_then(SaltToken::kept_rules).filter(|rules| !rules.is_null());
        let rights = match self.decider.rights(&identity, &groups, kept) {
            Ok(rights) => rights,
            Err(_) => Rights::Master(held.ok_or(AuthError::Refused)?.into()),
        };
        Ok(Principal { identity, groups, rights })
    }

    /// Checks credentials and starts a session.
    pub async fn log_in(
        &self,
        fields: &Map,
        from: IpAddr,
    ) -> Result<(Session, SecretString), AuthError> {
        let Checked { identity, groups, token } = self.verify(fields, from).await?;
        let (started_at, expires_at) = match &token {
            Some(token) => token.times(),
            None => self.lifetime(&identity, fields)?,
        };
        let kept = token.as_ref().and_then(SaltToken::kept_rules);
        let mut salt_token = token.as_ref().map(SaltToken::secret);
        if self.decider.rights(&identity, &groups, kept).is_ok()
            && let Some(unused) = salt_token.take()
        {
            remove_token(&self.master, &unused);
        }
        let row = SessionRow {
            id: hex::encode(rand::random::<[u8; 16]>()),
            groups_json: Value::from(groups).to_string(),
            rules_json: kept.map(Value::to_string),
            salt_token: salt_token.map(|token| token.expose_secret().into()),
            eauth: identity.eauth,
            name: identity.name,
            started_at,
            expires_at,
        };
        self.store.add_session(&row).await?;
        let token = self.signer.sign(&row);
        Ok((self.session_from(row)?, token))
    }

    fn lifetime(&self, who: &Identity, fields: &Map) -> Result<(f64, f64), AuthError> {
        let access = &self.master.config.access;
        let lifetime = match fields
            .get("token_expire")
            .filter(|asked| !asked.is_null() && access.may_choose_expiry(who))
        {
            Some(asked) => call::seconds(asked).ok_or(AuthError::Lifetime)?,
            None => access.token_expire,
        };
        let now = store::now();
        Ok((now, now + lifetime.as_secs_f64()))
    }

    async fn verify(&self, fields: &Map, from: IpAddr) -> Result<Checked, AuthError> {
        let text = |name| fields.get(name).and_then(Value::as_str);
        let verdict = self.ask_backend(fields, from).await;
        match &verdict {
            Ok(checked) => {
                tracing::info!(user = ?checked.identity.name, eauth = ?text("eauth"), %from, "login")
            }
            // The name is left out: people type their password there.
            Err(error) => tracing::warn!(%from, %error, "login refused"),
        }
        verdict
    }

    async fn ask_backend(&self, fields: &Map, from: IpAddr) -> Result<Checked, AuthError> {
        let text = |name| match fields.get(name) {
            Some(Value::String(text)) => Ok(text.clone()),
            Some(Value::Number(number)) => Ok(number.to_string()),
            _ => Err(AuthError::Incomplete(name)),
        };
        let eauth = text("eauth")?;
        if !self.master.config.access.has_backend(&eauth) {
            return Err(AuthError::Refused);
        }
        if self.decider.is_own_pam(&eauth) {
            let identity = Identity { eauth: eauth.clone(), name: text("username")? };
            let groups = self.pam.check(&identity.name, text("password")?.into(), from).await?;
            if self.decider.rights(&identity, &groups, None).is_ok() {
                return Ok(Checked { identity, groups, token: None });
            }
        }
        let mut fields = fields.clone();
        if let Some(asked) = fields.get_mut("token_expire") {
            *asked = call::seconds(asked).ok_or(AuthError::Lifetime)?.as_secs().into();
        }
        let token = self.master.make_token(fields).await?.ok_or(AuthError::Refused)?;
        Ok(Checked { identity: token.identity(), groups: token.groups(), token: Some(token) })
    }
}

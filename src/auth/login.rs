//! Checks a login's fields: PAM in the gateway, and every other back end through the master.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::throttle::CHECKS_PER_SENDER;
use super::{
    Auth, AuthError, MasterToken, Principal, Rights, Session, api_keys, pam, remove_token,
};
use crate::audit::{Action, Entry};
use crate::background::{self, boxed};
use crate::metrics::METRICS;
use crate::model::{self, Actor, Identity, Map, Origin};
use crate::python;
use crate::salt::SaltToken;
use crate::share::Holder;
use crate::store::{self, SessionRow};

struct Checked {
    identity: Identity,
    groups: Vec<String>,
    token: Option<SaltToken>,
}

/// What a password is checked for.
#[derive(Clone, Copy)]
enum Purpose {
    OneRequest,
    Session,
}

/// A session that is about to be stored.
pub(super) struct NewSession {
    pub actor: Actor,
    pub groups: Vec<String>,
    pub kept_rules: Option<Value>,
    pub salt_token: Option<SecretString>,
    pub times: (f64, f64),
    /// When the check of the credentials began.
    pub proved_at: f64,
}

/// An API key may stand where a client can only send a password.
fn key_for_password(fields: &Map) -> Option<SecretString> {
    fields.get("password")?.as_str().filter(|text| api_keys::is_api_key(text)).map(Into::into)
}

/// The rules in a token that was made for a password. Salt stores null for a back end without
/// `acl`; for a password that means "use the config".
fn rules_for_password(token: &SaltToken) -> Option<&Value> {
    token.kept_rules().filter(|rules| !rules.is_null())
}

impl Auth {
    /// Checks credentials for one request, and leaves no session behind.
    pub async fn check(
        self: &Arc<Self>,
        fields: &Map,
        from: &Origin,
    ) -> Result<Principal, AuthError> {
        if let Some(key) = key_for_password(fields) {
            return Ok(self.session(&key, from).await?.principal);
        }
        let proved_at = store::now();
        let Checked { identity, groups, token } =
            self.verify(fields, from, Purpose::OneRequest).await?;
        let for_one_request = |token: &SaltToken| MasterToken {
            secret: token.secret(),
            remove_from: Some(Arc::clone(&self.master)),
        };
        let held = token.as_ref().map(for_one_request);
        let kept = token.as_ref().and_then(rules_for_password);
        let rights = match self.decider().rights(&identity, &groups, kept) {
            Ok(rights) => rights,
            Err(_) => Rights::Master(held.ok_or(AuthError::Refused)?.into()),
        };
        let mut who = Principal { proved_at, ..Principal::new(identity, groups, rights) };
        self.admit(&mut who, from)?;
        self.audit.note(Entry::new(Action::Login, &who.actor()));
        Ok(who)
    }

    /// Checks credentials and starts a session.
    pub async fn log_in(
        self: &Arc<Self>,
        fields: &Map,
        from: &Origin,
    ) -> Result<(Session, SecretString), AuthError> {
        let proved_at = store::now();
        if let Some(key) = key_for_password(fields) {
            let Session { principal, expires_at, .. } = self.session(&key, from).await?;
            let (start, end) = self.lifetime(&principal.identity, fields)?;
            let actor = principal.actor();
            let times = (start, end.min(expires_at));
            let new = NewSession {
                actor,
                groups: Vec::new(),
                kept_rules: None,
                salt_token: None,
                times,
                proved_at,
            };
            return self.start_session(new).await;
        }
        let Checked { identity, groups, token } =
            self.verify(fields, from, Purpose::Session).await?;
        let times = match &token {
            Some(token) => token.times(),
            None => self.lifetime(&identity, fields)?,
        };
        let kept_rules = token.as_ref().and_then(SaltToken::kept_rules).cloned();
        let mut salt_token = token.as_ref().map(SaltToken::secret);
        if self.decider().rights(&identity, &groups, kept_rules.as_ref()).is_ok()
            && let Some(unused) = salt_token.take()
        {
            remove_token(&self.master, &unused).await;
        }
        let actor = Actor { identity, api_key: None, origin: from.clone() };
        self.start_session(NewSession { actor, groups, kept_rules, salt_token, times, proved_at })
            .await
    }

    pub(super) async fn start_session(
        &self,
        new: NewSession,
    ) -> Result<(Session, SecretString), AuthError> {
        boxed(async move {
            let actor = new.actor;
            let jti = hex::encode(rand::random::<[u8; 16]>());
            let row = SessionRow {
                id: store::digest(&jti),
                groups_json: Value::from(new.groups).to_string(),
                rules_json: new.kept_rules.map(|rules| rules.to_string()),
                salt_token: new.salt_token.map(|token| token.expose_secret().into()),
                rules_master: self.store.master().map(String::from),
                eauth: actor.identity.eauth.clone(),
                name: actor.identity.name.clone(),
                started_at: new.times.0,
                expires_at: new.times.1,
                signing_key: self.store.newest_signing_key().await?,
                api_key: actor.api_key.clone(),
                address: actor.origin.address().to_string(),
            };
            let mut session = self.session_from(row.clone(), &actor.origin).await?;
            self.admit(&mut session.principal, &actor.origin)?;
            self.audit.record(Entry::new(Action::Login, &actor)).await?;
            self.store.add_session(&row).await?;
            // A revocation during the login ran before this session was stored, and so missed it.
            if self.was_revoked_during_login(&actor.identity, new.proved_at).await? {
                self.end_sessions(&actor.identity, Some(&row.id)).await?;
                return Err(AuthError::NotAdmitted("the user was revoked during the login".into()));
            }
            Ok((session, self.signer.sign(&row, &jti).await?))
        })
        .await
    }

    pub(super) fn lifetime(&self, who: &Identity, fields: &Map) -> Result<(f64, f64), AuthError> {
        let access = &self.master.config().access;
        let lifetime = match fields
            .get("token_expire")
            .filter(|asked| !asked.is_null() && access.may_choose_expiry(who))
        {
            Some(asked) => model::seconds(asked).ok_or(AuthError::Lifetime)?,
            None => access.token_expire,
        };
        let now = store::now();
        Ok((now, now + lifetime.as_secs_f64()))
    }

    async fn verify(
        self: &Arc<Self>,
        fields: &Map,
        from: &Origin,
        purpose: Purpose,
    ) -> Result<Checked, AuthError> {
        let text = |name| fields.get(name).map(python::text).unwrap_or_default().into_owned();
        let (eauth, name) = (text("eauth"), text("username"));
        // The master checks few logins at once, so a login through it takes all of the sender's
        // turns.
        let turns = if self.decider().is_own_pam(&eauth) { 1 } else { CHECKS_PER_SENDER };
        let attempt =
            self.throttle.begin(from.sender(), &format!("{eauth}\0{name}"), turns).await?;
        let auth = Arc::clone(self);
        let fields = fields.clone();
        let from = from.clone();
        // In a task, so that hanging up neither frees the turn nor hides the failure.
        let checking = background::spawn(async move {
            let verdict = auth.ask_backend(&fields, &from).await;
            if matches!(verdict, Ok(_) | Err(AuthError::Refused)) {
                auth.throttle.end(attempt, verdict.is_ok());
            }
            let verdict = match verdict {
                Ok(checked) => auth.require_rules(checked, purpose).await,
                failed => failed,
            };
            match &verdict {
                Ok(checked) => note_login(&checked.identity, &from),
                Err(error) => auth.note_refusal(&eauth, &name, &from, error).await,
            }
            verdict
        });
        checking.await.map_err(|_| AuthError::Busy)?
    }

    /// Refuses a user who has no rules, since a login alone could fire hooks and create API keys.
    async fn require_rules(
        &self,
        checked: Checked,
        purpose: Purpose,
    ) -> Result<Checked, AuthError> {
        let Checked { identity, groups, token } = &checked;
        let decider = self.decider();
        let has_none = match purpose {
            Purpose::Session => decider.has_no_rules(
                identity,
                groups,
                token.as_ref().and_then(SaltToken::kept_rules),
            ),
            // Where the master decides, it checks each call, and a password can do nothing else.
            Purpose::OneRequest => matches!(
                decider.rights(identity, groups, token.as_ref().and_then(rules_for_password)),
                Ok(Rights::Rules { rules, .. }) if rules.is_empty()
            ),
        };
        if !has_none {
            return Ok(checked);
        }
        if let Some(token) = token {
            remove_token(&self.master, &token.secret()).await;
        }
        Err(AuthError::no_rules(identity))
    }

    /// Logs and audits a refused login. The user name is included only if it is a known one, since
    /// people sometimes type their password in that field.
    pub(super) async fn note_refusal(
        &self,
        eauth: &str,
        name: &str,
        from: &Origin,
        error: &AuthError,
    ) {
        let config = self.master.config();
        let users = config.access.backend(eauth);
        let is_known = users.is_some_and(|users| users.get(name).is_some())
            || (eauth == "pam" && pam::is_account(name).await);
        let (eauth, name) = (users.map(|_| eauth), is_known.then_some(name));
        METRICS.logins.count("refused");
        let request_id = from.request_id();
        tracing::warn!(request_id, user = name, from = %from.address(), %error, "login refused");
        self.audit.note(Entry::anonymous(Action::Login, from).claiming(eauth, name).refused(error));
    }

    async fn ask_backend(&self, fields: &Map, from: &Origin) -> Result<Checked, AuthError> {
        let text = |name| match fields.get(name) {
            Some(Value::String(text)) => Ok(text.clone()),
            Some(Value::Number(number)) => Ok(number.to_string()),
            _ => Err(AuthError::Incomplete(name)),
        };
        let eauth = text("eauth")?;
        let config = self.master.config();
        if !config.access.has_backend(&eauth) || config.own.issuer(&eauth).is_some() {
            let request_id = from.request_id();
            tracing::info!(
                request_id,
                "the login's `eauth` is not a password back end in `external_auth`"
            );
            return Err(AuthError::Refused);
        }
        if self.decider().is_own_pam(&eauth) {
            let identity = Identity { eauth: eauth.clone(), name: text("username")? };
            let service = &config.access.pam_service;
            let password = text("password")?.into();
            let groups = self.pam.check(service, &identity.name, password, from.address()).await?;
            if self.decider().rights(&identity, &groups, None).is_ok() {
                return Ok(Checked { identity, groups, token: None });
            }
        }
        let mut fields = fields.clone();
        if let Some(asked) = fields.get_mut("token_expire") {
            *asked = model::seconds(asked).ok_or(AuthError::Lifetime)?.as_secs().into();
        }
        let holder = Holder::Address(from.sender());
        let token = self.master.make_token(fields, &holder).await?.ok_or(AuthError::Refused)?;
        Ok(Checked { identity: token.identity(), groups: token.groups(), token: Some(token) })
    }
}

pub(super) fn note_login(who: &Identity, from: &Origin) {
    METRICS.logins.count("accepted");
    let request_id = from.request_id();
    tracing::info!(request_id, user = who.name, eauth = who.eauth, from = %from.address(), "login");
}

//! API keys: a long-lived stand-in for their owner, with the owner's current rights or fewer.

use std::time::Duration;

use secrecy::SecretString;
use serde_json::{Value, json};

use super::accounts::Password;
use super::pam::Account;
use super::recheck::Holder;
use super::session::{Proof, stored_grants};
use super::{Auth, AuthError, KeyInUse, Principal, Rights, Session};
use crate::audit::{Action, Entry};
use crate::background::boxed;
use crate::model::{Identity, Jid, Origin, Owner, SavedLogin};
use crate::python::PyRegex;
use crate::store::{self, ApiKeyRow};

/// Lets a secret scanner, and the gateway, tell a key from any other token.
pub(crate) const API_KEY_PREFIX: &str = "sgk_";
const USUAL_LIFETIME: Duration = Duration::from_secs(90 * 86_400);
const LONGEST_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
const LONGEST_NAME: usize = 100;
/// Kept small, since a key's rules are intersected with its parent key's and its owner's.
const MOST_RULES: usize = 32;
const MOST_RULE_BYTES: usize = 8 << 10;
const MOST_KEYS_PER_OWNER: u32 = 1000;
/// A key's last use is written at most this often.
const LAST_USE_INTERVAL_SECONDS: f64 = 60.0;

pub(crate) struct KeyRequest {
    pub name: String,
    pub lifetime: Option<Duration>,
    /// In the form of `external_auth`. `None` leaves the maker's rights as they are.
    pub rules: Option<Vec<Value>>,
}

/// Whose keys someone may list and revoke.
#[derive(Clone, Copy)]
pub(crate) enum Keyholder<'a> {
    Everyone,
    /// For a narrowed key, only itself and the keys that it made.
    Caller(&'a Principal),
    User(&'a Identity),
}

impl<'a> Keyholder<'a> {
    fn scope(self) -> (Option<&'a Identity>, Option<&'a str>) {
        match self {
            Self::Everyone => (None, None),
            Self::Caller(who) => {
                (Some(&who.identity), who.narrowed_key().map(|key| key.id.as_str()))
            }
            Self::User(user) => (Some(user), None),
        }
    }
}

fn id_of(text: &str) -> Option<&str> {
    let (id, secret) = text.strip_prefix(API_KEY_PREFIX)?.split_once('_')?;
    let is_hex = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_hex(id) && is_hex(secret) && secret.len() == 64).then_some(id)
}

pub(super) fn is_api_key(text: &str) -> bool {
    id_of(text).is_some()
}

/// The cost of compiling a rule's strings as regexes, whole or as `E@` words. It is limited because
/// any user can create a key.
fn pattern_cost(rule: &Value) -> usize {
    let of_text = |text: &str| {
        let words = text.split_whitespace().filter_map(|word| word.strip_prefix("E@"));
        words.chain([text]).filter_map(PyRegex::cost_of).fold(0, usize::saturating_add)
    };
    match rule {
        Value::String(text) => of_text(text),
        Value::Array(items) => items.iter().map(pattern_cost).fold(0, usize::saturating_add),
        Value::Object(map) => {
            let costs = map.iter().flat_map(|(name, value)| [of_text(name), pattern_cost(value)]);
            costs.fold(0, usize::saturating_add)
        }
        _ => 0,
    }
}

impl KeyRequest {
    pub fn check(&self) -> Result<(), String> {
        if !(1..=LONGEST_NAME).contains(&self.name.chars().count())
            || self.name.contains(char::is_control)
        {
            Err(format!("an API key's name must be one line of 1 to {LONGEST_NAME} characters"))
        } else if self.lifetime.is_some_and(|time| time.is_zero() || time > LONGEST_LIFETIME) {
            Err("an API key must expire in the future, and within 10 years".into())
        } else {
            Self::check_rules(self.rules.as_deref().unwrap_or_default())
        }
    }

    pub fn check_rules(rules: &[Value]) -> Result<(), String> {
        let is_rule =
            |rule: &Value| rule.is_string() || rule.as_object().is_some_and(|map| map.len() == 1);
        if rules.len() > MOST_RULES {
            Err(format!("an API key may have at most {MOST_RULES} rules"))
        } else if json!(rules).to_string().len() > MOST_RULE_BYTES
            || rules.iter().map(pattern_cost).fold(0, usize::saturating_add) > PyRegex::BUDGET / 10
        {
            Err("the rules are longer than 8 KiB, or their patterns repeat too much".into())
        } else if !rules.iter().all(is_rule) {
            Err("each rule must be text, or a map of one target to its functions".into())
        } else {
            Ok(())
        }
    }
}

impl Auth {
    /// Makes a key for the session's user. The secret is not kept.
    pub async fn create_api_key(
        &self,
        session: &Session,
        request: KeyRequest,
    ) -> Result<(ApiKeyRow, SecretString), AuthError> {
        if matches!(session.proof, Proof::Oidc(_)) {
            return Err(AuthError::Forbidden(
                "an identity provider's token is short-lived by design, and cannot create an API key; log in first",
            ));
        }
        let who = &session.principal;
        let (row, secret) = self.create_api_key_for(who, request).await?;
        // A revocation of the user may have come just before the key was stored.
        if matches!(self.refreshed(who).await, Err(AuthError::BadToken)) {
            self.store.revoke_api_key(&row.id).await?;
            return Err(AuthError::BadToken);
        }
        Ok((row, secret))
    }

    /// The owner of a key that is made on the command line. The host gives a PAM user's groups.
    pub async fn key_owner(
        &self,
        owner: Identity,
        groups: Vec<String>,
    ) -> Result<Principal, AuthError> {
        let Identity { eauth, name } = owner.clone();
        let refuse =
            |why: String| AuthError::Invalid(format!("no API key can be made for `{name}`: {why}"));
        if !self.master.config().access.has_backend(&eauth) {
            return Err(refuse(format!("`external_auth` has no back end `{eauth}`")));
        }
        let host = Origin::default();
        let groups = match self.current_groups(&owner, groups, Holder::ApiKey, false, &host).await {
            Err(AuthError::BadToken) if self.decider().is_host_account(&eauth) => {
                return Err(refuse(
                    "this host has no such account, it is locked, or PAM refuses it".into(),
                ));
            }
            Err(AuthError::BadToken) => {
                return Err(refuse(
                    "their provider does not confirm them; they must log in".into(),
                ));
            }
            groups => groups?,
        };
        self.principal(owner, groups, None, None)
            .map_err(|_| refuse("they have no rules, or only the master can read them".into()))
    }

    pub async fn create_api_key_for(
        &self,
        who: &Principal,
        request: KeyRequest,
    ) -> Result<(ApiKeyRow, SecretString), AuthError> {
        request.check().map_err(AuthError::Invalid)?;
        if !matches!(who.rights, Rights::Rules { kept: false, .. }) {
            return Err(AuthError::Forbidden(
                "an API key follows its owner's rules, so those must be read from `external_auth`",
            ));
        }
        let now = store::now();
        let mut expires_at = now + request.lifetime.unwrap_or(USUAL_LIFETIME).as_secs_f64();
        if let Some(key) = &who.key {
            let maker = self.store.api_key(&key.id).await?.ok_or(AuthError::BadToken)?;
            if maker.parent.is_some() {
                return Err(AuthError::Forbidden(
                    "an API key that was created with another API key cannot create API keys",
                ));
            }
            expires_at = expires_at.min(maker.expires_at);
        }
        let owned =
            self.store.api_keys(Some(&who.identity), None, None, MOST_KEYS_PER_OWNER).await?;
        if owned.len() >= MOST_KEYS_PER_OWNER as usize {
            return Err(AuthError::Forbidden("a user may have at most 1000 API keys; revoke one"));
        }
        let account = self.host_account(&who.identity, &who.origin).await?;
        let inherited = who.key.iter().flat_map(|key| key.limits.clone());
        // The id starts with the time, so ids sort by age and serve as page cursors.
        let micros = Jid::generate().time().as_microsecond();
        let id = format!("{micros:014x}{}", hex::encode(rand::random::<[u8; 3]>()));
        let secret = format!("{API_KEY_PREFIX}{id}_{}", hex::encode(rand::random::<[u8; 32]>()));
        let row = ApiKeyRow {
            sha256: store::digest(&secret),
            name: request.name,
            owner_eauth: who.identity.eauth.clone(),
            owner_name: who.identity.name.clone(),
            groups_json: json!(who.groups).to_string(),
            limits_json: json!(inherited.chain(request.rules).collect::<Vec<_>>()).to_string(),
            parent: who.key.as_ref().map(|key| key.id.clone()),
            created_at: now,
            expires_at,
            last_used_at: None,
            owner_had_password: account.is_some_and(|account| account.password == Password::Usable),
            id,
        };
        self.audit.record(key_entry(Action::ApiKeyCreate, &who.origin, &row)).await?;
        self.store.add_api_key(&row).await?;
        Ok((row, secret.into()))
    }

    /// Oldest first.
    pub async fn api_keys(
        &self,
        holder: Keyholder<'_>,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<ApiKeyRow>, AuthError> {
        let (owner, family) = holder.scope();
        Ok(self.store.api_keys(owner, family, after, limit).await?)
    }

    /// Revokes the key, the keys that it made, and the logins made with them.
    pub async fn revoke_api_key(
        &self,
        holder: Keyholder<'_>,
        id: &str,
        by: &Origin,
    ) -> Result<(), AuthError> {
        let (owner, family) = holder.scope();
        let row = self.store.api_key(id).await?.filter(|row| {
            owner.is_none_or(|owner| *owner == row.owner())
                && family.is_none_or(|own| own == id || row.parent.as_deref() == Some(own))
        });
        let row = row.ok_or(AuthError::Unknown("API key; name it by its id"))?;
        self.audit.record(key_entry(Action::ApiKeyRevoke, by, &row)).await?;
        self.store.revoke_api_key(id).await?;
        self.stream_rights.poke();
        Ok(())
    }

    pub(super) async fn use_api_key(
        &self,
        text: &str,
        from: &Origin,
    ) -> Result<Session, AuthError> {
        let id = id_of(text).unwrap_or_default();
        let row = self.store.api_key(id).await?;
        if row.is_none()
            && let Some(revoked) = self.store.api_key_even_revoked(id, &store::digest(text)).await?
        {
            from.note_credential(revoked.credential());
        }
        // Comparing digests means that timing reveals nothing about the key.
        let row = row.filter(|row| row.sha256 == store::digest(text)).ok_or(AuthError::BadToken)?;
        let session = self.session_of_key_row(&row, from).await?;
        if row.last_used_at.is_none_or(|last| store::now() - last > LAST_USE_INTERVAL_SECONDS)
            && let Err(error) = self.store.note_api_key_use(&row.id).await
        {
            tracing::warn!(%error, "an API key's use could not be noted");
        }
        Ok(session)
    }

    pub(super) async fn session_of_key(
        &self,
        id: &str,
        from: &Origin,
    ) -> Result<Session, AuthError> {
        boxed(async move {
            let row = self.store.api_key(id).await?.ok_or(AuthError::BadToken)?;
            self.session_of_key_row(&row, from).await
        })
        .await
    }

    async fn session_of_key_row(
        &self,
        row: &ApiKeyRow,
        from: &Origin,
    ) -> Result<Session, AuthError> {
        from.note_credential(row.credential());
        if row.expires_at <= store::now() {
            return Err(AuthError::BadToken);
        }
        let (groups, _) = stored_grants(&row.groups_json, None);
        let owner = row.owner();
        let groups = self
            .current_groups(&owner, groups, Holder::ApiKey, row.owner_had_password, from)
            .await?;
        let mut principal = self.principal(owner, groups, None, None)?;
        let limits = row.limits().ok_or(AuthError::BadToken)?;
        principal.key = Some(KeyInUse { id: row.id.clone(), limits });
        let proof = Proof::ApiKey(row.id.clone());
        Ok(Session { principal, started_at: row.created_at, expires_at: row.expires_at, proof })
    }

    /// The user of a saved login, with the rights that they or their key have now.
    pub async fn saved_principal(&self, login: &SavedLogin) -> Result<Principal, AuthError> {
        let host = Origin::default();
        if let Some(id) = &login.owner.api_key {
            let owner = self.session_of_key(id, &host).await?.principal;
            return Ok(Principal { origin: host, ..owner });
        }
        let (groups, mut kept) = stored_grants(&login.groups_json, login.rules_json.as_deref());
        if kept.is_some() && !self.store.is_own_issue(login.rules_master.as_deref()).await? {
            kept = None;
        }
        let owner = login.owner.identity.clone();
        let holder = Holder::Rollout(login.saved_at);
        self.require_unrevoked(&owner, login.saved_at).await?;
        let groups = self.current_groups(&owner, groups, holder, false, &host).await?;
        self.principal(owner, groups, kept.as_ref(), None)
    }

    /// The caller with the rights that [`Self::saved_principal`] would give them on this master.
    pub async fn as_if_saved(&self, who: &Principal) -> Result<Principal, AuthError> {
        // A key's owner is always looked up in that way.
        if who.key.is_some() {
            return Ok(who.clone());
        }
        let login = SavedLogin {
            owner: Owner { identity: who.identity.clone(), api_key: None },
            groups_json: json!(who.groups).to_string(),
            rules_json: who.kept_rules_json(),
            rules_master: self.store.master().map(String::from),
            saved_at: store::now(),
        };
        let Principal { groups, rights, .. } = boxed(self.saved_principal(&login)).await?;
        if groups == who.groups {
            return Ok(who.clone());
        }
        Ok(Principal { groups, rights, ..who.clone() })
    }

    /// The current groups of a user, without a login. They come from the host for a PAM account and
    /// from the provider for an OIDC user. For other back ends, `stored` is all that is known.
    async fn current_groups(
        &self,
        owner: &Identity,
        stored: Vec<String>,
        holder: Holder,
        had_password: bool,
        from: &Origin,
    ) -> Result<Vec<String>, AuthError> {
        match self.host_account(owner, from).await? {
            // Some tools lock an account by removing its password.
            Some(account) if had_password && account.password == Password::Unset => {
                Err(AuthError::BadToken)
            }
            Some(account) => Ok(account.groups),
            None => self.confirmed_groups(owner, stored, holder).await,
        }
    }

    /// `None` for a user of another back end, and an error for an account that may not be used.
    async fn host_account(
        &self,
        owner: &Identity,
        from: &Origin,
    ) -> Result<Option<Account>, AuthError> {
        if !self.decider().is_host_account(&owner.eauth) {
            return Ok(None);
        }
        let config = self.master.config();
        let service = config.own.account_pam_service.as_ref().unwrap_or(&config.access.pam_service);
        let account = self.pam.account(service, &owner.name, from.address()).await?;
        let usable = account.filter(|account| account.password != Password::Locked);
        usable.map(Some).ok_or(AuthError::BadToken)
    }
}

fn key_entry(action: Action, by: &Origin, row: &ApiKeyRow) -> Entry {
    let subject = format!("{} ({}) of {} ({})", row.id, row.name, row.owner_name, row.owner_eauth);
    Entry::of_request(action, by).about(subject)
}

//! Rechecks users with their identity provider, so that a user removed there loses access here.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::oauth_client::{Grant, OauthClient, Verdict};
use super::provider::Provider;
use super::{Auth, AuthError};
use crate::audit::{Action, Entry};
use crate::background::{self, boxed};
use crate::config::Issuer;
use crate::model::{Identity, Origin};
use crate::store::{self, SignOnRow};

/// Longer than the requests of one recheck can take.
const LEASE_SECONDS: f64 = 60.0;
/// How long a request waits for the answer that another is fetching.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(50);
/// How soon a provider that gave no answer is asked again.
const RETRY: Duration = Duration::from_secs(30);
/// Providers drop a refresh token that is not used for some days.
const IDLE_SECONDS: f64 = 86_400.0;

/// The kind of access that depends on the provider's confirmation.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    Session,
    ApiKey,
    /// With the time when it was started.
    Rollout(f64),
}

fn can_be_asked(row: &SignOnRow) -> bool {
    row.grant_json.is_some() && !row.refused
}

fn grant_of(row: &SignOnRow) -> Option<Grant> {
    serde_json::from_str(row.grant_json.as_deref()?).ok()
}

fn is_due(issuer: &Issuer, row: &SignOnRow) -> bool {
    let has_failed = row.asked_at > row.confirmed_at;
    let pause = if has_failed { issuer.recheck.min(RETRY) } else { issuer.recheck };
    // `abs`, so that a clock that has stepped back does not postpone the recheck.
    can_be_asked(row) && (store::now() - row.asked_at).abs() >= pause.as_secs_f64()
}

/// The groups that count, given what the provider last said and those that the holder was made with.
fn judge(
    issuer: &Issuer,
    mut row: SignOnRow,
    own: Vec<String>,
    holder: Holder,
) -> Result<Vec<String>, AuthError> {
    if let Holder::Rollout(started) = holder {
        // No session could have started the rollout this long after the last confirmation. So a
        // bearer token did, and that is newer evidence than the browser login's stale grant.
        let is_stale = started - row.confirmed_at > issuer.session_grace.as_secs_f64();
        if row.asked_at < started || is_stale {
            return Ok(own);
        }
        if row.groups_at < started {
            (row.groups_json, row.groups_at) = (None, started);
        }
    }
    let is_session = matches!(holder, Holder::Session);
    let grace = if is_session { issuer.session_grace } else { issuer.api_key_grace };
    // `abs`, so that a confirmation dated in the future by a wrong clock still expires.
    let is_older = |time: f64, age: Duration| (store::now() - time).abs() > age.as_secs_f64();
    if row.refused && (is_session || grant_of(&row).is_none_or(|grant| grant.is_offline)) {
        Err(AuthError::BadToken)
    } else if is_older(row.confirmed_at, grace) {
        Err(if can_be_asked(&row) { AuthError::IssuerUnavailable } else { AuthError::BadToken })
    } else if is_older(row.groups_at, issuer.api_key_grace) {
        // Not the session's grace: some providers confirm a user, but tell groups only at a login.
        Ok(Vec::new())
    } else {
        let told = row.groups_json.as_deref();
        Ok(told.map_or(own, |groups| serde_json::from_str(groups).unwrap_or_default()))
    }
}

/// Rechecks the user with the provider, and returns the updated row.
async fn answered(issuer: &Issuer, provider: Arc<Provider>, mut row: SignOnRow) -> SignOnRow {
    let Some(mut grant) = grant_of(&row).filter(|grant| !grant.has_expired()) else {
        return SignOnRow { grant_json: None, ..row };
    };
    let verdict = async { OauthClient::new(issuer, provider).await?.ask_again(&mut grant).await };
    let verdict = verdict.await;
    row.asked_at = store::now();
    match verdict {
        Ok(Verdict::Refused) => {
            row.refused = true;
            grant.forget_token();
        }
        Ok(Verdict::Confirmed(groups)) => {
            row.confirmed_at = row.asked_at;
            if let Some(groups) = groups {
                (row.groups_json, row.groups_at) = (Some(json!(groups).to_string()), row.asked_at);
            }
        }
        Err(error) => tracing::warn!(issuer = issuer.name, %error, "a user could not be confirmed"),
    }
    SignOnRow { grant_json: Some(json!(grant).to_string()), ..row }
}

impl Auth {
    /// The user's groups as their provider has them now, or `own` if they have no provider to ask.
    pub(super) async fn confirmed_groups(
        &self,
        user: &Identity,
        own: Vec<String>,
        holder: Holder,
    ) -> Result<Vec<String>, AuthError> {
        let config = self.master.config();
        let Some(issuer) = config.own.issuer(&user.eauth) else { return Ok(own) };
        match (self.current_sign_on(issuer, user).await?, holder) {
            (Some(row), _) => judge(issuer, row, own, holder),
            (None, Holder::Session | Holder::ApiKey) if issuer.client.is_some() => {
                self.store.assume_sign_on(user).await?;
                Ok(own)
            }
            (None, _) => Ok(own),
        }
    }

    /// The user's sign-on row. If a recheck is due, one caller does it while the others wait.
    async fn current_sign_on(
        &self,
        issuer: &Issuer,
        user: &Identity,
    ) -> Result<Option<SignOnRow>, AuthError> {
        boxed(async move {
            let deadline = Instant::now() + RECHECK_TIMEOUT;
            loop {
                let row = match self.store.sign_on(user).await? {
                    Some(row) if is_due(issuer, &row) && Instant::now() < deadline => row,
                    settled => return Ok(settled),
                };
                let provider = self.providers.of(issuer)?;
                let lease_until = store::now() + LEASE_SECONDS;
                let is_leased =
                    (store::now()..=lease_until + LEASE_SECONDS).contains(&row.lease_until);
                if !is_leased && self.ask_provider(provider, user, row, lease_until).await? {
                    return Ok(self.store.sign_on(user).await?);
                }
                sleep(POLL).await;
            }
        })
        .await
    }

    /// Rechecks the user under a lease. False if another caller got the lease first.
    async fn ask_provider(
        &self,
        provider: Arc<Provider>,
        user: &Identity,
        seen: SignOnRow,
        lease_until: f64,
    ) -> Result<bool, AuthError> {
        let config = self.master.config();
        let user = user.clone();
        let store = self.store.clone();
        let audit = Arc::clone(&self.audit);
        // In a task, so that a caller who hangs up leaves no lease behind, and loses no refresh token.
        let asking = background::spawn(async move {
            let Some(issuer) = config.own.issuer(&user.eauth) else { return Ok(false) };
            if !store.lease_sign_on(&user, &seen, lease_until).await? {
                return Ok(false);
            }
            let row = answered(issuer, provider, SignOnRow { lease_until, ..seen }).await;
            if row.refused {
                let Identity { eauth, name } = &user;
                tracing::warn!(user = name, eauth, "the provider no longer confirms this user");
                let subject =
                    format!("all of {name} ({eauth}), whom the provider no longer confirms");
                audit.note(
                    Entry::anonymous(Action::SessionRevoke, &Origin::default()).about(subject),
                );
            }
            store.update_sign_on(&user, &row).await.map(|()| true)
        });
        Ok(asking.await.map_err(|_| AuthError::IssuerUnavailable)??)
    }

    /// Keeps the refresh tokens alive of users whose API keys are seldom used.
    pub(super) async fn recheck_idle_users(&self) -> Result<(), AuthError> {
        let config = self.master.config();
        for user in self.store.idle_sign_ons(store::now() - IDLE_SECONDS).await? {
            if let Some(issuer) = config.own.issuer(&user.eauth) {
                self.current_sign_on(issuer, &user).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Holder::{ApiKey, Rollout, Session};
    use super::*;

    const HOUR: f64 = 3600.0;
    const DAY: f64 = 24.0 * HOUR;

    fn ago(seconds: f64) -> f64 {
        store::now() - seconds
    }

    /// The provider was asked just now. The times are ages.
    fn row(confirmed: f64, groups: f64, refused: bool, is_offline: bool) -> SignOnRow {
        let token = if refused { json!("Refused") } else { json!({"Refresh": "token"}) };
        let grant = json!({"subject": "ann", "token": token, "userinfo_tells_groups": false, "is_offline": is_offline});
        SignOnRow {
            grant_json: Some(grant.to_string()),
            groups_json: Some(json!(["told"]).to_string()),
            groups_at: ago(groups),
            confirmed_at: ago(confirmed),
            asked_at: ago(0.0),
            refused,
            lease_until: 0.0,
        }
    }

    fn verdict(row: &SignOnRow, holder: Holder) -> String {
        let issuer = Issuer {
            name: "sso".into(),
            label: String::new(),
            url: String::new(),
            audiences: Vec::new(),
            client: None,
            user_claim: "sub".into(),
            groups_claims: Vec::new(),
            ca_file: None,
            recheck: Duration::from_secs(300),
            session_grace: Duration::from_secs_f64(HOUR),
            api_key_grace: Duration::from_secs_f64(30.0 * DAY),
        };
        match judge(&issuer, row.clone(), vec!["own".into()], holder) {
            Ok(groups) => groups.concat(),
            Err(error) => format!("{error:?}"),
        }
    }

    #[test]
    fn only_the_refusal_of_an_offline_grant_ends_keys() {
        for (age, is_offline, of_key) in
            [(60.0, true, "BadToken"), (60.0, false, "told"), (31.0 * DAY, false, "BadToken")]
        {
            let row = row(age, age, true, is_offline);
            assert_eq!([verdict(&row, Session), verdict(&row, ApiKey)], ["BadToken", of_key]);
        }
    }

    #[test]
    fn a_confirmed_user_keeps_their_groups_for_a_keys_grace() {
        for holder in [Session, ApiKey] {
            assert_eq!(verdict(&row(0.0, 2.0 * HOUR, false, true), holder), "told");
            assert_eq!(verdict(&row(0.0, 31.0 * DAY, false, true), holder), "");
        }
    }

    #[test]
    fn a_confirmation_that_is_dated_far_ahead_does_not_count() {
        assert_eq!(verdict(&row(-700.0 * DAY, 0.0, false, true), ApiKey), "IssuerUnavailable");
    }

    #[test]
    fn a_grant_that_was_stale_at_a_rollouts_start_does_not_halt_it() {
        let rollout = Rollout(ago(60.0));
        assert_eq!(verdict(&row(DAY, DAY, true, true), rollout), "own");
        assert_eq!(verdict(&row(31.0 * DAY, 31.0 * DAY, false, true), rollout), "own");
        assert_eq!(verdict(&row(0.0, 31.0 * DAY, false, true), rollout), "own");
        assert_eq!(verdict(&row(0.0, 0.0, false, true), rollout), "told");
        assert_eq!(verdict(&row(120.0, 120.0, true, true), rollout), "BadToken");
    }
}

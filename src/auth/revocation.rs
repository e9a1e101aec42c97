//! Revoking a user: all that they hold ends, and so does every token that they were given before.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::oidc::CLOCK_SKEW_SECONDS;
use super::{Auth, AuthError};
use crate::audit::{Action, Entry};
use crate::background::boxed;
use crate::model::{Identity, Origin};
use crate::salt::TokenFiles;
use crate::store::{self, RolloutRow, Store, StoreError};

const LONGEST_NAME: usize = 512;
/// How soon another gateway's revocation removes tokens from this gateway's master.
const FOLLOW_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct RevokedUser {
    pub sessions: u64,
    pub salt_tokens: usize,
    pub api_keys: u64,
    pub rollouts: Vec<RolloutRow>,
}

impl Auth {
    pub async fn revoke_user(
        &self,
        by: &Origin,
        user: &Identity,
    ) -> Result<RevokedUser, AuthError> {
        boxed(async move {
            if ![&user.name, &user.eauth]
                .iter()
                .all(|text| (1..=LONGEST_NAME).contains(&text.len()))
            {
                let why = format!("`user` and `eauth` must each have 1 to {LONGEST_NAME} bytes");
                return Err(AuthError::Invalid(why));
            }
            let subject = format!("{} ({})", user.name, user.eauth);
            self.audit.record(Entry::of_request(Action::UserRevoke, by).about(subject)).await?;
            let mut ended = RevokedUser::default();
            // The second pass revokes a key that was stored during the first. A key stored later still
            // is revoked by `create_api_key`, which then sees this revocation.
            for _ in 0..2 {
                let rows = self.store.revoke_user(user, "Its owner was revoked.").await?;
                self.stream_rights.poke();
                ended.sessions += rows.sessions;
                ended.api_keys += rows.api_keys;
                ended.rollouts.extend(rows.rollouts);
            }
            ended.salt_tokens = self.remove_revoked_salt_tokens().await?;
            Ok(ended)
        })
        .await
    }

    /// Fails if the user was revoked after `since`, the time when they authenticated.
    pub(super) async fn require_unrevoked(
        &self,
        user: &Identity,
        since: f64,
    ) -> Result<(), AuthError> {
        match self.store.revoked_at(user).await? {
            Some(at) if self.store.is_barred_by(at, since).await? => Err(AuthError::BadToken),
            _ => Ok(()),
        }
    }

    /// Whether the user was revoked between `began_at` and now. A revocation dated far ahead by a
    /// wrong clock is ignored, so that it does not block every login until then.
    pub(super) async fn was_revoked_during_login(
        &self,
        user: &Identity,
        began_at: f64,
    ) -> Result<bool, StoreError> {
        let revoked_at = self.store.revoked_at(user).await?;
        let login = began_at..=store::now() + CLOCK_SKEW_SECONDS as f64;
        Ok(revoked_at.is_some_and(|at| login.contains(&at)))
    }

    /// The other back ends for which the store has records of a user with this name.
    pub async fn other_back_ends(&self, user: &Identity) -> Result<BTreeSet<String>, StoreError> {
        let namesakes = self.store.holders_named(&user.name).await?;
        Ok(namesakes
            .into_iter()
            .map(|one| one.eauth)
            .filter(|eauth| *eauth != user.eauth)
            .collect())
    }

    /// The gateways refuse these tokens anyway, but the master's own port and salt-api would not.
    async fn remove_revoked_salt_tokens(&self) -> Result<usize, StoreError> {
        let revoked: HashMap<_, _> = self.store.revoked_users().await?.into_iter().collect();
        if revoked.is_empty() {
            return Ok(0);
        }
        let tokens = self.on_token_files(TokenFiles::list).await?;
        let mut barred = Vec::new();
        for token in tokens {
            if let Some(at) = revoked.get(&Store::normalized_identity(&token.identity()))
                && self.store.is_barred_by(*at, token.times().0).await?
            {
                barred.push(token.secret());
            }
        }
        self.on_token_files(move |tokens| {
            barred.iter().map(|secret| tokens.remove(secret).map(usize::from)).sum()
        })
        .await
    }

    /// Gives the default where a setting has moved the tokens out of reach.
    async fn on_token_files<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&TokenFiles) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let done = self
            .master
            .files(move |files| files.tokens().map_or(Ok(T::default()), |tokens| work(&tokens)))
            .await;
        let path = self.master.settings().cachedir.join("tokens");
        done.flatten().map_err(|source| StoreError::File { path, source })
    }

    /// Runs for ever where the store is shared, since each master has tokens of its own.
    pub(super) async fn follow_revoked_users(&self) {
        let mut applied = Vec::new();
        while self.store.is_shared() {
            if let Ok(revoked) = self.store.revoked_users().await
                && revoked != applied
            {
                match self.remove_revoked_salt_tokens().await {
                    Ok(_) => applied = revoked,
                    Err(error) => tracing::warn!(%error, "revoked users' Salt tokens stay for now"),
                }
            }
            tokio::time::sleep(FOLLOW_EVERY).await;
        }
    }
}

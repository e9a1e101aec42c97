//! Who started each job. A jid is claimed for its owner before the job is sent.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Jobs;
use super::steps::Lineage;
use crate::events::OwnerLookup;
use crate::model::{Identity, Jid, Owner};
use crate::recent::Recent;
use crate::store::{Store, StoreError};

const CACHED_OWNERS: u32 = 20_000;
/// How long a user's streams may hold back events for a call of theirs that has no jid yet.
const JID_WAIT: Duration = Duration::from_secs(10);
const STORE_WAIT: Duration = Duration::from_secs(5);
/// How long a failed lookup is cached, so that a database outage does not delay every event.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// What the store says of a job's owner, or when it failed to.
type Lookup = Arc<OnceCell<Result<Option<Owner>, Instant>>>;

/// A call that the master runs under a jid of its own choice, and has not named yet.
#[derive(Clone)]
struct AwaitedJid {
    caller: Identity,
    deadline: Instant,
    answered: CancellationToken,
}

pub(crate) struct Owners {
    store: Store,
    /// The owners of the newest jobs, by jid.
    cached: Mutex<Recent<Owner>>,
    /// For the jobs that are not in `cached`.
    lookups: Mutex<Recent<Lookup>>,
    awaited_jids: Mutex<Vec<AwaitedJid>>,
    /// Knows the owners of the jobs that orchestrations start.
    pub(super) lineage: Lineage,
}

impl Jobs {
    /// Records who starts a job, before any of its events can come. False if the jid is taken.
    pub async fn claim_jid(&self, jid: &Jid, owner: &Owner) -> Result<bool, StoreError> {
        // A job that was started outside the gateway has no owner, but the bus has shown it.
        let is_claimed = !self.events.knows_call(jid) && self.store.claim_jid(jid, owner).await?;
        if is_claimed {
            self.owners.remember(jid.as_str(), owner.clone());
        }
        Ok(is_claimed)
    }
}

impl Owners {
    pub async fn load(store: Store) -> Result<Self, StoreError> {
        let newest = match store.recent_owners(CACHED_OWNERS).await {
            // Start even if the database is down. An unknown owner only means that a user sees
            // less.
            Err(error) if error.is_outage() => Vec::new(),
            newest => newest?,
        };
        let owners = Self {
            store,
            cached: Recent::new(CACHED_OWNERS as usize).into(),
            lookups: Recent::new(CACHED_OWNERS as usize).into(),
            awaited_jids: Mutex::default(),
            lineage: Lineage::default(),
        };
        for (jid, owner) in newest.into_iter().rev() {
            owners.remember(&jid, owner);
        }
        Ok(owners)
    }

    /// For a call whose events come before its jid is known. Keep the guard until [`Self::adopt`].
    pub fn expect_jid(&self, caller: &Identity) -> DropGuard {
        let answered = CancellationToken::new();
        let mut awaited = self.awaited_jids.lock();
        awaited.retain(|call| !call.answered.is_cancelled());
        awaited.push(AwaitedJid {
            caller: caller.clone(),
            deadline: Instant::now() + JID_WAIT,
            answered: answered.clone(),
        });
        answered.drop_guard()
    }

    /// Records the owner of a jid that the master chose, whose first events may have passed.
    pub async fn adopt(&self, jid: &Jid, owner: &Owner) {
        self.remember(jid.as_str(), owner.clone());
        if let Err(error) = self.store.claim_jid(jid, owner).await {
            tracing::error!(%jid, %error, "a job's owner could not be stored");
        }
    }

    /// Undoes the claim of a job that was never sent, so that a later job with this jid does not
    /// get its owner.
    pub(super) async fn release(&self, jid: &Jid) {
        self.cached.lock().forget(jid.as_str());
        if let Err(error) = self.store.release_jid(jid).await {
            tracing::error!(%jid, %error, "an unused jid could not be released");
        }
    }

    pub(super) fn remember(&self, jid: &str, owner: Owner) {
        self.cached.lock().remember(jid, owner, 1);
    }

    /// The cell for this id's store lookup, so that all subscribers share one query.
    fn shared_lookup(&self, id: &str) -> Lookup {
        let mut lookups = self.lookups.lock();
        if let Some(lookup) = lookups.get_mut(id)
            && matches!(lookup.get(), Some(Err(failed)) if failed.elapsed() >= ASK_AGAIN_AFTER)
        {
            *lookup = Lookup::default();
        }
        let lookup = lookups.get(id).cloned().unwrap_or_default();
        lookups.remember(id, Arc::clone(&lookup), 1);
        lookup
    }

    async fn read_owner(&self, id: &str) -> Result<Option<Owner>, StoreError> {
        if id.starts_with('r') {
            Ok(self.store.rollout(id).await?.map(|row| row.started_by()))
        } else {
            // A step's first event can come before its note has been read.
            self.read_all_notes().await?;
            self.owner_of(id).await
        }
    }

    pub(super) async fn owner_of(&self, jid: &str) -> Result<Option<Owner>, StoreError> {
        match self.cached(jid) {
            Some(owner) => Ok(Some(owner)),
            None => self.store.owner(jid).await,
        }
    }
}

impl OwnerLookup for Owners {
    fn cached(&self, id: &str) -> Option<Owner> {
        let claimed = self.cached.lock().get(id).cloned();
        claimed.or_else(|| self.lineage.owner_of(id))
    }

    /// The store is needed because another gateway may have started the job, and because the
    /// journal keeps no API key.
    fn find<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Option<Owner>> {
        Box::pin(async move {
            // A rollout's id is `r` and a jid.
            Jid::parse(id.strip_prefix('r').unwrap_or(id))?;
            if let Some(owner) = self.cached(id) {
                return Some(owner);
            }
            let read = || {
                timeout(STORE_WAIT, self.read_owner(id))
                    .map(|read| read.ok().and_then(Result::ok).ok_or_else(Instant::now))
            };
            self.shared_lookup(id).get_or_init(read).await.clone().ok()?
        })
    }

    fn wait_for_jids<'a>(&'a self, caller: &'a Identity) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let mut awaited = self.awaited_jids.lock().clone();
            awaited.retain(|call| call.caller == *caller);
            for call in awaited {
                let _ = timeout_at(call.deadline, call.answered.cancelled()).await;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use sqlx::{Connection, SqliteConnection};
    use tempfile::TempDir;

    use super::*;

    #[tokio::test]
    async fn an_owner_whose_lookup_failed_is_asked_for_again() {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path(), None).await.unwrap();
        let owners = Owners::load(store.clone()).await.unwrap();
        let jid = Jid::generate();
        let identity = Identity { eauth: "pam".into(), name: "ann".into() };
        let owner = Owner { identity, api_key: None };
        store.claim_jid(&jid, &owner).await.unwrap();
        let file = folder.path().join("saltgate.db");
        let mut database = SqliteConnection::connect(file.to_str().unwrap()).await.unwrap();

        sqlx::query("ALTER TABLE job_owners RENAME TO away").execute(&mut database).await.unwrap();
        assert_eq!(owners.find(jid.as_str()).await, None);
        sqlx::query("ALTER TABLE away RENAME TO job_owners").execute(&mut database).await.unwrap();
        tokio::time::pause();
        tokio::time::advance(ASK_AGAIN_AFTER).await;
        tokio::time::resume();
        assert_eq!(owners.find(jid.as_str()).await, Some(owner));
    }
}

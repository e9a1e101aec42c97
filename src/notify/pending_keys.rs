//! Finds new pending keys in the master's folder.
//!
//! `salt/auth` events would not do: each minion repeats them every 10 seconds, any minion can forge
//! them, and they are missed while the gateway is down.

use std::collections::BTreeSet;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::model::NoticeKind;
use crate::salt::{KeyState, Master};
use crate::store::Store;

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// Anyone who can reach the master can add pending keys. Further ones are told once others have gone.
pub(super) const MOST_KEYS: usize = 10_000;

#[derive(Default)]
struct Watch {
    /// The keys that are known to be told; `None` until the store has been read.
    told: Option<BTreeSet<String>>,
    /// A key counts once two looks in a row have found it. That leaves out the master's temporary
    /// files, and keys that a reactor accepts at once.
    last_look: BTreeSet<String>,
    was_full: bool,
}

impl Watch {
    async fn look(
        &mut self,
        master: &Arc<Master>,
        store: &Store,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let told = match &mut self.told {
            Some(told) => told,
            None => self.told.insert(store.pending_keys().await?.into_iter().collect()),
        };
        let listing = master.files(|files| -> io::Result<BTreeSet<String>> {
            let keys = files.keys().map_err(io::Error::other)?;
            Ok(keys.ids(KeyState::Pending)?.into_iter().collect())
        });
        let pending = listing.await??;
        let gone: Vec<_> = told.difference(&pending).map(String::as_str).collect();
        let room = MOST_KEYS.saturating_sub(told.len() - gone.len());
        let lasting = pending.difference(told).filter(|id| self.last_look.contains(*id));
        let new: Vec<_> = lasting.take(room).map(String::as_str).collect();
        if !new.is_empty() || !gone.is_empty() {
            store.save_pending_keys(&new, &gone).await?;
            let new: Vec<_> = new.into_iter().map(String::from).collect();
            told.retain(|id| pending.contains(id));
            told.extend(new);
        }
        let is_full = pending.len() > MOST_KEYS;
        if is_full && !self.was_full {
            let (pending, most) = (pending.len(), MOST_KEYS);
            tracing::warn!(
                pending,
                most,
                "too many minion keys are pending to send a notification for each"
            );
        }
        (self.was_full, self.last_look) = (is_full, pending);
        Ok(())
    }
}

/// Runs for ever.
pub(crate) async fn watch_pending_keys(master: Arc<Master>, store: Store) {
    let mut watch = Watch::default();
    let mut did_fail = false;
    loop {
        if store.is_wanted(NoticeKind::KeyPending) {
            let outcome = watch.look(&master, &store).await;
            if let Some(error) = outcome.as_ref().err().filter(|_| !did_fail) {
                tracing::warn!(%error, "notifications of pending minion keys cannot be sent");
            }
            did_fail = outcome.is_err();
        } else {
            watch = Watch::default();
        }
        // A long listing is made less often, so that its share of the CPU stays small.
        sleep(LOOK_EVERY + Duration::from_millis(watch.last_look.len() as u64)).await;
    }
}

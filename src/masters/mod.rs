//! Jobs on other masters, and on several at once, from any gateway.
//!
//! 1. `plan` asks each master whether it allows the job and whom it would reach, and `assign` gives
//!    each minion to one of them.
//! 2. `submit` stores the job with a part for each master, and asks each to publish its own.
//! 3. `part` does that. From then on that master's gateways follow the part like any job, so the
//!    gateway that took the request is no longer needed.
//!
//! `reads`, `lists` and `stream` show such a job as each master's rules let a user see it.

mod assign;
mod cancel;
mod lists;
mod part;
mod plan;
mod preview;
mod reads;
mod resume;
mod runner;
mod secrets;
mod stream;
mod submit;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
pub(crate) use resume::{Delivered, EventSource};
use saltgate_api::masters::MasterChoice;
pub(crate) use stream::{HistoryStream, StreamedEvent};

use crate::auth::Principal;
use crate::dispatch::Dispatch;
use crate::events::Events;
use crate::fleet::Fleet;
use crate::jobs::{Job, Jobs};
use crate::model::Jid;
use crate::policy::Policy;
use crate::registry::{MasterEntry, Registry};
use crate::relay::{ErrorKind, Relay, RemoteError, Request};
use crate::salt::Master;
use crate::store::Store;

const OVERDUE_POLL: Duration = Duration::from_secs(1);

pub(crate) struct Masters {
    pub master: Arc<Master>,
    pub store: Store,
    pub relay: Arc<Relay>,
    pub registry: Arc<Registry>,
    pub policy: Arc<Policy>,
    pub events: Arc<Events>,
    pub jobs: Arc<Jobs>,
    pub dispatch: Arc<Dispatch>,
    pub fleet: Arc<Fleet>,
    /// The jobs that were started for another gateway, until a little after their end. They hold the
    /// returns that nothing stores, for a caller who waits there.
    pub held: Mutex<HashMap<Jid, Weak<Job>>>,
}

impl Masters {
    /// Sets the handlers of what other masters' gateways ask.
    pub fn serve(self: &Arc<Self>) {
        let relay = &self.relay;
        relay.serve(self, Self::offer_minions);
        relay.serve_internal(self, Self::locate_minions);
        relay.serve(self, Self::start_part);
        relay.serve(self, Self::start_function);
        relay.serve(self, Self::view_jobs);
        relay.serve(self, Self::read_secrets);
        relay.serve(self, Self::list_own_jobs);
        relay.serve(self, Self::count_own_outcomes);
        relay.serve(self, Self::preview_here);
        relay.serve(self, Self::cancel_here);
        relay.serve(self, Self::allow_deletion);
        relay.serve_internal(self, Self::follow_deletions);
    }

    /// Ends the parts that a gateway of any master has left pending. Runs for ever on a shared
    /// database, and else ends at once.
    pub async fn end_overdue_parts(self: Arc<Self>) {
        while self.store.is_shared() {
            tokio::time::sleep(OVERDUE_POLL).await;
            if self.registry.has_several()
                && let Err(error) = self.store.end_overdue_parts().await
            {
                tracing::debug!(%error, "the overdue parts of jobs could not be ended");
            }
        }
    }

    fn own_name(&self) -> &str {
        self.relay.own_name()
    }

    /// The names, this master's first.
    pub async fn choose(&self, choice: &MasterChoice) -> Result<Vec<String>, RemoteError> {
        let chosen = self.registry.choose(choice).await?;
        Ok(chosen.iter().map(|entry| entry.name.to_string()).collect())
    }

    /// Tests the master's entry in memory, and before it answers no, the one in the database.
    async fn is_master(&self, name: &str, test: impl Fn(&MasterEntry) -> bool) -> bool {
        let is_in = |all: &[MasterEntry]| all.iter().any(|it| it.name.as_str() == name && test(it));
        name == self.own_name()
            || is_in(&self.registry.known())
            || self.registry.masters().await.ok().is_none_or(|all| is_in(&all))
    }

    /// Whether it is another master, which is still registered.
    async fn is_another_master(&self, name: &str) -> bool {
        name != self.own_name() && self.is_master(name, |_| true).await
    }

    async fn is_heard(&self, name: &str) -> bool {
        self.is_master(name, MasterEntry::is_heard).await
    }

    /// [`Relay::ask`], without the wait for a master whose gateways are known to be down.
    async fn ask<R: Request>(
        &self,
        who: &Principal,
        master: &str,
        request: &R,
    ) -> Result<R::Answer, RemoteError> {
        if !self.is_heard(master).await {
            return Err(RemoteError::unavailable("none of its gateways has been heard lately"));
        }
        self.relay.ask(who, master, request).await
    }

    /// The answers are in the order of `masters`.
    pub async fn ask_each<R: Request>(
        &self,
        who: &Principal,
        masters: &[String],
        request: &R,
    ) -> Vec<Result<R::Answer, RemoteError>> {
        join_all(masters.iter().map(|master| self.ask(who, master, request))).await
    }
}

/// One error for a request that no master carried out. It names each master with its reason.
pub(crate) fn all_failed(failures: Vec<(String, RemoteError)>) -> RemoteError {
    use ErrorKind::*;
    let has = |kind: &ErrorKind| failures.iter().any(|(_, error)| error.kind == *kind);
    let kinds = [Unknown, Unavailable, Forbidden, Invalid, Conflict, NotFound];
    let Some(kind) = kinds.into_iter().find(has) else {
        return RemoteError::new(NoMinions, "the target matches no minion, so nothing was sent");
    };
    let jid = failures.iter().find_map(|(_, error)| error.jid.clone());
    let reasons = failures.into_iter().map(|(master, error)| error.of_master(&master).message);
    RemoteError { kind, jid, message: reasons.collect::<Vec<_>>().join("; ") }
}

/// An error's message as a warning: a sentence that names the master.
pub(crate) fn warning(master: &str, error: RemoteError, consequence: &str) -> String {
    let message = error.of_master(master).message.replacen("the", "The", 1);
    format!("{}. {consequence}", message.trim_end_matches('.'))
}

//! An orchestration's steps, and which runner started which job.
//!
//! | The runner runs in | Its steps and jobs come from | Its jobs belong to its caller |
//! |---|---|---|
//! | A gateway's worker | `notes`: the worker writes each into the call's lock file beforehand | Only if it is an orchestration |
//! | Anything else | `guesses`, from the bus, and in the end its `result` | No: a minion can forge an event |

mod guesses;
mod notes;
mod result;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;
use std::time::Duration;

pub(super) use guesses::Guesses;
pub(super) use notes::{Lineage, Notebook};
use serde_json::json;
use tokio::time::{sleep, timeout};
pub(crate) use view::{SeenStep, SeenSteps};

use super::{Job, Jobs};
use crate::audit::{Action, Entry};
use crate::background::boxed;
use crate::events::{OWN_TAGS, OwnerLookup};
use crate::model::{
    Actor, Family, FunctionCall, Jid, JobKind, LinkEvidence, Origin, Owner, ParentLink,
};
use crate::store::{JobRow, StoreError};

const POLL: Duration = Duration::from_millis(250);
const STORE_RETRY: Duration = Duration::from_secs(1);
/// The longest that anything waits for the notes to be read or stored.
pub(super) const NOTES_WAIT: Duration = Duration::from_secs(5);

impl Jobs {
    /// Starts to look for a runner's steps. `None` for a call that cannot have any.
    pub(super) fn open_notebook(&self, job: &Job) -> Option<Arc<Notebook>> {
        let spec = job.spec.as_ref().filter(|spec| spec.kind == JobKind::Runner)?;
        let is_native = self.calls.own.lock().get(job.jid.as_str()).is_some_and(|it| it.is_native);
        (!is_native).then(|| self.owners.lineage.open(&self.master, &job.jid, spec))
    }

    /// Stores the runner's steps and links as they come, until it is done.
    pub(super) async fn follow_steps(self: &Arc<Self>, job: &Job, notebook: Arc<Notebook>) {
        loop {
            let was_done = job.is_done();
            if was_done {
                job.saved().await;
            }
            let mut saved = self.store_steps(&notebook).await;
            if was_done && saved.is_ok() {
                saved = self.store_last_steps(job, &notebook).await;
            }
            match saved {
                Err(error) => {
                    tracing::warn!(jid = %job.jid, %error, "a runner's steps could not be stored yet");
                    sleep(STORE_RETRY).await;
                }
                Ok(()) if was_done || (notebook.has_no_file() && !notebook.is_orchestration) => {
                    return self.owners.lineage.close(&notebook);
                }
                Ok(()) => drop(timeout(POLL, job.done()).await),
            }
        }
    }

    /// Reads the new notes, and stores all that is not stored. Safe to cancel.
    async fn store_steps(&self, notebook: &Notebook) -> Result<(), StoreError> {
        boxed(async move {
            self.owners.read_notes(notebook, std::time::Instant::now()).await?;
            let _turn = notebook.saving.lock().await;
            let (steps, children) = notebook.unsaved();
            let mut has_news = !children.is_empty();
            for (jid, rows) in steps {
                // A nested call may not be in the history yet.
                if self.store.save_steps(jid.as_str(), &rows).await? {
                    notebook.mark_saved(&jid, &rows);
                    has_news = true;
                    if jid != notebook.jid {
                        self.announce_steps(&jid);
                    }
                }
            }
            for child in &children {
                // One that is not in the history yet gets its link as it enters.
                self.link_if_noted(child).await?;
            }
            notebook.mark_linked(children.len());
            if has_news {
                self.announce_steps(&notebook.jid);
            }
            Ok(())
        })
        .await
    }

    async fn store_last_steps(
        self: &Arc<Self>,
        job: &Job,
        notebook: &Notebook,
    ) -> Result<(), StoreError> {
        if notebook.has_no_file() && notebook.is_orchestration {
            return match job.settled(0).first().and_then(|(_, result)| result.value()) {
                Some(value) => self.link_by_result(&job.jid, value).await,
                None => self.link_by_stored_result(&job.jid).await,
            };
        }
        let (steps, _) = notebook.unsaved();
        for (nested, _) in &steps {
            if let Ok(Some(job)) = self.resume_if_local(nested).await {
                let _ = timeout(NOTES_WAIT, job.saved()).await;
            }
        }
        if steps.is_empty() { Ok(()) } else { self.store_steps(notebook).await }
    }

    /// What ties a job that has just been seen to a runner, if anything does.
    pub(super) async fn find_parent(&self, job: &Job) -> Option<ParentLink> {
        let jid = job.jid.as_str();
        if !job.is_followed {
            return None;
        }
        if self.owners.cached(jid).is_none() {
            let _ = timeout(NOTES_WAIT, self.owners.read_all_notes()).await;
        }
        self.owners.lineage.link_of(jid).or_else(|| self.guesses.lock().link_of(jid))
    }

    pub(super) async fn link_if_noted(&self, jid: &Jid) -> Result<(), StoreError> {
        match self.owners.lineage.link_of(jid.as_str()) {
            Some(link) => self.link(jid, &link).await,
            None => Ok(()),
        }
    }

    /// Stores the link of a job that is in the history.
    pub(super) async fn link(&self, jid: &Jid, link: &ParentLink) -> Result<(), StoreError> {
        boxed(async move {
            let Some(row) = self.store.link_job(jid.as_str(), link).await? else { return Ok(()) };
            if let LinkEvidence::Note { caller: Some(caller), .. } = &link.evidence {
                self.audit
                    .note(self.audit_entry(jid, &row, caller).await.about(link.parent.as_str()));
            }
            // A result is also read long after its orchestration, whose stream has ended.
            if link.evidence != LinkEvidence::Result {
                self.announce_steps(&link.parent);
            }
            Ok(())
        })
        .await
    }

    /// The record of a child job, as a call of the user who started its orchestration.
    async fn audit_entry(&self, jid: &Jid, row: &JobRow, caller: &Owner) -> Entry {
        let Owner { identity, api_key } = caller.clone();
        let actor = Actor { identity, api_key, origin: Origin::default() };
        let entry = Entry::new(Action::Call, &actor).with_jid(jid);
        let Ok(spec) = row.spec() else { return entry };
        if let Some(family) = Family::of(spec.kind) {
            let (function, arguments) = (spec.function_name(), spec.arguments());
            return entry.function(&FunctionCall { family, function, arguments, task: None });
        }
        let minions = self.store.outcomes(jid.as_str()).await.ok();
        let entry =
            entry.reaching(minions.map(|all| all.into_iter().map(|it| it.minion).collect()));
        match spec.call.to_minion_call(&self.master.settings().nodegroups) {
            Some(call) => entry.job(&call),
            None => entry,
        }
    }

    fn announce_steps(&self, jid: &Jid) {
        let data = json!({"jid": jid.as_str()});
        self.events.announce(&format!("{OWN_TAGS}job/{jid}/steps"), &data, None);
    }
}

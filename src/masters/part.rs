//! Publishes this master's part of a job, for whichever gateway took the request.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Masters;
use crate::auth::Principal;
use crate::background;
use crate::config::JobClient;
use crate::jobs::{Job, JobError};
use crate::model::{CallSpec, Jid, JobPart, PartState};
use crate::policy::{Approved, Assignment, Publication};
use crate::relay::{ANSWER_GRACE, Asked, ErrorKind, POLL, RemoteError, Request};

/// How long after its end a job is held for a caller who has waited at another gateway.
const HELD_AFTER_END: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
pub(super) struct StartPart {
    pub jid: String,
    pub call_json: String,
    pub assignment: Assignment,
}

impl Request for StartPart {
    const KIND: &'static str = "start_part";
    const CHANGES: bool = true;
    type Answer = ();
}

pub(super) fn no_minions() -> RemoteError {
    RemoteError::new(ErrorKind::NoMinions, "the target matches none of its minions")
}

pub(super) fn unreadable_call() -> RemoteError {
    let why = "its gateway cannot read the call; do all gateways have the same version?";
    RemoteError::new(ErrorKind::Invalid, why)
}

/// The part of a master that has not published it, and will not.
pub(super) fn unsent_part(master: &str, error: &RemoteError) -> JobPart {
    let state = match error.kind {
        ErrorKind::NoMinions => PartState::Sent,
        kind if kind.is_refusal() => PartState::Refused,
        _ => PartState::NotReached,
    };
    JobPart::ended(master, state, &error.message)
}

impl Masters {
    /// Decides another gateway's call by this master's rules and tasks. A refusal is audited here.
    pub(super) async fn approve_relayed(
        &self,
        who: &Principal,
        call_json: &str,
    ) -> Result<Approved<Publication>, RemoteError> {
        let call = CallSpec::from_json(call_json).ok();
        let call = call.and_then(|call| call.to_minion_call(&self.master.settings().nodegroups));
        Ok(self
            .dispatch
            .approve_job(who, call.ok_or_else(unreadable_call)?, JobClient::Single)
            .await?)
    }

    pub(super) async fn start_part(
        self: Arc<Self>,
        asked: Asked,
        request: StartPart,
    ) -> Result<(), RemoteError> {
        let jid = Jid::parse(&request.jid).ok_or_else(unreadable_call)?;
        match self.publish_part(&asked.who, &jid, &request).await {
            Ok(job) => {
                job.set_has_waiter(false);
                self.hold(&job);
                // So that the other gateway finds the part stored as sent.
                let _ = timeout(ANSWER_GRACE, job.saved()).await;
                Ok(())
            }
            // The tracker stores a part that may have gone out.
            Err(error) if error.kind == ErrorKind::Unknown => Err(error),
            Err(error) => {
                // Only this gateway knows that nothing went out, even if the part seems to have.
                let states = [PartState::Waiting, PartState::Sending, PartState::Unknown];
                let ended = unsent_part(self.own_name(), &error);
                let ending = async {
                    while self.store.end_part(jid.as_str(), &states, &ended).await.is_err() {
                        sleep(POLL).await;
                    }
                };
                let _ = timeout(ANSWER_GRACE, ending).await;
                Err(error)
            }
        }
    }

    async fn publish_part(
        &self,
        who: &Principal,
        jid: &Jid,
        request: &StartPart,
    ) -> Result<Arc<Job>, RemoteError> {
        let job = self.approve_relayed(who, &request.call_json).await?;
        let job = job.into_part(jid, &request.assignment)?;
        self.jobs.mask_stored_call(jid).await?;
        self.dispatch.publish(job).await?.ok_or_else(no_minions)
    }

    pub(super) fn hold(self: &Arc<Self>, job: &Arc<Job>) {
        self.held.lock().insert(job.jid.clone(), Arc::downgrade(job));
        let masters = Arc::clone(self);
        let job = Arc::clone(job);
        background::spawn(async move {
            job.done().await;
            sleep(HELD_AFTER_END).await;
            masters.held.lock().remove(&job.jid);
        });
    }

    /// The job in this gateway's memory, which has the returns that are not stored.
    pub(super) async fn live(&self, jid: &Jid) -> Result<Option<Arc<Job>>, JobError> {
        match self.held(jid) {
            Some(job) => Ok(Some(job)),
            None => self.jobs.resume_if_local(jid).await,
        }
    }

    pub(super) fn held(&self, jid: &Jid) -> Option<Arc<Job>> {
        self.held.lock().get(jid)?.upgrade()
    }
}

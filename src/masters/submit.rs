//! Starts a job on the masters that a caller chose.

use std::sync::Arc;

use futures_util::future::join_all;
use saltgate_api::masters::MasterChoice;

use super::part::{StartPart, unsent_part};
use super::{Masters, all_failed};
use crate::auth::Principal;
use crate::background::boxed;
use crate::dispatch::{DispatchError, RequestKey, Submission, Submitted};
use crate::model::{CallSpec, Jid, JobPart, JobSpec, MinionCall, Owner, PartState};
use crate::policy::Assignment;
use crate::relay::{ErrorKind, RemoteError, Request};
use crate::store::KeyClaim;

impl Masters {
    /// [`Dispatch::submit`](crate::dispatch::Dispatch::submit) on these masters, or else on this
    /// one. It fails unless a master has published the job, or may have.
    pub async fn submit(
        self: &Arc<Self>,
        who: &Principal,
        submission: Submission,
        choice: Option<MasterChoice>,
        key: Option<RequestKey>,
    ) -> Result<Submitted, DispatchError> {
        boxed(async move {
            let Some(choice) = choice else {
                return self.dispatch.submit(who, submission, key).await;
            };
            let masters = Arc::clone(self);
            let caller = who.clone();
            let start =
                |claim| async move { masters.start(&caller, submission, &choice, claim).await };
            self.dispatch.submit_by(who, key, start).await
        })
        .await
    }

    async fn start(
        &self,
        who: &Principal,
        submission: Submission,
        choice: &MasterChoice,
        claim: Option<KeyClaim>,
    ) -> Result<Submitted, DispatchError> {
        let masters = self.choose(choice).await?;
        let jid = match submission {
            _ if masters == [self.own_name()] => {
                return self.dispatch.start(who, submission, claim, true).await;
            }
            Submission::Minions(call) => self.start_job(who, *call, &masters, claim).await?,
            Submission::Function(call) => self.call_function(who, call, &masters, claim).await?,
        };
        Ok(Submitted { job: self.held(&jid), jid, is_replay: false })
    }

    async fn start_job(
        &self,
        who: &Principal,
        call: MinionCall,
        masters: &[String],
        claim: Option<KeyClaim>,
    ) -> Result<Jid, DispatchError> {
        let call_json = CallSpec::for_sending_later(&call).to_json();
        let plan = self.plan(who, masters, &call.target, &call_json).await;
        if plan.parts.iter().all(Result::is_err) {
            return Err(nothing_sent(masters, plan.parts).into());
        }
        let part = |(master, planned): (&String, &Result<Assignment, RemoteError>)| match planned {
            Ok(_) => JobPart::waiting(master),
            Err(error) => unsent_part(master, error),
        };
        let parts: Vec<_> = masters.iter().zip(&plan.parts).map(part).collect();
        let owner = Owner { identity: who.identity.clone(), api_key: who.actor().api_key };
        let spec = JobSpec::of_call(&call, &who.identity.name);
        let jid = self.jobs.claim_new_jid(&owner).await?;
        let storing = async {
            let limit = StartPart::TIME_LIMIT;
            self.jobs.add_with_parts(&jid, &spec, &parts, &plan.keyless, limit).await?;
            // After the job is stored, so that a repeat that finds this jid finds the job too.
            match &claim {
                Some(claim) => claim.mark_sending(Some(&jid)).await,
                None => Ok(()),
            }
        };
        if let Err(error) = storing.await {
            self.jobs.remove_unsent(&jid).await;
            return Err(error.into());
        }
        let sending = masters.iter().zip(plan.parts).map(async |(master, planned)| {
            let request = StartPart {
                jid: jid.to_string(),
                call_json: call_json.clone(),
                assignment: planned?,
            };
            self.send_part(who, master, request).await
        });
        let sent = join_all(sending).await;
        if sent.iter().all(Result::is_err) {
            self.jobs.remove_unsent(&jid).await;
            return Err(nothing_sent(masters, sent).into());
        }
        Ok(jid)
    }

    /// Fails only if the master has not published the part, and never will.
    async fn send_part(
        &self,
        who: &Principal,
        master: &str,
        request: StartPart,
    ) -> Result<(), RemoteError> {
        let Err(error) = self.ask(who, master, &request).await else { return Ok(()) };
        // A gateway must take the part out of `waiting` to publish it, so this settles the doubt.
        let ended = unsent_part(master, &error);
        let is_withdrawn = self.store.end_part(&request.jid, &[PartState::Waiting], &ended).await;
        if error.kind != ErrorKind::Unknown {
            return Err(error);
        }
        let is_unsent = |part: &JobPart| part.master == master && !part.may_have_results();
        let parts = self.store.parts(&request.jid).await.unwrap_or_default();
        match is_withdrawn.unwrap_or(false) || parts.iter().any(is_unsent) {
            true => Err(RemoteError::unavailable(error.message)),
            false => Ok(()),
        }
    }
}

fn nothing_sent<T>(masters: &[String], results: Vec<Result<T, RemoteError>>) -> RemoteError {
    let failures =
        masters.iter().zip(results).filter_map(|(name, it)| Some((name.clone(), it.err()?)));
    all_failed(failures.collect())
}

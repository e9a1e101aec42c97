//! Proof that a call may be run. It carries the call, so it cannot be spent on another.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::Viewer;
use crate::audit::{Action, Entry};
use crate::auth::{MasterToken, Principal, Rights};
use crate::model::{
    Actor, CallSpec, FunctionCall, Identity, Jid, MinionCall, Owner, SshCall, Target, TargetError,
    TargetType,
};
use crate::salt::{Authority, Sender};
use crate::share::Holder;
use crate::store::{KeyClaim, StoreError};

#[derive(Clone)]
pub(crate) struct Approved<T> {
    call: T,
    actor: Actor,
    /// Set when the master, not the gateway, authorises the call.
    token: Option<Arc<MasterToken>>,
    /// Set for a request with an `Idempotency-Key`, and not for the calls that it makes in turn.
    claim: Option<KeyClaim>,
    /// Set for a request from another gateway, and not for the calls that it makes in turn.
    send_by: Option<Instant>,
    /// Set for this master's part of a job that is stored already.
    part: Option<Part>,
    /// Set for a listing of jobs, of which the caller may see others' only in outline.
    outlined_for: Option<Arc<Viewer>>,
    /// Set for a job that such a listing publishes, whose returns hold what the outline hides.
    is_hidden_from_caller: bool,
    /// For the job to have from its start.
    pub warning: Option<String>,
}

#[derive(Clone, Copy)]
struct Part {
    is_confined: bool,
}

/// Which of a job's minions one master is to send it to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Assignment {
    All,
    Only(Vec<String>),
    /// For a master with syndics, which may have minions that it does not know of.
    Except(Vec<String>),
}

/// Replaces the caller's eauth in a job's owner when the caller must not own the job.
const RUNNER_EAUTH: &str = "@runner";

impl<T> Deref for Approved<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.call
    }
}

impl<T> Approved<T> {
    pub(super) fn new(who: &Principal, call: T) -> Self {
        let token = match &who.rights {
            Rights::Master(token) => Some(Arc::clone(token)),
            Rights::Rules { .. } => None,
        };
        Self {
            call,
            actor: who.actor(),
            token,
            claim: None,
            send_by: who.send_by,
            part: None,
            outlined_for: None,
            is_hidden_from_caller: false,
            warning: None,
        }
    }

    fn with<U>(&self, call: U) -> Approved<U> {
        Approved {
            call,
            actor: self.actor.clone(),
            token: self.token.clone(),
            claim: None,
            send_by: None,
            part: None,
            outlined_for: None,
            is_hidden_from_caller: self.is_hidden_from_caller || self.outlined_for.is_some(),
            warning: None,
        }
    }

    pub fn under_key(self, claim: Option<KeyClaim>) -> Self {
        Self { claim, ..self }
    }

    /// Call this just before sending the call, by any route. If it fails, do not send.
    pub async fn mark_sending(&self, jid: Option<&Jid>) -> Result<(), StoreError> {
        self.check_deadline()?;
        match &self.claim {
            Some(claim) => claim.mark_sending(jid).await,
            None => Ok(()),
        }
    }

    pub fn check_deadline(&self) -> Result<(), StoreError> {
        let is_late = self.send_by.is_some_and(|deadline| Instant::now() >= deadline);
        if is_late { Err(StoreError::PastDeadline) } else { Ok(()) }
    }

    pub fn owner(&self) -> &Identity {
        &self.actor.identity
    }

    /// The owner, with the API key that they used.
    pub fn started_by(&self) -> Owner {
        if self.is_hidden_from_caller {
            let identity = Identity { eauth: RUNNER_EAUTH.into(), name: self.owner().name.clone() };
            return Owner { identity, api_key: None };
        }
        Owner { identity: self.actor.identity.clone(), api_key: self.actor.api_key.clone() }
    }

    /// The start of the call's audit record.
    pub fn audit_entry(&self) -> Entry {
        Entry::new(Action::Call, &self.actor)
    }

    pub fn sender(&self) -> Sender<'_> {
        Sender {
            authority: self.authority(),
            trace: self.actor.origin.trace(),
            holder: Holder::user(self.owner()),
            send_by: self.send_by,
        }
    }

    pub fn authority(&self) -> Authority<'_> {
        match &self.token {
            Some(token) => Authority::Token {
                token: &token.secret,
                login: token.stands_for_password().then_some(self.owner()),
            },
            None => Authority::Gateway { user: &self.owner().name },
        }
    }
}

impl Approved<FunctionCall> {
    pub(super) fn outlining_for(self, viewer: Option<Viewer>) -> Self {
        Self { outlined_for: viewer.map(Arc::new), ..self }
    }

    pub fn outlined_for(&self) -> Option<&Viewer> {
        self.outlined_for.as_deref()
    }

    /// A job that this function publishes. As in Salt, a runner acts with the master's rights.
    pub fn publishing(&self, call: MinionCall) -> Approved<Publication> {
        self.with(Publication::unlimited(call))
    }
}

/// A minion job, with the target that may be published for it.
#[derive(Clone)]
pub(crate) struct Publication {
    pub call: MinionCall,
    /// `None` if it reaches nobody.
    pub target: Option<Target>,
    /// Listed names with no accepted key, where `target` leaves them out.
    pub missing: Vec<String>,
    /// Rules for the masters below syndics to apply. Never empty: that would allow everything.
    pub auth_list: Option<Vec<Value>>,
    pub(super) bound: Bound,
}

#[derive(Clone)]
pub(super) enum Bound {
    Only(Arc<HashSet<String>>),
    Except(Arc<HashSet<String>>),
}

impl Publication {
    pub(super) fn unlimited(call: MinionCall) -> Self {
        let target = Some(call.target.clone());
        Self {
            call,
            target,
            missing: Vec::new(),
            auth_list: None,
            bound: Bound::Except(Arc::default()),
        }
    }

    pub fn may_reach(&self, id: &str) -> bool {
        match &self.bound {
            Bound::Only(ids) => ids.contains(id),
            Bound::Except(ids) => !ids.contains(id),
        }
    }
}

impl Approved<Publication> {
    /// This master's part of a job on several masters.
    pub fn into_part(mut self, jid: &Jid, assignment: &Assignment) -> Result<Self, TargetError> {
        self.call.call.jid = Some(jid.clone());
        let confined = match assignment {
            Assignment::All => self.clone(),
            Assignment::Only(ids) => self.restricted_to(ids)?,
            Assignment::Except(ids) => self.except(ids)?,
        };
        let part = Some(Part { is_confined: *assignment != Assignment::All });
        Ok(Self { send_by: self.send_by, part, ..confined })
    }

    pub fn is_part(&self) -> bool {
        self.part.is_some()
    }

    /// For a part whose target is not the job's, the call as it is published.
    pub fn confined_call(&self) -> Option<CallSpec> {
        let target = self.target.clone().filter(|_| self.part.is_some_and(|it| it.is_confined))?;
        Some(CallSpec::for_history(&MinionCall::new(target, self.call.call.work.clone())))
    }

    fn except(&self, ids: &[String]) -> Result<Self, TargetError> {
        let barred: HashSet<_> = ids.iter().cloned().collect();
        let others = |ids: &[String]| -> Vec<String> {
            ids.iter().filter(|id| !barred.contains(*id)).cloned().collect()
        };
        let target = match &self.target {
            Some(target) if target.kind() == TargetType::List => {
                Some(others(target.listed())).filter(|ids| !ids.is_empty()).map(Target::list)
            }
            Some(target) => Some(target.without_resources(ids)?),
            None => None,
        };
        let bound = match &self.bound {
            Bound::Only(allowed) => Bound::Only((&**allowed - &barred).into()),
            Bound::Except(earlier) => Bound::Except((&**earlier | &barred).into()),
        };
        let missing = others(&self.missing);
        Ok(self.with(Publication { target, bound, missing, ..self.call.clone() }))
    }

    /// This job, limited to those of `ids` that it may reach and that match its target: one part of
    /// a batch.
    pub fn restricted_to(&self, ids: &[String]) -> Result<Self, TargetError> {
        self.narrowed(ids, |ids| self.call.call.target.within(ids))
    }

    /// This job, sent as a list target to minions that have confirmed that they match its target.
    pub fn confirmed_by(&self, ids: &[String]) -> Result<Self, TargetError> {
        self.narrowed(ids, |ids| Ok(Target::list(ids)))
    }

    fn narrowed(
        &self,
        ids: &[String],
        target: impl FnOnce(Vec<String>) -> Result<Target, TargetError>,
    ) -> Result<Self, TargetError> {
        let ids: Vec<_> = ids.iter().filter(|id| self.may_reach(id)).cloned().collect();
        Ok(self.with(Publication {
            call: self.call.call.clone(),
            bound: Bound::Only(Arc::new(ids.iter().cloned().collect())),
            target: (!ids.is_empty()).then(|| target(ids)).transpose()?,
            missing: Vec::new(),
            auth_list: self.auth_list.clone(),
        }))
    }
}

/// A salt-ssh call, with the roster ids that it is confined to, if it is.
pub(crate) struct SshRun {
    pub call: SshCall,
    pub only: Option<Vec<String>>,
}

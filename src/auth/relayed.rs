//! A caller whom one gateway has authenticated, as a gateway beside another master gets them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Auth, AuthError, Principal, Rights};
use crate::json;
use crate::model::{Actor, Identity, Origin, TraceContext};

/// It holds no rules and no credential: the other gateway looks up its own rules for them.
#[derive(Serialize, Deserialize)]
pub(crate) struct RelayedCaller {
    eauth: String,
    name: String,
    groups: Vec<String>,
    api_key: Option<String>,
    /// The lists of rules that narrow the API key.
    limits_json: String,
    proved_at: f64,
    request: Option<(String, IpAddr)>,
    trace: Option<TraceContext>,
}

impl RelayedCaller {
    pub fn actor(&self) -> Actor {
        Actor {
            identity: Identity { eauth: self.eauth.clone(), name: self.name.clone() },
            api_key: self.api_key.clone(),
            origin: Origin::relayed(self.request.clone(), self.trace.clone()),
        }
    }
}

impl Principal {
    /// `None` if only their own master can decide their calls.
    pub fn for_another_master(&self) -> Option<RelayedCaller> {
        let origin = &self.origin;
        let limits = self.key.iter().flat_map(|key| key.limits.clone());
        matches!(self.rights, Rights::Rules { .. }).then(|| RelayedCaller {
            eauth: self.identity.eauth.clone(),
            name: self.identity.name.clone(),
            groups: self.groups.clone(),
            api_key: self.key.as_ref().map(|key| key.id.clone()),
            limits_json: Value::from_iter(limits).to_string(),
            proved_at: self.proved_at,
            request: origin.request_id().map(|id| (id.into(), origin.address())),
            trace: origin.trace().cloned(),
        })
    }
}

impl Auth {
    /// The caller with the rights that this master gives them. A refusal is
    /// [`AuthError::NotAdmitted`], with a reason that the caller may read.
    pub async fn relayed_principal(&self, caller: RelayedCaller) -> Result<Principal, AuthError> {
        let Actor { identity, origin, .. } = caller.actor();
        let refuse = |why: String| Err(AuthError::NotAdmitted(why));
        if !self.master.config().access.has_backend(&identity.eauth) {
            return refuse(format!("its `external_auth` has no back end `{}`", identity.eauth));
        }
        let rights = match self.decider().rights_of_token(&identity, &caller.groups, None) {
            None => return Err(AuthError::no_rules(&identity)),
            Some(Ok(rights)) => rights,
            Some(Err(why)) => {
                return refuse(format!(
                    "only the master itself can decide this user's calls, since {why}; log in at one of its gateways"
                ));
            }
        };
        let checking = async {
            self.require_unrevoked(&identity, caller.proved_at).await?;
            let Some(id) = &caller.api_key else {
                return Ok(Principal::new(identity.clone(), caller.groups, rights));
            };
            let who = self.session_of_key(id, &origin).await?.principal;
            let limits = who.key.iter().flat_map(|key| key.limits.clone());
            let is_same = json::parse(&caller.limits_json).ok() == Some(Value::from_iter(limits));
            (is_same && who.identity == identity).then_some(who).ok_or(AuthError::BadToken)
        };
        let who = match checking.await {
            Err(AuthError::BadToken) => {
                return refuse(
                    "the user or the API key is revoked, or its host has no usable account for the API key's owner".into(),
                );
            }
            who => who?,
        };
        origin.identify(&who.identity, caller.api_key.as_deref());
        Ok(Principal { origin, proved_at: caller.proved_at, ..who })
    }
}

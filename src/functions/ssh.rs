//! The `ssh` client: salt-ssh, run by a worker.

use futures_util::FutureExt;
use serde_json::Value;

use super::workers::Reserved;
use super::{FunctionError, Functions, Started};
use crate::auth::Principal;
use crate::background;
use crate::model::{Arguments, Identity, KEYWORD_MARK, Map, SshCall};
use crate::policy::{Approved, Refusal, SshRun};
use crate::python;

/// The call as its function will get it. A wrapper gets typed arguments; for the host, each map
/// is first spelled out as `name=value` words, which can fill or shift positions.
fn as_received(call: &SshCall, is_wrapped: bool) -> SshCall {
    let words = |item: &Value| match item {
        Value::Object(map) if !is_wrapped => (map.iter())
            .filter(|(name, _)| *name != KEYWORD_MARK)
            .map(|(name, value)| format!("{name}={}", python::text(value)).into())
            .collect(),
        other => vec![other.clone()],
    };
    let mut call = call.clone();
    let sent: Vec<_> = call.invocation.arg.iter().flat_map(words).collect();
    call.invocation.arg = Arguments::as_runner_reads(&sent).into_wire();
    call
}

fn lowstate(call: &SshCall) -> Map {
    let mut low = call.options.clone();
    let fields: [(&str, Option<Value>); 6] = [
        ("tgt", Some(call.target.expression().clone())),
        ("tgt_type", Some(call.target.kind().name().into())),
        ("fun", Some(call.invocation.function.clone().into())),
        ("arg", Some(call.invocation.arg.clone().into())),
        ("raw_shell", call.raw_shell.then_some(true.into())),
        ("timeout", call.timeout.map(|timeout| timeout.as_secs().into())),
    ];
    low.extend(fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    low
}

impl Functions {
    async fn worker(&self, user: &Identity) -> Result<Reserved, FunctionError> {
        let install = self.master.install().map_err(FunctionError::NoPython)?;
        self.workers.reserve(&install, user).await.map_err(FunctionError::NoWorker)
    }

    /// Has the call approved for the ids that its target matches in the roster.
    pub async fn prepare_ssh(
        &self,
        who: &Principal,
        call: SshCall,
    ) -> Result<Approved<SshRun>, FunctionError> {
        let needs_roster = self.policy.ssh_needs_roster(who, &call)?;
        self.master.joined().await?;
        if !needs_roster {
            return Ok(self.policy.approve_ssh(who, call, Vec::new())?);
        }
        let function = &call.invocation.function;
        // The host splits a lone name at its spaces, and would run only the first word of it.
        if function.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(Refusal::Name(function.clone()).into());
        }
        let is_wrapped = self
            .worker(&who.identity)
            .await?
            .wraps(function)
            .await
            .map_err(FunctionError::NoWorker)?;
        if is_wrapped {
            self.policy.may_wrap(who, &call)?;
        }
        let matched = self
            .worker(&who.identity)
            .await?
            .roster(&lowstate(&call))
            .await
            .map_err(FunctionError::NoWorker)?;
        self.policy.approve_ssh(who, as_received(&call, is_wrapped), matched.clone())?;
        Ok(self.policy.approve_ssh(who, call, matched)?)
    }

    /// The record is salt-ssh's result by host.
    pub async fn start_ssh(&self, run: Approved<SshRun>) -> Result<Started, FunctionError> {
        let worker = self.worker(run.owner()).await?;
        let jid = self.claim(&run).await?;
        let entry = run.audit_entry().ssh(&run.call).with_jid(&jid);
        self.audit.record(entry.reaching(run.only.clone())).await?;
        let own_jid = jid.clone();
        let task = background::spawn(async move {
            if run.only.as_ref().is_some_and(Vec::is_empty) {
                return Ok(Map::new().into());
            }
            let ran = worker
                .ssh(own_jid.as_str(), &run.owner().name, &lowstate(&run.call), run.only.as_deref())
                .await;
            ran.map_err(|source| FunctionError::Worker { jid: own_jid, source })
        });
        let lost = FunctionError::NoResult(jid.clone());
        Ok(Started {
            jid,
            job: None,
            record: task.map(|ran| ran.unwrap_or(Err(lost))).boxed(),
            whole: None,
        })
    }
}

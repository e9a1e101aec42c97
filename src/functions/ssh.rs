//! The `ssh` client: salt-ssh, run by a worker.

use futures_util::FutureExt;
use serde_json::Value;

use super::workers::Reserved;
use super::{FunctionError, Functions, Started};
use crate::auth::Principal;
use crate::call::{Map, SshCall};
use crate::policy::{Approved, SshRun};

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
    async fn worker(&self) -> Result<Reserved, FunctionError> {
        let install = self.master.install().map_err(FunctionError::NoPython)?;
        self.workers.reserve(&install).await.map_err(FunctionError::NoWorker)
    }

    /// Has the call approved for the ids that its target matches in the roster.
    pub async fn prepare_ssh(
        &self,
        who: &Principal,
        call: SshCall,
    ) -> Result<Approved<SshRun>, FunctionError> {
        let needs_roster = self.policy.ssh_needs_roster(who, &call)?;
        self.master.joined().await?;
        let matched = match needs_roster {
            true => self
                .worker()
                .await?
                .roster(&lowstate(&call))
                .await
                .map_err(FunctionError::NoWorker)?,
            false => Vec::new(),
        };
        Ok(self.policy.approve_ssh(who, call, matched)?)
    }

    /// The record is salt-ssh's result by host.
    pub async fn start_ssh(&self, run: Approved<SshRun>) -> Result<Started, FunctionError> {
        let worker = self.worker().await?;
        let jid = self.claim(&run).await?;
        let own_jid = jid.clone();
        let task = tokio::spawn(async move {
            if run.only.as_ref().is_some_and(Vec::is_empty) {
                return Ok(Map::new().into());
            }
            let ran = worker
                .ssh(own_jid.as_str(), &run.owner().name, &lowstate(&run.call), run.only.as_deref())
                .await;
            ran.map_err(|source| FunctionError::Worker { jid: own_jid, source })
        });
        let lost = FunctionError::NoResult(jid.clone());
        Ok(Started { jid, record: task.map(|ran| ran.unwrap_or(Err(lost))).boxed() })
    }
}

//! Leaves a call to the master, which forks for a runner and runs a wheel function in a worker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::task::block_in_place;
use tokio::time::{Instant, timeout};

use super::{FunctionError, Functions, Started};
use crate::call::{Family, FunctionCall, Jid, secrets};
use crate::policy::Approved;

/// 3008 fires nothing for a runner that it cannot start.
const START_WAIT: Duration = Duration::from_secs(10);
/// How often the job cache is asked for a result that the bus may have dropped.
const RECHECK: Duration = Duration::from_secs(2);

impl Functions {
    /// Called by the bus reader for every event, before its secrets are taken out.
    pub fn observe(&self, tag: &str, data: &Value) {
        if self.runner_events.receiver_count() > 0
            && tag.starts_with("salt/run/")
            && (tag.ends_with("/new") || tag.ends_with("/ret"))
        {
            let _ = self.runner_events.send(Arc::new((tag.into(), data.clone())));
        }
    }

    pub(super) async fn start_on_master(
        self: &Arc<Self>,
        call: Approved<FunctionCall>,
    ) -> Result<Started, FunctionError> {
        let entry = call.audit_entry().function(&call);
        self.audit.record(entry.clone()).await?;
        let started = match call.family {
            Family::Runner => self.start_runner_on_master(call).await?,
            Family::Wheel => self.run_wheel_on_master(call).await?,
        };
        // The master chooses the jid, so the record gets it afterwards.
        self.audit.note(entry.with_jid(&started.jid));
        Ok(started)
    }

    async fn start_runner_on_master(
        self: &Arc<Self>,
        call: Approved<FunctionCall>,
    ) -> Result<Started, FunctionError> {
        let events = self.runner_events.subscribe();
        let jid = self.master.start_runner(&call, call.authority()).await?;
        self.events.adopt(&jid, call.owner()).await;
        let (functions, own_jid) = (Arc::clone(self), jid.clone());
        Ok(Started {
            jid,
            record: async move { functions.await_runner(own_jid, events).await }.boxed(),
        })
    }

    /// Has no end of its own once the runner has started: the caller's deadline ends the wait.
    async fn await_runner(
        &self,
        jid: Jid,
        mut events: Receiver<Arc<(String, Value)>>,
    ) -> Result<Value, FunctionError> {
        let own = Family::Runner.tag(jid.as_str());
        let mut start_by = Some(Instant::now() + START_WAIT);
        loop {
            let next_own = async {
                loop {
                    match events.recv().await {
                        Ok(event) if !event.0.starts_with(&own) => {}
                        event => break event,
                    }
                }
            };
            match timeout(RECHECK, next_own).await {
                Ok(Ok(event)) if event.0.ends_with("/ret") => return Ok(event.1.clone()),
                // Having fallen behind, we may have missed its start.
                Ok(_) => start_by = None,
                Err(_) => {
                    let stored = block_in_place(|| self.master.job_cache.returns(jid.as_str()))
                        .unwrap_or_default();
                    if let Some(mut stored) = stored.into_values().next() {
                        return Ok(stored["return"].take());
                    }
                    if start_by.is_some_and(|deadline| Instant::now() >= deadline) {
                        return Err(FunctionError::NotStarted(jid));
                    }
                }
            }
        }
    }

    /// Runs to its end even for an async caller, who then learns of a refusal.
    async fn run_wheel_on_master(
        &self,
        call: Approved<FunctionCall>,
    ) -> Result<Started, FunctionError> {
        let (jid, mut record) =
            self.master.run_wheel(&call, &call.owner().name, call.authority()).await?;
        self.events.adopt(&jid, call.owner()).await;
        if call.function == "config.values" {
            secrets::drop_own_settings(&mut record["return"]);
        }
        Ok(Started { jid, record: std::future::ready(Ok(record)).boxed() })
    }
}

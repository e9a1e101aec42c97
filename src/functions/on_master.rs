//! Leaves a call to the master, which forks for a runner and runs a wheel function in a worker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, timeout};

use super::{FunctionError, Functions, Started};
use crate::model::{Family, FunctionCall, Jid, Outcome, secrets};
use crate::policy::{Approved, Refusal};
use crate::salt::BusEvent;
use crate::salt::{Authority, CallProcesses, Sender, returns};

/// 3008 fires nothing for a runner that it cannot start.
const START_WAIT: Duration = Duration::from_secs(10);
/// How often the job cache is asked for a result that the bus may have dropped.
const RECHECK: Duration = Duration::from_secs(2);

impl Functions {
    /// Called by the bus reader for every event, before its secrets are taken out.
    pub fn observe(&self, event: &BusEvent) {
        if self.runner_events.receiver_count() > 0
            && event.tag.is_of_runner()
            && matches!(event.tag.last_part(), "new" | "ret")
        {
            let _ = self.runner_events.send(Arc::new(event.clone()));
        }
    }

    pub(super) async fn start_on_master(
        self: &Arc<Self>,
        call: Approved<FunctionCall>,
    ) -> Result<Started, FunctionError> {
        let entry = call.audit_entry().function(&call);
        self.audit.record(entry.clone()).await?;
        let task = call.task.clone();
        if let Some(run) = &task {
            self.store.add_task_secrets(run).await?;
        }
        call.mark_sending(None).await?;
        let started = match call.family {
            Family::Runner => self.start_runner_on_master(call).await?,
            Family::Wheel => self.run_wheel_on_master(call).await?,
        };
        // The master chooses the jid, so the record gets it afterwards.
        self.audit.note(entry.with_jid(&started.jid));
        if let Some(run) = &task
            && let Err(error) = self.store.add_job_task(started.jid.as_str(), run).await
        {
            tracing::error!(jid = %started.jid, %error, "a job's task could not be stored");
        }
        Ok(started)
    }

    async fn start_runner_on_master(
        self: &Arc<Self>,
        call: Approved<FunctionCall>,
    ) -> Result<Started, FunctionError> {
        let _expected = self.jobs.owners.expect_jid(call.owner());
        let events = self.runner_events.subscribe();
        let function = call.function.clone();
        let caller = call.owner().clone();
        let naming = self.master.files(move |files| files.name_for_runner(&function, &caller));
        let user = naming.await.map_err(Refusal::Files)?;
        let authority = match call.authority() {
            Authority::Gateway { .. } => Authority::Gateway { user: &user },
            token => token,
        };
        // The master chooses the call's jid, so an orchestration gets another for its steps.
        let named = call.with_orchestration_jid(&Jid::generate());
        let jid = self.master.start_runner(&named, Sender { authority, ..call.sender() }).await?;
        self.jobs.owners.adopt(&jid, &call.started_by()).await;
        let functions = Arc::clone(self);
        let own_jid = jid.clone();
        Ok(Started {
            jid,
            job: None,
            whole: None,
            record: async move { functions.await_runner(own_jid, events).await }.boxed(),
        })
    }

    /// Waits for a runner's result. Once the runner has started, only the caller's deadline limits
    /// the wait.
    async fn await_runner(
        &self,
        jid: Jid,
        mut events: Receiver<Arc<BusEvent>>,
    ) -> Result<Value, FunctionError> {
        let own_prefix = Family::Runner.tag(jid.as_str());
        let mut start_by = Some(Instant::now() + START_WAIT);
        loop {
            let next_own = async {
                loop {
                    match events.recv().await {
                        Ok(event) if !event.tag.starts_with(&own_prefix) => {}
                        event => break event,
                    }
                }
            };
            match timeout(RECHECK, next_own).await {
                Ok(Ok(event)) if event.tag.last_part() == "ret" => {
                    let is_cut = returns::is_trimmed(&event.data["return"]);
                    if is_cut && let Ok(Some(whole)) = self.master.cached_call(&jid).await {
                        return Ok(whole);
                    }
                    return Ok(event.data.clone());
                }
                // Its `new` event came, or the receiver lagged and may have missed it.
                Ok(_) => start_by = None,
                Err(_) => {
                    let verdict = self.jobs.call_verdict(&jid).await;
                    // An external job cache is asked only when it is known to have the result.
                    let is_local = !self.master.is_job_cache_external();
                    if (is_local || verdict.is_some())
                        && let Ok(Some(stored)) = self.master.cached_call(&jid).await
                    {
                        return Ok(stored);
                    }
                    if let Some((Outcome::Lost, Some(why))) = verdict {
                        return Err(FunctionError::Stopped { jid, why });
                    }
                    if start_by.is_some_and(|deadline| Instant::now() >= deadline)
                        && !self.is_forked(jid.clone()).await
                    {
                        return Err(FunctionError::NotStarted(jid));
                    }
                }
            }
        }
    }

    async fn is_forked(&self, jid: Jid) -> bool {
        let looking = self.master.files(move |files| CallProcesses::is_forked(files, &jid));
        looking.await.flatten().unwrap_or(false)
    }

    /// Runs the call to its end even for an async caller, so that a refusal can be reported.
    async fn run_wheel_on_master(
        &self,
        call: Approved<FunctionCall>,
    ) -> Result<Started, FunctionError> {
        let _expected = self.jobs.owners.expect_jid(call.owner());
        let (jid, mut record) =
            self.master.run_wheel(&call, &call.owner().name, call.sender()).await?;
        self.jobs.owners.adopt(&jid, &call.started_by()).await;
        if call.function == "config.values" {
            secrets::drop_own_settings(&mut record["return"]);
        }
        // Before 3008 the master also announces the call under a jid of its own, with no arguments.
        if let Some(outer) =
            record["jid"].as_str().and_then(Jid::parse).filter(|outer| *outer != jid)
        {
            let mut told = record.clone();
            told["fun_args"] = call.arguments.to_fun_args();
            secrets::clean_function_record(&mut told);
            self.jobs.call_ended(outer, told);
        }
        Ok(Started { jid, job: None, record: std::future::ready(Ok(record)).boxed(), whole: None })
    }
}

//! Runs a native function as a task, with the events and the record that Salt would make.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::oneshot;

use super::cancel::{Stop, cancel_error, note_cancel, record_cancel};
use super::context::{Args, Context, Failure, LargeAnswer};
use super::native::{Native, Run};
use super::{FunctionError, Functions, Mode, Started, opening_record, record_exception};
use crate::jobs::OwnCall;
use crate::model::{Family, FunctionCall, Jid};
use crate::policy::Approved;
use crate::salt::wire::markers;
use crate::share::Holder;

impl Functions {
    pub(super) async fn start_in_process(
        self: &Arc<Self>,
        native: &'static Native,
        call: Approved<FunctionCall>,
        mode: Mode,
    ) -> Result<Started, FunctionError> {
        let recorded = self.is_recorded(native, mode);
        let holder = Holder::user(call.owner());
        let is_read = self.is_read(native, mode);
        let turn_to_read = if is_read { Some(self.turn_to_read(&holder).await?) } else { None };
        let jid = if recorded { self.claim_call(&call).await? } else { Jid::generate() };
        let entry = call.audit_entry().function(&call);
        let entry = if recorded { entry.with_jid(&jid) } else { entry };
        if native.always_recorded {
            self.audit.record(entry).await?;
        } else {
            self.audit.note(entry.reading());
        }
        call.mark_sending(Some(&jid)).await?;
        let mut record = opening_record(&call, &jid);
        // Salt's form moves a wheel's keywords, and the masks would miss a secret input.
        if call.task.as_ref().is_none_or(|run| run.secrets.is_none()) {
            record["fun_args"] = native.fun_args(&call.arguments);
        }
        let mut own = None;
        if recorded {
            let own_call = self.jobs.own_call(&jid, &call, &call.owner().name, true).await;
            let data = self.master.release().call_event(call.family, &jid, &record);
            let tag = format!("{}/new", call.family.tag(jid.as_str()));
            if let Err(error) = self.master.fire(&tag, data).await {
                own_call.discard().await;
                return Err(error.into());
            }
            own = Some(own_call);
        }
        // Only async runners can be cancelled. Other functions end before a cancel could reach
        // them.
        let can_wait = call.family == Family::Runner && matches!(native.run, Run::Async(_));
        let cancellable = (recorded && can_wait).then(|| self.cancellable(&jid));
        let job = own.as_mut().and_then(OwnCall::begin);
        let functions = Arc::clone(self);
        let own_jid = jid.clone();
        let stop = cancellable.as_ref().map(|it| Arc::clone(&it.stop)).unwrap_or_default();
        let request = is_read.then(|| stop.asked.clone().drop_guard());
        let (whole_sender, whole) = oneshot::channel();
        let task = self.tasks.spawn(async move {
            let _held = (cancellable, turn_to_read);
            let ran = async {
                let ran = functions.run(native, &call, &own_jid, recorded, Arc::clone(&stop)).await;
                let returned = functions.outlined(&call, ran).await?;
                functions.keep(&holder, returned, recorded, stop.asked.clone()).await
            };
            let ran = ran.await;
            let cancelled_by = stop.by().filter(|_| matches!(ran, Err(Failure::Cancelled)));
            let mut turn_to_store = None;
            match (ran, cancelled_by) {
                (Ok(kept), _) => {
                    record["return"] = kept.value;
                    record["success"] = kept.success.into();
                    turn_to_store = kept.turn;
                    let _ = kept.whole.map(|whole| whole_sender.send(whole));
                }
                (Err(_), Some(by)) => {
                    let published = std::mem::take(&mut *stop.jobs.lock());
                    let lock = own.as_ref().and_then(|own| own.lock.as_ref());
                    note_cancel(lock, &by.name, &published).await;
                    let jobs = functions.cancel_children(lock, published, &by.name).await;
                    let stopped = "it was stopped before it returned, so it may have run in part.";
                    record_cancel(&mut record, &by.name, &format!("{stopped}{jobs}"));
                }
                (Err(failure), None) => record_failure(&mut record, native, &call, failure),
            }
            record["_stamp"] = functions.master.release().stamp().into();
            if let Some(own) = own {
                functions.record_end(call.family, &own_jid, &record).await;
                own.end(&record);
            }
            drop(turn_to_store);
            if cancelled_by.is_some() { Err(cancel_error(own_jid, &record)) } else { Ok(record) }
        });
        let lost = FunctionError::NoResult(jid.clone());
        let record = task.map(move |ran| {
            drop(request);
            ran.unwrap_or(Err(lost))
        });
        Ok(Started { jid, job, record: record.boxed(), whole: Some(whole) })
    }

    async fn run(
        &self,
        native: &'static Native,
        call: &Approved<FunctionCall>,
        jid: &Jid,
        recorded: bool,
        stop: Arc<Stop>,
    ) -> LargeAnswer {
        let context = self.context(native, call, jid, recorded, stop)?;
        match native.run {
            Run::Async(function) => function(context).await,
            _ => Arc::new(context).with_files(|context| native.run_blocking(context)).await,
        }
    }

    pub(super) fn context(
        &self,
        native: &Native,
        call: &Approved<FunctionCall>,
        jid: &Jid,
        recorded: bool,
        stop: Arc<Stop>,
    ) -> Result<Context, Failure> {
        let short_name = call.function.rsplit('.').next().unwrap_or_default();
        let bound = native
            .signature()
            .bind(&call.arguments)
            .map_err(|problem| Failure::Arguments(format!("{short_name}() {problem}")))?;
        Ok(Context {
            master: Arc::clone(&self.master),
            jobs: Arc::clone(&self.jobs),
            call: call.clone(),
            jid: jid.clone(),
            args: Args(bound),
            recorded,
            stop,
        })
    }

    /// What the caller may see of a function's value.
    pub(super) async fn outlined(
        &self,
        call: &Approved<FunctionCall>,
        ran: LargeAnswer,
    ) -> LargeAnswer {
        match call.outlined_for() {
            Some(viewer) => Ok(self.policy.outline_listing(viewer, ran?).await?),
            None => ran,
        }
    }
}

pub(super) fn record_failure(
    record: &mut Value,
    native: &Native,
    call: &FunctionCall,
    failure: Failure,
) {
    match failure {
        // Salt answers a runner's wrong arguments with its usage, and calls that a success.
        Failure::Arguments(problem) if call.family == Family::Runner => {
            record["return"] = markers::usage(&problem, &call.function, native.params).into();
            record["success"] = true.into();
        }
        Failure::Arguments(problem) => {
            record_exception(record, call, "salt.exceptions.SaltInvocationError", &problem)
        }
        Failure::Raised { name, message } => record_exception(record, call, &name, &message),
        Failure::Cancelled => {
            record_exception(record, call, "SaltException", &failure.into_message())
        }
    }
}

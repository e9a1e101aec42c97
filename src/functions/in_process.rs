//! Runs a native function as a task, with the events and the record that Salt would make.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;

use super::context::{Args, Context, Failure};
use super::native::{Native, Run};
use super::{
    FunctionError, Functions, Mode, Prepared, Started, Way, opening_record, record_exception,
};
use crate::call::{Family, FunctionCall, Jid, Returned};
use crate::policy::Approved;
use crate::salt::markers;

impl Functions {
    pub(super) async fn start_in_process(
        self: &Arc<Self>,
        native: &'static Native,
        call: Approved<FunctionCall>,
        mode: Mode,
    ) -> Result<Started, FunctionError> {
        let recorded = self.is_recorded(native, mode);
        let jid = if recorded { self.claim(&call).await? } else { Jid::generate() };
        let entry = call.audit_entry().function(&call);
        let entry = if recorded { entry.with_jid(&jid) } else { entry };
        if native.changes {
            self.audit.record(entry).await?;
        } else {
            self.audit.note(entry.reading());
        }
        let mut record = opening_record(&call, &jid);
        record["fun_args"] = native.fun_args(&call.arguments);
        if recorded {
            let data = self.master.release().call_event(call.family, &jid, &record);
            self.master.fire(&format!("{}/new", call.family.tag(jid.as_str())), data).await?;
        }
        let (functions, own_jid) = (Arc::clone(self), jid.clone());
        let task = self.tasks.spawn(async move {
            match functions.run(native, &call, &own_jid, recorded).await {
                Ok(returned) => {
                    let value = returned.into_value();
                    let success = value.get("data").is_none_or(passes_as_states);
                    record["return"] = value;
                    record["success"] = success.into();
                }
                Err(failure) => record_failure(&mut record, native, &call, failure),
            }
            record["_stamp"] = functions.master.release().stamp().into();
            if recorded {
                functions.record_end(call.family, &own_jid, &record).await;
            }
            record
        });
        let lost = FunctionError::NoResult(jid.clone());
        Ok(Started { jid, record: task.map(|record| record.map_err(|_| lost)).boxed() })
    }

    /// The native function, if this call is a listing that leaves no record.
    pub(super) fn as_listing(&self, prepared: &Prepared) -> Option<&'static Native> {
        let Way::Native(native) = prepared.way else { return None };
        (matches!(native.run, Run::Listing(_)) && !self.is_recorded(native, prepared.mode))
            .then_some(native)
    }

    /// The return alone, as the function wrote it.
    pub(super) async fn list(
        &self,
        native: &'static Native,
        call: &Approved<FunctionCall>,
    ) -> Returned {
        self.audit.note(call.audit_entry().function(call).reading());
        self.run(native, call, &Jid::generate(), false).await.unwrap_or_else(|failure| {
            let mut record = Value::Null;
            record_failure(&mut record, native, call, failure);
            record["return"].take().into()
        })
    }

    async fn run(
        &self,
        native: &'static Native,
        call: &Approved<FunctionCall>,
        jid: &Jid,
        recorded: bool,
    ) -> Result<Returned, Failure> {
        let short_name = call.function.rsplit('.').next().unwrap_or_default();
        let bound = native
            .signature()
            .bind(&call.arguments)
            .map_err(|problem| Failure::Arguments(format!("{short_name}() {problem}")))?;
        let context = Context {
            master: Arc::clone(&self.master),
            jobs: Arc::clone(&self.jobs),
            call: call.clone(),
            jid: jid.clone(),
            args: Args(bound),
            recorded,
        };
        match native.run {
            Run::Blocking(function) => {
                tokio::task::spawn_blocking(move || function(&context)).await?.map(Into::into)
            }
            Run::Listing(function) => {
                tokio::task::spawn_blocking(move || function(&context)).await?.map(Returned::Json)
            }
            Run::Async(function) => function(context).await.map(Into::into),
        }
    }
}

fn record_failure(record: &mut Value, native: &Native, call: &FunctionCall, failure: Failure) {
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
    }
}

/// Salt reads any `data` in a result as a state run, and fails the call unless every state passed.
fn passes_as_states(data: &Value) -> bool {
    fn passes(data: &Value, nested: bool) -> bool {
        let one_passes = |state: &Value| match (state.as_object(), state.get("result")) {
            (None, _) => nested,
            (_, Some(result)) => *result != false,
            (_, None) => passes(state, true),
        };
        data.as_object().is_some_and(|states| !states.is_empty() && states.values().all(one_passes))
    }
    passes(data, false)
}

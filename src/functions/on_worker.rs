//! Hands a runner to a resident Python worker.

use std::sync::Arc;

use futures_util::FutureExt;

use super::{FunctionError, Functions, Started, opening_record, record_exception};
use crate::call::FunctionCall;
use crate::policy::Approved;
use crate::salt::install::Install;

impl Functions {
    pub(super) async fn start_on_worker(
        self: &Arc<Self>,
        install: &Install,
        call: Approved<FunctionCall>,
    ) -> Result<Started, FunctionError> {
        let worker = self.workers.reserve(install).await.map_err(FunctionError::NoWorker)?;
        let jid = self.claim(&call).await?;
        self.audit.record(call.audit_entry().function(&call).with_jid(&jid)).await?;
        let (functions, own_jid) = (Arc::clone(self), jid.clone());
        // Not among the tasks that a shutdown waits for: a busy worker finishes without us.
        let task = tokio::spawn(async move {
            let arguments = call.arguments.clone();
            let ran = worker
                .run_runner(
                    own_jid.as_str(),
                    &call.owner().name,
                    &call.function,
                    arguments.positional,
                    arguments.keywords,
                )
                .await;
            // A sync, or an orchestration with one inside, may have changed a runner's parameters.
            if call.function.starts_with("saltutil.sync") || call.function.starts_with("state.") {
                functions.workers.forget_signatures();
            }
            if let Err(error) = &ran {
                // The worker fired no `ret`, and whoever follows the jid would wait for ever.
                let mut record = opening_record(&call, &own_jid);
                record_exception(&mut record, &call, "WorkerError", &error.to_string());
                functions.record_end(call.family, &own_jid, &record).await;
            }
            ran.map_err(|source| FunctionError::Worker { jid: own_jid, source })
        });
        let lost = FunctionError::NoResult(jid.clone());
        Ok(Started { jid, record: task.map(|ran| ran.unwrap_or(Err(lost))).boxed() })
    }
}

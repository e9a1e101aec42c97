//! Native calls that only read the master's files. They leave no record, and end with their request.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Handle;

use super::cancel::Stop;
use super::context::Failure;
use super::in_process::record_failure;
use super::native::{self, Native, Run};
use super::{Executor, FunctionError, Functions, Mode, Prepared};
use crate::auth::{Principal, Rights};
use crate::metrics::METRICS;
use crate::model::{Family, FunctionCall, Jid, Returned};
use crate::policy::{Approved, Refusal};
use crate::salt::MasterFiles;
use crate::share::{FairPermit, FairSemaphore, Holder};

/// Each takes a thread. Past this many, the others wait where a client that leaves costs nothing.
const AT_ONCE: usize = 16;
const QUEUE: usize = 8192;
const WAIT: Duration = Duration::from_secs(30);

pub(super) fn turns() -> FairSemaphore {
    FairSemaphore::new(AT_ONCE, QUEUE)
}

/// A call, and its value before any outline.
type Ran = (Approved<FunctionCall>, Result<Returned, Failure>);

impl Functions {
    /// Whether a call of this function sends, changes and records nothing.
    pub(super) fn is_read(&self, native: &Native, mode: Mode) -> bool {
        !matches!(native.run, Run::Async(_)) && !self.is_recorded(native, mode)
    }

    pub(super) async fn turn_to_read(&self, holder: &Holder) -> Result<FairPermit, FunctionError> {
        self.reads.take(holder, 1, WAIT).await.map_err(|_| FunctionError::TooManyReads)
    }

    /// Approves and runs a runner that only reads, in one visit to a blocking thread, which is most
    /// of what a small read costs. `None` for any other call, of which nothing is then done.
    pub async fn read_at_once(
        self: &Arc<Self>,
        who: &Principal,
        call: &FunctionCall,
    ) -> Result<Option<Returned>, FunctionError> {
        let is_ours = call.family == Family::Runner && matches!(who.rights, Rights::Rules { .. });
        let native = native::named(call).filter(|it| is_ours && self.is_read(it, Mode::Sync));
        let Some(native) = native else { return Ok(None) };
        self.policy.may_name(who, call)?;
        self.master.joined().await?;
        let turn = self.turn_to_read(&Holder::user(&who.identity)).await?;
        let stop = Arc::<Stop>::default();
        let _request = stop.asked.clone().drop_guard();
        let (functions, who, call) = (Arc::clone(self), who.clone(), call.clone());
        let reading = self.master.files(move |files| {
            let _turn = turn;
            functions.approve_and_read(files, native, &who, call, stop)
        });
        let Some((call, ran)) = reading.await.map_err(Refusal::Files)?? else { return Ok(None) };
        Ok(Some(self.outlined(&call, ran).await.unwrap_or_else(|failure| {
            let mut record = Value::Null;
            record_failure(&mut record, native, &call, failure);
            record["return"].take().into()
        })))
    }

    fn approve_and_read(
        &self,
        files: &MasterFiles,
        native: &'static Native,
        who: &Principal,
        call: FunctionCall,
        stop: Arc<Stop>,
    ) -> Result<Option<Ran>, FunctionError> {
        let assessment = native.assess(files, &call, false, false);
        if !assessment.can_serve {
            return Ok(None);
        }
        let approving = self.approve(who, call, Mode::Sync, assessment);
        let Prepared { call, executor: Executor::Native(_), .. } =
            Handle::current().block_on(approving)?
        else {
            return Ok(None);
        };
        METRICS.function_call(Some(call.qualified_name()), "native");
        self.audit.note(call.audit_entry().function(&call).reading());
        let context = self.context(native, &call, &Jid::generate(), false, stop);
        let ran = context.and_then(|context| native.run_blocking(&context.beside(files)));
        Ok(Some((call, ran)))
    }
}

//! Runner and wheel calls. Each runs on the first executor that fits: native code, a Python worker,
//! or the master.

mod cancel;
mod context;
mod hook;
mod in_process;
mod kept;
mod native;
mod on_master;
mod on_worker;
mod reads;
mod ssh;
pub(crate) mod workers;

use std::sync::Arc;

use futures_util::future::BoxFuture;
pub(crate) use native::off_native_path;
use native::{Assessment, Native};
use serde_json::{Value, json};
use tokio::sync::{broadcast, oneshot};
use workers::{WorkerError, Workers};

use crate::audit::{Action, Audit, Entry};
use crate::auth::{Principal, Rights};
use crate::background::{Tasks, boxed};
use crate::jobs::{Job, Jobs};
use crate::metrics::METRICS;
use crate::model::{Family, FunctionCall, Jid, Returned, Signature, secrets};
use crate::policy::{Approved, Policy, Refusal};
use crate::salt::BusEvent;
use crate::salt::install::Install;
use crate::salt::{CommandError, Master, RequestError};
use crate::share::FairSemaphore;
use crate::store::{KeyClaim, Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum FunctionError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("Salt has no runner `{0}`")]
    Unknown(String),
    #[error("the function has no parameter `{0}`")]
    UnknownKeyword(String),
    #[error(
        "`config.apply` is refused, because it empties the master's config file; use `config.update_config`"
    )]
    Destructive,
    #[error(
        "`{0}` returns a secret, which is never stored or fired, so it cannot be called async or as a job; call it with the `wheel` or `runner` client of `POST /`"
    )]
    SecretResult(String),
    /// Arguments that a native function would refuse, on a call that would go to Salt.
    #[error("{0}")]
    Unsafe(String),
    #[error(
        "this signed delivery has been received before; to let it fire again on the same path, call POST /api/v1/hook-deliveries/{0}/allow"
    )]
    Replayed(String),
    #[error("the ssh client needs Salt's Python: {0}")]
    NoPython(String),
    #[error("too many reads of the master's files are waiting for one of the 16 threads")]
    TooManyReads,
    /// Nothing ran.
    #[error("{0}")]
    NoWorker(WorkerError),
    /// The call may have run in part.
    #[error("job {jid} did not finish: {source}")]
    Worker { jid: Jid, source: WorkerError },
    /// It was cancelled, or its process was lost.
    #[error("job {jid} did not finish: {why}")]
    Stopped { jid: Jid, why: String },
    #[error(
        "the runner of job {0} did not start within 10 seconds; the master may not know it, or its arguments"
    )]
    NotStarted(Jid),
    #[error("job {0} gave no result that the gateway could read")]
    NoResult(Jid),
    #[error(transparent)]
    Master(#[from] CommandError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<RequestError> for FunctionError {
    fn from(error: RequestError) -> Self {
        Self::Master(error.into())
    }
}

/// Whether the caller waits for the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Sync,
    Async,
}

enum Executor {
    Native(&'static Native),
    Worker(Arc<Install>),
    Master,
}

/// An approved call, and the executor that will run it.
pub(crate) struct Prepared {
    call: Approved<FunctionCall>,
    executor: Executor,
    mode: Mode,
    is_read: bool,
}

impl Prepared {
    /// Whether it sends, changes and records nothing, and so may end with its request.
    pub fn is_read(&self) -> bool {
        self.is_read
    }

    pub fn served_by(&self) -> &'static str {
        match self.executor {
            Executor::Native(_) => "native",
            Executor::Worker(_) => "worker",
            Executor::Master => "master",
        }
    }
}

/// A call under way. Dropping this ends nothing but a read.
pub(crate) struct Started {
    pub jid: Jid,
    /// Its job, for a recorded call that the gateway runs itself or in a worker.
    job: Option<Arc<Job>>,
    /// The data of its `ret` event, with secrets: `fun`, `jid`, `user`, `return`, `success`.
    pub record: BoxFuture<'static, Result<Value, FunctionError>>,
    /// Once the record is there, this has its `return` if that was too large for it.
    pub whole: Option<oneshot::Receiver<Returned>>,
}

pub(crate) struct Functions {
    master: Arc<Master>,
    policy: Arc<Policy>,
    jobs: Arc<Jobs>,
    audit: Arc<Audit>,
    store: Store,
    tasks: Tasks,
    pub workers: Workers,
    /// The runners that can be cancelled.
    stops: cancel::Stops,
    reads: FairSemaphore,
    large_records: FairSemaphore,
    /// Runner events before their secrets are taken out, for the callers who wait on the master.
    runner_events: broadcast::Sender<Arc<BusEvent>>,
}

impl Functions {
    pub fn new(
        master: Arc<Master>,
        policy: Arc<Policy>,
        jobs: Arc<Jobs>,
        audit: Arc<Audit>,
        store: Store,
        tasks: Tasks,
    ) -> Self {
        let workers = Workers::new(workers::Settings::of(&master.config()));
        Self {
            master,
            policy,
            jobs,
            audit,
            store,
            tasks,
            workers,
            stops: cancel::Stops::default(),
            reads: reads::turns(),
            large_records: kept::turns(),
            runner_events: broadcast::Sender::new(256),
        }
    }

    /// Chooses the executor, fits the arguments to the function, and gets the call approved.
    pub async fn prepare(
        &self,
        who: &Principal,
        call: FunctionCall,
        mode: Mode,
    ) -> Result<Prepared, FunctionError> {
        self.policy.may_name(who, &call)?;
        if is_destructive(call.family, &call.function) {
            return Err(self.refuse(who, &call, FunctionError::Destructive));
        }
        if mode == Mode::Async && secrets::returns_secret(call.family, &call.function) {
            return Err(FunctionError::SecretResult(call.function));
        }
        self.master.joined().await?;
        let is_delegated = matches!(who.rights, Rights::Master(_));
        let assessment = self.assess(&call, mode, is_delegated).await?;
        self.approve(who, call, mode, assessment).await
    }

    async fn approve(
        &self,
        who: &Principal,
        mut call: FunctionCall,
        mode: Mode,
        assessment: Assessment,
    ) -> Result<Prepared, FunctionError> {
        let (mut executor, signature) = self.choose_executor(&call, &assessment).await?;
        if matches!(who.rights, Rights::Master(_)) {
            executor = Executor::Master;
        }
        if let Some(reason) = assessment.objection {
            return Err(self.refuse(who, &call, FunctionError::Unsafe(reason)));
        }
        if let Some(signature) = &signature {
            // Salt drops the keywords that a runner lacks, and of a wheel's only a stray `match`.
            let family = call.family;
            let is_kept =
                |name: &str| signature.takes(name) || (family == Family::Wheel && name != "match");
            // Without it the call would not be the task's, and its refusal would hide the cause.
            if call.task.is_some()
                && let Some(dropped) = call.arguments.keywords.keys().find(|name| !is_kept(name))
            {
                return Err(FunctionError::UnknownKeyword(dropped.clone()));
            }
            call.arguments.keywords.retain(|name, _| is_kept(name));
        }
        let is_native = matches!(executor, Executor::Native(_));
        self.policy.check_job_listing(who, &call, signature.as_ref(), is_native)?;
        Ok(Prepared {
            call: self.policy.approve_function(who, call, signature.as_ref()).await?,
            is_read: matches!(executor, Executor::Native(native) if self.is_read(native, mode)),
            executor,
            mode,
        })
    }

    fn refuse(&self, who: &Principal, call: &FunctionCall, error: FunctionError) -> FunctionError {
        self.audit.note(Entry::new(Action::Call, &who.actor()).function(call).refused(&error));
        error
    }

    /// Reads everything that the choice of executor needs from the master's files, in one blocking
    /// task.
    async fn assess(
        &self,
        call: &FunctionCall,
        mode: Mode,
        is_delegated: bool,
    ) -> Result<Assessment, Refusal> {
        let Some(native) = native::named(call) else { return Ok(Assessment::default()) };
        let must_record = self.is_recorded(native, mode);
        let call = call.clone();
        let assessing =
            self.master.files(move |files| native.assess(files, &call, must_record, is_delegated));
        Ok(assessing.await?)
    }

    async fn choose_executor(
        &self,
        call: &FunctionCall,
        assessment: &Assessment,
    ) -> Result<(Executor, Option<Signature>), FunctionError> {
        let declared = assessment.native.map(Native::signature);
        if let Some(native) = assessment.native.filter(|_| assessment.can_serve) {
            return Ok((Executor::Native(native), declared));
        }
        let use_workers = call.family == Family::Runner && self.master.config().own.use_workers;
        let Some(install) = self.master.install().ok().filter(|_| use_workers) else {
            return Ok((Executor::Master, declared));
        };
        match self.workers.signature(&install, &call.function).await {
            Ok(Some(signature)) => Ok((Executor::Worker(install), Some(signature))),
            Ok(None) => Err(FunctionError::Unknown(call.function.clone())),
            Err(error) => {
                tracing::warn!(%error, "sending a runner to the master");
                Ok((Executor::Master, declared))
            }
        }
    }

    /// Whether the call fires events and enters the job cache. By default plain reads do not, since
    /// in Salt each listing of jobs adds one more job.
    fn is_recorded(&self, native: &Native, mode: Mode) -> bool {
        native.always_recorded || mode == Mode::Async || self.master.config().own.record_reads
    }

    pub async fn start(self: &Arc<Self>, prepared: Prepared) -> Result<Started, FunctionError> {
        boxed(async move {
            let exists = !matches!(prepared.executor, Executor::Master);
            METRICS.function_call(
                exists.then(|| prepared.call.qualified_name()),
                prepared.served_by(),
            );
            let Prepared { call, executor, mode, .. } = prepared;
            match executor {
                Executor::Native(native) => self.start_in_process(native, call, mode).await,
                Executor::Worker(install) => self.start_on_worker(&install, call).await,
                Executor::Master => self.start_on_master(call).await,
            }
        })
        .await
    }

    /// Starts a call without waiting, and has the job tracker follow it like any other job.
    pub async fn start_as_job(
        self: &Arc<Self>,
        who: &Principal,
        call: FunctionCall,
        claim: Option<KeyClaim>,
    ) -> Result<(Jid, Option<Arc<Job>>), FunctionError> {
        let asked = call.arguments.clone();
        let mut prepared = self.prepare(who, call, Mode::Async).await?;
        prepared.call = prepared.call.under_key(claim);
        if let Some(dropped) =
            asked.keywords.keys().find(|name| !prepared.call.arguments.keywords.contains_key(*name))
        {
            return Err(FunctionError::UnknownKeyword(dropped.clone()));
        }
        let call = prepared.call.clone();
        let Started { jid, job, record, .. } = self.start(prepared).await?;
        if job.is_some() {
            return Ok((jid, job));
        }
        let mut opening = opening_record(&call, &jid);
        secrets::clean_function_record(&mut opening);
        let job = self
            .jobs
            .follow_delegated_call(&jid, &opening, async {
                let mut ending = record.await.map_err(|error| error.to_string())?;
                secrets::clean_function_record(&mut ending);
                Ok(ending)
            })
            .await;
        Ok((jid, job))
    }

    /// A new jid, recorded as the caller's.
    async fn claim<T>(&self, call: &Approved<T>) -> Result<Jid, StoreError> {
        loop {
            let jid = Jid::generate();
            if self.jobs.claim_jid(&jid, &call.started_by()).await? {
                return Ok(jid);
            }
        }
    }

    /// [`Self::claim`], with the call's task. That row hides its secret inputs, so it comes first.
    async fn claim_call(&self, call: &Approved<FunctionCall>) -> Result<Jid, StoreError> {
        let jid = self.claim(call).await?;
        if let Some(run) = &call.task {
            self.store.add_job_task(jid.as_str(), run).await?;
        }
        Ok(jid)
    }

    /// Stores a finished call and fires its `ret`, as Salt does. The call has run, so a failure
    /// here is logged and does not take the result from its caller.
    async fn record_end(&self, family: Family, jid: &Jid, record: &Value) {
        if self.master.stores_call_results(family) && !self.master.is_job_cache_external() {
            let own_jid = jid.clone();
            let record = record.clone();
            let storing = self.master.files(move |files| {
                files.job_cache()?.store_call(&own_jid, files.host_id(), record)
            });
            if let Ok(Err(error)) = storing.await {
                tracing::error!(%jid, %error, "a call could not be stored in the job cache");
            }
        }
        let data = self.master.release().call_event(family, jid, record);
        if let Err(error) =
            self.master.fire(&format!("{}/ret", family.tag(jid.as_str())), data).await
        {
            tracing::error!(%jid, %error, "a call's result could not be fired");
        }
    }
}

fn is_destructive(family: Family, function: &str) -> bool {
    family == Family::Wheel && function == "config.apply"
}

/// The error with which this function is refused as a job, whoever calls it.
pub(crate) fn refusal_as_job(family: Family, function: &str) -> Option<FunctionError> {
    if is_destructive(family, function) {
        return Some(FunctionError::Destructive);
    }
    secrets::returns_secret(family, function).then(|| FunctionError::SecretResult(function.into()))
}

/// The data of a call's `new` event.
fn opening_record(call: &Approved<FunctionCall>, jid: &Jid) -> Value {
    json!({"fun": call.qualified_name(), "jid": jid.as_str(), "user": call.owner().name, "fun_args": call.arguments.to_fun_args()})
}

/// Ends a record as Salt does after an exception. Clients look for these words, and read the last line.
fn record_exception(record: &mut Value, call: &FunctionCall, name: &str, message: &str) {
    let family = call.family.name();
    let function = &call.function;
    record["return"] = format!("Exception occurred in {family} {function}: Traceback (most recent call last):\n  (in saltgate)\n{name}: {message}\n").into();
    record["success"] = false.into();
    record["retcode"] = 1.into();
}

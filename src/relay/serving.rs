//! Claims the requests to this gateway's master, and answers them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    ANSWER_GRACE, Asked, Deadline, ErrorKind, LARGEST_BODY, POLL, Relay, RemoteError, Request,
    encode,
};
use crate::audit::{Action, Entry};
use crate::auth::{AuthError, Principal, RelayedCaller};
use crate::store::{StoreError, Subject, WaitingRequest};

/// How many requests a gateway works on at once. It claims no more, so that another one can.
const CONCURRENT_REQUESTS: usize = 64;
/// Rare in tests, where no prompt is lost and each look at the database holds up the paused clock.
const IDLE_POLL: Duration = if cfg!(test) { Duration::from_secs(2) } else { POLL };
/// Few, since each may be large.
const READ_AT_ONCE: u32 = 8;

/// Takes a request's JSON, and gives that of its `Result`.
pub(super) type Handler =
    Arc<dyn Fn(Option<Principal>, Deadline, String) -> BoxFuture<'static, String> + Send + Sync>;

fn failure(error: RemoteError) -> String {
    encode(&Err::<(), _>(error)).unwrap_or_default()
}

fn other_version() -> RemoteError {
    let why = "its gateway cannot read the request; do all gateways have the same version?";
    RemoteError::new(ErrorKind::Conflict, why)
}

impl Relay {
    /// Sets the handler of a type of request. It must decide by `Asked::who` what the caller may do.
    pub fn serve<S, R, Answering>(
        &self,
        service: &Arc<S>,
        answer: impl Fn(Arc<S>, Asked, R) -> Answering + Send + Sync + 'static,
    ) where
        S: Send + Sync + 'static,
        R: Request,
        Answering: Future<Output = Result<R::Answer, RemoteError>> + Send + 'static,
    {
        self.add_handler(service, move |service, who, deadline, request| {
            let mut who = who.ok_or_else(other_version)?;
            who.send_by = Some(deadline.0);
            Ok(answer(service, Asked { who, deadline }, request))
        });
    }

    /// Like [`Self::serve`], for what a gateway asks for itself and not for a user.
    pub fn serve_internal<S, R, Answering>(
        &self,
        service: &Arc<S>,
        answer: impl Fn(Arc<S>, R) -> Answering + Send + Sync + 'static,
    ) where
        S: Send + Sync + 'static,
        R: Request,
        Answering: Future<Output = Result<R::Answer, RemoteError>> + Send + 'static,
    {
        self.add_handler(service, move |service, _, _, request| Ok(answer(service, request)));
    }

    fn add_handler<S, R, Answering>(
        &self,
        service: &Arc<S>,
        start: impl Fn(Arc<S>, Option<Principal>, Deadline, R) -> Result<Answering, RemoteError>
        + Send
        + Sync
        + 'static,
    ) where
        S: Send + Sync + 'static,
        R: Request,
        Answering: Future<Output = Result<R::Answer, RemoteError>> + Send + 'static,
    {
        // Weak, since the service holds the relay.
        let service = Arc::downgrade(service);
        let handler = move |who, deadline, body: String| {
            let stopping = || RemoteError::unavailable("its gateway is stopping");
            let started = service.upgrade().ok_or_else(stopping).and_then(|service| {
                let request = serde_json::from_str(&body).map_err(|_| other_version())?;
                start(service, who, deadline, request)
            });
            let answering = async move { encode(&started?.await) };
            answering.map(|answer| answer.unwrap_or_else(failure)).boxed()
        };
        let earlier = self.handlers.write().insert(R::KIND, (Arc::new(handler), R::AUDITS_REFUSAL));
        debug_assert!(earlier.is_none(), "two types of request are of the kind `{}`", R::KIND);
    }

    pub(super) fn handler(&self, kind: &str) -> Result<(Handler, bool), RemoteError> {
        self.handlers.read().get(kind).cloned().ok_or_else(other_version)
    }

    /// Answers requests until `closing`. Unless the database is shared, it ends at once.
    ///
    /// It polls only while `has_peers`, so that a site with one master pays nothing.
    pub async fn run(
        self: Arc<Self>,
        may_claim: impl Fn() -> bool,
        has_peers: impl Fn() -> bool,
        running_runners: impl Fn() -> Vec<String>,
        closing: CancellationToken,
    ) {
        let turns = Arc::new(Semaphore::new(CONCURRENT_REQUESTS));
        let mut prompt = self.store.watch(Subject::Requests(self.own_name()));
        let mut has_more = false;
        while self.store.is_shared() {
            if !has_more {
                let Some(is_prompted) =
                    closing.run_until_cancelled(prompt.or_after(IDLE_POLL)).await
                else {
                    return;
                };
                if !(is_prompted || has_peers()) {
                    continue;
                }
            }
            has_more = may_claim()
                && !closing.is_cancelled()
                && self.claim_waiting(&running_runners(), &turns).await.unwrap_or_else(|error| {
                    tracing::debug!(%error, "other masters' requests cannot be read");
                    false
                });
        }
    }

    /// Tells whether more may be waiting.
    async fn claim_waiting(
        self: &Arc<Self>,
        runners: &[String],
        turns: &Arc<Semaphore>,
    ) -> Result<bool, StoreError> {
        // Before the read, so that a slow database makes the deadline earlier and never later.
        let read_at = Instant::now();
        let waiting = self.store.waiting_requests(runners, READ_AT_ONCE).await?;
        let is_full = waiting.len() == READ_AT_ONCE as usize;
        for request in waiting {
            let Ok(turn) = Arc::clone(turns).try_acquire_owned() else { return Ok(false) };
            // After an error the claim may have been stored. The request is then lost, and its
            // sender says so.
            if self.store.claim_request(&request.id).await? {
                let left = Duration::try_from_secs_f64(request.seconds_left).unwrap_or_default();
                self.tasks.spawn(Arc::clone(self).answer(request, Deadline(read_at + left), turn));
            }
        }
        Ok(is_full)
    }

    async fn answer(
        self: Arc<Self>,
        mut request: WaitingRequest,
        deadline: Deadline,
        _turn: OwnedSemaphorePermit,
    ) {
        let mut answer = self.handle(&mut request, deadline).await.unwrap_or_else(failure);
        if answer.len() > LARGEST_BODY {
            let why = format!("its answer is larger than {} MiB", LARGEST_BODY >> 20);
            answer = failure(RemoteError::new(ErrorKind::Unknown, why));
        }
        while let Err(error) = self.store.answer_request(&request.id, &answer).await {
            if Instant::now() > deadline.0 + ANSWER_GRACE {
                return tracing::warn!(%error, "another master's request could not be answered");
            }
            sleep(POLL).await;
        }
    }

    async fn handle(
        &self,
        request: &mut WaitingRequest,
        deadline: Deadline,
    ) -> Result<String, RemoteError> {
        let (handler, is_audited) = self.handler(&request.kind)?;
        let who = match &request.caller_json {
            Some(json) => {
                let caller = serde_json::from_str(json).map_err(|_| other_version())?;
                Some(self.admit(caller, is_audited).await?)
            }
            None => None,
        };
        deadline.check()?;
        let request_id = who.as_ref().and_then(|who| who.origin.request_id());
        let span = tracing::error_span!("request", request_id);
        Ok(handler(who, deadline, std::mem::take(&mut request.body_json)).instrument(span).await)
    }

    async fn admit(&self, caller: RelayedCaller, is_audited: bool) -> Result<Principal, AuthError> {
        let actor = caller.actor();
        let admitted = self.auth.relayed_principal(caller).await;
        if let Err(AuthError::NotAdmitted(reason)) = &admitted
            && is_audited
        {
            self.audit.note(Entry::new(Action::Call, &actor).refused(reason));
        }
        admitted
    }
}

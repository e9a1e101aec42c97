//! `Idempotency-Key`: the same key never starts anything twice, across restarts too.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Cause, Delivery, Dispatch, DispatchError, HasDelivery};
use crate::model::{Identity, Jid};
use crate::store::{KeyClaim, KeyProgress, StoreError};

/// The interval and the number of polls with which a repeat waits for the first request's answer.
const POLL: Duration = Duration::from_millis(200);
const POLLS: u32 = 50;
const RETRY: Duration = Duration::from_secs(1);
const RETRY_FOR: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub(crate) struct RequestKey {
    pub key: String,
    /// Distinguishes a repeat from a different request under the same key.
    pub request_digest: String,
    /// For a request with secrets, the unsalted digest that 0.1.0 stored. It is only compared.
    pub plain_digest: Option<String>,
}

impl RequestKey {
    fn has_digest(&self, stored: &str) -> bool {
        self.request_digest == stored || self.plain_digest.as_deref() == Some(stored)
    }
}

/// The job or rollout that answers a request.
#[derive(Debug)]
pub(crate) struct Made {
    pub id: String,
    /// Whether another request with the same key started it.
    pub is_replay: bool,
}

impl Made {
    fn new(id: String) -> Self {
        Self { id, is_replay: false }
    }

    pub fn replay(id: String) -> Self {
        Self { id, is_replay: true }
    }
}

impl Dispatch {
    /// The job that this request started before. A repeat gets it even if it is no longer valid.
    pub async fn earlier_job(&self, who: &Identity, key: Option<RequestKey>) -> Option<Jid> {
        Jid::parse(&self.earlier_id(who, key).await?)
    }

    /// [`Self::earlier_job`] for a request that may have made a job or a rollout.
    pub async fn earlier_id(&self, who: &Identity, key: Option<RequestKey>) -> Option<String> {
        let key = key?;
        let earlier = KeyClaim::new(&self.store, who, key.key.clone()).holder().await.ok()??;
        match earlier.progress {
            _ if !key.has_digest(&earlier.request_sha256) => None,
            KeyProgress::Made(id) => Some(id),
            KeyProgress::Sending(jid) => jid.map(|jid| jid.to_string()),
            KeyProgress::Unsent => None,
        }
    }

    /// Runs `start`, which gives the id of what it made, unless this key has run it before.
    ///
    /// `start` must mark or bind its claim before it sends anything.
    pub async fn once<Error, Starting>(
        self: &Arc<Self>,
        who: &Identity,
        key: Option<RequestKey>,
        start: impl FnOnce(Option<KeyClaim>) -> Starting,
    ) -> Result<Made, Error>
    where
        Error: HasDelivery + From<DispatchError> + Send + 'static,
        Starting: Future<Output = Result<String, Error>> + Send + 'static,
    {
        let request = key.map(|key| KeyedRequest {
            dispatch: Arc::clone(self),
            claim: KeyClaim::new(&self.store, who, key.key.clone()),
            key,
        });
        let start = start(request.as_ref().map(|request| request.claim.clone()));
        let starting = async move {
            match request {
                Some(request) => request.run(start).await,
                None => start.await.map(Made::new),
            }
        };
        // In a task, so that a caller who hangs up does not leave the key claimed but without a
        // result.
        let task = self.tasks.spawn(starting);
        task.await.map_err(|_| DispatchError::from(Cause::Interrupted))?
    }
}

struct KeyedRequest {
    dispatch: Arc<Dispatch>,
    claim: KeyClaim,
    key: RequestKey,
}

impl KeyedRequest {
    async fn run<Error: HasDelivery + From<DispatchError>>(
        self,
        start: impl Future<Output = Result<String, Error>>,
    ) -> Result<Made, Error> {
        if let Some(id) = self.take_key().await? {
            return Ok(Made::replay(id));
        }
        let started = start.await;
        if started.as_ref().is_err_and(Error::has_lost_its_key) {
            return Ok(Made::replay(self.wait_for_successor().await?));
        }
        let made = match &started {
            Ok(id) => Some(id.clone()),
            Err(error) => match error.delivery() {
                Delivery::MaybeSent(Some(jid)) => Some(jid.to_string()),
                // The key stays taken. If it was not marked as sent, a repeat takes it over.
                Delivery::MaybeSent(None) => return started.map(Made::new),
                Delivery::NotSent | Delivery::Refused => None,
            },
        };
        self.bind_or_release(made).await;
        started.map(Made::new)
    }

    /// Claims the key and returns `None`, or returns the id that an earlier request made with it.
    async fn take_key(&self) -> Result<Option<String>, DispatchError> {
        let mut holder = None;
        for _ in 0..POLLS {
            if self.claim.take(&self.key.request_digest).await? {
                return Ok(None);
            }
            holder = self.holder().await?;
            if let Some(KeyProgress::Made(id)) = holder {
                return Ok(Some(id));
            }
            sleep(POLL).await;
        }
        Err(still_held(holder))
    }

    /// Waits for the result of the repeat that took over this request's key. This request has sent
    /// nothing.
    async fn wait_for_successor(&self) -> Result<String, DispatchError> {
        let mut holder = None;
        for _ in 0..POLLS {
            holder = self.holder().await?;
            match holder {
                Some(KeyProgress::Made(id)) => return Ok(id),
                Some(_) => sleep(POLL).await,
                None => break,
            }
        }
        Err(still_held(holder))
    }

    /// How far the request that holds the key has come.
    async fn holder(&self) -> Result<Option<KeyProgress>, DispatchError> {
        let Some(earlier) = self.claim.holder().await? else { return Ok(None) };
        if !self.key.has_digest(&earlier.request_sha256) {
            return Err(Cause::KeyMismatch.into());
        }
        // A gateway that died after sending never bound the key, but the job itself may be found.
        if let KeyProgress::Sending(Some(jid)) = &earlier.progress {
            self.dispatch.jobs.resume_if_local(jid).await?;
            if self.dispatch.store.job(jid.as_str()).await?.is_some() {
                return Ok(Some(KeyProgress::Made(jid.to_string())));
            }
        }
        Ok(Some(earlier.progress))
    }

    /// Binds the key to what was made, or frees it if nothing was.
    async fn bind_or_release(self, made: Option<String>) {
        let Err(error) = self.write(made.as_deref()).await else { return };
        tracing::warn!(%error, "an idempotency key waits for the database");
        // Only this request knows how it ended, so it tries until the database is back.
        let tasks = self.dispatch.tasks.clone();
        let retrying = async move {
            let writing = timeout(RETRY_FOR, async {
                while self.write(made.as_deref()).await.is_err() {
                    sleep(RETRY).await;
                }
            });
            if !matches!(self.dispatch.giving_up.run_until_cancelled(writing).await, Some(Ok(()))) {
                tracing::error!(
                    "an idempotency key stays in use, but its result could not be stored"
                );
            }
        };
        tasks.spawn(retrying);
    }

    async fn write(&self, made: Option<&str>) -> Result<(), StoreError> {
        match made {
            Some(id) => self.claim.bind(id).await,
            None => self.claim.release().await,
        }
    }
}

fn still_held(holder: Option<KeyProgress>) -> DispatchError {
    match holder {
        Some(KeyProgress::Sending(jid)) => Cause::KeyHeld(jid).into(),
        Some(_) => Cause::KeyHeld(None).into(),
        None => Cause::KeyReleased.into(),
    }
}

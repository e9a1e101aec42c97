//! Tells other gateways that a row has changed, by PostgreSQL's `NOTIFY`.
//!
//! A notification can be lost, so it carries nothing and whoever waits for one also polls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::database::{Database, Server};
use super::sql::sql;
use super::{Store, StoreError, digest};

const CHANNEL: &str = "saltgate";
/// A connection that is cut off reports no error, so one that is quiet for this long is tested.
const QUIET: Duration = Duration::from_secs(30);
const CONNECT_WAIT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

/// What has changed.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    /// The requests to the master of this name.
    Requests(&'a str),
    /// The request with this id.
    Answer(&'a str),
    Job(&'a str),
}

impl Subject<'_> {
    fn payload(self) -> String {
        match self {
            // A digest, since a payload's length is limited.
            Self::Requests(master) => format!("requests {}", digest(master)),
            Self::Answer(id) => format!("answer {id}"),
            Self::Job(jid) => format!("job {jid}"),
        }
    }
}

/// Those who wait in this process, by payload.
#[derive(Default)]
pub(super) struct Prompts(Mutex<HashMap<String, watch::Sender<()>>>);

impl Prompts {
    fn wake(&self, payload: &str) {
        if let Some(waiters) = self.0.lock().get(payload) {
            waiters.send_replace(());
        }
    }

    fn wake_all(&self) {
        self.0.lock().values().for_each(|waiters| waiters.send_replace(()));
    }
}

/// Notices each prompt from its creation on. Create it before reading what it is about.
pub(crate) struct Prompt {
    prompts: Arc<Prompts>,
    payload: String,
    changes: watch::Receiver<()>,
}

impl Prompt {
    /// Completes at the next prompt, with true, or else after `poll`. Safe to cancel.
    pub async fn or_after(&mut self, poll: Duration) -> bool {
        timeout(poll, self.changes.changed()).await.is_ok()
    }
}

impl Drop for Prompt {
    fn drop(&mut self) {
        let mut all = self.prompts.0.lock();
        if all.get(&self.payload).is_some_and(|waiters| waiters.receiver_count() == 1) {
            all.remove(&self.payload);
        }
    }
}

impl Store {
    pub fn watch(&self, subject: Subject) -> Prompt {
        let payload = subject.payload();
        let changes = self.prompts.0.lock().entry(payload.clone()).or_default().subscribe();
        Prompt { prompts: Arc::clone(&self.prompts), payload, changes }
    }

    /// Call it after the commit. A failure only makes the others wait for their next poll.
    pub(super) async fn prompt(&self, subject: Subject<'_>) {
        let payload = subject.payload();
        self.prompts.wake(&payload);
        if let Database::Postgres(_) = self.database {
            let notify = sql("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(&payload);
            if let Err(error) = notify.run(&self.database).await {
                tracing::debug!(%error, "other gateways could not be prompted");
            }
        }
    }

    /// Passes on the prompts of other gateways until the store is closed. On SQLite it ends at once.
    pub async fn listen_for_prompts(self) {
        let Database::Postgres(server) = &self.database else { return };
        let listening = async {
            loop {
                if let Err(error) = self.listen(server).await {
                    tracing::debug!(%error, "the gateway does not hear other gateways' prompts");
                }
                sleep(RETRY).await;
            }
        };
        let _ = server.connections.pool.close_event().do_until(listening).await;
    }

    async fn listen(&self, server: &Server) -> Result<(), StoreError> {
        // A pool of its own, so that a connection that hangs takes no slot from the queries.
        let primary = server.connections.pool.connect_options();
        let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(CONNECT_WAIT);
        let pool = pool.connect_lazy_with((*primary).clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        timeout(CONNECT_WAIT, listener.listen(CHANNEL)).await??;
        // Whatever was sent before this moment is lost.
        self.prompts.wake_all();
        loop {
            match timeout(QUIET, listener.try_recv()).await {
                Ok(heard) => match heard? {
                    Some(notification) => self.prompts.wake(notification.payload()),
                    None => return Ok(()),
                },
                Err(_) => {
                    timeout(CONNECT_WAIT, sqlx::query("SELECT 1").execute(&mut listener)).await??;
                }
            }
        }
    }
}

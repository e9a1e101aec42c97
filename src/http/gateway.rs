//! Wires the gateway's parts together.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::auth::Auth;
use crate::config::Config;
use crate::events::Events;
use crate::functions::Functions;
use crate::jobs::Jobs;
use crate::policy::Policy;
use crate::salt::{BusItem, Master};
use crate::store::{Store, StoreError};

const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub(crate) struct Gateway {
    pub config: Arc<Config>,
    pub master: Arc<Master>,
    pub store: Store,
    pub auth: Auth,
    pub policy: Arc<Policy>,
    pub events: Arc<Events>,
    pub jobs: Arc<Jobs>,
    pub functions: Arc<Functions>,
    /// Connections, and changes that must not be left half done.
    pub tasks: TaskTracker,
    /// A shutdown has begun: accept nothing new, and end the streams.
    pub closing: CancellationToken,
    /// The shutdown can wait no longer: answer whoever is still waiting.
    pub giving_up: CancellationToken,
}

impl Gateway {
    /// Opens the store, and starts looking for the master.
    pub async fn start(config: Arc<Config>) -> Result<Arc<Self>, StoreError> {
        let store = Store::open(&config.own.state_dir).await?;
        let tasks = TaskTracker::new();
        let master = Arc::new(Master::new(Arc::clone(&config)));
        let policy = Arc::new(Policy::new(Arc::clone(&master), store.clone()));
        let events = Arc::new(Events::new(store.clone()).await?);
        let jobs = Arc::new(Jobs::new(Arc::clone(&master), Arc::clone(&events), tasks.clone()));
        let functions = Functions::new(
            Arc::clone(&master),
            Arc::clone(&policy),
            Arc::clone(&events),
            Arc::clone(&jobs),
            tasks.clone(),
        );
        let gateway = Arc::new(Self {
            auth: Auth::new(Arc::clone(&master), store.clone())?,
            functions: functions.into(),
            closing: CancellationToken::new(),
            giving_up: CancellationToken::new(),
            config,
            master,
            store,
            policy,
            events,
            jobs,
            tasks,
        });
        let reader = Arc::clone(&gateway);
        tokio::spawn(Arc::clone(&gateway.master).stay_joined(move |item| reader.deliver(item)));
        tokio::spawn(sweep(gateway.store.clone()));
        Ok(gateway)
    }

    fn deliver(&self, item: BusItem) {
        match item {
            BusItem::Connected => self.events.note_gap(),
            BusItem::Event { tag, mut data } => {
                self.functions.observe(&tag, &data);
                self.events.ingest(&tag, &mut data);
                self.jobs.observe(&tag, data);
            }
        }
    }
}

async fn sweep(store: Store) {
    let mut ticks = tokio::time::interval(SWEEP_EVERY);
    loop {
        ticks.tick().await;
        if let Err(error) = store.sweep().await {
            tracing::error!(%error, "expired records could not be removed");
        }
    }
}

//! Wires the gateway's parts together.

mod sweep;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::auth::Auth;
use crate::background::{Supervisor, Tasks};
use crate::config::Config;
use crate::dispatch::Dispatch;
use crate::events::Events;
use crate::fleet::Fleet;
use crate::functions::{Functions, workers};
use crate::jobs::{History, Jobs, Owners};
use crate::masters::Masters;
use crate::notify::{self, Notifier};
use crate::policy::Policy;
use crate::registry::{Registry, RegistryError};
use crate::relay::Relay;
use crate::rollouts::Rollouts;
use crate::salt::{BusEvent, BusItem, Master, Release};
use crate::status::Status;
use crate::store::{self, Store, StoreError};
use crate::tasks::TaskRunner;

/// The pause between two saves of a clock that keeps jumping.
const JUMP_PAUSE: Duration = Duration::from_millis(200);

/// Handlers get the public fields. They start work through `dispatch`, and cannot reach the rest.
pub(crate) struct Gateway {
    master: Arc<Master>,
    store: Store,
    jobs: Arc<Jobs>,
    functions: Arc<Functions>,
    notifier: Arc<Notifier>,
    pub audit: Arc<Audit>,
    pub auth: Arc<Auth>,
    pub policy: Arc<Policy>,
    pub events: Arc<Events>,
    pub history: History,
    pub dispatch: Arc<Dispatch>,
    pub relay: Arc<Relay>,
    pub registry: Arc<Registry>,
    pub fleet: Arc<Fleet>,
    pub masters: Arc<Masters>,
    pub status: Arc<Status>,
    pub rollouts: Arc<Rollouts>,
    pub task_runner: Arc<TaskRunner>,
    /// Connections, and changes that must not be left half done.
    pub tasks: Tasks,
    /// The tasks that the gateway cannot work without.
    pub supervisor: Supervisor,
    /// A shutdown has begun: accept nothing new, and end the streams.
    pub closing: CancellationToken,
    /// The shutdown can wait no longer: answer whoever is still waiting.
    pub giving_up: CancellationToken,
    closed_bus: CancellationToken,
}

impl Gateway {
    /// Opens the store, and starts looking for the master.
    pub async fn start(master: Master) -> Result<Arc<Self>, RegistryError> {
        let config = master.config();
        let store = Store::open(&config.own.state_dir, config.own.database.as_ref()).await?;
        Self::start_on(master, store).await
    }

    pub async fn start_on(master: Master, store: Store) -> Result<Arc<Self>, RegistryError> {
        let tasks = Tasks::default();
        let supervisor = Supervisor::default();
        let master = Arc::new(master);
        let name = master.name().await;
        let store = store.for_master(name.clone());
        let audit = Arc::new(Audit::new(master.live_config(), store.clone(), &supervisor));
        let auth = Arc::new(Auth::new(master.clone(), store.clone(), audit.clone()));
        let relay =
            Relay::new(name.clone(), store.clone(), auth.clone(), audit.clone(), tasks.clone());
        let relay = Arc::new(relay);
        let policy = Arc::new(Policy::new(master.clone(), store.clone(), audit.clone()));
        let registry = Registry::new(
            name,
            master.clone(),
            store.clone(),
            policy.clone(),
            audit.clone(),
            &relay,
        );
        let registry = Arc::new(registry);
        registry.register().await?;
        let owners = Arc::new(Owners::load(store.clone()).await?);
        let events = Arc::new(Events::new(master.clone(), store.clone(), owners.clone()).await?);
        let jobs = Arc::new(Jobs::new(
            master.clone(),
            events.clone(),
            owners,
            registry.clone(),
            store.clone(),
            audit.clone(),
            tasks.clone(),
        ));
        let functions = Arc::new(Functions::new(
            master.clone(),
            policy.clone(),
            jobs.clone(),
            audit.clone(),
            store.clone(),
            tasks.clone(),
        ));
        master.read_external_cache_with(Arc::<Functions>::downgrade(&functions));
        master.read_external_job_cache_with(Arc::<Functions>::downgrade(&functions));
        let [closing, giving_up, closed_bus] = std::array::from_fn(|_| CancellationToken::new());
        let notifier =
            Notifier::start(master.clone(), store.clone(), tasks.clone(), closing.clone()).await;
        let dispatch = Arc::new(Dispatch::new(
            store.clone(),
            policy.clone(),
            jobs.clone(),
            functions.clone(),
            tasks.clone(),
            giving_up.clone(),
        ));
        let fleet = Arc::new(Fleet {
            master: master.clone(),
            store: store.clone(),
            policy: policy.clone(),
            jobs: jobs.clone(),
            dispatch: dispatch.clone(),
            catalog: Arc::default(),
            registry: registry.clone(),
            relay: relay.clone(),
        });
        let masters = Arc::new(Masters {
            master: master.clone(),
            store: store.clone(),
            relay: relay.clone(),
            registry: registry.clone(),
            policy: policy.clone(),
            events: events.clone(),
            jobs: jobs.clone(),
            dispatch: dispatch.clone(),
            fleet: fleet.clone(),
            held: Default::default(),
        });
        masters.serve();
        fleet.serve_key_changes(&relay);
        let status =
            Arc::new(Status::new(master.clone(), store.clone(), policy.clone(), registry.clone()));
        let rollouts = Arc::new(Rollouts {
            master: master.clone(),
            store: store.clone(),
            auth: auth.clone(),
            audit: audit.clone(),
            policy: policy.clone(),
            events: events.clone(),
            jobs: jobs.clone(),
            dispatch: dispatch.clone(),
            fleet: fleet.clone(),
            masters: masters.clone(),
            wake: Default::default(),
            unstored_reasons: Default::default(),
            refused_steps: Default::default(),
            starting: Default::default(),
        });
        rollouts.serve();
        let task_runner = Arc::new(TaskRunner {
            master: master.clone(),
            store: store.clone(),
            policy: policy.clone(),
            dispatch: dispatch.clone(),
            fleet: fleet.clone(),
            masters: masters.clone(),
            rollouts: rollouts.clone(),
        });
        task_runner.serve();
        task_runner.learn_secrets().await;
        let gateway = Arc::new(Self {
            master,
            store,
            audit,
            auth,
            policy,
            events,
            history: History::new(jobs.clone()),
            jobs,
            functions,
            notifier,
            dispatch,
            relay,
            registry,
            fleet,
            masters,
            status,
            rollouts,
            task_runner,
            tasks,
            supervisor,
            closing,
            giving_up,
            closed_bus,
        });
        gateway.spawn_services();
        Ok(gateway)
    }

    fn spawn_services(self: &Arc<Self>) {
        let supervisor = &self.supervisor;
        supervisor.spawn_forever("event journal", self.events.clone().keep_journal());
        let (notifier, jobs) = (self.notifier.clone(), self.jobs.clone());
        supervisor.spawn_forever("job import", async move {
            notifier.until_registered().await;
            jobs.import_on_connect().await
        });
        supervisor.spawn_forever("job progress", self.jobs.clone().keep_progress());
        supervisor.spawn_finite("runner cancels", self.functions.clone().resume_cancels());
        supervisor.spawn_forever("rights refresh", self.auth.clone().keep_current());
        let rollouts = self.rollouts.clone().supervise(self.tasks.clone(), self.closing.clone());
        supervisor.spawn_until("rollout leases", self.closing.clone(), rollouts);
        supervisor.spawn_until("bus reader", self.closed_bus.clone(), self.clone().read_bus());
        supervisor.spawn_until("notifications", self.closing.clone(), self.notifier.clone().run());
        let pending_keys = notify::watch_pending_keys(self.master.clone(), self.store.clone());
        supervisor.spawn_forever("pending keys", pending_keys);
        supervisor.spawn_forever("root keys", self.master.clone().keep_root_keys());
        supervisor.spawn_forever("sweep", self.clone().sweep());
        supervisor.spawn_forever("history upkeep", self.clone().keep_history());
        supervisor.spawn_forever("stale minions", self.status.clone().watch());
        supervisor.spawn_forever("status upkeep", self.status.clone().keep_tidy());
        supervisor.spawn_forever("status build", self.status.clone().keep_built());
        supervisor.spawn_forever("clock watch", self.clone().follow_clock());
        supervisor.spawn_finite("database prompts", self.store.clone().listen_for_prompts());
        supervisor.spawn_finite("overdue parts", self.masters.clone().end_overdue_parts());
        let dispatch = self.dispatch.clone();
        let runners = move || dispatch.running_runners();
        if self.store.is_shared() {
            supervisor.spawn_forever("registration", self.registry.clone().keep_registered());
        }
        let [registry, same] = [self.registry.clone(), self.registry.clone()];
        let (may_claim, has_peers) =
            (move || registry.may_claim_requests(), move || same.has_several());
        let requests = self.relay.clone().run(may_claim, has_peers, runners, self.closing.clone());
        supervisor.spawn_finite("other masters' requests", requests);
        supervisor.spawn_finite("database failover", self.store.clone().follow_primary());
    }

    async fn read_bus(self: Arc<Self>) {
        self.closed_bus
            .run_until_cancelled(self.master.clone().stay_connected(|item| self.deliver(item)))
            .await;
    }

    pub fn config(&self) -> Arc<Config> {
        self.master.config()
    }

    pub fn salt_release(&self) -> Release {
        self.master.release()
    }

    pub fn is_master_connected(&self) -> bool {
        self.master.connection().is_ok()
    }

    pub fn is_master_slow(&self) -> bool {
        self.master.is_slow()
    }

    pub async fn ping_store(&self) -> Result<(), StoreError> {
        self.store.ping().await
    }

    pub fn worker_stats(&self) -> workers::Stats {
        self.functions.workers.stats()
    }

    /// Applies a new config, to open streams too.
    pub async fn reconfigure(&self, config: Arc<Config>) {
        config.own.masks.task_secrets.remember(self.config().own.masks.task_secrets.all());
        self.master.reconfigure(Arc::clone(&config)).await;
        self.functions.workers.renew(workers::Settings::of(&config));
        self.auth.apply_config().await;
        self.notifier.apply_config().await;
        self.registry.note_change();
    }

    /// Disconnects from the bus, flushes the journal and the audit trail, and closes the store.
    pub async fn close(&self) {
        self.closed_bus.cancel();
        let _ = tokio::join!(self.events.flushed(), self.audit.flush(), self.registry.leave());
        self.events.journal.close().await;
        self.store.close().await;
    }

    /// Saves each clock jump at once, since other gateways' sweeps judge this one's records by it.
    async fn follow_clock(self: Arc<Self>) {
        loop {
            store::clock_jump().await;
            if let Err(error) = self.store.save_clock().await {
                tracing::warn!(%error, "the clock's jump is not stored yet");
            }
            self.jobs.catch_up_again();
            // If the gateway started with a wrong clock, it may have treated cancels as expired.
            if let Err(error) = self.jobs.resume_cancels().await {
                tracing::warn!(%error, "cancels could not be resumed");
            }
            tokio::time::sleep(JUMP_PAUSE).await;
        }
    }

    /// For tests: leaves the store as a killed process would, with nothing flushed or released.
    #[cfg(test)]
    pub async fn crash(&self) {
        self.store.close().await;
        self.events.journal.close().await;
        self.closed_bus.cancel();
        self.closing.cancel();
    }

    fn deliver(&self, item: BusItem) {
        match item {
            BusItem::Connected => {
                self.events.note_gap();
                self.registry.note_connection();
            }
            BusItem::Event { tag, data } => {
                let mut event = BusEvent::new(tag, data);
                self.functions.observe(&event);
                self.registry.observe(&event);
                let is_return_stored = self.jobs.expects_to_store(&event);
                self.events.ingest(&mut event, is_return_stored);
                self.jobs.observe(event);
            }
        }
    }
}

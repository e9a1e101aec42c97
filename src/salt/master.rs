//! The master that the gateway sits beside: its connection, and the way to its files.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::files::job_cache::JobCache;
use super::files::syndics;
use super::files::verdict_cache::VerdictCache;
use super::install::{self, Install};
use super::wire::bus;
use super::wire::channel::{QUEUE, RequestError};
use super::{CacheReader, ExternalJobCache, MasterPort, Release, Resources, Sockets};
use crate::config::{Config, LiveConfig, MasterSettings};
use crate::model::{MasterName, secrets};
use crate::share::{FairSemaphore, Holder};

/// Covers the moment between the gateway's start and its first contact.
const JOIN_WAIT: Duration = Duration::from_secs(1);
/// A wheel call or a password check holds one of the master's few workers until it ends.
pub(super) const SLOW_COMMANDS: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Link {
    Down(String),
    /// The connection's number. It rises with each reconnect, so that a quick restart is noticed.
    Up(u64),
}

pub(super) struct Found {
    pub install: Result<Arc<Install>, String>,
    pub release: Release,
}

pub(crate) struct Master {
    config: LiveConfig,
    pub(super) job_cache: JobCache,
    pub(super) port: Box<dyn MasterPort>,
    pub(super) link: watch::Sender<Link>,
    pub(super) found: ArcSwap<Found>,
    pub(super) wheel_calls: FairSemaphore,
    pub(super) logins: FairSemaphore,
    /// Held while keys change, so that two calls cannot move one key at once.
    pub(super) key_changes: parking_lot::Mutex<()>,
    pub(super) cache_reader: OnceLock<Weak<dyn CacheReader>>,
    pub(super) external_job_cache: OnceLock<Weak<dyn ExternalJobCache>>,
    pub(super) syndic_ids: ArcSwap<HashSet<String>>,
    pub(super) resources: ArcSwap<Resources>,
    pub(super) verdicts: Arc<VerdictCache>,
    id: OnceLock<String>,
    cluster_id: Option<String>,
    name: OnceLock<MasterName>,
}

impl Found {
    pub fn search(config: &Config) -> Self {
        let install = install::find(
            config.own.python.as_deref(),
            &config.master.pidfile,
            &config.master.user,
        );
        let release = Release::detect(install.as_ref().ok(), &config.master);
        Self { install: install.map(Arc::new).map_err(|error| error.to_string()), release }
    }
}

impl Master {
    pub fn new(config: Arc<Config>) -> Self {
        let sockets = Sockets::new(&config.master);
        Self::with_port(config, Box::new(sockets))
    }

    pub fn with_port(config: Arc<Config>, port: Box<dyn MasterPort>) -> Self {
        Self {
            job_cache: JobCache::new(&config.master),
            port,
            link: watch::Sender::new(Link::Down("it has not been reached yet".into())),
            found: ArcSwap::from_pointee(Found::search(&config)),
            wheel_calls: FairSemaphore::without_reserve(SLOW_COMMANDS, QUEUE),
            logins: FairSemaphore::without_reserve(SLOW_COMMANDS, QUEUE),
            key_changes: parking_lot::Mutex::default(),
            cache_reader: OnceLock::new(),
            external_job_cache: OnceLock::new(),
            syndic_ids: ArcSwap::from_pointee(syndics::read_ids(&config.master)),
            resources: ArcSwap::default(),
            verdicts: Arc::default(),
            id: OnceLock::new(),
            cluster_id: config.master.cluster.as_ref().map(|cluster| cluster.id.clone()),
            name: OnceLock::new(),
            config: LiveConfig::new(config),
        }
    }

    /// The config in force. A reload replaces it, so hold it for one piece of work only.
    pub fn config(&self) -> Arc<Config> {
        self.config.get()
    }

    /// For a part that needs the config and nothing else of the master.
    pub fn live_config(&self) -> LiveConfig {
        self.config.clone()
    }

    pub fn settings(&self) -> Arc<MasterSettings> {
        Arc::clone(&self.config.get().master)
    }

    /// Puts a config in force, after a search for Salt if it names another Python.
    pub async fn reconfigure(self: &Arc<Self>, config: Arc<Config>) {
        if config.own.python != self.config().own.python {
            let config = Arc::clone(&config);
            match self.files(move |_| Found::search(&config)).await {
                Ok(found) => self.found.store(found.into()),
                Err(error) => tracing::error!(%error, "the search for Salt's Python failed"),
            }
        }
        self.config.replace(config);
    }

    pub fn release(&self) -> Release {
        self.found.load().release
    }

    /// Salt's installation on this host, or why it was not found.
    pub fn install(&self) -> Result<Arc<Install>, String> {
        self.found.load().install.clone()
    }

    /// The master's name among several, which is fixed by the first call. After this,
    /// [`Master::id`] never blocks.
    pub async fn name(self: &Arc<Self>) -> MasterName {
        if let Some(name) = self.name.get() {
            return name.clone();
        }
        let lookup = self.files(|files| MasterName::new(&files.default_name())).await;
        let default = lookup.unwrap_or_else(|_| MasterName::new(self.id()));
        self.name.get_or_init(|| self.config().own.master_name.clone().unwrap_or(default)).clone()
    }

    /// The id that the history has runner and wheel calls under. A cluster is one master, so there
    /// it is `cluster_id`. May block as [`Master::host_id`] does.
    pub fn id(&self) -> &str {
        self.cluster_id.as_deref().unwrap_or_else(|| self.host_id())
    }

    /// Salt's id of this master or cluster peer. Without an `id` setting it is derived much as Salt
    /// does it, which is good for a label and no more. May block on a DNS lookup.
    pub fn host_id(&self) -> &str {
        let settings = self.settings();
        let cached = || {
            let text =
                std::fs::read_to_string(settings.root_dir.join("etc/salt/minion_id")).ok()?;
            Some(text.trim().to_owned())
                .filter(|id| crate::model::is_file_name(id) && id != "localhost")
        };
        let host = || {
            let short = dns_lookup::get_hostname().unwrap_or_default();
            let full = dns_lookup::lookup_host(&short).ok().and_then(|mut addresses| {
                dns_lookup::lookup_addr(&addresses.next()?)
                    .ok()
                    .filter(|name| !name.starts_with("localhost"))
            });
            full.unwrap_or(short).to_lowercase()
        };
        let derived = || format!("{}_master", cached().unwrap_or_else(host));
        self.id.get_or_init(|| settings.id.clone().unwrap_or_else(derived))
    }

    /// The number of the present connection, or why there is none.
    pub fn connection(&self) -> Result<u64, RequestError> {
        match &*self.link.borrow() {
            Link::Up(number) => Ok(*number),
            Link::Down(reason) => Err(RequestError::NotSent(reason.clone())),
        }
    }

    /// Whether it is connected, but takes seconds to answer a ping.
    pub fn is_slow(&self) -> bool {
        self.port.is_slow()
    }

    /// Waits for a connection other than `known`, and gives its number.
    pub async fn next_connection(&self, known: u64) -> u64 {
        let mut link = self.link.subscribe();
        loop {
            match *link.borrow_and_update() {
                Link::Up(number) if number != known => return number,
                _ => {}
            }
            let _ = link.changed().await;
        }
    }

    /// Like [`Self::connection`], after a moment's wait if the master is not there.
    pub async fn joined(&self) -> Result<u64, RequestError> {
        let mut link = self.link.subscribe();
        let _ = timeout(JOIN_WAIT, link.wait_for(|link| matches!(link, Link::Up(_)))).await;
        self.connection()
    }

    pub(super) async fn request(
        &self,
        holder: &Holder,
        load: &Value,
        send_by: Option<Instant>,
        time_limit: Duration,
    ) -> Result<Value, RequestError> {
        let joined = Link::Up(self.joined().await?);
        let mut link = self.link.subscribe();
        let gone = async move { drop(link.wait_for(|link| *link != joined).await) };
        self.port.request(holder, load, send_by, time_limit, Box::pin(gone)).await
    }

    /// Stamps `data`, takes the secrets out of it, and fires it on the bus.
    pub async fn fire(&self, tag: &str, mut data: Value) -> Result<(), RequestError> {
        if let Some(map) = data.as_object_mut() {
            map.entry("_stamp").or_insert_with(|| self.release().stamp().into());
        }
        secrets::clean_event(tag, &mut data);
        let packed = bus::pack_within(data, self.settings().max_event_size);
        self.joined().await?;
        self.port.fire(tag, &packed).await
    }
}

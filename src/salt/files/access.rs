//! The one way from async code to the master's files.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use super::budget::Budget;
use super::job_cache::JobCache;
use super::keys::Keys;
use super::minion_data::MinionData;
use crate::config::{Data, MasterSettings};
use crate::salt::{ExternalData, Master};

/// The master's files and processes. Its methods block, so only [`Master::files`] hands it out.
pub(crate) struct MasterFiles {
    master: Arc<Master>,
    asked_at: Instant,
    budget: Arc<Budget>,
}

/// Ends the matching of a caller who no longer waits for it.
struct AbandonOnDrop(Option<Arc<Budget>>);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        if let Some(budget) = &self.0 {
            budget.abandon();
        }
    }
}

/// The setting that has moved some data out of the master's files. Old files may remain.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("`{0}` moves this data out of the master's files")]
pub(crate) struct Moved(pub &'static str);

impl Moved {
    pub(in crate::salt) fn check(settings: &MasterSettings, data: Data) -> Result<(), Self> {
        settings.moved_by(data).map_or(Ok(()), |setting| Err(Self(setting)))
    }
}

impl From<Moved> for io::Error {
    fn from(moved: Moved) -> Self {
        Self::other(moved)
    }
}

impl Master {
    /// Runs `work` on a blocking thread. Fails only if it panics, or the runtime is stopping.
    ///
    /// All matching in `work` shares one budget, and fails if this future is dropped early.
    pub async fn files<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&MasterFiles) -> T + Send + 'static,
    ) -> io::Result<T> {
        let budget = Arc::<Budget>::default();
        let mut waiting = AbandonOnDrop(Some(Arc::clone(&budget)));
        let files = MasterFiles { master: Arc::clone(self), asked_at: Instant::now(), budget };
        let span = tracing::Span::current();
        let value = tokio::task::spawn_blocking(move || span.in_scope(|| work(&files))).await?;
        // A lazy answer goes on matching while it is written.
        waiting.0 = None;
        Ok(value)
    }
}

/// Gives access to the settings, the release and whatever else `Master` holds in memory.
impl Deref for MasterFiles {
    type Target = Master;

    fn deref(&self) -> &Master {
        &self.master
    }
}

impl MasterFiles {
    /// For a [`Lazy`](crate::model::Lazy) answer, which is read later on a blocking thread.
    pub fn for_lazy_reads(&self) -> Self {
        Self { master: Arc::clone(&self.master), budget: Arc::clone(&self.budget), ..*self }
    }

    pub fn keys(&self) -> Result<Keys<'_>, Moved> {
        Moved::check(&self.settings(), Data::Keys).map(|()| Keys::new(self))
    }

    pub fn job_cache(&self) -> Result<&JobCache, Moved> {
        Moved::check(&self.settings(), Data::Jobs).map(|()| &self.job_cache)
    }

    /// Whether the job has a folder. The master makes one under `ext_job_cache` too.
    pub fn has_job_folder(&self, jid: &str) -> bool {
        self.job_cache.contains(jid)
    }

    /// Whether the master stores this job's returns, in its files or elsewhere.
    pub fn keeps_returns(&self, jid: &str) -> bool {
        self.job_cache.keeps_returns(jid)
    }

    /// What the files hold, which is nothing where [`Master::external_cache`] names a setting.
    pub fn minion_data(&self) -> MinionData {
        MinionData::new(self, self.asked_at, Arc::clone(&self.budget))
    }

    /// What was loaded from an external cache, or else what the files hold.
    pub fn minion_data_with(&self, external: &ExternalData) -> MinionData {
        self.minion_data().with_external(external)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::tests::config_with;

    /// The settings that the accessors of keys, jobs and tokens name.
    async fn moved(mut settings: Value) -> [Option<&'static str>; 3] {
        settings["saltgate"] = json!({"python": "/nonexistent"});
        let master = Arc::new(Master::new(config_with(&settings).into()));
        let errors = master.files(|it| [it.keys().err(), it.job_cache().err(), it.tokens().err()]);
        errors.await.unwrap().map(|error| error.map(|Moved(setting)| setting))
    }

    #[tokio::test]
    async fn each_accessor_names_the_setting_that_moved_its_data() {
        assert_eq!(moved(json!({})).await, [None; 3]);
        assert_eq!(moved(json!({"cluster_id": "a"})).await, [None; 3]);
        let settings = json!({"keys.cache_driver": "mmap_key"});
        assert_eq!(moved(settings).await, [Some("keys.cache_driver"), None, None]);
        let settings = json!({"ext_job_cache": "redis", "eauth_tokens": "redis"});
        assert_eq!(moved(settings).await, [None, Some("ext_job_cache"), Some("eauth_tokens")]);
    }
}

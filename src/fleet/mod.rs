//! The fleet as the master's files show it, and changes to its keys.

mod catalog;
mod counts;
mod inventory;
mod key_preview;
mod key_requests;
mod keys;
mod permissions;
mod preview;
mod several_masters;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

pub(crate) use catalog::{Catalog, FunctionDoc, FunctionSummary};
pub(crate) use counts::{CountFilter, MinionCounts};
pub(crate) use inventory::{InventoryFilter, matching_ids};
pub(crate) use key_preview::RuleGrant;
pub(crate) use keys::{ExpectedKey, Key, KeyChange, KeyFilter, KeyPage, KeyStatus};
pub(crate) use permissions::Permissions;
pub(crate) use preview::Preview;

use crate::background::boxed;
use crate::dispatch::{Dispatch, DispatchError};
use crate::functions::FunctionError;
use crate::jobs::{JobError, Jobs};
use crate::model::Target;
use crate::policy::{Policy, Refusal};
use crate::registry::{Registry, RegistryError};
use crate::relay::{ErrorKind, Relay, RemoteError};
use crate::salt::{CacheError, DataFields, ExternalData, Master, Moved, Source};
use crate::store::{Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum FleetError {
    #[error(
        "`{0}` moves this data out of the master's files; call the runner or wheel function instead"
    )]
    Moved(&'static str),
    #[error(
        "`minion_data_cache` is off, so the master has no grains or pillar to match this target with"
    )]
    NoMinionData,
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error("there is no minion key of this name")]
    UnknownKey,
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Remote(#[from] RemoteError),
    #[error(transparent)]
    Dispatch(#[from] DispatchError),
    #[error(transparent)]
    Function(#[from] FunctionError),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Files(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<Moved> for FleetError {
    fn from(Moved(setting): Moved) -> Self {
        Self::Moved(setting)
    }
}

impl From<FleetError> for RemoteError {
    fn from(error: FleetError) -> Self {
        match error {
            FleetError::Moved(_) | FleetError::NoMinionData | FleetError::Conflict(_) => {
                Self::new(ErrorKind::Conflict, error)
            }
            FleetError::Cache(_) => Self::unavailable(error),
            FleetError::UnknownKey => Self::new(ErrorKind::NotFound, error),
            FleetError::Refused(error) => error.into(),
            FleetError::Registry(error) => error.into(),
            FleetError::Remote(error) => error,
            FleetError::Dispatch(error) => error.into(),
            FleetError::Function(error) => DispatchError::from(error).into(),
            FleetError::Job(error) => error.into(),
            FleetError::Files(error) => error.into(),
            FleetError::Store(error) => error.into(),
        }
    }
}

pub(crate) struct Fleet {
    pub master: Arc<Master>,
    pub store: Store,
    pub policy: Arc<Policy>,
    pub jobs: Arc<Jobs>,
    pub dispatch: Arc<Dispatch>,
    pub catalog: Arc<Catalog>,
    pub registry: Arc<Registry>,
    pub relay: Arc<Relay>,
}

impl Fleet {
    /// Whether the master's files show that the target reaches nobody.
    pub async fn is_known_to_match_nobody(&self, target: &Target) -> bool {
        self.knows_all_minions().await
            && self.candidates(target).await.is_ok_and(|minions| minions.is_empty())
    }

    async fn knows_all_minions(&self) -> bool {
        let keys_tell_all = self.master.files(|files| {
            !files.settings().order_masters && files.obstacle(Source::Targets).is_none()
        });
        keys_tell_all.await.unwrap_or(false)
    }

    /// Every known minion that matches the target, or that may match but has no cached data.
    pub async fn candidates(&self, target: &Target) -> Result<Vec<String>, FleetError> {
        boxed(async move {
            let fields = DataFields::default().with_targets([target.matcher()]);
            self.candidates_by(target, &self.master.load_accepted_data(fields).await?).await
        })
        .await
    }

    async fn candidates_by(
        &self,
        target: &Target,
        external: &ExternalData,
    ) -> Result<Vec<String>, FleetError> {
        let matched = target.clone();
        let external = external.clone();
        let matching = self.master.files(move |files| -> Result<_, FleetError> {
            let accepted = files.among(files.keys()?.accepted_for(matched.matcher())?);
            let data = files.minion_data_with(&external);
            let mut minions = accepted.with_data(&data).possible(matched.matcher())?;
            let syndics = files.read_syndics();
            minions.retain(|minion| !syndics.contains(minion));
            Ok(minions)
        });
        let mut minions = matching.await??;
        minions.extend(self.jobs.known_behind_syndics(target).await?);
        minions.sort();
        minions.dedup();
        Ok(minions)
    }
}

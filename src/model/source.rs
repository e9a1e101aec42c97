//! What started a job.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

/// What started a job.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Source {
    /// A request to a gateway, a rollout, or a runner that a gateway runs.
    Api,
    /// `salt`, `salt-run` or another program on the master, as `root`, `salt` or under `sudo`.
    Cli,
    /// A minion's schedule.
    Schedule,
    /// `salt-call` on a minion.
    SaltCall,
    /// A step of an orchestration.
    Orchestration,
    /// Anything else, such as a user of another API, or a job of which too little is known.
    #[default]
    Other,
}

impl Source {
    /// As the store and the API spell it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

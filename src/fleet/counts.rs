//! How many minions there are of each kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use saltgate_api::masters::ListPart;
use serde::Serialize;
use utoipa::ToSchema;

use super::inventory::{matching_ids, visible_keys};
use super::{Fleet, FleetError, KeyStatus};
use crate::auth::Principal;
use crate::model::{Bank, Target};
use crate::policy::Viewer;
use crate::registry::Census;
use crate::salt::{DataFields, MasterFiles, MinionData, Presence};

/// How many minions have each value. A value that none has is left out.
#[derive(Default, Serialize, ToSchema)]
pub(crate) struct MinionCounts {
    total: u64,
    #[schema(value_type = BTreeMap<String, u64>, example = json!({"accepted": 3, "pending": 1}))]
    key_state: BTreeMap<KeyStatus, u64>,
    #[schema(value_type = BTreeMap<String, u64>, example = json!({"connected": 3, "unknown": 1}))]
    presence: BTreeMap<Presence, u64>,
    /// By the grain `os`, of the minions whose grains are cached and yours to see.
    #[schema(example = json!({"Debian": 3}))]
    os: BTreeMap<String, u64>,
    /// The same by the grain `saltversion`.
    #[schema(example = json!({"3007.16": 3}))]
    saltversion: BTreeMap<String, u64>,
    /// Only with `masters`: each one's part.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<ListPart>>,
    /// Only with `masters`: why a part is old or missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub warnings: Option<Vec<String>>,
}

/// Which minions to count.
#[derive(Default)]
pub(crate) struct CountFilter {
    pub target: Option<Target>,
    pub key_state: Option<KeyStatus>,
    pub presence: Option<Presence>,
}

impl MinionCounts {
    pub(super) fn add_minion(&mut self, key_state: KeyStatus, presence: Presence) {
        self.total += 1;
        *self.key_state.entry(key_state).or_default() += 1;
        *self.presence.entry(presence).or_default() += 1;
    }

    pub(super) fn add_grains(&mut self, os: &Option<String>, saltversion: &Option<String>) {
        for (value, by_value) in [(os, &mut self.os), (saltversion, &mut self.saltversion)] {
            if let Some(value) = value {
                *by_value.entry(value.clone()).or_default() += 1;
            }
        }
    }
}

fn count(
    census: &Census,
    files: &MasterFiles,
    data: &MinionData,
    viewer: &Viewer,
    filter: &CountFilter,
) -> Result<MinionCounts, FleetError> {
    let mut keys = visible_keys(files, data, viewer)?;
    keys.retain(|_, state| filter.key_state.is_none_or(|wanted| wanted == *state));
    if let Some(target) = &filter.target {
        let ids = keys.keys().cloned().collect();
        let matched = matching_ids(files, data, viewer, target.matcher(), ids)?;
        keys.retain(|id, _| matched.contains(id));
    }
    let peers = files.peers()?;
    let unreadable =
        viewer.may_not_read(data, Bank::Grains, &Vec::from_iter(keys.keys().cloned()))?;
    let mut counts = MinionCounts::default();
    for (id, key_state) in keys {
        let facts = census.facts(data, &id)?;
        let presence = peers.presence_at(&facts.addresses);
        if filter.presence.is_some_and(|wanted| wanted != presence) {
            continue;
        }
        counts.add_minion(key_state, presence);
        if !unreadable.contains(&id) {
            counts.add_grains(&facts.os, &facts.saltversion);
        }
    }
    Ok(counts)
}

impl Fleet {
    /// Counts the minions that [`Fleet::minions`] would list.
    pub async fn count_minions(
        &self,
        who: &Principal,
        filter: CountFilter,
    ) -> Result<MinionCounts, FleetError> {
        let matcher = filter.target.as_ref().map(Target::matcher);
        self.require_data_for(matcher)?;
        let viewer = self.policy.inventory_viewer(who);
        let fields = DataFields::default().with_addresses().with_grains(["os", "saltversion"]);
        let fields = fields.with_targets(viewer.rule_targets().chain(matcher));
        let external = self.master.load_accepted_data(fields).await?;
        let census = Arc::clone(&self.registry.census);
        self.master
            .files(move |files| {
                count(&census, files, &files.minion_data_with(&external), &viewer, &filter)
            })
            .await?
    }
}

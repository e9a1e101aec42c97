//! One user's view of several masters, each by its own rules and its own minions' data.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use saltgate_api::masters::{ListPart, ListPartState, MasterChoice};

use super::{Inventory, MasterEntry, Registry, RegistryError};
use crate::auth::Principal;
use crate::model::{MasterName, Target};
use crate::policy::{MasterViewers, Viewer};
use crate::salt::{DataFields, ExternalData};
use crate::store::timestamp;

/// How long a list waits for another master's gateway to test grains and pillar.
const LIST_WAIT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub(crate) struct MasterView {
    pub inventory: Arc<Inventory>,
    /// Judges jobs and runs.
    pub viewer: Viewer,
    /// Judges minions.
    pub lister: Viewer,
    pub may_list_keys: bool,
    /// For `MasterFiles::minion_data_with`. It has what the user's rules and the target read.
    pub data: ExternalData,
    pub is_own: bool,
    /// If not, who is connected may have changed.
    pub is_current: bool,
    pub has_syndics: bool,
}

/// The masters of one list.
#[derive(Clone, Default)]
pub(crate) struct Views {
    /// Those of which something can be shown. This gateway's is the first, if it was chosen.
    pub masters: Vec<MasterView>,
    /// Every master that was chosen.
    pub parts: Vec<ListPart>,
    pub warnings: Vec<String>,
}

pub(super) enum Found {
    /// With the reason if the grains and pillar that are needed could not be tested.
    View(Box<MasterView>, Option<String>),
    Missing(String),
}

impl MasterView {
    pub fn name(&self) -> &MasterName {
        &self.inventory.master
    }
}

impl Views {
    fn add(&mut self, entry: &MasterEntry, found: Found) {
        let name = &entry.name;
        let mut as_of = entry.row.inventory_at.map(timestamp);
        let state = match found {
            Found::Missing(why) => {
                self.warnings.push(format!("The part of the master {name} is missing: {why}."));
                as_of = None;
                ListPartState::Missing
            }
            Found::View(view, untested) => {
                let mut state = ListPartState::Current;
                if view.is_own {
                    as_of = Some(timestamp(entry.now()));
                } else if let Some(time) = as_of.filter(|_| !view.is_current) {
                    self.warnings.push(format!(
                        "The part of the master {name} is old: no gateway has reported its minions since {time:.0}."
                    ));
                    state = ListPartState::Old;
                }
                if let Some(why) = untested {
                    self.warnings.push(format!(
                        "The part of the master {name} lacks the minions that the target or your rules choose by grains or pillar: {why}."
                    ));
                    state = ListPartState::Missing;
                }
                self.masters.push(*view);
                state
            }
        };
        self.parts.push(ListPart { name: name.to_string(), state, as_of });
    }
}

impl Registry {
    /// `target` is the list's filter, if it has one.
    pub async fn views(
        &self,
        who: &Principal,
        choice: &MasterChoice,
        target: Option<&Target>,
    ) -> Result<Views, RegistryError> {
        let chosen = self.choose(choice).await?;
        let finding = chosen.iter().map(async |entry| match entry.name == self.name {
            true => self.own_view(who, target).await,
            false => self.other_view(who, entry, target, false, LIST_WAIT).await,
        });
        let found = try_join_all(Vec::from_iter(finding)).await?;
        let mut views = Views::default();
        chosen.iter().zip(found).for_each(|(entry, found)| views.add(entry, found));
        Ok(views)
    }

    async fn own_view(
        &self,
        who: &Principal,
        target: Option<&Target>,
    ) -> Result<Found, RegistryError> {
        if let Some(moved) = self.master.files(|files| files.keys().err()).await? {
            return Ok(Found::Missing(moved.to_string()));
        }
        let MasterViewers { viewer, lister, may_list_keys } = self.policy.own_viewers(who);
        let fields = DataFields::default().with_targets(target.map(Target::matcher));
        let fields = fields.with_targets(lister.rule_targets());
        let settings = self.master.settings();
        let loaded = match fields.is_empty() || settings.minion_data_cache {
            true => self.master.load_accepted_data(fields).await.map_err(|error| error.to_string()),
            false => Err("its `minion_data_cache` is off".into()),
        };
        let untested = loaded.as_ref().err().cloned();
        let view = MasterView {
            inventory: self.own_inventory().await?,
            viewer,
            lister,
            may_list_keys,
            data: loaded.unwrap_or_default(),
            is_own: true,
            is_current: true,
            has_syndics: settings.order_masters,
        };
        Ok(Found::View(view.into(), untested))
    }

    pub(super) async fn other_view(
        &self,
        who: &Principal,
        entry: &MasterEntry,
        target: Option<&Target>,
        is_task: bool,
        time_limit: Duration,
    ) -> Result<Found, RegistryError> {
        if entry.row.inventory_at.is_none() {
            return Ok(Found::Missing("its gateways have not reported its minions".into()));
        }
        let copy = self.copy_of(entry).await?;
        let Some(rules) = copy.rules() else {
            let why = "its access rules were stored by another version of saltgate";
            return Ok(Found::Missing(why.into()));
        };
        let MasterViewers { viewer, lister, may_list_keys } =
            match self.policy.viewers_under(who, &rules) {
                Ok(viewers) => viewers,
                Err(why) => return Ok(Found::Missing(why.into())),
            };
        // A user who may run nothing there gains nothing by the target's verdicts, except a task's warning.
        let target = target.filter(|_| is_task || lister.has_minion_rules()).map(Target::matcher);
        let targets = lister.rule_targets().chain(target).collect();
        let tested = self.words.test(entry, targets, time_limit).await;
        let untested = tested.as_ref().err().cloned();
        let view = MasterView {
            inventory: copy.inventory,
            viewer,
            lister,
            may_list_keys,
            data: ExternalData::of_tested_words(rules.release, tested.unwrap_or_default()),
            is_own: false,
            is_current: entry.has_current_inventory(),
            has_syndics: rules.has_syndics,
        };
        Ok(Found::View(view.into(), untested))
    }
}

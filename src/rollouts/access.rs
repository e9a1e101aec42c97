//! Someone else's rollout is read and steered only with the right to that on each of its masters.

use std::collections::BTreeSet;

use saltgate_api::masters::MasterChoice;

use super::Rollouts;
use super::durable::is_owner;
use crate::auth::Principal;
use crate::background::boxed;
use crate::policy::Viewer;
use crate::store::RolloutRow;

impl Rollouts {
    /// Keeps the user's own rollouts, and those on all of whose other masters they have the right.
    /// It goes by the rules that those masters have stored, so it works while their gateways are down.
    pub(super) async fn allowed_by_other_masters(
        &self,
        who: &Principal,
        mut rows: Vec<RolloutRow>,
        has_right: fn(&Viewer) -> bool,
    ) -> Vec<RolloutRow> {
        let mut denying = boxed(self.other_masters_of(who, &rows)).await;
        if denying.is_empty() {
            return rows;
        }
        let choice = MasterChoice::Named(denying.iter().cloned().collect());
        match boxed(self.masters.registry.views(who, &choice, None)).await {
            Ok(views) => {
                for view in views.masters.iter().filter(|view| has_right(&view.viewer)) {
                    denying.remove(view.name().as_str());
                }
            }
            Err(error) => tracing::warn!(%error, "other masters' rules cannot be read"),
        }
        rows.retain(|row| {
            let is_denied = match self.may_be_of_any_master(row) {
                true => !denying.is_empty(),
                false => row.plan.master_names().iter().any(|it| denying.contains(*it)),
            };
            is_owner(who, row) || !is_denied
        });
        rows
    }

    /// An earlier version's rollout names no master, and nor do its retries. Their `home` can only
    /// be compared with this master's.
    fn may_be_of_any_master(&self, row: &RolloutRow) -> bool {
        row.plan.master_names().iter().all(|name| name.is_empty())
            && !self.is_own_master(&row.home, "")
    }

    /// A master that has been forgotten has no say.
    async fn other_masters_of(&self, who: &Principal, rows: &[RolloutRow]) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for row in rows.iter().filter(|row| !is_owner(who, row)) {
            names.extend(row.plan.master_names().into_iter().map(String::from));
        }
        if rows.iter().any(|row| !is_owner(who, row) && self.may_be_of_any_master(row)) {
            let registry = &self.masters.registry;
            let all = registry.masters().await.unwrap_or_else(|_| registry.known());
            names.extend(all.iter().map(|it| it.name.as_str().to_owned()));
        }
        names.remove(self.own_master());
        // Read anew, since a plan may just have got a master's new name.
        if !names.is_empty()
            && let Ok(known) = self.masters.registry.masters().await
        {
            names.retain(|name| known.iter().any(|it| it.name.as_str() == name.as_str()));
        }
        names
    }
}

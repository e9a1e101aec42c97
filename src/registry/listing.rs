//! Lists the masters, and forgets one.

use saltgate_api::masters::{Gateway, Master};

use super::{MasterEntry, Registry, RegistryError, unknown_master};
use crate::audit::{Action, Audit, Entry};
use crate::auth::Principal;
use crate::model::Origin;
use crate::policy::Refusal;
use crate::store::{GatewayRow, Store, timestamp};

/// Removes a master that is gone for good. Its jobs and changes stay.
pub(crate) async fn forget_master(
    store: &Store,
    audit: &Audit,
    by: &Origin,
    name: &str,
) -> Result<(), RegistryError> {
    let masters = MasterEntry::read_all(store).await?;
    let entry = masters.iter().find(|entry| entry.name.as_str() == name);
    let entry = entry.ok_or_else(|| unknown_master(name, &masters))?;
    if !entry.is_heard() {
        audit.record(Entry::of_request(Action::MasterForget, by).about(name.to_owned())).await?;
        if store.forget_master(&entry.row).await? {
            return Ok(());
        }
    }
    Err(RegistryError::StillHeard(name.into()))
}

fn shown(gateway: &GatewayRow) -> Gateway {
    Gateway {
        id: gateway.id.clone(),
        host: gateway.host.clone(),
        version: gateway.version.clone(),
        connected: gateway.is_connected,
        last_heard: timestamp(gateway.heard_at),
    }
}

impl Registry {
    /// By name.
    pub async fn list(&self, who: &Principal) -> Result<Vec<Master>, RegistryError> {
        let mut items = Vec::new();
        for entry in self.masters().await?.iter() {
            let others = entry.live_gateways().filter(|gateway| gateway.id != self.gateway_id);
            let mut item = Master {
                name: entry.name.to_string(),
                own: entry.name == self.name,
                release: entry.row.salt_version.clone(),
                reachable: entry.is_reachable(),
                minions: None,
                last_heard: timestamp(entry.row.heard_at),
                inventory_at: entry.row.inventory_at.map(timestamp),
                gateways: others.map(shown).collect(),
            };
            if item.own {
                item.gateways.insert(0, shown(&self.own_gateway(entry.now(), None)));
                item.reachable = item.gateways.iter().any(|gateway| gateway.connected);
                item.release = self.salt_version().or(item.release);
                item.last_heard = timestamp(entry.now());
                if self.policy.inventory_viewer(who).sees_keys() {
                    item.minions = self.count_own_minions().await?;
                }
            } else if let Some(rules) = self.copy_of(entry).await?.rules()
                && self.policy.viewers_under(who, &rules).is_ok_and(|it| it.lister.sees_keys())
            {
                item.minions = item.inventory_at.map(|_| entry.row.minion_count.unsigned_abs());
            }
            items.push(item);
        }
        Ok(items)
    }

    /// The other masters on which the user is not known to have full rights.
    pub async fn without_full_rights(&self, who: &Principal) -> Result<Vec<String>, RegistryError> {
        // Read anew, since records may just have moved to a new name.
        let (known, mut names) = (self.masters().await?, Vec::new());
        for entry in known.iter().filter(|entry| entry.name != self.name) {
            let rules = self.copy_of(entry).await?.rules();
            let viewers = rules.and_then(|rules| self.policy.viewers_under(who, &rules).ok());
            if !viewers.is_some_and(|viewers| viewers.viewer.has_full_rights()) {
                names.push(entry.name.to_string());
            }
        }
        Ok(names)
    }

    /// `None` if they cannot be read. The names of the masters are still of use then.
    async fn count_own_minions(&self) -> std::io::Result<Option<u64>> {
        let counting = self.master.files(|files| {
            let ids = files.keys().ok()?.ids(crate::salt::KeyState::Accepted).ok()?;
            files.read_syndics();
            Some(ids.iter().filter(|id| !files.is_syndic(id)).count() as u64)
        });
        counting.await
    }

    /// The master's stored rules go with it and stop guarding its records, so they must allow this.
    pub async fn forget(&self, who: &Principal, name: &str) -> Result<(), RegistryError> {
        self.policy.require_full_rights(who, "forgetting a master")?;
        if name == self.name.as_str() {
            return Err(RegistryError::StillHeard(name.into()));
        } else if !self.store.is_shared() {
            return Err(unknown_master(name, &self.known()));
        } else if self.without_full_rights(who).await?.iter().any(|other| other == name) {
            let why = format!(
                "forgetting the master {name} needs full rights on it too, by the rules that it last stored. Or run `saltgate forget-master {name}` on a gateway's host"
            );
            return Err(Refusal::Denied(why).into());
        }
        forget_master(&self.store, &self.audit, &who.origin, name).await?;
        let _ = self.masters().await;
        Ok(())
    }
}

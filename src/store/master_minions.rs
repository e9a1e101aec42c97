//! Each master's minion keys. Only differences are written, and only differences are read.

use saltgate_api::keys::KeyStatus;
use saltgate_api::minions::Presence;

use super::sql::{Param, sql};
use super::{MasterRow, Store, StoreError};

const ROWS_PER_STATEMENT: usize = 500;

/// A minion key on one master, with what that master knows of the minion.
#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct KeyEntry {
    pub minion: String,
    pub state: KeyStatus,
    /// The same on every release of Salt: see `Keys::identity`.
    pub fingerprint: String,
    pub presence: Presence,
    pub is_syndic: bool,
    pub os: Option<String>,
    pub osrelease: Option<String>,
    pub saltversion: Option<String>,
}

/// How a master's files differ from its stored inventory.
pub(crate) struct InventoryChanges<'a> {
    pub changed: Vec<&'a KeyEntry>,
    pub removed: Vec<&'a KeyEntry>,
    /// These two count the whole inventory afterwards.
    pub key_count: usize,
    pub minion_count: usize,
}

impl KeyEntry {
    /// The order of an inventory. An id's accepted key comes first, and a denied one last.
    pub fn place(&self) -> (&str, KeyStatus) {
        (&self.minion, self.state)
    }

    fn values(&self, master: &str, version: i64) -> Vec<Param> {
        vec![
            master.into(),
            (&self.minion).into(),
            self.state.into(),
            (&self.fingerprint).into(),
            self.presence.into(),
            self.is_syndic.into(),
            (&self.os).into(),
            (&self.osrelease).into(),
            (&self.saltversion).into(),
            version.into(),
        ]
    }
}

impl Store {
    /// The keys that have changed since this version. It does not tell which were removed.
    pub async fn master_minions_since(
        &self,
        master: &str,
        version: i64,
    ) -> Result<Vec<KeyEntry>, StoreError> {
        let select = sql("SELECT minion, state, fingerprint, presence, is_syndic, os, osrelease,
            saltversion FROM master_minions WHERE master = $1 AND version > $2");
        select.bind(master).bind(version).all(&self.database).await
    }

    /// False, with nothing written, if another gateway has changed the inventory since `seen` was read.
    pub async fn save_inventory(
        &self,
        seen: &MasterRow,
        changes: &InventoryChanges<'_>,
        now: f64,
    ) -> Result<bool, StoreError> {
        let InventoryChanges { changed, removed, key_count, minion_count } = changes;
        let version = seen.inventory_version + i64::from(changed.len() + removed.len() > 0);
        let mut orphans = Vec::new();
        for keys in removed.chunks(ROWS_PER_STATEMENT) {
            let accepted = keys.iter().filter(|key| key.state == KeyStatus::Accepted);
            let ids: Vec<_> = accepted.map(|key| key.minion.as_str()).collect();
            orphans.extend(self.statuses_left_to_other_hosts(&seen.name, &ids).await?);
        }
        // Before the keys go, or another host with the same id would seem to have that status.
        self.remove_statuses(orphans.iter().map(String::as_str).collect()).await?;

        let mut transaction = self.database.begin().await?;
        let update = sql("UPDATE masters
            SET inventory_version = $1, inventory_at = $2, key_count = $3, minion_count = $4
            WHERE name = $5 AND registration = $6 AND inventory_version = $7");
        let update = update.bind(version).bind(now).bind(*key_count as i64);
        let update = update.bind(*minion_count as i64).bind(&seen.name).bind(&seen.registration);
        if update.bind(seen.inventory_version).run(&mut transaction).await? == 0 {
            return Ok(false);
        }
        for keys in removed.chunks(ROWS_PER_STATEMENT) {
            let places = keys.iter().map(|it| format!("{}/{}", it.minion, <&str>::from(it.state)));
            let delete = sql("DELETE FROM master_minions WHERE master = $1").bind(&seen.name);
            let delete = delete.and_in("minion", keys.iter().map(|key| &key.minion)).then(" AND");
            delete.then_is_among("minion || '/' || state", places).run(&mut transaction).await?;
        }
        for keys in changed.chunks(ROWS_PER_STATEMENT) {
            sql("INSERT INTO master_minions (master, minion, state, fingerprint, presence,
                is_syndic, os, osrelease, saltversion, version) VALUES")
            .then_rows(keys.iter().map(|key| key.values(&seen.name, version)))
            .then(
                " ON CONFLICT (minion, master, state) DO UPDATE SET version = excluded.version,
                fingerprint = excluded.fingerprint, presence = excluded.presence,
                is_syndic = excluded.is_syndic, os = excluded.os, osrelease = excluded.osrelease,
                saltversion = excluded.saltversion",
            )
            .run(&mut transaction)
            .await?;
        }
        transaction.commit().await.map(|()| true)
    }
}

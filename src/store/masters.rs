//! The masters that share this database, and their gateways.

use std::sync::atomic::Ordering;

use super::sql::sql;
use super::{Store, StoreError};

#[derive(Clone, Debug, Default, sqlx::FromRow)]
pub(crate) struct MasterRow {
    pub name: String,
    pub registration: String,
    pub marker: String,
    pub run_digest: Option<String>,
    pub key_fingerprint: Option<String>,
    /// Markers, joined by spaces.
    pub refused: String,
    pub salt_version: Option<String>,
    pub heard_at: f64,
    pub rules_digest: Option<String>,
    pub inventory_version: i64,
    pub inventory_at: Option<f64>,
    pub key_count: i64,
    pub minion_count: i64,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct GatewayRow {
    pub id: String,
    pub master: String,
    pub host: String,
    pub version: String,
    pub run_digest: Option<String>,
    pub is_connected: bool,
    pub heard_at: f64,
}

impl Store {
    /// Whether other masters were registered when the registry was last read.
    pub fn has_several_masters(&self) -> bool {
        self.has_several_masters.load(Ordering::Relaxed)
    }

    /// By name.
    pub async fn masters(&self) -> Result<Vec<MasterRow>, StoreError> {
        let select = sql("SELECT name, registration, marker, run_digest, refused, salt_version,
            key_fingerprint, heard_at, rules_digest,
            inventory_version, inventory_at, key_count, minion_count
            FROM masters ORDER BY name");
        let rows: Vec<MasterRow> = select.all(&self.database).await?;
        let has_others = rows.iter().any(|row| Some(row.name.as_str()) != self.master());
        self.has_several_masters.store(has_others, Ordering::Relaxed);
        Ok(rows)
    }

    pub async fn gateways(&self) -> Result<Vec<GatewayRow>, StoreError> {
        sql("SELECT * FROM master_gateways ORDER BY host, id").all(&self.database).await
    }

    /// Registers the master, or renews its row. False if another master has the name.
    pub async fn save_heartbeat(
        &self,
        master: &MasterRow,
        gateway: &GatewayRow,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        let upsert = sql(
            "INSERT INTO masters (name, registration, marker, run_digest, salt_version, heard_at,
                 key_fingerprint)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (name) DO UPDATE
             SET run_digest = $4, salt_version = coalesce($5, masters.salt_version), heard_at = $6,
                 key_fingerprint = $7
             WHERE masters.marker = $3",
        );
        let upsert = upsert.bind(&master.name).bind(&master.registration).bind(&master.marker);
        let upsert = upsert.bind(&master.run_digest).bind(&master.salt_version);
        if upsert.bind(master.heard_at).bind(&master.key_fingerprint).run(&mut transaction).await?
            == 0
        {
            return Ok(false);
        }
        let upsert = sql(
            "INSERT INTO master_gateways (id, master, host, version, run_digest, is_connected, heard_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (id) DO UPDATE SET run_digest = $5, is_connected = $6, heard_at = $7",
        );
        let upsert = upsert.bind(&gateway.id).bind(&gateway.master).bind(&gateway.host);
        let upsert = upsert.bind(&gateway.version).bind(&gateway.run_digest);
        upsert.bind(gateway.is_connected).bind(gateway.heard_at).run(&mut transaction).await?;
        transaction.commit().await.map(|()| true)
    }

    /// Gives the name to the master with this marker, unless the holder has been heard since `seen`
    /// was read.
    pub async fn take_over_master(&self, seen: &MasterRow, marker: &str) -> Result<(), StoreError> {
        let update = sql("UPDATE masters SET marker = $1 WHERE name = $2 AND heard_at = $3");
        update.bind(marker).bind(&seen.name).bind(seen.heard_at).run(&self.database).await.map(drop)
    }

    pub async fn save_refused_markers(&self, name: &str, markers: &str) -> Result<(), StoreError> {
        let update = sql("UPDATE masters SET refused = $1 WHERE name = $2");
        update.bind(markers).bind(name).run(&self.database).await.map(drop)
    }

    pub async fn remove_gateways(&self, ids: &[&str]) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM master_gateways WHERE id").then_in(ids);
        delete.run(&self.database).await.map(drop)
    }

    /// Removes a master with its inventory, and the status of the minions that only it had. False
    /// if it has been heard since `seen` was read.
    pub async fn forget_master(&self, seen: &MasterRow) -> Result<bool, StoreError> {
        let statuses = self.statuses_only_of(&seen.name).await?;
        let delete = sql("DELETE FROM masters WHERE name = $1 AND heard_at = $2");
        if delete.bind(&seen.name).bind(seen.heard_at).run(&self.database).await? == 0 {
            return Ok(false);
        }
        self.remove_statuses(statuses.iter().map(String::as_str).collect()).await?;
        let release = sql("UPDATE minion_status SET master = NULL WHERE master = $1");
        release.bind(&seen.name).run(&self.database).await.map(|_| true)
    }

    /// The access rules that a master's gateway has stored, and their digest.
    pub async fn master_rules(&self, name: &str) -> Result<Option<(String, String)>, StoreError> {
        let select = sql(
            "SELECT rules_json, rules_digest FROM masters WHERE name = $1 AND rules_json IS NOT NULL",
        );
        select.bind(name).first(&self.database).await
    }

    pub async fn save_master_rules(&self, json: &str, digest: &str) -> Result<(), StoreError> {
        let update = sql("UPDATE masters SET rules_json = $1, rules_digest = $2 WHERE name = $3");
        update.bind(json).bind(digest).bind(self.master()).run(&self.database).await.map(drop)
    }
}

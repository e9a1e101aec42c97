//! The audit trail's rows.

use super::sql::{Param, sql};
use super::{Store, StoreError};

pub(super) const SHELF_ROWS: u32 = 1_000_000;
const SWEEP_CHUNK: u32 = 5000;

/// What anyone can cause in any number has a cap of its own, and so pushes out nothing else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shelf {
    Lasting,
    Reads,
    Refusals,
    Anonymous,
}

impl Shelf {
    fn name(self) -> &'static str {
        match self {
            Self::Lasting => "lasting",
            Self::Reads => "reads",
            Self::Refusals => "refusals",
            Self::Anonymous => "anonymous",
        }
    }
}

/// A record, with the fields that it can be looked up by.
pub(crate) struct AuditRow {
    pub id: String,
    pub at: f64,
    pub shelf: Shelf,
    pub keys: AuditFilter,
    pub json: String,
}

#[derive(Default)]
pub(crate) struct AuditFilter {
    pub user: Option<String>,
    pub eauth: Option<String>,
    pub action: Option<String>,
    pub verdict: Option<String>,
    pub function: Option<String>,
    pub jid: Option<String>,
    pub request_id: Option<String>,
    /// Only for a look-up.
    pub without: Option<Shelf>,
}

impl AuditFilter {
    fn columns(&self) -> [(&'static str, &Option<String>); 7] {
        [
            ("user_name", &self.user),
            ("eauth", &self.eauth),
            ("action", &self.action),
            ("verdict", &self.verdict),
            ("function", &self.function),
            ("jid", &self.jid),
            ("request_id", &self.request_id),
        ]
    }
}

impl Store {
    /// A record with a known id replaces the earlier one. No id may come twice in `rows`.
    pub async fn add_audit_rows(&self, rows: &[AuditRow]) -> Result<(), StoreError> {
        let values = rows.iter().map(|row| {
            let head = [(&row.id).into(), row.at.into(), row.shelf.name().into()];
            let keys = row.keys.columns().map(|(_, value)| Param::from(value));
            head.into_iter().chain(keys).chain([(&row.json).into()]).collect()
        });
        let insert = sql("INSERT INTO audit VALUES").then_rows(values);
        let upsert =
            insert.then(" ON CONFLICT (id) DO UPDATE SET jid = excluded.jid, json = excluded.json");
        upsert.run(&self.database).await.map(drop)
    }

    /// Ids and records, newest first, from the id `from` on and before the id `before`.
    pub async fn audit_rows(
        &self,
        filter: &AuditFilter,
        from: Option<&str>,
        before: Option<&str>,
        limit: u32,
    ) -> Result<Vec<(String, String)>, StoreError> {
        let select = filter
            .columns()
            .into_iter()
            .fold(sql("SELECT id, json FROM audit WHERE TRUE"), |select, (column, value)| {
                select.then_if(&format!(" AND {column} = ?"), value.as_ref())
            });
        (select.then_if(" AND id >= ?", from).then_if(" AND id < ?", before))
            .then_if(" AND shelf <> ?", filter.without.map(Shelf::name))
            .then_if(" ORDER BY id DESC LIMIT ?", Some(limit))
            .all(&self.database)
            .await
    }

    /// A chunk at a time, so that other writers get their turn.
    pub(super) async fn sweep_audit(&self, before: f64, shelf_rows: u32) -> Result<(), StoreError> {
        let too_old = || {
            sql(
                "DELETE FROM audit WHERE at < $1 AND id IN (SELECT id FROM audit ORDER BY id LIMIT $2)",
            )
        };
        while too_old().bind(before).bind(SWEEP_CHUNK).run(&self.database).await? > 0 {}
        for shelf in [Shelf::Reads, Shelf::Refusals, Shelf::Anonymous] {
            let select =
                sql("SELECT id FROM audit WHERE shelf = $1 ORDER BY id DESC LIMIT 1 OFFSET $2");
            let newest_surplus = select.bind(shelf.name()).bind(shelf_rows).value(&self.database);
            let Some::<String>(last) = newest_surplus.await? else { continue };
            let surplus = || {
                sql(
                    "DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE shelf = $1 AND id <= $2 LIMIT $3)",
                )
            };
            while surplus()
                .bind(shelf.name())
                .bind(&last)
                .bind(SWEEP_CHUNK)
                .run(&self.database)
                .await?
                > 0
            {}
        }
        Ok(())
    }
}

//! The pending keys that have been told, so that each is told once.

use super::sql::sql;
use super::{Store, StoreError};
use crate::model::{Notice, NoticeKind};

const IDS_PER_STATEMENT: usize = 500;

impl Store {
    /// Those of this master, and those that came from a SQLite store, which name none.
    pub async fn pending_keys(&self) -> Result<Vec<String>, StoreError> {
        let select = sql("SELECT minion FROM pending_keys WHERE master IN ('', $1)");
        select.bind(self.outbox_master()).column(&self.database).await
    }

    /// Adds a notice for each `new` key that no gateway has told yet, and forgets those `gone`.
    /// Both must be sorted, so that two gateways lock the rows in the same order.
    pub async fn save_pending_keys(&self, new: &[&str], gone: &[&str]) -> Result<(), StoreError> {
        let master = self.outbox_master();
        let mut transaction = self.database.begin().await?;
        for ids in gone.chunks(IDS_PER_STATEMENT) {
            let delete = sql("DELETE FROM pending_keys WHERE master IN ('', $1)").bind(master);
            delete.and_in("minion", ids.iter().copied()).run(&mut transaction).await?;
        }
        let mut added: Vec<String> = Vec::new();
        for ids in new.chunks(IDS_PER_STATEMENT) {
            let rows = ids.iter().map(|id| vec![master.into(), (*id).into()]);
            let insert = sql("INSERT INTO pending_keys (master, minion) VALUES").then_rows(rows);
            let insert = insert.then(" ON CONFLICT DO NOTHING RETURNING minion");
            added.extend(insert.column::<String>(&mut transaction).await?);
        }
        let notices: Vec<_> =
            added.iter().map(|id| Notice::new(NoticeKind::KeyPending, id)).collect();
        self.add_notices(&mut transaction, &notices).await?;
        transaction.commit().await
    }
}

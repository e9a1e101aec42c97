//! The stretches of time in which a gateway heard its master's bus.

use std::ops::Range;

use crate::model::status::Micros;
use crate::store::sql::sql;
use crate::store::{Store, StoreError};

/// Forgetting older ones can only make a minion stale later.
const MOST_WATCHES: u32 = 500;

impl Store {
    pub async fn save_watch(&self, id: &str, times: &Range<Micros>) -> Result<(), StoreError> {
        let upsert = sql(
            "INSERT INTO status_watches (id, master, first_at, last_at) VALUES ($1, $2, $3, $4)
            ON CONFLICT (id) DO UPDATE SET last_at = $4",
        );
        let upsert = upsert.bind(id).bind(self.master().unwrap_or_default());
        upsert.bind(times.start).bind(times.end).run(&self.database).await.map(drop)
    }

    /// Those of all gateways beside this master. They may overlap.
    pub async fn watches(&self) -> Result<Vec<Range<Micros>>, StoreError> {
        self.watches_of(self.master().unwrap_or_default()).await
    }

    pub async fn watches_of(&self, master: &str) -> Result<Vec<Range<Micros>>, StoreError> {
        let select =
            sql("SELECT first_at, last_at FROM status_watches WHERE master = $1 ORDER BY first_at");
        let select = select.bind(master);
        let rows: Vec<(Micros, Micros)> = select.all(&self.database).await?;
        Ok(rows.into_iter().map(|(first, last)| first..last).collect())
    }

    pub async fn sweep_watches(&self) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM status_watches WHERE id NOT IN
            (SELECT id FROM status_watches ORDER BY last_at DESC LIMIT $1)");
        delete.bind(MOST_WATCHES).run(&self.database).await.map(drop)
    }
}

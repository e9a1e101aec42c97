//! The destinations of all gateways on this store, and the end of those that none has any more.

use super::outbox::{QueueKey, Subscriber};
use super::sql::sql;
use super::{Ages, Store, StoreError, now};
use crate::metrics::METRICS;

/// How long notices are kept for a destination while no gateway that has it is running.
const ABSENCE_SECONDS: f64 = 86_400.0;
/// The time that other gateways get to say that they still have a destination.
const REMOVAL_SECONDS: f64 = 30.0;

/// A destination as some gateway has stored it.
pub(crate) struct Registration {
    pub subscriber: Subscriber,
    pub is_removed: bool,
}

impl Store {
    pub async fn destinations(&self) -> Result<Vec<Registration>, StoreError> {
        let select = sql("SELECT name, events, added_at, removed FROM notify_destinations");
        let rows: Vec<(String, String, f64, bool)> = select.all(&self.database).await?;
        let registrations = rows.into_iter().map(|(name, events, since, is_removed)| {
            let kinds = events.split(',').filter_map(|kind| kind.parse().ok()).collect();
            Registration { subscriber: Subscriber { name, kinds, since }, is_removed }
        });
        Ok(registrations.collect())
    }

    /// Adds or renews it. One that is known keeps its `since`.
    pub async fn register_destination(&self, subscriber: &Subscriber) -> Result<(), StoreError> {
        let events: Vec<_> = subscriber.kinds.iter().map(|kind| kind.name()).collect();
        let upsert =
            sql("INSERT INTO notify_destinations (name, events, removed, added_at, renewed_at)
             VALUES ($1, $2, FALSE, $3, $4)
             ON CONFLICT (name) DO UPDATE SET events = $2, removed = FALSE, renewed_at = $4");
        let upsert = upsert.bind(&subscriber.name);
        let upsert = upsert.bind(&events.join(",")).bind(subscriber.since).bind(now());
        upsert.run(&self.database).await.map(drop)
    }

    /// When this master first had a gateway that adds notices. That is `started_at` if none has yet.
    pub async fn register_master(&self, started_at: f64) -> Result<f64, StoreError> {
        // The row of a SQLite store that has been moved here.
        let adopt = sql("UPDATE notify_masters SET master = $1
            WHERE master = '' AND NOT EXISTS (SELECT 1 FROM notify_masters WHERE master = $1)");
        adopt.bind(self.outbox_master()).run(&self.database).await?;
        let insert = sql(
            "INSERT INTO notify_masters (master, added_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        insert.bind(self.outbox_master()).bind(started_at).run(&self.database).await?;
        let select = sql("SELECT added_at FROM notify_masters WHERE master = $1");
        let added_at = select.bind(self.outbox_master()).value(&self.database).await?;
        // The earlier of the two, in case the clock was ahead at that time.
        Ok(started_at.min(added_at.unwrap_or(started_at)))
    }

    /// It goes with its notices soon, unless another gateway registers it again.
    pub async fn remove_destination(&self, name: &str) -> Result<(), StoreError> {
        let update =
            sql("UPDATE notify_destinations SET removed = TRUE, renewed_at = $2 WHERE name = $1");
        update.bind(name).bind(now()).run(&self.database).await.map(drop)
    }

    pub(super) async fn sweep_destinations(&self, ages: &Ages) -> Result<(), StoreError> {
        sql("DELETE FROM notify_destinations WHERE")
            .then_among("renewed_at", &ages.older_than(ABSENCE_SECONDS))
            .then(" OR removed AND")
            .then_among("renewed_at", &ages.older_than(REMOVAL_SECONDS))
            .run(&self.database)
            .await?;
        let orphans = sql("SELECT destination, topic FROM notice_queues WHERE NOT EXISTS
            (SELECT 1 FROM notify_destinations WHERE name = destination)");
        let subscribers = self.subscribers.load_full();
        for queue in orphans.all::<QueueKey>(&self.database).await? {
            // Our own may be about to be registered.
            if subscribers.iter().all(|subscriber| subscriber.name != queue.destination) {
                self.drop_queue(&queue).await?;
            }
        }
        Ok(())
    }

    async fn drop_queue(&self, queue: &QueueKey) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        let delete = queue.sql(
            "DELETE FROM notice_queues WHERE destination = $1 AND topic = $2
             RETURNING waiting + message_notices",
        );
        let Some(dropped) = delete.value::<i64>(&mut transaction).await? else { return Ok(()) };
        let delete = queue.sql("DELETE FROM notices WHERE destination = $1 AND topic = $2");
        delete.run(&mut transaction).await?;
        transaction.commit().await?;
        if dropped > 0 {
            METRICS.notify_dropped.inc_by(dropped.unsigned_abs());
            let destination = &queue.destination;
            tracing::warn!(
                destination,
                dropped,
                "notices are dropped, since no gateway has their destination"
            );
        }
        Ok(())
    }
}

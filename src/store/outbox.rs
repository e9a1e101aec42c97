//! Adds notices to the outbox, in the transaction that records their change.

use std::borrow::Cow;
use std::sync::Arc;

use strum::VariantArray;

use super::database::Transaction;
use super::sql::{Param, Sql, sql};
use super::{Store, StoreError, now};
use crate::background::boxed;
use crate::model::{Alert, LONGEST_ID, Notice, NoticeKind, NoticeTopic};

/// No backup holds these, since a restore would send old messages again.
pub(super) const OUTBOX_TABLES: [&str; 6] = [
    "notify_destinations",
    "notify_masters",
    "notice_queues",
    "notices",
    "call_runs",
    "pending_keys",
];
const ROWS_PER_STATEMENT: usize = 500;

/// A destination, as far as those who add notices need to know it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subscriber {
    pub name: String,
    pub kinds: Vec<NoticeKind>,
    /// Jobs that began earlier are no news to it.
    pub since: f64,
}

/// Names one queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash, sqlx::FromRow)]
pub(crate) struct QueueKey {
    pub destination: String,
    pub topic: NoticeTopic,
}

impl QueueKey {
    /// A statement in which `$1` and `$2` are the key.
    pub(super) fn sql(&self, text: impl Into<Cow<'static, str>>) -> Sql {
        sql(text).bind(&self.destination).bind(self.topic)
    }
}

/// How many notices may wait in a queue. No text in one is longer than a minion's id, so this
/// bounds their bytes too.
pub(super) fn capacity(topic: NoticeTopic) -> i64 {
    match topic {
        NoticeTopic::Minion => 30_000,
        NoticeTopic::Job | NoticeTopic::Key => 10_000,
        NoticeTopic::Rollout => 1000,
    }
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_ID)]
}

impl Store {
    /// For the rows that each master has of its own. A SQLite store serves only one, whose id may
    /// change with its host's name.
    pub(super) fn outbox_master(&self) -> &str {
        self.master().filter(|_| self.is_shared()).unwrap_or_default()
    }

    /// Sets who is given notices from now on.
    pub fn set_subscribers(&self, mut subscribers: Vec<Subscriber>) {
        // Sorted, so that two gateways lock the queues in the same order and cannot deadlock.
        subscribers.sort_by(|one, other| one.name.cmp(&other.name));
        self.subscribers.store(Arc::new(subscribers));
    }

    /// Whether any destination takes this kind.
    pub fn is_wanted(&self, kind: NoticeKind) -> bool {
        self.subscribers.load().iter().any(|subscriber| subscriber.kinds.contains(&kind))
    }

    /// Queues the notices, in their order, for each destination that takes their kind. With no such
    /// destination it runs no statement.
    ///
    /// It locks the queues until the commit, so call it after the transaction's other changes.
    pub(super) async fn add_notices(
        &self,
        transaction: &mut Transaction,
        notices: &[Notice],
    ) -> Result<(), StoreError> {
        boxed(async move {
            let subscribers = self.subscribers.load_full();
            for &topic in NoticeTopic::VARIANTS {
                for Subscriber { name, kinds, .. } in subscribers.iter() {
                    let wanted: Vec<_> = (notices.iter())
                        .filter(|notice| {
                            notice.kind.topic() == topic && kinds.contains(&notice.kind)
                        })
                        .collect();
                    if !wanted.is_empty() {
                        let queue = QueueKey { destination: name.clone(), topic };
                        enqueue(transaction, &queue, &wanted, self.master()).await?;
                    }
                }
            }
            Ok(())
        })
        .await
    }

    #[cfg(test)]
    pub async fn add_test_notices(&self, notices: &[Notice]) {
        let mut transaction = self.database.begin().await.unwrap();
        self.add_notices(&mut transaction, notices).await.unwrap();
        transaction.commit().await.unwrap();
    }
}

async fn enqueue(
    transaction: &mut Transaction,
    queue: &QueueKey,
    notices: &[&Notice],
    master: Option<&str>,
) -> Result<(), StoreError> {
    let count = notices.len() as i64;
    let reserve = queue.sql(
        "INSERT INTO notice_queues (destination, topic, newest, waiting) VALUES ($1, $2, $3, $3)
         ON CONFLICT (destination, topic) DO UPDATE
         SET newest = notice_queues.newest + $3, waiting = notice_queues.waiting + $3
         RETURNING newest, waiting",
    );
    let reserved: Option<(i64, i64)> = reserve.bind(count).first(&mut *transaction).await?;
    let (newest, waiting) = reserved.ok_or(sqlx::Error::RowNotFound)?;
    let recorded_at = now();
    let numbered: Vec<_> = notices.iter().zip(newest - count + 1..).collect();
    for part in numbered.chunks(ROWS_PER_STATEMENT) {
        let rows = part.iter().map(|(notice, position)| -> Vec<Param> {
            vec![
                (&queue.destination).into(),
                queue.topic.into(),
                (*position).into(),
                notice.kind.into(),
                clipped(&notice.subject).into(),
                notice.jid.as_deref().map(clipped).into(),
                notice.function.as_deref().map(clipped).into(),
                notice.source.map(|source| source.name()).into(),
                master.into(),
                recorded_at.into(),
                (&Alert::list_to_json(&notice.earlier)).into(),
            ]
        });
        let insert = sql(
            "INSERT INTO notices (destination, topic, position, kind, subject, jid, function, source, master, recorded_at, alerts_json) VALUES",
        );
        // A conflict must not keep the change itself from being stored.
        insert.then_rows(rows).then(" ON CONFLICT DO NOTHING").run(&mut *transaction).await?;
    }
    let excess = waiting - capacity(queue.topic);
    if excess > 0 {
        // The oldest go, so that the last word on a minion is still true.
        let delete = queue.sql(
            "DELETE FROM notices WHERE destination = $1 AND topic = $2 AND position IN (
                 SELECT position FROM notices WHERE destination = $1 AND topic = $2 ORDER BY position LIMIT $3)",
        );
        delete.bind(excess).run(&mut *transaction).await?;
        let note = queue.sql(
            "UPDATE notice_queues SET waiting = waiting - $3, dropped = dropped + $3
             WHERE destination = $1 AND topic = $2",
        );
        note.bind(excess).run(transaction).await?;
    }
    Ok(())
}

/// For after a copy into a store that had queues of its own.
pub(super) async fn recount_queues(transaction: &mut Transaction) -> Result<(), StoreError> {
    let own = "FROM notices WHERE notices.destination = notice_queues.destination AND notices.topic = notice_queues.topic";
    let update = sql(format!(
        "UPDATE notice_queues SET waiting = (SELECT count(*) {own}),
             newest = coalesce((SELECT max(position) {own} AND position > notice_queues.newest), newest)"
    ));
    update.run(transaction).await.map(drop)
}

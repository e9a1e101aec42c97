//! Takes notices out of the outbox: they become a message, which one gateway at a time sends.
//!
//! Each change is conditional on the row that its gateway has seen, so none is made twice.

use std::path::Path;

use secrecy::SecretString;

use super::database::Database;
use super::outbox::QueueKey;
use super::sql::{Sql, sql};
use super::{FILE, Store, StoreError};
use crate::model::{Alert, Notice, NoticeKind, Source};

const POSITIONS_PER_STATEMENT: usize = 500;

/// A row of `notice_queues`, whose migration explains the columns.
#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct QueueRow {
    #[sqlx(flatten)]
    pub key: QueueKey,
    pub newest: i64,
    pub waiting: i64,
    pub version: i64,
    pub rounds: i64,
    pub round_end: Option<i64>,
    pub dropped: i64,
    pub dropped_told: i64,
    pub message_id: Option<String>,
    pub message_notices: i64,
    pub attempts: i64,
    pub sending: bool,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct QueuedNotice {
    pub position: i64,
    pub master: Option<String>,
    pub recorded_at: f64,
    #[sqlx(flatten, try_from = "NoticeRow")]
    pub notice: Notice,
}

#[derive(sqlx::FromRow)]
struct NoticeRow {
    kind: NoticeKind,
    subject: String,
    jid: Option<String>,
    function: Option<String>,
    source: Option<Source>,
    alerts_json: Option<String>,
}

impl From<NoticeRow> for Notice {
    fn from(NoticeRow { kind, subject, jid, function, source, alerts_json }: NoticeRow) -> Self {
        let earlier = Alert::list_from_json(alerts_json.as_deref());
        Self { kind, subject, jid, function, source, earlier }
    }
}

pub(crate) struct Message {
    pub id: String,
    pub body: String,
    /// How many notices it stands for, and how many dropped ones it tells of.
    pub notices: i64,
    pub dropped: i64,
}

/// What a gateway has made of the notices that it read.
pub(crate) struct Gathered {
    /// The positions of those that are in the message, filtered out or dropped.
    pub taken: Vec<i64>,
    pub dropped: i64,
    pub message: Option<Message>,
    /// Set if some are left for the round's next message.
    pub round_end: Option<i64>,
}

/// The lease on a message, for one attempt.
pub(crate) struct Attempt {
    queue: QueueKey,
    pub id: String,
    pub body: String,
    /// From 1.
    pub number: i64,
}

impl Attempt {
    /// Makes these changes to the queue, if it still has this message.
    fn update(&self, changes: &str) -> Sql {
        let update = self.queue.sql(format!(
            "UPDATE notice_queues SET {changes}
             WHERE destination = $1 AND topic = $2 AND message_id = $3"
        ));
        update.bind(&self.id)
    }
}

const NO_MESSAGE: &str =
    "message_id = NULL, message_body = NULL, message_notices = 0, message_dropped = 0,
    attempts = 0, sending = FALSE";

impl Store {
    pub async fn notice_queues(&self) -> Result<Vec<QueueRow>, StoreError> {
        let select = sql(
            "SELECT destination, topic, newest, waiting, version, rounds, round_end, dropped, dropped_told,
                 message_id, message_notices, attempts, sending, failure
             FROM notice_queues",
        );
        select.all(&self.database).await
    }

    /// The notices of the round that is under way, or else of a new one; the oldest first.
    pub async fn notices_of_round(
        &self,
        queue: &QueueRow,
    ) -> Result<Vec<QueuedNotice>, StoreError> {
        let select = queue.key.sql(
            "SELECT * FROM notices WHERE destination = $1 AND topic = $2 AND position <= $3
             ORDER BY position",
        );
        select.bind(queue.round_end.unwrap_or(queue.newest)).all(&self.database).await
    }

    /// Replaces notices by their message. Does nothing if another gateway has taken any since the
    /// queue was `seen`.
    pub async fn save_gathered(
        &self,
        seen: &QueueRow,
        gathered: &Gathered,
    ) -> Result<(), StoreError> {
        let message = gathered.message.as_ref();
        let mut transaction = self.database.begin().await?;
        let update = seen.key.sql(
            "UPDATE notice_queues SET version = version + 1, rounds = rounds + $4, round_end = $5, dropped = dropped + $6,
                 message_id = $7, message_body = $8, message_notices = $9, message_dropped = $10
             WHERE destination = $1 AND topic = $2 AND version = $3 AND message_id IS NULL",
        );
        let update = update
            .bind(seen.version)
            .bind(i64::from(message.is_some() && seen.round_end.is_none()))
            .bind(gathered.round_end)
            .bind(gathered.dropped)
            .bind(message.map(|message| message.id.as_str()))
            .bind(message.map(|message| message.body.as_str()))
            .bind(message.map_or(0, |message| message.notices))
            .bind(message.map_or(0, |message| message.dropped));
        if update.run(&mut transaction).await? == 0 {
            return Ok(());
        }
        for positions in gathered.taken.chunks(POSITIONS_PER_STATEMENT) {
            let delete =
                (seen.key).sql("DELETE FROM notices WHERE destination = $1 AND topic = $2");
            delete.and_in("position", positions.iter().copied()).run(&mut transaction).await?;
        }
        let recount = seen.key.sql(
            "UPDATE notice_queues
             SET waiting = (SELECT count(*) FROM notices WHERE destination = $1 AND topic = $2)
             WHERE destination = $1 AND topic = $2",
        );
        recount.run(&mut transaction).await?;
        transaction.commit().await
    }

    /// `None` if another gateway has made an attempt since the queue was `seen`.
    pub async fn begin_attempt(&self, seen: &QueueRow) -> Result<Option<Attempt>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let update = seen.key.sql(
            "UPDATE notice_queues SET attempts = attempts + 1, sending = TRUE
             WHERE destination = $1 AND topic = $2 AND message_id = $3 AND attempts = $4
             RETURNING message_id, message_body, attempts",
        );
        let update = update.bind(&seen.message_id).bind(seen.attempts);
        let leased: Option<(String, String, i64)> = update.first(&mut transaction).await?;
        transaction.commit().await?;
        Ok(leased.map(|(id, body, number)| Attempt { queue: seen.key.clone(), id, body, number }))
    }

    /// This counts also if the lease has lapsed meanwhile.
    pub async fn note_delivered(&self, attempt: &Attempt) -> Result<(), StoreError> {
        let changes =
            format!("dropped_told = dropped_told + message_dropped, failure = NULL, {NO_MESSAGE}");
        attempt.update(&changes).run(&self.database).await.map(drop)
    }

    pub async fn note_undelivered(&self, attempt: &Attempt, why: &str) -> Result<(), StoreError> {
        let update = attempt.update("sending = FALSE, failure = $4").bind(why);
        update
            .then_if(" AND attempts = ?", Some(attempt.number))
            .run(&self.database)
            .await
            .map(drop)
    }

    pub async fn give_up_message(&self, attempt: &Attempt) -> Result<(), StoreError> {
        let changes = format!("dropped = dropped + message_notices, {NO_MESSAGE}");
        attempt.update(&changes).run(&self.database).await.map(drop)
    }

    /// Each destination whose last attempt failed, with why. It migrates nothing, so it
    /// fails on the store of an older version.
    pub async fn failing_destinations(
        dir: &Path,
        url: Option<&SecretString>,
    ) -> Result<Vec<(String, String)>, StoreError> {
        let Some(database) = Database::open_unmigrated(&dir.join(FILE), url).await? else {
            return Ok(Vec::new());
        };
        let select = sql("SELECT destination, max(failure) FROM notice_queues
            WHERE failure IS NOT NULL GROUP BY destination");
        let failing = select.all(&database).await;
        database.close().await;
        failing
    }
}

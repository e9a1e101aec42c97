//! Stores the clock spans of all gateways, so that they survive a restart.

use super::ages::{Ages, readings};
use super::clock::{Span, condense, now, own_spans};
use super::database::{Database, Transaction};
use super::sql::sql;
use super::{Store, StoreError, timestamp};
use crate::background::boxed;
use crate::model::Jid;

/// How many spans are kept, not counting those of the gateway that is saving.
pub(super) const MOST_SPANS: usize = 48;
/// A span extended within this time belongs to a running gateway, or to the last one that ran.
const RECENT_SECONDS: f64 = 90.0;
/// A gap of this size between two clocks is an ordinary restart, or the time since a save.
const ORDINARY_GAP_SECONDS: f64 = 120.0;

/// How far `time` is ahead of each recent span.
fn gaps(spans: &[Span], time: f64) -> impl Iterator<Item = f64> {
    let recent = spans.iter().filter(|span| (span.reading - span.last_at).abs() < RECENT_SECONDS);
    recent.map(move |span| time - span.reading)
}

/// The time that has passed, and that no gateway has yet added to the stored spans.
///
/// In a shared store a restart is not counted: the gap may as well be another host's clock.
fn uncounted(stored: &[Span], own: &[Span], time: f64, is_shared: bool) -> f64 {
    let since_saved = own.iter().filter_map(|own| {
        stored.iter().find(|span| span.id == own.id).map(|span| own.reading - span.reading)
    });
    let restart = || {
        let nearest = gaps(stored, time).min_by(|one, other| one.abs().total_cmp(&other.abs()));
        nearest.filter(|gap| !is_shared && *gap <= ORDINARY_GAP_SECONDS)
    };
    since_saved.reduce(f64::min).or_else(restart).unwrap_or_default().max(0.0)
}

/// The latest date of a record, up to `limit`.
async fn latest_record(
    transaction: &mut Transaction,
    limit: f64,
) -> Result<Option<f64>, StoreError> {
    let select = sql("SELECT max(at) FROM (
        SELECT (SELECT at FROM audit WHERE id < $2 AND at <= $1 ORDER BY id DESC LIMIT 1) AS at
        UNION ALL SELECT max(recorded_at) FROM jobs WHERE recorded_at <= $1
        UNION ALL SELECT max(created_at) FROM api_keys WHERE created_at <= $1) AS latest");
    let select = select.bind(limit).bind(Jid::at(timestamp(limit)).as_str());
    Ok(select.value::<Option<f64>>(transaction).await?.flatten())
}

/// Locks the spans and reads them.
async fn lock(transaction: &mut Transaction) -> Result<Vec<Span>, StoreError> {
    sql("UPDATE clock_saves SET total = total + 1").run(&mut *transaction).await?;
    sql("SELECT * FROM clock_spans").all(transaction).await
}

/// Infers spans for a store that has none, such as one from version 0.1.0. Its latest record shows
/// when it last ran.
async fn inferred(transaction: &mut Transaction, time: f64) -> Result<Vec<Span>, StoreError> {
    let Some(latest) = latest_record(transaction, f64::MAX).await? else { return Ok(Vec::new()) };
    // Ignore records that a wrong clock dated in the future.
    let reading = latest_record(transaction, time).await?.unwrap_or(latest);
    // The second span covers future-dated records, and events and files newer than the last record.
    Ok(vec![Span::new(0.0, reading, reading), Span::new(reading, latest.max(time), reading)])
}

async fn replace(mut transaction: Transaction, spans: &[Span]) -> Result<(), StoreError> {
    sql("DELETE FROM clock_spans").run(&mut transaction).await?;
    let rows = spans.iter().map(|span| {
        vec![(&span.id).into(), span.first_at.into(), span.last_at.into(), span.reading.into()]
    });
    let insert = sql("INSERT INTO clock_spans (id, first_at, last_at, reading) VALUES");
    if !spans.is_empty() {
        insert.then_rows(rows).run(&mut transaction).await?;
    }
    transaction.commit().await
}

/// Gives spans to a database that is about to be copied, if it has none.
pub(super) async fn infer_spans(database: &Database) -> Result<(), StoreError> {
    let mut transaction = database.begin().await?;
    if !lock(&mut transaction).await?.is_empty() {
        return Ok(());
    }
    let spans = inferred(&mut transaction, now()).await?;
    replace(transaction, &spans).await
}

impl Store {
    /// Stores what this gateway's clock has shown, and counts the time that has passed.
    pub async fn save_clock(&self) -> Result<Ages, StoreError> {
        boxed(async move { self.save_spans(own_spans).await }).await
    }

    /// Whether a revocation applies to a token or rollout dated `since`. If either date is in the
    /// future, a clock is or was wrong, and it applies unless every span shows `since` to be later.
    pub async fn is_barred_by(&self, revoked_at: f64, since: f64) -> Result<bool, StoreError> {
        if revoked_at.max(since) <= now() + ORDINARY_GAP_SECONDS {
            return Ok(revoked_at >= since);
        }
        let spans: Vec<Span> = sql("SELECT * FROM clock_spans").all(&self.database).await?;
        let ages = |date: f64| readings(&spans, date).map(move |reading| reading - date);
        let ages = ages(since).reduce(f64::max).zip(ages(revoked_at).reduce(f64::min));
        Ok(ages.is_none_or(|(age, of_revocation)| age + ORDINARY_GAP_SECONDS >= of_revocation))
    }

    /// Merges this gateway's spans into the stored ones. `own` is called under the lock, so that
    /// the wait for the lock is not counted twice.
    pub(super) async fn save_spans(
        &self,
        own: impl FnOnce() -> Vec<Span>,
    ) -> Result<Ages, StoreError> {
        let mut transaction = self.database.begin().await?;
        let mut spans = lock(&mut transaction).await?;
        let mut own = own();
        let time = own.last().map_or(0.0, |present| present.reading);
        if spans.is_empty() {
            spans = inferred(&mut transaction, time).await?;
        }
        let elapsed = uncounted(&spans, &own, time, self.is_shared());
        for own in &mut own {
            // Another gateway may have joined further spans into its row.
            if let Some(stored) = spans.iter().find(|span| span.id == own.id) {
                own.cover(stored);
            }
        }
        spans.retain(|span| own.iter().all(|own| own.id != span.id));
        spans.iter_mut().for_each(|span| span.reading += elapsed);
        let disagreement = gaps(&spans, time)
            .filter(|gap| gap.abs() > ORDINARY_GAP_SECONDS)
            .max_by(|one, other| one.abs().total_cmp(&other.abs()));
        condense(&mut spans, MOST_SPANS);
        spans.extend(own);
        replace(transaction, &spans).await?;
        Ok(Ages { time, spans, disagreement })
    }
}

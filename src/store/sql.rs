//! One statement with its values, for either database, under a deadline.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use sqlx::postgres::PgRow;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Encode, FromRow, Sqlite, Type};
use tokio::time::timeout;

use super::StoreError;
use super::database::{Database, Transaction};
use crate::metrics::METRICS;

const FEW_VALUES: usize = 32;
/// Limits a statement's size: one too large for its deadline would fail at every retry too.
const STATEMENT_BYTES: usize = 4 << 20;

/// A null has a type too, as PostgreSQL demands.
#[derive(Clone)]
pub(super) enum Param {
    Text(Option<String>),
    Whole(Option<i64>),
    Real(Option<f64>),
    Flag(bool),
    Bytes(Option<Vec<u8>>),
}

impl Param {
    /// The size of a text or of bytes. Other values count for nothing.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(Some(text)) => text.len(),
            Self::Bytes(Some(bytes)) => bytes.len(),
            _ => 0,
        }
    }
}

macro_rules! params {
    ($($kind:ty => $make:expr,)*) => {$(
        impl From<$kind> for Param {
            fn from(value: $kind) -> Self {
                $make(value)
            }
        }
    )*};
}

params! {
    Option<&str> => text,
    &str => |value| text(Some(value)),
    &String => |value: &String| text(Some(value)),
    &Option<String> => |value: &Option<String>| text(value.as_deref()),
    Option<i64> => Param::Whole,
    i64 => |value| Param::Whole(Some(value)),
    u32 => |value| Param::Whole(Some(i64::from(value))),
    Option<f64> => Param::Real,
    f64 => |value| Param::Real(Some(value)),
    bool => Param::Flag,
    Option<Vec<u8>> => Param::Bytes,
}

/// PostgreSQL refuses NUL in text, so it becomes U+2400. JSON columns never hold one.
fn text(value: Option<&str>) -> Param {
    Param::Text(value.map(|text| text.replace('\0', "\u{2400}")))
}

pub(super) trait Row:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{
}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin> Row for T {}

/// Where a statement runs.
pub(super) enum On<'a> {
    Database(&'a Database),
    Transaction(&'a mut Transaction),
}

impl<'a> From<&'a Database> for On<'a> {
    fn from(database: &'a Database) -> Self {
        Self::Database(database)
    }
}

impl<'a> From<&'a mut Transaction> for On<'a> {
    fn from(transaction: &'a mut Transaction) -> Self {
        Self::Transaction(transaction)
    }
}

pub(super) struct Sql {
    text: Cow<'static, str>,
    values: Vec<Param>,
}

/// `text` is always our own: outside input comes only through [`Sql::bind`].
pub(super) fn sql(text: impl Into<Cow<'static, str>>) -> Sql {
    Sql { text: text.into(), values: Vec::new() }
}

/// A row as its driver gave it.
pub(super) enum RawRow {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl RawRow {
    fn decode<T: Row>(&self) -> Result<T, sqlx::Error> {
        match self {
            Self::Sqlite(row) => T::from_row(row),
            Self::Postgres(row) => T::from_row(row),
        }
    }
}

impl Sql {
    /// The value of the next `$n`.
    pub fn bind(mut self, value: impl Into<Param>) -> Self {
        self.values.push(value.into());
        self
    }

    pub fn then(mut self, text: &str) -> Self {
        self.text.to_mut().push_str(text);
        self
    }

    /// Puts `text`, which has no value, in front.
    pub fn after(mut self, text: &str) -> Self {
        self.text.to_mut().insert_str(0, text);
        self
    }

    /// Adds `text`, in which `?` stands for the value, if there is one.
    pub fn then_if(self, text: &str, value: Option<impl Into<Param>>) -> Self {
        let Some(value) = value else { return self };
        let place = format!("${}", self.values.len() + 1);
        self.then(&text.replace('?', &place)).bind(value)
    }

    /// Adds `(…), (…)`: many rows in one statement cost one round trip.
    pub fn then_rows(mut self, rows: impl IntoIterator<Item = Vec<Param>>) -> Self {
        for (index, row) in rows.into_iter().enumerate() {
            let first = self.values.len() + 1;
            let places: Vec<_> = (first..first + row.len()).map(|at| format!("${at}")).collect();
            self = self.then(&format!(
                "{} ({})",
                if index == 0 { "" } else { "," },
                places.join(", ")
            ));
            self.values.extend(row);
        }
        self
    }

    /// Adds ` AND column IN (…)`. There must be at least one value.
    pub fn and_in(self, column: &str, values: impl IntoIterator<Item: Into<Param>>) -> Self {
        let values = values.into_iter().map(Into::into).collect();
        self.then(&format!(" AND {column} IN")).then_rows([values])
    }

    /// SQLite finds each `$n` by a search through all of them, but a `?` by its position.
    fn for_sqlite(mut self) -> Query<'static, Sqlite, SqliteArguments> {
        if self.values.len() > FEW_VALUES
            && let Some(text) = without_numbers(&self.text)
        {
            self.text = text.into();
        }
        self.query()
    }

    fn query<DB: sqlx::Database>(self) -> Query<'static, DB, DB::Arguments>
    where
        Option<String>: Encode<'static, DB> + Type<DB>,
        Option<i64>: Encode<'static, DB> + Type<DB>,
        Option<f64>: Encode<'static, DB> + Type<DB>,
        bool: Encode<'static, DB> + Type<DB>,
        Option<Vec<u8>>: Encode<'static, DB> + Type<DB>,
    {
        let query = sqlx::query(AssertSqlSafe(self.text));
        self.values.into_iter().fold(query, |query, value| match value {
            Param::Text(value) => query.bind(value),
            Param::Whole(value) => query.bind(value),
            Param::Real(value) => query.bind(value),
            Param::Flag(value) => query.bind(value),
            Param::Bytes(value) => query.bind(value),
        })
    }

    /// Runs a change, and counts the rows that it changed.
    pub async fn run(self, on: impl Into<On<'_>>) -> Result<u64, StoreError> {
        self.execute(on.into()).await
    }

    fn execute(self, on: On<'_>) -> BoxFuture<'_, Result<u64, StoreError>> {
        measured(on.time_limit(), async move {
            Ok(match on {
                On::Database(Database::Sqlite(file)) => {
                    self.for_sqlite().execute(&file.writer).await?.rows_affected()
                }
                On::Database(Database::Postgres(server)) => {
                    self.query().execute(server.pool().await?).await?.rows_affected()
                }
                On::Transaction(Transaction::Sqlite(open)) => {
                    self.for_sqlite().execute(&mut **open).await?.rows_affected()
                }
                On::Transaction(Transaction::Postgres(open)) => {
                    self.query().execute(&mut **open).await?.rows_affected()
                }
            })
        })
    }

    pub fn raw_rows(self, on: On<'_>) -> BoxFuture<'_, Result<Vec<RawRow>, StoreError>> {
        let of_sqlite = |rows: Vec<_>| rows.into_iter().map(RawRow::Sqlite).collect();
        let of_postgres = |rows: Vec<_>| rows.into_iter().map(RawRow::Postgres).collect();
        measured(on.time_limit(), async move {
            Ok(match on {
                On::Database(Database::Sqlite(file)) => {
                    of_sqlite(self.for_sqlite().fetch_all(&file.readers).await?)
                }
                On::Database(Database::Postgres(server)) => {
                    of_postgres(self.query().fetch_all(server.pool().await?).await?)
                }
                On::Transaction(Transaction::Sqlite(open)) => {
                    of_sqlite(self.for_sqlite().fetch_all(&mut **open).await?)
                }
                On::Transaction(Transaction::Postgres(open)) => {
                    of_postgres(self.query().fetch_all(&mut **open).await?)
                }
            })
        })
    }

    /// Fetches all rows. Outside a transaction the statement must only read, since it runs on
    /// SQLite's reader pool.
    pub async fn all<T: Row>(self, on: impl Into<On<'_>>) -> Result<Vec<T>, StoreError> {
        let rows = self.raw_rows(on.into()).await?;
        #[cfg(test)]
        crate::testing::fleet::note_query(rows.len());
        Ok(rows.iter().map(RawRow::decode).collect::<Result<_, _>>()?)
    }

    pub async fn first<T: Row>(self, on: impl Into<On<'_>>) -> Result<Option<T>, StoreError> {
        Ok(self.all(on).await?.into_iter().next())
    }

    /// The only column of each row.
    pub async fn column<T>(self, on: impl Into<On<'_>>) -> Result<Vec<T>, StoreError>
    where
        (T,): Row,
    {
        Ok(self.all(on).await?.into_iter().map(|(value,)| value).collect())
    }

    /// The only column of the first row.
    pub async fn value<T>(self, on: impl Into<On<'_>>) -> Result<Option<T>, StoreError>
    where
        (T,): Row,
    {
        Ok(self.first(on).await?.map(|(value,)| value))
    }
}

/// Splits rows into chunks for one statement each, of at most `most` rows and about
/// `STATEMENT_BYTES`.
pub(super) fn per_statement<T>(
    rows: &[T],
    most: usize,
    bytes_of: impl Fn(&T) -> usize,
) -> Vec<&[T]> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (index, row) in rows.iter().enumerate() {
        bytes += bytes_of(row);
        if bytes >= STATEMENT_BYTES || index + 1 - start == most || index + 1 == rows.len() {
            parts.push(&rows[start..=index]);
            (start, bytes) = (index + 1, 0);
        }
    }
    parts
}

/// Replaces each `$n` with `?`. `None` unless they count up from 1.
fn without_numbers(text: &str) -> Option<String> {
    let mut parts = text.split('$');
    let mut plain = parts.next()?.to_owned();
    for (expected, part) in (1..).zip(parts) {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        if part[..part.len() - rest.len()].parse() != Ok::<usize, _>(expected) {
            return None;
        }
        plain.extend(["?", rest]);
    }
    Some(plain)
}

impl On<'_> {
    fn time_limit(&self) -> Duration {
        match self {
            Self::Database(database) => database.time_limit(),
            Self::Transaction(transaction) => transaction.time_limit(),
        }
    }
}

/// The future's type is erased. Otherwise each of the many futures that run a statement embeds both
/// drivers' futures, and the compiler spends most of its time proving them `Send` again and again.
fn measured<'a, T: Send + 'a>(
    time_limit: Duration,
    work: impl Future<Output = Result<T, StoreError>> + Send + 'a,
) -> BoxFuture<'a, Result<T, StoreError>> {
    Box::pin(async move {
        #[cfg(test)]
        let _clock = crate::testing::hold_clock();
        let started = Instant::now();
        let outcome = timeout(time_limit, work).await.unwrap_or(Err(StoreError::Timeout));
        METRICS.store_statement(started.elapsed(), outcome.is_ok());
        outcome
    })
}

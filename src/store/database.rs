//! One interface to SQLite and PostgreSQL. Every statement is written once, in the SQL that they
//! share.
//!
//! The futures that most callers await are boxed, for the reason given at `sql::measured`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use secrecy::{ExposeSecret, SecretString};
use sqlx::migrate::{Migration, Migrator};
use sqlx::{AssertSqlSafe, PgPool, Postgres, SqlSafeStr, Sqlite};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::StoreError;
use super::postgres::Connections;
use super::sqlite::SqliteFile;
use crate::background;

pub(super) static MIGRATIONS: Migrator = sqlx::migrate!("src/store/migrations");

/// The timeout of one statement. A server that is frozen or cut off never reports an error.
const POSTGRES_TIMEOUT: Duration = Duration::from_secs(10);
const SQLITE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) enum Database {
    Sqlite(SqliteFile),
    Postgres(Server),
}

#[derive(Clone)]
pub(super) struct Server {
    pub connections: Connections,
    migrated: Arc<OnceCell<()>>,
}

pub(super) enum Transaction {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(sqlx::Transaction<'static, Postgres>),
}

impl Server {
    /// Migrates on first contact, since a gateway starts whether the server is there or not.
    pub async fn pool(&self) -> Result<&PgPool, StoreError> {
        if !self.migrated.initialized() {
            // Check the connection first, so that callers fail together and not one by one in the
            // `OnceCell`.
            self.connections.reach().await?;
            // In its own task, so that the caller's deadline cannot abort a long migration again
            // and again.
            let pool = self.connections.pool.clone();
            let migrated = Arc::clone(&self.migrated);
            let migrating = background::spawn(async move {
                migrated.get_or_try_init(|| migrate(&pool)).await.copied()
            });
            migrating.await.map_err(|_| StoreError::Timeout)??;
        }
        Ok(&self.connections.pool)
    }
}

/// Migrates on a connection that is closed afterwards, since a failure leaves the migration lock
/// held.
async fn migrate(pool: &PgPool) -> Result<(), StoreError> {
    let mut connection = pool.acquire().await?.detach();
    sqlx::query("SET statement_timeout = 0").execute(&mut connection).await?;
    Ok(for_postgres(&MIGRATIONS).run_direct(None, &mut connection, false).await?)
}

/// SQLite orders text by its bytes, and cursors rely on that. PostgreSQL must be told to, and has
/// its own name for a BLOB. Only it has unlogged tables.
pub(super) fn for_postgres(migrator: &Migrator) -> Migrator {
    let adapted = migrator.iter().map(|one| {
        let sql = one.sql.as_str().replace(" TEXT", r#" TEXT COLLATE "C""#);
        let sql = sql.replace(" BLOB", " BYTEA").replace("/* UNLOGGED */", "UNLOGGED");
        let sql = AssertSqlSafe(sql).into_sql_str();
        Migration::new(one.version, one.description.clone(), one.migration_type, sql, one.no_tx)
    });
    Migrator::with_migrations(adapted.collect())
}

impl Database {
    pub async fn in_file(path: &Path) -> Result<Self, StoreError> {
        let file = SqliteFile::open(path).await?;
        MIGRATIONS.run(&file.writer).await?;
        Ok(Self::Sqlite(file))
    }

    /// Does not connect yet.
    pub fn on_server(url: &SecretString) -> Result<Self, StoreError> {
        let connections = Connections::new(url.expose_secret())?;
        Ok(Self::Postgres(Server { connections, migrated: Arc::default() }))
    }

    /// For reading, without a migration. `None` if no gateway has made its tables yet.
    pub async fn open_unmigrated(
        file: &Path,
        url: Option<&SecretString>,
    ) -> Result<Option<Self>, StoreError> {
        let Some(url) = url else {
            return Ok(file.exists().then(|| Self::Sqlite(SqliteFile::read_only(file))));
        };
        let connections = Connections::new(url.expose_secret())?;
        connections.reach().await?;
        let has_tables = sqlx::query_scalar("SELECT to_regclass('api_keys') IS NOT NULL");
        let has_tables: bool =
            timeout(POSTGRES_TIMEOUT, has_tables.fetch_one(&connections.pool)).await??;
        let migrated = Arc::new(OnceCell::from(()));
        Ok(has_tables.then_some(Self::Postgres(Server { connections, migrated })))
    }

    pub fn time_limit(&self) -> Duration {
        match self {
            Self::Sqlite(_) => SQLITE_TIMEOUT,
            Self::Postgres(_) => POSTGRES_TIMEOUT,
        }
    }

    pub fn begin(&self) -> BoxFuture<'_, Result<Transaction, StoreError>> {
        Box::pin(async move {
            #[cfg(test)]
            let _clock = crate::testing::hold_clock();
            let beginning = async {
                Ok(match self {
                    Self::Sqlite(file) => Transaction::Sqlite(file.begin().await?),
                    Self::Postgres(server) => {
                        Transaction::Postgres(server.pool().await?.begin().await?)
                    }
                })
            };
            timeout(self.time_limit(), beginning).await?
        })
    }

    /// Reads that all see one moment, and hold up no writer.
    pub fn snapshot(&self) -> BoxFuture<'_, Result<Transaction, StoreError>> {
        Box::pin(async move {
            Ok(match self {
                Self::Sqlite(file) => Transaction::Sqlite(file.readers.begin().await?),
                Self::Postgres(server) => {
                    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
                    Transaction::Postgres(server.pool().await?.begin_with(begin).await?)
                }
            })
        })
    }

    /// Makes all commits survive a power cut. PostgreSQL already does so at each commit.
    pub fn sync(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move {
            match self {
                Self::Sqlite(file) => file.sync().await,
                Self::Postgres(_) => Ok(()),
            }
        })
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(file) => file.close().await,
            Self::Postgres(server) => server.connections.pool.close().await,
        }
    }
}

impl Transaction {
    pub fn time_limit(&self) -> Duration {
        match self {
            Self::Sqlite(_) => SQLITE_TIMEOUT,
            Self::Postgres(_) => POSTGRES_TIMEOUT,
        }
    }

    pub fn commit(self) -> BoxFuture<'static, Result<(), StoreError>> {
        Box::pin(async move {
            let time_limit = self.time_limit();
            #[cfg(test)]
            let _clock = crate::testing::hold_clock();
            let committed = match self {
                Self::Sqlite(transaction) => timeout(time_limit, transaction.commit()).await?,
                Self::Postgres(transaction) => timeout(time_limit, transaction.commit()).await?,
            };
            Ok(committed?)
        })
    }
}

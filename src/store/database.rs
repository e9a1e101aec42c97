//! The two databases behind one door. Every statement is written once, in the SQL that they share.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use sqlx::migrate::{Migration, Migrator};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection, PgPool, Postgres, SqlSafeStr, Sqlite};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::StoreError;
use super::sqlite::SqliteFile;

static MIGRATIONS: Migrator = sqlx::migrate!("src/store/migrations");

const CONNECTIONS: u32 = 16;
/// sqlx retries a refused connection until this is up, so it is how long a 503 takes.
const CONNECT_WAIT: Duration = Duration::from_secs(5);
/// For one statement. A server that is frozen or cut off says nothing at all.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);
const FILE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) enum Database {
    Sqlite(SqliteFile),
    Postgres(Server),
}

#[derive(Clone)]
pub(super) struct Server {
    pool: PgPool,
    migrated: Arc<OnceCell<()>>,
}

pub(super) enum Transaction {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(sqlx::Transaction<'static, Postgres>),
}

impl Server {
    pub async fn reach(&self) -> Result<(), StoreError> {
        Ok(self.pool.acquire().await.map(drop)?)
    }

    /// Migrates on first contact, since a gateway starts whether the server is there or not.
    pub async fn pool(&self) -> Result<&PgPool, StoreError> {
        if !self.migrated.initialized() {
            // Fails fast for everyone at once, where the cell would make them fail in turn.
            self.reach().await?;
            // Outside the caller's deadline: a migration may take long, and must not be begun over and over.
            let Self { pool, migrated } = self.clone();
            let migrating =
                tokio::spawn(
                    async move { migrated.get_or_try_init(|| migrate(&pool)).await.copied() },
                );
            migrating.await.map_err(|_| StoreError::Timeout)??;
        }
        Ok(&self.pool)
    }
}

/// On a connection that is closed afterwards, since a failure leaves the migrations' lock held.
async fn migrate(pool: &PgPool) -> Result<(), StoreError> {
    let mut connection = pool.acquire().await?.detach();
    sqlx::query("SET statement_timeout = 0").execute(&mut connection).await?;
    Ok(bytewise(&MIGRATIONS).run_direct(None, &mut connection, false).await?)
}

/// SQLite orders text by its bytes, and cursors rely on that. PostgreSQL must be told to.
fn bytewise(migrator: &Migrator) -> Migrator {
    let adapted = migrator.iter().map(|one| {
        let sql = one.sql.as_str().replace(" TEXT", r#" TEXT COLLATE "C""#);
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
        // The parser's own message may quote the URL, and so the password.
        let options =
            PgConnectOptions::from_str(url.expose_secret()).map_err(|_| StoreError::Address)?;
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(CONNECT_WAIT)
            .after_connect(|connection, _| {
                // A gateway that freezes inside a transaction must not hold the others' rows.
                // And a statement that we have given up on must not commit later.
                let limit = sqlx::query("SELECT set_config('idle_in_transaction_session_timeout', '10s', false), set_config('statement_timeout', '9s', false)");
                Box::pin(async move { limit.execute(connection).await.map(drop) })
            })
            // sqlx's own ping here has no deadline, and would hold the place while a server is cut off.
            .after_release(|connection, _| {
                Box::pin(async { Ok(matches!(timeout(CONNECT_WAIT, connection.ping()).await, Ok(Ok(())))) })
            })
            .connect_lazy_with(options.application_name("saltgate"));
        Ok(Self::Postgres(Server { pool, migrated: Arc::default() }))
    }

    pub fn patience(&self) -> Duration {
        match self {
            Self::Sqlite(_) => FILE_PATIENCE,
            Self::Postgres(_) => SERVER_PATIENCE,
        }
    }

    pub async fn begin(&self) -> Result<Transaction, StoreError> {
        let beginning = async {
            Ok(match self {
                Self::Sqlite(file) => Transaction::Sqlite(file.begin().await?),
                Self::Postgres(server) => {
                    Transaction::Postgres(server.pool().await?.begin().await?)
                }
            })
        };
        timeout(self.patience(), beginning).await?
    }

    /// Reads that all see one moment, and hold up no writer.
    pub async fn snapshot(&self) -> Result<Transaction, StoreError> {
        Ok(match self {
            Self::Sqlite(file) => Transaction::Sqlite(file.readers.begin().await?),
            Self::Postgres(server) => {
                let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
                Transaction::Postgres(server.pool().await?.begin_with(begin).await?)
            }
        })
    }

    /// Puts what is committed beyond a power cut. PostgreSQL does so at each commit.
    pub async fn sync(&self) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(file) => file.sync().await,
            Self::Postgres(_) => Ok(()),
        }
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(file) => file.close().await,
            Self::Postgres(server) => server.pool.close().await,
        }
    }
}

impl Transaction {
    pub fn patience(&self) -> Duration {
        match self {
            Self::Sqlite(_) => FILE_PATIENCE,
            Self::Postgres(_) => SERVER_PATIENCE,
        }
    }

    pub async fn commit(self) -> Result<(), StoreError> {
        let patience = self.patience();
        let committed = match self {
            Self::Sqlite(transaction) => timeout(patience, transaction.commit()).await?,
            Self::Postgres(transaction) => timeout(patience, transaction.commit()).await?,
        };
        Ok(committed?)
    }
}

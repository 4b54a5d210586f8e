//! Opening and migrating a database, and riding out its restarts.

use std::{
    fs::{DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use backon::{ConstantBuilder, Retryable};
use reqwest::Url;
use sqlx::{
    AnyConnection, AnyPool, AssertSqlSafe, Connection, Executor, SqlSafeStr,
    any::AnyPoolOptions,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

use super::{Error, Location};

/// A released migration is never edited: its checksum is in users' journals.
const SQLITE: [&str; 1] = [include_str!("../../migrations/sqlite/1_journal.sql")];
const POSTGRES: [&str; 1] = [include_str!("../../migrations/postgres/1_journal.sql")];

const SQLITE_READERS: u32 = 2;
const POSTGRES_CONNECTIONS: u32 = 12;

/// How long a server may be away before its runs are given up.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);
/// After a failover, the open connections may neither answer nor close.
const FIRST_TRY_TIMEOUT: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Pools {
    pub general: AnyPool,
    /// For the runs' entries. On SQLite it is one connection, since its cache lasts only while no other writes.
    pub writing: AnyPool,
}

pub async fn open(location: &Location) -> anyhow::Result<Pools> {
    sqlx::any::install_default_drivers();
    match location {
        Location::Folder(folder) => sqlite(folder)
            .await
            .with_context(|| format!("cannot open the journal in {}", folder.display())),
        Location::Postgres { url, lease } => {
            let pool = postgres(url, *lease)
                .await
                .context("cannot open the journal on PostgreSQL")?;
            Ok(Pools {
                general: pool.clone(),
                writing: pool,
            })
        }
    }
}

async fn sqlite(folder: &Path) -> anyhow::Result<Pools> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    // Neither the switch to WAL nor a migration waits for another process that does the same.
    let turn = File::open(folder)?;
    let _turn = tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await??;
    let file = std::path::absolute(folder.join("journal.db"))?;
    // Only if it is new: closing a file drops the locks that SQLite holds on it in this process.
    if !file.exists() {
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&file)?;
    }
    let url = Url::from_file_path(&file).map_err(|()| anyhow!("its path cannot be made a URL"))?;
    // A short log is soon written over, which syncs faster than growing it does.
    let set_up = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 200; \
                  PRAGMA cache_size = -512";
    let (url, readers) = (
        format!("sqlite://{}", url.path()),
        AnyPoolOptions::new().max_connections(SQLITE_READERS),
    );
    let general = connect(&url, readers, set_up.to_owned(), &SQLITE).await?;
    Ok(Pools {
        writing: general
            .options()
            .clone()
            .max_connections(1)
            .connect_lazy(&url)?,
        general,
    })
}

async fn postgres(url: &str, lease: Duration) -> anyhow::Result<AnyPool> {
    ensure!(
        url.starts_with("postgres://") || url.starts_with("postgresql://"),
        "its URL must begin with postgres://"
    );
    // A replica that freezes within a transaction must not keep its runs locked past its lease.
    let set_up = format!(
        "SET idle_in_transaction_session_timeout = {}",
        lease.as_millis()
    );
    let pool = AnyPoolOptions::new()
        .max_connections(POSTGRES_CONNECTIONS)
        .after_release(|connection, _| Box::pin(answers(connection)))
        .before_acquire(|connection, pooled| {
            Box::pin(
                async move { Ok(pooled.idle_for < PING_TIMEOUT || answers(connection).await?) },
            )
        });
    connect(url, pool, set_up, &POSTGRES).await
}

/// An error makes the pool drop the connection without a goodbye, which would hang too.
async fn answers(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    within(PING_TIMEOUT, connection.ping()).await.map(|()| true)
}

async fn connect(
    url: &str,
    pool: AnyPoolOptions,
    set_up: String,
    scripts: &[&'static str],
) -> anyhow::Result<AnyPool> {
    // The pool would report any failure as a timeout.
    let mut first = AnyConnection::connect(url).await.map_err(cause)?;
    let migration = |(version, sql): (i64, &&'static str)| {
        Migration::new(
            version,
            "journal".into(),
            MigrationType::Simple,
            sql.into_sql_str(),
            false,
        )
    };
    first
        .execute(AssertSqlSafe(set_up.clone()))
        .await
        .map_err(cause)?;
    Migrator::with_migrations((1..).zip(scripts).map(migration).collect())
        .run(&mut first)
        .await
        .map_err(|error| match error {
            MigrateError::VersionMissing(_) => {
                anyhow!("a newer version of Deckhand wrote it; upgrade this one")
            }
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => cause(error),
            other => anyhow!("{other}"),
        })?;
    let options = pool
        .test_before_acquire(false)
        .after_connect(move |connection, _| {
            let set_up = AssertSqlSafe(set_up.clone());
            Box::pin(async move { connection.execute(set_up).await.map(drop) })
        });
    let pool = options
        .acquire_timeout(Duration::from_secs(10))
        .connect(url)
        .await
        .map_err(cause)?;
    // Last, so that SQLite does not fold its log away as it does when its only connection closes.
    first.close().await?;
    Ok(pool)
}

fn cause(error: sqlx::Error) -> anyhow::Error {
    anyhow!(
        "{}",
        error
            .as_database_error()
            .map_or_else(|| error.to_string(), |cause| cause.message().to_owned())
    )
}

/// Tries a query again while its server is away. It must be safe to repeat.
pub async fn with_retry<T, F>(mut query: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = sqlx::Result<T>>,
{
    let began = tokio::time::Instant::now();
    let pauses = ConstantBuilder::new()
        .with_delay(RETRY_PAUSE)
        .without_max_times();
    // Each try gets longer than the last, in case the query is slow and the connection is sound.
    // The box keeps its many kilobytes out of every run and stream that waits between queries.
    let attempt = || Box::pin(within(FIRST_TRY_TIMEOUT + began.elapsed(), query()));
    Ok(attempt
        .retry(pauses)
        .when(|error| is_transient(error) && began.elapsed() < LONGEST_OUTAGE)
        .await?)
}

async fn within<T>(
    limit: Duration,
    query: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(limit, query)
        .await
        .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the database does not answer"))?
}

fn is_transient(error: &sqlx::Error) -> bool {
    // PostgreSQL's classes for a lost connection, a rollback, a shutdown and a standby.
    const CODES: [&str; 6] = ["08", "40", "57P", "25P03", "25006", "53300"];
    match error {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::Protocol(_) => true,
        sqlx::Error::Database(error) => error.code().is_some_and(|code| {
            code.len() == 5 && CODES.iter().any(|class| code.starts_with(class))
        }),
        _ => false,
    }
}

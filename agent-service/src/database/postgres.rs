//! Connecting to PostgreSQL, and riding out its restarts.

use std::{io, time::Duration};

use anyhow::{anyhow, ensure};
use backon::{ConstantBuilder, Retryable};
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, Connection, Executor, any::AnyPoolOptions};
use tokio::time::Instant;

use super::{error, migrations};

const CONNECTIONS: u32 = 12;

/// How long a server may be away before its runs are given up.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);
/// After a failover, the open connections may neither answer nor close.
const FIRST_TRY_TIMEOUT: Duration = Duration::from_secs(10);
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The codes and classes for a lost connection, a rollback, a shutdown, a standby and too many clients.
const TRANSIENT_CODES: [&str; 6] = ["08", "40", "57P", "25P03", "25006", "53300"];

pub async fn open(url: &str, lease: Duration) -> anyhow::Result<AnyPool> {
    ensure!(
        url.starts_with("postgres://") || url.starts_with("postgresql://"),
        "its URL must begin with postgres://"
    );
    connect(url, lease)
        .await
        .map_err(|cause| anyhow!(error::message(&cause)))
}

async fn connect(url: &str, lease: Duration) -> sqlx::Result<AnyPool> {
    // A replica that freezes within a transaction must not keep its runs locked past its lease.
    let set_up = format!(
        "SET idle_in_transaction_session_timeout = {}",
        lease.as_millis()
    );
    // The pool would report any failure as a timeout.
    let mut first = AnyConnection::connect(url).await?;
    first.execute(AssertSqlSafe(set_up.clone())).await?;
    migrations::run(&migrations::POSTGRES, &mut first).await?;
    first.close().await?;

    AnyPoolOptions::new()
        .max_connections(CONNECTIONS)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
        .after_connect(move |connection, _| {
            let set_up = AssertSqlSafe(set_up.clone());
            Box::pin(async move { connection.execute(set_up).await.map(drop) })
        })
        .after_release(|connection, _| Box::pin(answers(connection)))
        .before_acquire(|connection, pooled| {
            Box::pin(
                async move { Ok(pooled.idle_for < PING_TIMEOUT || answers(connection).await?) },
            )
        })
        .connect(url)
        .await
}

/// An error makes the pool drop the connection without a goodbye, which would hang too.
async fn answers(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    within(PING_TIMEOUT, connection.ping()).await.map(|()| true)
}

/// Tries a query again while the server is away.
pub async fn with_retry<T, F>(mut query: impl FnMut() -> F) -> sqlx::Result<T>
where
    F: Future<Output = sqlx::Result<T>>,
{
    let began = Instant::now();
    let pauses = ConstantBuilder::new()
        .with_delay(RETRY_PAUSE)
        .without_max_times();
    // Each try gets longer than the last, in case the query is slow and the connection is sound.
    // The box keeps its many kilobytes out of every run and stream that waits between queries.
    let attempt = || Box::pin(within(FIRST_TRY_TIMEOUT + began.elapsed(), query()));
    attempt
        .retry(pauses)
        .when(|error| is_transient(error) && began.elapsed() < LONGEST_OUTAGE)
        .await
}

async fn within<T>(
    limit: Duration,
    query: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(limit, query)
        .await
        .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the database does not answer"))?
}

pub fn is_transient(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::Protocol(_) => true,
        _ => error::code(error)
            .is_some_and(|code| TRANSIENT_CODES.iter().any(|class| code.starts_with(class))),
    }
}

//! A run's input and output files, as tar archives in pieces. An archive is staged first, and becomes a run's
//! with one of the run's writes, so no run ever has half of one.

use std::time::Duration;

use bytes::Bytes;
use deckhand_proto::{archive::CHUNK_BYTES, reason::within_limit};
use futures::{Stream, TryStreamExt};
use sqlx::AnyConnection;
use tonic::Status;

use super::{Error, Journal, database::with_retry, now_ms, random_name, write::ago};

const MAX_ARCHIVE_BYTES: usize = 1 << 30;
const UNCLAIMED_LIFE: Duration = Duration::from_secs(86_400);
const OUTPUT_PREFIX: &str = "output:";

impl Journal {
    /// The name that a run keeps an output under. An input's is its staged name.
    pub fn output_name(path: &str) -> String {
        format!("{OUTPUT_PREFIX}{}", path.escape_debug())
    }

    /// Stores an archive that belongs to no run yet, and returns its name.
    pub async fn stage(
        &self,
        pieces: impl Stream<Item = Result<Bytes, Status>>,
    ) -> Result<String, Status> {
        let name = random_name();
        let stored = self.store(&name, pieces).await;
        let sql = "DELETE FROM archives WHERE run_id = '' AND (created_ms < $1 OR name = $2)";
        let failed = if stored.is_err() { name.as_str() } else { "" };
        with_retry(|| {
            sqlx::query(sql)
                .bind(ago(UNCLAIMED_LIFE))
                .bind(failed)
                .execute(&self.pool)
        })
        .await?;
        stored.map(|()| name)
    }

    async fn store(
        &self,
        name: &str,
        pieces: impl Stream<Item = Result<Bytes, Status>>,
    ) -> Result<(), Status> {
        let (mut pieces, mut bytes, mut seq) = (std::pin::pin!(pieces), 0, 0i64);
        while let Some(piece) = pieces.try_next().await? {
            bytes += piece.len();
            within_limit("bytes of archive", bytes, MAX_ARCHIVE_BYTES)?;
            for data in piece.chunks(CHUNK_BYTES) {
                let insert = || {
                    sqlx::query(
                        "INSERT INTO archives VALUES ('', $1, $2, $3, $4) ON CONFLICT DO NOTHING",
                    )
                };
                with_retry(|| {
                    insert()
                        .bind(name)
                        .bind(seq)
                        .bind(now_ms() as i64)
                        .bind(data)
                        .execute(&self.pool)
                })
                .await?;
                seq += 1;
            }
        }
        Ok(())
    }

    /// A piece of a run's archive, or with no `run_id` of a staged one. They count from 0.
    pub async fn piece(&self, run_id: &str, name: &str, seq: i64) -> Result<Option<Bytes>, Error> {
        let query = || {
            sqlx::query_scalar(
                "SELECT data FROM archives WHERE run_id = $1 AND name = $2 AND seq = $3",
            )
        };
        let data: Option<Vec<u8>> = with_retry(|| {
            query()
                .bind(run_id)
                .bind(name.replace('\0', " "))
                .bind(seq)
                .fetch_optional(&self.pool)
        })
        .await?;
        Ok(data.map(Bytes::from))
    }

    pub fn archive(
        self: std::sync::Arc<Self>,
        run_id: String,
        name: String,
    ) -> impl Stream<Item = Result<Bytes, Error>> {
        async_stream::try_stream! {
            for seq in 0.. {
                let Some(piece) = self.piece(&run_id, &name, seq).await? else { break };
                yield piece;
            }
        }
    }
}

pub(super) async fn claim(
    database: &mut AnyConnection,
    staged: &str,
    run_id: &str,
    name: &str,
) -> sqlx::Result<()> {
    let replaced = "DELETE FROM archives WHERE run_id = $2 AND name = $3 \
                    AND ($1 = '' OR EXISTS (SELECT 1 FROM archives WHERE run_id = '' AND name = $1))";
    for sql in [
        replaced,
        "UPDATE archives SET run_id = $2, name = $3 WHERE run_id = '' AND name = $1",
    ] {
        sqlx::query(sql)
            .bind(staged)
            .bind(run_id)
            .bind(name)
            .execute(&mut *database)
            .await?;
    }
    Ok(())
}

pub(super) async fn inherit(
    database: &mut AnyConnection,
    parent: &str,
    run_id: &str,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO archives SELECT $2, name, seq, created_ms, data FROM archives \
               WHERE run_id = $1 AND name NOT LIKE $3 ON CONFLICT DO NOTHING";
    sqlx::query(sql)
        .bind(parent)
        .bind(run_id)
        .bind(format!("{OUTPUT_PREFIX}%"))
        .execute(database)
        .await
        .map(drop)
}

//! Reading runs and their entries.

use std::{collections::HashMap, time::Duration};

use sqlx::{Any, Row as _, any::AnyRow, query::Query};

use super::{Error, Journal, database::with_retry, write::ago};
use deckhand_core::event::Entry;

/// A run as it stood when it was read.
#[derive(Clone, Debug)]
pub struct Row {
    pub id: String,
    pub created_ms: i64,
    pub is_stopped: bool,
    pub holder: String,
    pub epoch: u64,
    pub is_shared: bool,
    pub cursor: u64,
    /// The pod of its open terminal, if it has one.
    pub pod: String,
    pub overview: Vec<u8>,
}

pub struct Orphan {
    pub id: String,
    pub holder: String,
    pub is_queued: bool,
    pub cancelled_by: Option<String>,
}

pub struct Page {
    /// Empty for all.
    pub outcome: String,
    /// The `created_ms` and `id` of the last run of the page before.
    pub after: Option<(i64, String)>,
    pub size: u32,
}

macro_rules! rows {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT id, created_ms, outcome, holder, epoch, is_shared, last_cursor, pod, overview FROM runs ",
            $rest
        ))
    };
}

fn row(from: AnyRow) -> sqlx::Result<Row> {
    let number = |column| from.try_get::<i64, _>(column).map(|number| number as u64);
    Ok(Row {
        id: from.try_get("id")?,
        created_ms: from.try_get("created_ms")?,
        is_stopped: !from.try_get::<String, _>("outcome")?.is_empty(),
        holder: from.try_get("holder")?,
        epoch: number("epoch")?,
        is_shared: number("is_shared")? != 0,
        cursor: number("last_cursor")?,
        pod: from.try_get("pod")?,
        overview: from.try_get("overview")?,
    })
}

impl Journal {
    async fn rows<'a>(
        &self,
        query: impl Fn() -> Query<'a, Any, sqlx::any::AnyArguments>,
    ) -> Result<Vec<Row>, Error> {
        with_retry(|| query().try_map(row).fetch_all(&self.pool)).await
    }

    pub async fn row(&self, run_id: &str) -> Result<Row, Error> {
        // PostgreSQL takes no NUL, even to compare with.
        let found = self
            .rows(|| rows!("WHERE id = $1").bind(run_id.replace('\0', " ")))
            .await?
            .pop();
        found.ok_or_else(|| Error::NoSuchRun(run_id.to_owned()))
    }

    pub async fn row_of_request(&self, request_key: &str) -> Result<Option<Row>, Error> {
        Ok(self
            .rows(|| rows!("WHERE request_key = $1").bind(request_key))
            .await?
            .pop())
    }

    /// Newest first.
    pub async fn list(&self, page: &Page) -> Result<Vec<Row>, Error> {
        let (created_ms, id) = page.after.clone().unwrap_or((i64::MAX, String::new()));
        self.rows(|| {
            let query = match page.outcome.as_str() {
                "" => rows!("WHERE $1 = '' AND (created_ms, id) < ($2, $3) ORDER BY created_ms DESC, id DESC LIMIT $4"),
                _ => rows!("WHERE outcome = $1 AND (created_ms, id) < ($2, $3) ORDER BY created_ms DESC, id DESC LIMIT $4"),
            };
            query.bind(&page.outcome).bind(created_ms).bind(&id).bind(i64::from(page.size))
        })
        .await
    }

    /// Some of the runs that stopped at least `age` ago.
    pub async fn stopped_for(&self, age: Duration) -> Result<Vec<Row>, Error> {
        self.rows(|| rows!("WHERE outcome <> '' AND updated_ms <= $1 LIMIT 200").bind(ago(age)))
            .await
    }

    /// Runs that have not stopped and have no driver: they are queued, or their process is dead, or is this one
    /// and does not drive them. Those that were under way come first, then the oldest.
    pub async fn orphans(&self, is_driven: impl Fn(&str) -> bool) -> Result<Vec<Orphan>, Error> {
        let sql = "SELECT id, owner, holder, cancelled_by FROM runs WHERE outcome = '' ORDER BY updated_ms";
        let active: Vec<(String, String, String, String)> =
            with_retry(|| sqlx::query_as(sql).fetch_all(&self.pool)).await?;
        let (mut orphans, mut is_dead) = (Vec::new(), HashMap::from([(String::new(), true)]));
        for (id, owner, holder, cancelled_by) in active {
            let is_orphan = match is_dead.get(&owner) {
                _ if owner == self.owner.id => !is_driven(&holder),
                Some(is_dead) => *is_dead,
                None => *is_dead
                    .entry(owner.clone())
                    .or_insert(self.owner.is_dead(&owner).await?),
            };
            if is_orphan {
                orphans.push(Orphan {
                    id,
                    holder,
                    is_queued: owner.is_empty(),
                    cancelled_by: Some(cancelled_by).filter(|by| !by.is_empty()),
                });
            }
        }
        orphans.sort_by_key(|orphan| orphan.is_queued);
        Ok(orphans)
    }

    /// How many runs wait for a process with room.
    pub async fn queued(&self) -> Result<usize, Error> {
        let sql = "SELECT COUNT(*) FROM runs WHERE outcome = '' AND owner = ''";
        with_retry(|| sqlx::query_scalar(sql).fetch_one(&self.pool))
            .await
            .map(|count: i64| count as usize)
    }

    /// The holders that have been asked to cancel, and by whom.
    pub async fn cancellations(&self) -> Result<Vec<(String, String)>, Error> {
        let sql = "SELECT holder, cancelled_by FROM runs WHERE outcome = '' AND cancelled_by <> ''";
        with_retry(|| sqlx::query_as(sql).fetch_all(&self.pool)).await
    }

    /// The entries after `after`, up to and with `last`.
    pub async fn entries(&self, run_id: &str, after: u64, last: u64) -> Result<Vec<Entry>, Error> {
        let sql =
            "SELECT body FROM events WHERE run_id = $1 AND seq > $2 AND seq <= $3 ORDER BY seq";
        let query = || {
            sqlx::query_scalar(sql)
                .bind(run_id)
                .bind(after as i64)
                .bind(last as i64)
                .fetch_all(&self.pool)
        };
        let bodies: Vec<String> = with_retry(query).await?;
        if (bodies.len() as u64) < last.saturating_sub(after) {
            return Err(Error::NoSuchRun(run_id.to_owned()));
        }
        let unreadable = |error| {
            Error::Unreadable(format!(
                "run {run_id} has an entry that is damaged or of a newer version: {error}"
            ))
        };
        bodies
            .iter()
            .map(|body| serde_json::from_str(body).map_err(unreadable))
            .collect()
    }

    pub async fn all_entries(&self, row: &Row) -> Result<Vec<Entry>, Error> {
        self.entries(&row.id, 0, row.cursor).await
    }
}

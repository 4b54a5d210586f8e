//! Reading runs and their entries.

use std::{collections::HashMap, time::Duration};

use deckhand_core::event::Entry;
use sqlx::{Row as _, any::AnyRow};

use super::{Error, Journal};
use crate::database::{Query, ago, without_nul};

/// A listing is cut before its overviews come to more than this, unless the first alone does.
const MAX_LISTING_BYTES: i64 = 3 << 20;
const ENTRIES_PER_READ: u64 = 128;
/// More JSON than this is parsed off the async threads.
const MAX_INLINE_PARSE_BYTES: usize = 128 << 10;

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
    /// The pod of its open terminal.
    pub pod: Option<String>,
    /// Who has asked to cancel it. The request ends when the run stops.
    pub cancelled_by: Option<String>,
    pub overview: Vec<u8>,
}

pub struct Orphan {
    pub id: String,
    pub holder: String,
    pub is_queued: bool,
    pub cancelled_by: Option<String>,
}

pub struct Page {
    /// Only the runs that stopped so.
    pub outcome: Option<String>,
    /// The `created_ms` and `id` of the last run of the page before.
    pub after: Option<(i64, String)>,
    pub size: u32,
}

pub struct Listing {
    /// Fewer than the page's size if their overviews are large, but at least one if there is any.
    pub rows: Vec<Row>,
    pub has_more: bool,
}

/// A query for whole rows. Its arguments are the SQL that follows their columns.
macro_rules! select_rows {
    ($($rest:literal),+) => {
        sqlx::query(concat!(
            "SELECT id, created_ms, outcome, holder, epoch, is_shared, last_cursor, pod, cancelled_by, overview ",
            $($rest),+
        ))
    };
}

/// Measures one more run than the page holds, without loading any overview, and then selects those that fit.
macro_rules! select_page {
    ($filter:literal) => {
        select_rows!(
            ", candidates FROM runs JOIN (\
                SELECT id AS listed_id, COUNT(*) OVER () AS candidates, \
                    ROW_NUMBER() OVER newest_first AS place, SUM(bytes) OVER newest_first AS bytes_so_far \
                FROM (SELECT id, created_ms, length(overview) AS bytes FROM runs WHERE ",
            $filter,
            " AND (created_ms, id) < ($2, $3) ORDER BY created_ms DESC, id DESC LIMIT $4 + 1) AS measured \
                WINDOW newest_first AS (ORDER BY created_ms DESC, id DESC)\
            ) AS page ON id = listed_id \
            WHERE place = 1 OR place <= $4 AND bytes_so_far <= $5 ORDER BY place"
        )
    };
}

fn decode_row(stored: &AnyRow) -> sqlx::Result<Row> {
    let number = |column| stored.try_get::<i64, _>(column).map(|value| value as u64);
    let optional = |column| stored.try_get(column).map(unless_empty);
    Ok(Row {
        id: stored.try_get("id")?,
        created_ms: stored.try_get("created_ms")?,
        is_stopped: optional("outcome")?.is_some(),
        holder: stored.try_get("holder")?,
        epoch: number("epoch")?,
        is_shared: number("is_shared")? != 0,
        cursor: number("last_cursor")?,
        pod: optional("pod")?,
        cancelled_by: optional("cancelled_by")?,
        overview: stored.try_get("overview")?,
    })
}

/// The columns hold an empty text for none.
fn unless_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

impl Journal {
    async fn rows<'a>(&'a self, query: impl Fn() -> Query<'a>) -> Result<Vec<Row>, Error> {
        let select = |pool| query().try_map(|row| decode_row(&row)).fetch_all(pool);
        Ok(self.database.read(select).await?)
    }

    pub async fn row(&self, run_id: &str) -> Result<Row, Error> {
        let query = || select_rows!("FROM runs WHERE id = $1").bind(without_nul(run_id));
        let found = self.rows(query).await?.pop();
        found.ok_or_else(|| Error::NoSuchRun(run_id.to_owned()))
    }

    pub async fn row_of_request(&self, request_key: &str) -> Result<Option<Row>, Error> {
        let query = || select_rows!("FROM runs WHERE request_key = $1").bind(request_key);
        Ok(self.rows(query).await?.pop())
    }

    /// Newest first.
    pub async fn list(&self, page: &Page) -> Result<Listing, Error> {
        let (created_ms, id) = page.after.clone().unwrap_or((i64::MAX, String::new()));
        let query = || {
            let query = match &page.outcome {
                Some(outcome) => select_page!("outcome = $1").bind(without_nul(outcome)),
                None => select_page!("$1 = ''").bind(""),
            };
            query
                .bind(created_ms)
                .bind(without_nul(&id))
                .bind(i64::from(page.size.max(1)))
                .bind(MAX_LISTING_BYTES)
        };
        let stored = self.database.read(|pool| query().fetch_all(pool)).await?;
        let candidates: i64 = match stored.first() {
            Some(row) => row.try_get("candidates")?,
            None => 0,
        };
        Ok(Listing {
            has_more: candidates as usize > stored.len(),
            rows: stored.iter().map(decode_row).collect::<Result<_, _>>()?,
        })
    }

    /// Some of the runs that stopped at least `age` ago.
    pub async fn stopped_for(&self, age: Duration) -> Result<Vec<Row>, Error> {
        let query = || {
            select_rows!("FROM runs WHERE outcome <> '' AND updated_ms <= $1 LIMIT 200")
                .bind(ago(age))
        };
        self.rows(query).await
    }

    /// Runs that have not stopped and have no driver: they are queued, or their process is dead, or is this one
    /// and does not drive them. Those that were under way come first, then the oldest.
    pub async fn orphans(&self, is_driven: impl Fn(&str) -> bool) -> Result<Vec<Orphan>, Error> {
        let sql = "SELECT id, owner, holder, cancelled_by FROM runs WHERE outcome = '' ORDER BY updated_ms";
        let active: Vec<(String, String, String, String)> = self
            .database
            .read(|pool| sqlx::query_as(sql).fetch_all(pool))
            .await?;
        let mut orphans = Vec::new();
        let mut is_dead_by_owner = HashMap::new();
        for (id, owner, holder, cancelled_by) in active {
            let is_queued = owner.is_empty();
            let is_orphan = if is_queued {
                true
            } else if owner == self.owner.id {
                !is_driven(&holder)
            } else if let Some(is_dead) = is_dead_by_owner.get(&owner) {
                *is_dead
            } else {
                let is_dead = self.owner.is_dead(&owner).await?;
                is_dead_by_owner.insert(owner, is_dead);
                is_dead
            };
            if is_orphan {
                orphans.push(Orphan {
                    id,
                    holder,
                    is_queued,
                    cancelled_by: unless_empty(cancelled_by),
                });
            }
        }
        orphans.sort_by_key(|orphan| orphan.is_queued);
        Ok(orphans)
    }

    /// How many runs wait for a process to take them.
    pub async fn queued(&self) -> Result<usize, Error> {
        let sql = "SELECT COUNT(*) FROM runs WHERE outcome = '' AND owner = ''";
        let count: i64 = self
            .database
            .read(|pool| sqlx::query_scalar(sql).fetch_one(pool))
            .await?;
        Ok(count as usize)
    }

    /// The holders that have been asked to cancel, and by whom.
    pub async fn cancellations(&self) -> Result<Vec<(String, String)>, Error> {
        let sql = "SELECT holder, cancelled_by FROM runs WHERE outcome = '' AND cancelled_by <> ''";
        let select = |pool| sqlx::query_as(sql).fetch_all(pool);
        Ok(self.database.read(select).await?)
    }

    /// The entries after `after`, up to and with `last`. Frames that lie in blobs are left to `load_frames`.
    pub async fn entries(&self, run_id: &str, after: u64, last: u64) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        let mut cursor = after;
        while cursor < last {
            let page_end = last.min(cursor.saturating_add(ENTRIES_PER_READ));
            let bodies = self.bodies(run_id, cursor, page_end).await?;
            let bytes: usize = bodies.iter().map(String::len).sum();
            let parsed = if bytes <= MAX_INLINE_PARSE_BYTES {
                parse(&bodies)
            } else {
                tokio::task::spawn_blocking(move || parse(&bodies)).await?
            };
            let page = parsed.map_err(|error| {
                Error::Unreadable(format!(
                    "run {run_id} has an entry that is damaged or of a newer version: {error}"
                ))
            })?;
            entries.extend(page);
            cursor = page_end;
        }
        Ok(entries)
    }

    pub async fn all_entries(&self, row: &Row) -> Result<Vec<Entry>, Error> {
        self.entries(&row.id, 0, row.cursor).await
    }

    async fn bodies(&self, run_id: &str, after: u64, last: u64) -> Result<Vec<String>, Error> {
        let sql =
            "SELECT body FROM events WHERE run_id = $1 AND seq > $2 AND seq <= $3 ORDER BY seq";
        let select = || {
            sqlx::query_scalar(sql)
                .bind(run_id)
                .bind(after as i64)
                .bind(last as i64)
        };
        let bodies: Vec<String> = self.database.read(|pool| select().fetch_all(pool)).await?;
        // It has been deleted since its row was read.
        if (bodies.len() as u64) < last - after {
            return Err(Error::NoSuchRun(run_id.to_owned()));
        }
        Ok(bodies)
    }
}

fn parse(bodies: &[String]) -> serde_json::Result<Vec<Entry>> {
    bodies
        .iter()
        .map(|body| serde_json::from_str(body))
        .collect()
}

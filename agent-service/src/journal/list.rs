//! Pages of runs, newest first, narrowed by a filter.
//!
//! 1. Walk one index from the newest run back, and test the other conditions on the way: that of words for a search,
//!    and otherwise that of the condition which the fewest runs meet. So a page costs what it holds, however many
//!    runs there are.
//! 2. Load as many of the runs that were found as fit a message.
//!
//! Tags and words are as fresh as `index` has last made them.

use std::collections::BTreeSet;

use sqlx::{Row as _, any::AnyRow};

use super::{
    Error, Journal, Row, Tag,
    index::first_passage_id,
    read::{decode_row, row_columns},
};
use crate::database::{Database, Statement};

/// A listing is cut before its overviews come to more than this, unless the first alone does.
const MAX_LISTING_BYTES: i64 = 3 << 20;

/// Of two conditions that this many runs meet, either will do to walk by.
const MAX_COUNTED_RUNS: i64 = 500;

/// Each condition that is set must hold.
#[derive(Clone, Default, PartialEq)]
pub struct Filter {
    pub run_id: Option<String>,
    /// Empty for the runs that have not stopped.
    pub outcome: Option<String>,
    /// The run had stopped by this time, since the Unix epoch.
    pub stopped_by_ms: Option<i64>,
    pub tags: Vec<Tag>,
    /// Words that stand together, as `search::words` writes them.
    pub phrase: Option<String>,
}

#[derive(Default)]
pub struct Page {
    pub filter: Filter,
    /// The `created_ms` and `id` of the last run of the page before.
    pub after: Option<(i64, String)>,
    pub size: u32,
}

pub struct Listing {
    /// Fewer than the page's size if their overviews are large, but at least one if there is any.
    pub rows: Vec<Row>,
    pub has_more: bool,
}

/// A run that passes the filter. They are ordered from the oldest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    created_ms: i64,
    id: String,
    overview_bytes: i64,
}

impl Found {
    fn decode(stored: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            created_ms: stored.try_get(0)?,
            id: stored.try_get(1)?,
            overview_bytes: stored.try_get(2)?,
        })
    }
}

impl Page {
    /// One more than it holds tells whether another follows.
    fn wanted(&self) -> usize {
        self.size.max(1) as usize + 1
    }

    fn start(&self) -> (i64, &str) {
        let after = self.after.as_ref();
        after.map_or((i64::MAX, ""), |(created_ms, id)| (*created_ms, id))
    }
}

impl Journal {
    pub async fn list(&self, page: &Page) -> Result<Listing, Error> {
        let found = match &page.filter.phrase {
            Some(phrase) => self.search(page, phrase).await?,
            None => self.walk(page).await?,
        };
        let mut ids = Vec::new();
        let mut bytes = 0;
        for run in found.iter().take(page.wanted() - 1) {
            bytes += run.overview_bytes;
            if bytes > MAX_LISTING_BYTES && !ids.is_empty() {
                break;
            }
            ids.push(&run.id);
        }
        let has_more = found.len() > ids.len();
        let mut rows = Vec::new();
        if !ids.is_empty() {
            let mut select = Statement::new(concat!("SELECT ", row_columns!(), " FROM runs"));
            select.sql(" WHERE id IN (").texts(ids).sql(")");
            rows = self.select(&select, decode_row).await?;
            rows.sort_by(|one, other| {
                (other.created_ms, &other.id).cmp(&(one.created_ms, &one.id))
            });
        }
        Ok(Listing { rows, has_more })
    }

    async fn walk(&self, page: &Page) -> Result<Vec<Found>, Error> {
        let leading_tag = self.rarest_tag(&page.filter).await?;
        let mut select = select_found();
        let (key, order) = match leading_tag {
            Some(tag) => {
                // SQLite keeps the order of a CROSS JOIN.
                select.sql(" FROM run_tags AS led CROSS JOIN runs WHERE runs.id = led.run_id AND led.tag = ");
                select.text(&tag.0).sql(" AND ");
                (
                    "(led.created_ms, led.run_id)",
                    "led.created_ms DESC, led.run_id DESC",
                )
            }
            None => {
                select.sql(" FROM runs WHERE ");
                (
                    "(runs.created_ms, runs.id)",
                    "runs.created_ms DESC, runs.id DESC",
                )
            }
        };
        push_start(&mut select, key, page);
        push_conditions(&mut select, &page.filter, leading_tag);
        select
            .sql(" ORDER BY ")
            .sql(order)
            .sql(" LIMIT ")
            .number(page.wanted() as i64);
        self.select(&select, Found::decode).await
    }

    /// `None` if the filter has no tag, or fewer runs have its outcome.
    async fn rarest_tag<'a>(&self, filter: &'a Filter) -> Result<Option<&'a Tag>, Error> {
        if filter.tags.len() + usize::from(filter.outcome.is_some()) <= 1 {
            return Ok(filter.tags.first());
        }
        let mut counts = Vec::new();
        if let Some(outcome) = &filter.outcome {
            counts.push((self.count("runs WHERE outcome = ", outcome).await?, None));
        }
        for tag in &filter.tags {
            counts.push((
                self.count("run_tags WHERE tag = ", &tag.0).await?,
                Some(tag),
            ));
        }
        let rarest = counts.into_iter().min_by_key(|(count, _)| *count);
        Ok(rarest.and_then(|(_, tag)| tag))
    }

    async fn count(&self, rows_where: &'static str, value: &str) -> Result<i64, Error> {
        let mut select = Statement::new("SELECT COUNT(*) FROM (SELECT 1 FROM ");
        select.sql(rows_where).text(value);
        // The order keeps PostgreSQL on the index, where it can stop at the limit.
        select
            .sql(" ORDER BY created_ms DESC LIMIT ")
            .number(MAX_COUNTED_RUNS)
            .sql(") AS counted");
        let counts = self.select(&select, |row| row.try_get(0)).await?;
        Ok(counts.first().copied().unwrap_or(0))
    }

    /// Passages come in the order of their runs' milliseconds alone, and a run may have many. So this reads on until
    /// it is past the millisecond of the last run that it needs.
    async fn search(&self, page: &Page, phrase: &str) -> Result<Vec<Found>, Error> {
        let limit = page.wanted() + page.wanted().div_ceil(4);
        let mut found = BTreeSet::new();
        let mut seen = BTreeSet::new();
        let mut before = first_passage_id(page.start().0.saturating_add(1));
        loop {
            let select = self.select_passages(page, phrase, before, limit);
            let decode = |row: &AnyRow| Ok((Found::decode(row)?, row.try_get(3)?));
            let passages = self.select(&select, decode).await?;
            let is_last = passages.len() < limit;
            for (run, passage_id) in passages {
                before = passage_id;
                if seen.insert(run.id.clone()) {
                    found.insert(run);
                }
            }
            let last_needed = found.iter().nth_back(page.wanted() - 1);
            if is_last || last_needed.is_some_and(|run| before < first_passage_id(run.created_ms)) {
                return Ok(found.into_iter().rev().collect());
            }
        }
    }

    fn select_passages(&self, page: &Page, phrase: &str, before: i64, limit: usize) -> Statement {
        let mut select = select_found();
        let id = match self.database {
            Database::Sqlite(_) => {
                select.sql(", passages.id FROM passage_words CROSS JOIN passages CROSS JOIN runs");
                select.sql(" WHERE passages.id = passage_words.rowid");
                select
                    .sql(" AND passage_words MATCH ")
                    .text(&format!("\"{phrase}\""));
                "passage_words.rowid"
            }
            Database::Postgres(_) => {
                select.sql(", passages.id FROM passages CROSS JOIN runs");
                select
                    .sql(" WHERE string_to_array(words, ' ') @> string_to_array(")
                    .text(phrase);
                select
                    .sql(", ' ') AND strpos(' ' || words || ' ', ")
                    .text(&format!(" {phrase} "))
                    .sql(") > 0");
                "passages.id"
            }
        };
        select.sql(" AND runs.id = passages.run_id AND ");
        select.sql(id).sql(" < ").number(before).sql(" AND ");
        push_start(&mut select, "(runs.created_ms, runs.id)", page);
        push_conditions(&mut select, &page.filter, None);
        select
            .sql(" ORDER BY ")
            .sql(id)
            .sql(" DESC LIMIT ")
            .number(limit as i64);
        select
    }

    async fn select<T>(
        &self,
        select: &Statement,
        decode: impl Fn(&AnyRow) -> sqlx::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let stored = self
            .database
            .read(|pool| select.query().fetch_all(pool))
            .await?;
        Ok(stored.iter().map(decode).collect::<Result<_, _>>()?)
    }
}

fn select_found() -> Statement {
    Statement::new("SELECT runs.created_ms, runs.id, CAST(length(runs.overview) AS BIGINT)")
}

/// `key` is a pair of a run's `created_ms` and id.
fn push_start(select: &mut Statement, key: &'static str, page: &Page) {
    let (created_ms, id) = page.start();
    select
        .sql(key)
        .sql(" < (")
        .number(created_ms)
        .sql(", ")
        .text(id)
        .sql(")");
}

/// All but the phrase, and the tag that leads the walk.
fn push_conditions(select: &mut Statement, filter: &Filter, leading_tag: Option<&Tag>) {
    if let Some(run_id) = &filter.run_id {
        select.sql(" AND runs.id = ").text(run_id);
    }
    if let Some(outcome) = &filter.outcome {
        select.sql(" AND runs.outcome = ").text(outcome);
    }
    if let Some(time) = filter.stopped_by_ms {
        select
            .sql(" AND runs.outcome <> '' AND runs.updated_ms <= ")
            .number(time);
    }
    for tag in filter.tags.iter().filter(|tag| Some(*tag) != leading_tag) {
        select
            .sql(" AND EXISTS (SELECT 1 FROM run_tags WHERE tag = ")
            .text(&tag.0);
        select.sql(" AND run_tags.created_ms = runs.created_ms AND run_tags.run_id = runs.id)");
    }
}

//! Finding runs by their words, in each database's own index of the passages that `index` writes.

use std::{collections::BTreeSet, ops::Range};

use sqlx::{Row as _, any::AnyRow};

use super::{
    Error, Journal, Page,
    index::{PASSAGES_PER_MS, first_passage_id},
    list::{Found, push_conditions, push_start, select_found},
};
use crate::database::{Database, Statement};

impl Journal {
    /// Passages come in the order of their runs' milliseconds alone, and a run may have many. So this reads on until
    /// it is past the millisecond of the last run that it needs.
    pub(super) async fn search(&self, page: &Page, phrase: &str) -> Result<Vec<Found>, Error> {
        let limit = page.wanted() + page.wanted().div_ceil(4);
        let mut found = BTreeSet::new();
        let mut seen = BTreeSet::new();
        let mut ids = self.passage_ids(page).await?;
        loop {
            let select = self.select_passages(page, phrase, &ids, limit);
            let decode = |row: &AnyRow| Ok((Found::decode(row)?, row.try_get(3)?));
            let passages = self.select(&select, decode).await?;
            let is_last = passages.len() < limit;
            for (run, passage_id) in passages {
                ids.end = passage_id;
                if seen.insert(run.id.clone()) {
                    found.insert(run);
                }
            }
            let last_needed = found.iter().nth_back(page.wanted() - 1);
            if is_last || last_needed.is_some_and(|run| ids.end < first_passage_id(run.created_ms))
            {
                return Ok(found.into_iter().rev().collect());
            }
        }
    }

    /// Where the page's passages can be. The runs of a tag, such as a batch's, are often close together in time.
    async fn passage_ids(&self, page: &Page) -> Result<Range<i64>, Error> {
        let mut oldest_ms = 0;
        let mut newest_ms = page.start().0;
        for tag in &page.filter.tags {
            let mut select =
                Statement::new("SELECT (SELECT MIN(created_ms) FROM run_tags WHERE tag = ");
            select.text(&tag.0);
            select.sql("), (SELECT MAX(created_ms) FROM run_tags WHERE tag = ");
            select.text(&tag.0).sql(")");
            let decode = |row: &AnyRow| Ok((row.try_get(0)?, row.try_get(1)?));
            if let [(Some(oldest), Some(newest))] = self.select(&select, decode).await?[..] {
                oldest_ms = i64::max(oldest_ms, oldest);
                newest_ms = i64::min(newest_ms, newest);
            }
        }
        Ok(first_passage_id(oldest_ms)..first_passage_id(newest_ms.saturating_add(1)))
    }

    fn select_passages(
        &self,
        page: &Page,
        phrase: &str,
        ids: &Range<i64>,
        limit: usize,
    ) -> Statement {
        let mut select = select_found();
        let id = match self.database {
            Database::Sqlite(_) => {
                select.sql(
                    ", passages.id FROM passage_words CROSS JOIN passages CROSS JOIN runs WHERE ",
                );
                push_sqlite_match(&mut select, phrase);
                "passage_words.rowid"
            }
            Database::Postgres(_) => {
                select.sql(", passages.id FROM passages CROSS JOIN runs");
                select.sql(" WHERE string_to_array(words, ' ') @> string_to_array(");
                select.text(phrase).sql(", ' ') AND ");
                push_postgres_match(&mut select, phrase);
                "passages.id"
            }
        };
        select.sql(" AND runs.id = passages.run_id AND ");
        select.sql(id).sql(" >= ").number(ids.start).sql(" AND ");
        select.sql(id).sql(" < ").number(ids.end).sql(" AND ");
        push_start(&mut select, "(runs.created_ms, runs.id)", page);
        push_conditions(&mut select, &page.filter, None);
        select.sql(" ORDER BY ").sql(id).sql(" DESC");
        select.sql(" LIMIT ").number(limit as i64);
        select
    }

    /// Adds the condition that a row of `runs` has the phrase.
    pub(super) fn push_has_phrase(&self, select: &mut Statement, phrase: &str) {
        match self.database {
            Database::Sqlite(_) => {
                select.sql(" AND (SELECT 1 FROM passage_words CROSS JOIN passages");
                select.sql(" WHERE passage_words.rowid >= runs.created_ms * ");
                select.number(PASSAGES_PER_MS);
                select.sql(" AND passage_words.rowid < (runs.created_ms + 1) * ");
                select.number(PASSAGES_PER_MS).sql(" AND ");
                push_sqlite_match(select, phrase);
            }
            Database::Postgres(_) => {
                select.sql(" AND (SELECT 1 FROM passages WHERE ");
                push_postgres_match(select, phrase);
            }
        }
        select.sql(" AND passages.run_id = runs.id LIMIT 1) IS NOT NULL");
    }
}

/// A phrase has only letters, digits and spaces, so quotes are enough to keep it from being a query.
fn push_sqlite_match(select: &mut Statement, phrase: &str) {
    select.sql("passages.id = passage_words.rowid AND passage_words MATCH ");
    select.text(&format!("\"{phrase}\""));
}

fn push_postgres_match(select: &mut Statement, phrase: &str) {
    select.sql("strpos(' ' || words || ' ', ");
    select.text(&format!(" {phrase} ")).sql(") > 0");
}

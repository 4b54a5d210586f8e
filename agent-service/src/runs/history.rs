//! Parts of a run's past, for a display that does not want all of it: some entries, the terminal at one of them, and
//! an image.

use deckhand_core::{event::Event, image, screen::Filter, text::tail};
use futures::TryStreamExt;

use super::{Error, NumberedEntry, Runs, watch::PAGE_ENTRIES};
use crate::journal::Row;

const MAX_ENTRIES: u64 = 128;

/// So much output draws a screen and about 800 lines before it. A browser takes a millisecond for each KiB.
pub(super) const SCREEN_BYTES: usize = 64 << 10;

/// A run that prints little is not read further back than this for its screen.
const MAX_SCREEN_ENTRIES: u64 = 512;

/// Output for a person's terminal.
pub struct Drawing {
    /// The columns and rows to reset it to first.
    pub reset: Option<(u32, u32)>,
    pub text: String,
}

impl Runs {
    /// Some of the entries after `after`, up to `last`. Also returns whether there are more of those.
    pub async fn entries_between(
        &self,
        run_id: &str,
        after: u64,
        last: u64,
    ) -> Result<(Vec<NumberedEntry>, bool), Error> {
        let row = self.row(run_id).await?;
        let last = last.min(row.cursor);
        let mut cursor = after.min(last);
        let end = last.min(cursor + MAX_ENTRIES);
        let mut step = self.step_at(&row, cursor).await?;
        let mut numbered = Vec::new();
        for entry in self.journal.entries(&row.id, cursor, end).await? {
            cursor += 1;
            step += u32::from(matches!(entry.event, Event::Replied(_)));
            numbered.push(NumberedEntry {
                entry,
                cursor,
                step,
            });
        }
        Ok((numbered, end < last))
    }

    pub async fn terminal_at(&self, run_id: &str, cursor: u64) -> Result<Drawing, Error> {
        let row = self.row(run_id).await?;
        let row = Row {
            cursor: cursor.min(row.cursor),
            ..row
        };
        Ok(Drawing {
            reset: Some(self.scheduler.load(&row).await?.terminal_size()),
            text: self.recorded_screen(&row).await?,
        })
    }

    /// The latest output of the terminal that the run had at the row's cursor.
    pub(super) async fn recorded_screen(&self, row: &Row) -> Result<String, Error> {
        let floor = row.cursor.saturating_sub(MAX_SCREEN_ENTRIES);
        let mut newest_first = Vec::new();
        let mut bytes = 0;
        let mut last = row.cursor;
        'pages: while last > floor {
            let after = last.saturating_sub(PAGE_ENTRIES);
            let entries = self.journal.entries(&row.id, after, last).await?;
            for mut entry in entries.into_iter().rev() {
                if bytes > SCREEN_BYTES || matches!(entry.event, Event::TerminalOpened(_)) {
                    break 'pages;
                }
                let alone = std::slice::from_mut(&mut entry);
                self.journal.load_frames(alone).await?;
                let frames = entry.event.read().into_iter().flat_map(|read| &read.frames);
                let text: String = frames.map(|(_, text)| text.as_str()).collect();
                bytes += text.len();
                newest_first.push(text);
            }
            last = after;
        }
        let output: String = newest_first.into_iter().rev().collect();
        Ok(Filter::default().pass(latest_lines(&output).as_bytes()))
    }

    pub async fn image(&self, run_id: &str, name: &str) -> Result<Vec<u8>, Error> {
        let row = self.row(run_id).await?;
        if !name.starts_with(image::FOLDER) || !self.journal.has_archive(&row.id, name).await? {
            return Err(Error::NoSuchImage(name.to_owned()));
        }
        let pieces = self.journal.clone().archive(row.id, name.to_owned());
        Ok(pieces.map_ok(Vec::from).try_concat().await?)
    }
}

/// At most [`SCREEN_BYTES`]. A cut is made where a line or an escape sequence begins, and never inside one.
pub(super) fn latest_lines(output: &str) -> &str {
    if output.len() <= SCREEN_BYTES {
        return output;
    }
    let latest = tail(output, SCREEN_BYTES);
    &latest[latest.find(['\r', '\n', '\x1b']).unwrap_or(0)..]
}

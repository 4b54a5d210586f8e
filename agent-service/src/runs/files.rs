//! Archives for a run's inputs, and its outputs as it last collected them.

use bytes::Bytes;
use deckhand_core::event::{DEFAULT_TEAM, Event};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Error, Runs, watch::PAGE_ENTRIES};
use crate::{
    access::Caller,
    journal::{Journal, PutError, Row},
    terminal::Piece,
};

/// The latest try at collecting an output.
#[derive(Default)]
struct Collection {
    event: Option<Event>,
    /// A step has ended since.
    is_outdated: bool,
}

/// An upload's id begins with its team's name, unless it was made with no access file.
pub(super) fn team_of_upload(id: &str) -> &str {
    id.split_once('.').map_or(DEFAULT_TEAM, |(team, _)| team)
}

impl Runs {
    /// Stores an archive for one start to name, and returns its id.
    pub async fn upload<E: From<Error>>(
        &self,
        caller: &Caller,
        pieces: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<String, E> {
        let prefix = caller.team.as_ref().map(|team| format!("{team}."));
        self.journal
            .upload(&prefix.unwrap_or_default(), pieces)
            .await
            .map_err(|error| match error {
                PutError::Source(error) => error,
                PutError::TooLarge { limit } => Error::ArchiveTooLarge { limit }.into(),
                PutError::Journal(error) => Error::Journal(error).into(),
            })
    }

    /// A tar archive, after a piece that holds any warnings. With `earlier_if_failed`, the last good copy stands
    /// in for one that failed.
    pub async fn output(
        &self,
        run_id: &str,
        path: &str,
        earlier_if_failed: bool,
    ) -> Result<impl Stream<Item = Result<Piece, Error>> + use<>, Error> {
        let row = self.journal.row(run_id).await?;
        let name = Journal::output_name(path);
        let has_copy = self.journal.has_archive(&row.id, &name).await?;
        let not_collected = |cause: String| Error::NotCollected {
            path: path.to_owned(),
            cause,
        };
        let collection = self.last_collection(&row, path).await?;
        let report = match collection.event {
            Some(Event::Collected(mut copy)) => {
                if collection.is_outdated {
                    copy.warnings.push(format!(
                        "{path:?} is the copy from an earlier stop, and the run has taken steps since"
                    ));
                }
                Piece {
                    warnings: copy.warnings,
                    is_incomplete: copy.is_incomplete,
                    ..Piece::default()
                }
            }
            Some(Event::NotCollected {
                cause, is_missing, ..
            }) => {
                let error = not_collected(cause);
                if is_missing || !has_copy || !earlier_if_failed {
                    return Err(error);
                }
                Piece {
                    warnings: vec![format!("{error}; this is the copy from an earlier stop")],
                    is_incomplete: true,
                    ..Piece::default()
                }
            }
            // Format 1 journaled no collection.
            _ if has_copy => Piece::default(),
            _ => {
                let cause =
                    "the run has not stopped with it among its outputs and its terminal in reach";
                return Err(not_collected(cause.to_owned()));
            }
        };
        let has_report = report.is_incomplete || !report.warnings.is_empty();
        let archive = self.journal.clone().archive(row.id, name);
        let pieces = archive.map_ok(|data| Piece {
            data,
            ..Piece::default()
        });
        let report = stream::iter(has_report.then_some(Ok(report)));
        Ok(report.chain(pieces.err_into()))
    }

    /// It is near the journal's end, so the search goes backwards.
    async fn last_collection(&self, row: &Row, path: &str) -> Result<Collection, Error> {
        let mut collection = Collection::default();
        let mut last = row.cursor;
        while last > 0 {
            let after = last.saturating_sub(PAGE_ENTRIES);
            let entries = self.journal.entries(&row.id, after, last).await?;
            for entry in entries.into_iter().rev() {
                let tried = match &entry.event {
                    Event::Collected(copy) => &copy.path,
                    Event::NotCollected { path, .. } => path,
                    event => {
                        collection.is_outdated |= matches!(event, Event::Observed(_));
                        continue;
                    }
                };
                if tried == path {
                    collection.event = Some(entry.event);
                    return Ok(collection);
                }
            }
            last = after;
        }
        Ok(collection)
    }
}

//! A run's journal as files: an ATIF trajectory, one for each history, an asciicast or a report.
//!
//! A trajectory with token ids repeats the whole prompt in every step, so it is far larger than its journal.
//! It is therefore never held whole: [`Export`] and [`Versions`] make the next piece when they are asked for it.

mod atif;
mod cast;
mod content;
pub(crate) mod html;
mod linear;
mod pieces;
pub mod recorded;
mod report;
#[cfg(test)]
mod tests;
mod trajectory;
mod versions;
mod writer;

use std::{
    collections::{BTreeMap, VecDeque},
    iter,
};

use bytes::Bytes;

use self::{atif::Document, pieces::Pieces, trajectory::Trajectory, writer::Writer};
pub use self::{
    cast::recording,
    versions::{VersionPiece, Versions},
};
use crate::event::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Atif,
    Linear,
    Cast,
    Html,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write the run as JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("cannot fill in the report: {0}")]
    Report(#[from] minijinja::Error),
    #[error("cannot write the table: {0}")]
    Table(#[from] csv::Error),
}

/// The next bytes of an exported file.
pub struct FilePiece {
    pub file_name: String,
    pub data: Bytes,
}

/// The files of one export, one after another.
pub struct Export {
    files: VecDeque<File>,
    pieces: Pieces,
}

struct File {
    name: String,
    /// Its text, in parts of any size.
    parts: Box<dyn Iterator<Item = Result<String, Error>> + Send>,
}

impl File {
    fn of_document(name: String, document: Document) -> Self {
        let mut writer = Writer::default();
        let parts = iter::from_fn(move || writer.next_part(&document).transpose());
        Self {
            name,
            parts: Box::new(parts),
        }
    }
}

impl Export {
    /// `raw_content` overrides the run's own setting. A report shows the images that are in `data_urls`, by name.
    pub fn new(
        run_id: &str,
        entries: Vec<Entry>,
        format: Format,
        raw_content: Option<bool>,
        data_urls: &BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        let files = match format {
            Format::Atif => {
                let mut document = Trajectory::of(run_id, &entries).document;
                document.is_raw = raw_content.unwrap_or(document.is_raw);
                vec![File::of_document("trajectory.json".to_owned(), document)]
            }
            Format::Linear => linear::documents(run_id, &entries)
                .into_iter()
                .enumerate()
                .map(|(index, document)| File::of_document(linear::file_name(index), document))
                .collect(),
            Format::Cast => vec![File {
                name: "terminal.cast".to_owned(),
                parts: Box::new(cast::asciicast(entries).map(Ok)),
            }],
            Format::Html => {
                let page = report::page(run_id, &entries, data_urls)?;
                vec![File {
                    name: "report.html".to_owned(),
                    parts: Box::new(iter::once(Ok(page))),
                }]
            }
        };
        Ok(Self {
            files: files.into(),
            pieces: Pieces::default(),
        })
    }

    /// `None` after the last piece of the last file.
    pub fn next_piece(&mut self) -> Result<Option<FilePiece>, Error> {
        let Some(file) = self.files.front_mut() else {
            return Ok(None);
        };
        let piece = self.pieces.cut(|| file.parts.next().transpose())?;
        let file_name = file.name.clone();
        if piece.is_last {
            self.files.pop_front();
        }
        Ok(Some(FilePiece {
            file_name,
            data: piece.data,
        }))
    }
}

//! A run's trajectory, written again each time that the run has gone on.
//!
//! 1. [`Versions::begin`] takes the entries that are new.
//! 2. [`Versions::next_piece`] gives that version's pieces, up to the one that `is_last`.
//!
//! All steps but the last are settled, so an incremental version starts where the last step of the version
//! before it did.

use bytes::Bytes;

use super::{Error, pieces::Pieces, trajectory::Trajectory, writer::Writer};
use crate::event::Entry;

pub struct VersionPiece {
    pub data: Bytes,
    pub is_last: bool,
    /// The version begins with this many bytes of the one before, and its pieces follow them.
    pub kept_bytes: u64,
}

pub struct Versions {
    trajectory: Trajectory,
    is_incremental: bool,
    /// Where the next version starts.
    settled: Writer,
    writer: Writer,
    kept_bytes: u64,
    pieces: Pieces,
}

impl Versions {
    /// Unless `is_incremental`, each version is the whole file.
    pub fn new(run_id: &str, is_incremental: bool) -> Self {
        Self {
            trajectory: Trajectory::of(run_id, &[]),
            is_incremental,
            settled: Writer::default(),
            writer: Writer::default(),
            kept_bytes: 0,
            pieces: Pieces::default(),
        }
    }

    /// Begins a version. The one before must have been read to its end.
    pub fn begin(&mut self, new_entries: &[Entry]) {
        let was_raw = self.trajectory.document.is_raw;
        self.trajectory.extend(new_entries);
        // A resume may change `raw_content`, and with it every step.
        if self.trajectory.document.is_raw != was_raw {
            self.settled = Writer::default();
        }
        self.writer = self.settled.clone();
        self.kept_bytes = self.writer.written_bytes();
    }

    pub fn next_piece(&mut self) -> Result<VersionPiece, Error> {
        let document = &self.trajectory.document;
        let piece = self.pieces.cut(|| {
            if self.is_incremental && self.writer.is_before_last_step(document) {
                self.settled = self.writer.clone();
            }
            self.writer.next_part(document)
        })?;
        Ok(VersionPiece {
            data: piece.data,
            is_last: piece.is_last,
            kept_bytes: self.kept_bytes,
        })
    }
}

//! A terminal's raw output. Only recordings need it, so when there is much it moves from its entry to a blob, and
//! whoever folds a run never reads it.

use std::convert::Infallible;

use bytes::Bytes;
use deckhand_core::{blob::BlobId, event::Entry, terminal::Read};

use super::{Error, Journal, PutError};
use crate::blobs::Pin;

const MAX_INLINE_BYTES: usize = 16 << 10;
/// About what a frame's time and punctuation take in JSON.
const FRAME_OVERHEAD_BYTES: usize = 16;

impl Journal {
    /// Puts back the frames that were moved to blobs.
    pub async fn load_frames(&self, entries: &mut [Entry]) -> Result<(), Error> {
        for entry in entries {
            let Some(read) = entry.event.read_mut() else {
                continue;
            };
            let Some(blob) = &read.frames_blob else {
                continue;
            };
            let json = self.blobs.read_all(blob.clone()).await?;
            let parsed = tokio::task::spawn_blocking(move || serde_json::from_slice(&json)).await?;
            read.frames = parsed.map_err(|error| {
                Error::Unreadable(format!("the recording {blob} cannot be read: {error}"))
            })?;
            read.frames_blob = None;
        }
        Ok(())
    }

    /// Moves large frames to blobs. Adds a pin to `pins` for each, even if a later one fails.
    pub(super) async fn move_frames_out(
        &self,
        entries: &mut [Entry],
        pins: &mut Vec<Pin>,
    ) -> Result<(), Error> {
        for entry in entries {
            let Some(read) = entry.event.read_mut() else {
                continue;
            };
            if frame_bytes(read) <= MAX_INLINE_BYTES {
                continue;
            }
            let json = serde_json::to_vec(&read.frames).map_err(|error| {
                Error::Unavailable(format!("a recording cannot be stored: {error}"))
            })?;
            let pieces = futures::stream::iter([Ok::<_, Infallible>(Bytes::from(json))]);
            let pin = Box::pin(self.put_pinned(pieces))
                .await
                .map_err(PutError::into_journal_error)?;
            read.frames = Vec::new();
            read.frames_blob = Some(pin.blob.clone());
            pins.push(pin);
        }
        Ok(())
    }
}

/// The blobs that the entries refer to, each with the name that a run uses it under.
pub fn uses(entries: &mut [Entry]) -> Vec<(String, BlobId)> {
    entries
        .iter_mut()
        .filter_map(|entry| entry.event.read_mut()?.frames_blob.clone())
        .map(|blob| (format!("frames:{blob}"), blob))
        .collect()
}

fn frame_bytes(read: &Read) -> usize {
    read.frames
        .iter()
        .map(|(_, text)| text.len() + FRAME_OVERHEAD_BYTES)
        .sum()
}

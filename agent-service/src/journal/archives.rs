//! A run's input and output files, as tar archives. An archive is stored as a blob first, and becomes a run's with
//! one of the run's writes, so no run ever has half of one.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use deckhand_core::blob::BlobId;
use deckhand_workspace::{Chunk, ChunkId};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use parking_lot::Mutex;

use super::{Error, Journal, PutError, format_1, now_ms, random_name};
use crate::blobs::Pin;

/// How long a client may take to start a run with its upload.
pub const UPLOAD_LIFE: Duration = Duration::from_secs(24 * 3600);
/// How long a driver may take to name a blob that it has put. It may have other outputs to copy first.
const PUT_LIFE: Duration = Duration::from_secs(6 * 3600);
const OUTPUT_PREFIX: &str = "output:";

/// The pins of this process's puts that no write has named yet.
#[derive(Default)]
pub struct HeldPins(Mutex<Vec<Pin>>);

impl HeldPins {
    pub fn hold(&self, pins: impl IntoIterator<Item = Pin>) {
        let now = now_ms() as i64;
        let mut held = self.0.lock();
        held.retain(|pin| pin.expires_ms > now);
        held.extend(pins);
    }

    /// Only one, since two runs may have put the same bytes.
    pub fn take(&self, blob: &BlobId) -> Option<Pin> {
        let mut held = self.0.lock();
        let oldest = held.iter().position(|pin| pin.blob == *blob)?;
        Some(held.remove(oldest))
    }

    pub fn take_all(&self) -> Vec<Pin> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Journal {
    /// The name that a run keeps an output under. An input's is its upload's id.
    pub fn output_name(path: &str) -> String {
        format!("{OUTPUT_PREFIX}{}", path.escape_debug())
    }

    /// Stores a blob for a write of this process to name. One that none names is removed in time.
    pub async fn put<E>(
        &self,
        pieces: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<BlobId, PutError<E>> {
        let pin = self.put_pinned(pieces).await?;
        let blob = pin.blob.clone();
        self.pins.hold([pin]);
        Ok(blob)
    }

    /// Stores a checkpoint's contents. Returns the packs that a write of this process must name to keep them.
    pub async fn put_chunks(&self, chunks: Vec<Chunk>) -> Result<Vec<BlobId>, Error> {
        self.sweeper.start_if_due();
        let mut pins = Vec::new();
        let stored = self.blobs.put_chunks(chunks, &mut pins, PUT_LIFE).await;
        let packs = pins.iter().map(|pin| pin.blob.clone()).collect();
        self.pins.hold(pins);
        stored.map(|()| packs)
    }

    pub fn chunks(
        &self,
        run_id: &str,
        ids: Vec<ChunkId>,
    ) -> BoxStream<'static, Result<Vec<Chunk>, Error>> {
        self.blobs.read_chunks(run_id.to_owned(), ids).boxed()
    }

    /// Stores an archive that belongs to no run yet, and returns the upload's id, which begins with `prefix`.
    pub async fn upload<E>(
        &self,
        prefix: &str,
        pieces: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<String, PutError<E>> {
        self.sweeper.start_if_due();
        let id = format!("{prefix}{}", random_name());
        let pin = self.blobs.put(pieces, id, UPLOAD_LIFE).await?;
        Ok(pin.id)
    }

    /// The blob of an upload that has neither been used up nor expired.
    pub async fn uploaded(&self, upload_id: &str) -> Result<Option<BlobId>, Error> {
        if let Some(blob) = self.blobs.pinned(upload_id).await? {
            return Ok(Some(blob));
        }
        let Some(upload) = format_1::Archive::find_upload(&self.database, upload_id).await? else {
            return Ok(None);
        };
        let life = UPLOAD_LIFE.saturating_sub(upload.age());
        if life.is_zero() {
            return Ok(None);
        }
        let pin = self
            .blobs
            .put(upload.read(), upload_id.to_owned(), life)
            .await
            .map_err(|error| flatten(error, |source| source))?;
        Ok(Some(pin.blob))
    }

    /// The blob of a run's archive. One of format 1 is copied to a blob at the first call.
    pub async fn blob_of(&self, run_id: &str, name: &str) -> Result<Option<BlobId>, Error> {
        if let Some(blob) = self.blobs.used_as(run_id, name).await? {
            return Ok(Some(blob));
        }
        let Some(archive) = format_1::Archive::find(&self.database, run_id, name).await? else {
            return Ok(None);
        };
        let pin = self
            .put_pinned(archive.read())
            .await
            .map_err(|error| flatten(error, |source| source))?;
        // The old rows stay until the run is deleted, for a replica of format 1 to read.
        self.blobs.adopt(run_id, name, &pin).await?;
        self.blobs.used_as(run_id, name).await
    }

    /// The names, beginning with `prefix`, that a run keeps blobs under.
    pub async fn archive_names(&self, run_id: &str, prefix: &str) -> Result<Vec<String>, Error> {
        self.blobs.names(run_id, prefix).await
    }

    pub async fn has_archive(&self, run_id: &str, name: &str) -> Result<bool, Error> {
        if self.blobs.used_as(run_id, name).await?.is_some() {
            return Ok(true);
        }
        let archive = format_1::Archive::find(&self.database, run_id, name).await?;
        Ok(archive.is_some())
    }

    /// An archive that is missing, or is cut short by the deletion of its run, is an error.
    pub fn archive(
        self: Arc<Self>,
        run_id: String,
        name: String,
    ) -> impl Stream<Item = Result<Bytes, Error>> + Send + 'static {
        let pieces = async move {
            if let Some(blob) = self.blobs.used_as(&run_id, &name).await? {
                return Ok(self.blobs.read(blob).boxed());
            }
            match format_1::Archive::find(&self.database, &run_id, &name).await? {
                Some(archive) => Ok(archive.read().boxed()),
                None => Err(Error::Unreadable(format!(
                    "run {run_id} has no archive {name:.200?}"
                ))),
            }
        };
        futures::stream::once(Box::pin(pieces)).try_flatten()
    }

    pub(super) async fn put_pinned<E>(
        &self,
        pieces: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Pin, PutError<E>> {
        self.sweeper.start_if_due();
        self.blobs.put(pieces, random_name(), PUT_LIFE).await
    }

    /// If this fails, the pins expire.
    pub(super) async fn unpin(&self, pins: &[Pin]) {
        if let Err(error) = Box::pin(self.blobs.unpin(pins)).await {
            tracing::debug!("cannot release unused blobs: {error}");
        }
    }
}

/// The error of a put whose source is the journal itself.
pub fn flatten<E>(error: PutError<E>, from_source: impl FnOnce(E) -> Error) -> Error {
    match error {
        PutError::Source(error) => from_source(error),
        PutError::TooLarge { limit } => {
            Error::Unreadable(format!("a stored file is over the limit of {limit} bytes"))
        }
        PutError::Journal(error) => error,
    }
}

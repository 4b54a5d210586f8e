//! A run as files: once, or again as it grows.
//!
//! Writing a long run out would hold up the other runs on an async thread, so it is done on a blocking one.
//! Each call there makes one piece, so a slow reader keeps no thread.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_stream::try_stream;
use base64::{Engine, prelude::BASE64_STANDARD};
use deckhand_core::{
    event::Entry,
    export::{Export, FilePiece, Format, VersionPiece, Versions},
    image,
};
use futures::{Stream, TryStreamExt};
use parking_lot::Mutex;
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use super::{Error, Runs, Since};

/// With the time that a version takes to make and send, under a second.
const VERSION_INTERVAL: Duration = Duration::from_millis(500);

/// A report leaves out the images past this many bytes.
const MAX_REPORT_IMAGE_BYTES: u64 = 48 << 20;

impl Runs {
    /// `raw_content` overrides the run's own setting.
    pub async fn export(
        &self,
        run_id: &str,
        format: Format,
        raw_content: Option<bool>,
    ) -> Result<impl Stream<Item = Result<FilePiece, Error>> + use<>, Error> {
        let row = self.row(run_id).await?;
        let mut entries = self.journal.all_entries(&row).await?;
        if format == Format::Cast {
            self.journal.load_frames(&mut entries).await?;
        }
        let mut data_urls = BTreeMap::new();
        if format == Format::Html {
            data_urls = self.data_urls(&row.id, &entries).await?;
        }
        let begin = move || Export::new(&row.id, entries, format, raw_content, &data_urls);
        let export = Arc::new(Mutex::new(spawn_blocking(begin).await??));
        Ok(try_stream! {
            loop {
                let export = export.clone();
                match spawn_blocking(move || export.lock().next_piece()).await?? {
                    Some(piece) => yield piece,
                    None => break,
                }
            }
        })
    }

    async fn data_urls(
        &self,
        run_id: &str,
        entries: &[Entry],
    ) -> Result<BTreeMap<String, String>, Error> {
        let mut data_urls = BTreeMap::new();
        let mut bytes = 0;
        for image in entries.iter().flat_map(Entry::images) {
            bytes += image.bytes;
            if bytes > MAX_REPORT_IMAGE_BYTES {
                break;
            }
            let pieces = self
                .journal
                .clone()
                .archive(run_id.to_owned(), image.name());
            let data = pieces.map_ok(Vec::from).try_concat().await?;
            data_urls.insert(image.name(), image.data_url(&BASE64_STANDARD.encode(data)));
        }
        Ok(data_urls)
    }

    /// The images that the model saw, under the paths that its trajectories give.
    pub async fn images(
        &self,
        run_id: &str,
    ) -> Result<impl Stream<Item = Result<FilePiece, Error>> + use<>, Error> {
        let row = self.row(run_id).await?;
        let journal = self.journal.clone();
        let names = journal.archive_names(&row.id, image::FOLDER).await?;
        Ok(try_stream! {
            for name in names {
                for await data in journal.clone().archive(row.id.clone(), name.clone()) {
                    yield FilePiece { file_name: name.clone(), data: data? };
                }
            }
        })
    }

    /// A version of the trajectory whenever the run has gone on, until it stops.
    pub async fn trajectories(
        &self,
        run_id: &str,
        is_incremental: bool,
    ) -> Result<impl Stream<Item = Result<VersionPiece, Error>> + use<>, Error> {
        let mut row = self.row(run_id).await?;
        let runs = self.clone();
        let versions = Arc::new(Mutex::new(Versions::new(&row.id, is_incremental)));
        let mut cursor = 0;
        Ok(try_stream! {
            loop {
                let next_version = Instant::now() + VERSION_INTERVAL;
                let new_entries = runs.journal.entries(&row.id, cursor, row.cursor).await?;
                cursor = row.cursor;
                let extended = versions.clone();
                spawn_blocking(move || extended.lock().begin(&new_entries)).await?;
                for await piece in version(versions.clone()) {
                    yield piece?;
                }
                if row.is_stopped {
                    break;
                }
                // The last version is sent at once, since its reader is waiting to exit.
                let _ = timeout_at(next_version, runs.stopped(&row.id)).await;
                row = runs.wait(&row.id, Since::Cursor(cursor)).await?;
            }
        })
    }
}

fn version(versions: Arc<Mutex<Versions>>) -> impl Stream<Item = Result<VersionPiece, Error>> {
    try_stream! {
        loop {
            let versions = versions.clone();
            let piece = spawn_blocking(move || versions.lock().next_piece()).await??;
            let is_last = piece.is_last;
            yield piece;
            if is_last {
                break;
            }
        }
    }
}

//! Sending a run as files: once, or again as it grows.

use std::{sync::Arc, time::Duration};

use deckhand_core::{
    event::Entry,
    export::{self, Export, VersionPiece, Versions},
};
use deckhand_proto::v1;
use futures::Stream;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::Service;
use crate::journal::Row;

/// With the time that a version takes to make and send, under a second.
const VERSION_INTERVAL: Duration = Duration::from_millis(500);

/// Writing a long run out would hold up the other runs on an async thread. Each call makes one piece at most,
/// so a slow reader keeps no thread.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, export::Error> + Send + 'static,
) -> Result<T, Status> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result.map_err(|error| Status::internal(error.to_string())),
        Err(error) => Err(Status::internal(format!("cannot export the run: {error}"))),
    }
}

fn format(number: i32) -> Result<export::Format, Status> {
    match v1::ExportFormat::try_from(number) {
        Ok(v1::ExportFormat::Unspecified | v1::ExportFormat::Atif) => Ok(export::Format::Atif),
        Ok(v1::ExportFormat::Linear) => Ok(export::Format::Linear),
        Ok(v1::ExportFormat::Cast) => Ok(export::Format::Cast),
        Ok(v1::ExportFormat::Html) => Ok(export::Format::Html),
        Err(_) => Err(Status::invalid_argument("the format is not a known one")),
    }
}

impl Service {
    pub(super) async fn export(
        &self,
        request: v1::ExportRunRequest,
    ) -> Result<impl Stream<Item = Result<v1::ExportRunResponse, Status>> + use<>, Status> {
        let format = format(request.format)?;
        let row = self.row(&request.run_id).await?;
        let entries = self.0.journal.all_entries(&row).await?;
        let export =
            blocking(move || Export::new(&row.id, entries, format, request.raw_content)).await?;
        let export = Arc::new(Mutex::new(export));
        Ok(async_stream::try_stream! {
            loop {
                let export = export.clone();
                let Some(piece) = blocking(move || export.lock().next_piece()).await? else {
                    break;
                };
                yield v1::ExportRunResponse { file_name: piece.file_name, data: piece.data };
            }
        })
    }

    /// A version of the trajectory whenever the run has gone on, until it stops.
    pub(super) fn trajectories(
        self,
        mut row: Row,
        is_incremental: bool,
    ) -> impl Stream<Item = Result<v1::WatchTrajectoryResponse, Status>> {
        let versions = Arc::new(Mutex::new(Versions::new(&row.id, is_incremental)));
        let mut cursor = 0;
        async_stream::try_stream! {
            loop {
                let next_version = Instant::now() + VERSION_INTERVAL;
                let new_entries = self.0.journal.entries(&row.id, cursor, row.cursor).await?;
                cursor = row.cursor;
                for await piece in version(versions.clone(), new_entries) {
                    yield piece?;
                }
                if row.is_stopped {
                    break;
                }
                sleep_until(next_version).await;
                row = self.moved(&row.id, cursor).await?;
            }
        }
    }
}

fn version(
    versions: Arc<Mutex<Versions>>,
    new_entries: Vec<Entry>,
) -> impl Stream<Item = Result<v1::WatchTrajectoryResponse, Status>> {
    async_stream::try_stream! {
        let extended = versions.clone();
        blocking(move || {
            extended.lock().begin(&new_entries);
            Ok(())
        })
        .await?;
        loop {
            let versions = versions.clone();
            let piece = blocking(move || versions.lock().next_piece()).await?;
            let VersionPiece { data, is_last, kept_bytes } = piece;
            yield v1::WatchTrajectoryResponse { data, is_last, kept_bytes };
            if is_last {
                break;
            }
        }
    }
}

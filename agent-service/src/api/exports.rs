//! Sending a run as files: once, or again as it grows.

use std::time::Duration;

use bytes::Bytes;
use deckhand_proto::{archive::CHUNK_BYTES, v1};
use futures::Stream;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::Service;
use crate::journal::Row;
use deckhand_core::export::{self, Trajectory};

/// With the time that a version takes to make and send, under a second.
const VERSION_INTERVAL: Duration = Duration::from_millis(500);

/// A long run takes too long to write out on a thread that drives others.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Status> {
    let done = tokio::task::spawn_blocking(work)
        .await
        .map_err(anyhow::Error::from)
        .flatten();
    done.map_err(|error| Status::internal(format!("cannot export the run: {error:#}")))
}

fn pieces(text: String) -> Vec<Bytes> {
    let all = Bytes::from(text);
    all.chunks(CHUNK_BYTES)
        .map(|chunk| all.slice_ref(chunk))
        .collect()
}

impl Service {
    pub(super) async fn export(
        &self,
        request: v1::ExportRunRequest,
    ) -> Result<Vec<v1::ExportRunResponse>, Status> {
        let v1::ExportRunRequest {
            run_id,
            format,
            raw_content,
        } = request;
        let format = v1::ExportFormat::try_from(format)
            .map_err(|_| Status::invalid_argument("the format is not a known one"))?;
        let format = match format {
            v1::ExportFormat::Unspecified | v1::ExportFormat::Atif => export::Format::Atif,
            v1::ExportFormat::Linear => export::Format::Linear,
            v1::ExportFormat::Cast => export::Format::Cast,
            v1::ExportFormat::Html => export::Format::Html,
        };
        let entries = self
            .0
            .journal
            .all_entries(&self.row(&run_id).await?)
            .await?;
        let files = aside(move || export::files(&run_id, &entries, format, raw_content)).await?;
        let responses = files.into_iter().flat_map(|(name, text)| {
            pieces(text)
                .into_iter()
                .map(move |data| v1::ExportRunResponse {
                    file_name: name.clone(),
                    data,
                })
        });
        Ok(responses.collect())
    }

    /// Each version reads only the entries that are new.
    pub(super) fn trajectories(
        self,
        mut row: Row,
    ) -> impl Stream<Item = Result<v1::WatchTrajectoryResponse, Status>> {
        async_stream::try_stream! {
            let (run_id, entries) = (row.id.clone(), self.0.journal.all_entries(&row).await?);
            let mut trajectory = aside(move || Ok(Trajectory::new(&run_id, &entries, None)?)).await?;
            loop {
                let (cursor, next_version) = (row.cursor, Instant::now() + VERSION_INTERVAL);
                let text;
                (text, trajectory) = aside(move || Ok((trajectory.text()?, trajectory))).await?;
                let mut pieces = pieces(text).into_iter().peekable();
                while let Some(data) = pieces.next() {
                    yield v1::WatchTrajectoryResponse { data, is_last: pieces.peek().is_none(), kept_bytes: 0 };
                }
                if row.is_stopped {
                    break;
                }
                sleep_until(next_version).await;
                row = self.moved(&row.id, cursor).await?;
                let entries = self.0.journal.entries(&row.id, cursor, row.cursor).await?;
                trajectory = aside(move || Ok(trajectory.extend(&entries).map(|()| trajectory)?)).await?;
            }
        }
    }
}

//! The gRPC edge of the agent service.

mod events;
mod exports;
mod orders;
pub mod recording;
mod settings;
mod watch;

use std::{sync::Arc, time::Duration};

use deckhand_proto::{
    auth::Caller,
    flags,
    reason::{Reason, within_limit},
    v1::{self, agent_service_server::AgentService, delete_runs_request::Which},
};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    driver::Ledger,
    journal::{self, Journal, Page, Row},
    supervisor::Supervisor,
};
use deckhand_core::{outcome::Stop, run::Run};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: usize = 1000;

/// A page ends early rather than outgrow the 4 MiB that gRPC clients take by default.
const MAX_PAGE_BYTES: usize = 3 << 20;

/// How long a cancel waits for the run to stop, so that it can return the outcome.
const CANCEL_PATIENCE: Duration = Duration::from_secs(2);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub struct Service(pub Arc<Supervisor>);

fn overview(row: &Row) -> Result<v1::Run, Status> {
    v1::Run::decode(&row.overview[..])
        .map_err(|error| journal::Error::Unavailable(format!("run {}: {error}", row.id)).into())
}

fn streamed<T>(
    stream: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Reply<Replies<T>> {
    Ok(Response::new(stream.boxed()))
}

impl Service {
    /// A run as it stands, which is never running if its process has died.
    async fn row(&self, run_id: &str) -> Result<Row, Status> {
        let row = self.0.journal.row(run_id).await?;
        // A shared service settles its orphans all the time.
        if row.is_stopped || self.0.is_shared() || self.0.writes(&row).is_some() {
            return Ok(row);
        }
        self.0.settle().await?;
        Ok(self.0.journal.row(run_id).await?)
    }

    async fn cancel(&self, run_id: &str, by: &str) -> Result<Row, Status> {
        let mut row = self.row(run_id).await?;
        if !row.is_stopped {
            self.0.journal.ask_to_cancel(run_id, by).await?;
            self.0.signal_cancel(&row.holder, by);
            match tokio::time::timeout(CANCEL_PATIENCE, self.moved(run_id, u64::MAX)).await {
                Ok(stopped) => row = stopped?,
                Err(_) => return Ok(row),
            }
        }
        if matches!(
            overview(&row)?.run_outcome(),
            v1::RunOutcome::Incomplete | v1::RunOutcome::AwaitingConfirm
        ) {
            match self
                .0
                .end(
                    Ledger::load(&self.0.journal, &row).await?,
                    Stop::cancelled(by),
                )
                .await
            {
                // Another call came first, and the run is returned as that left it.
                Ok(()) | Err(journal::Error::Superseded) => {}
                Err(error) => return Err(error.into()),
            }
            row = self.row(run_id).await?;
        }
        Ok(row)
    }

    async fn delete(&self, row: &Row) -> Result<bool, Status> {
        // A run whose entries cannot be read can still be deleted.
        let has_terminal = !overview(row)?.tmux_socket.is_empty();
        let entries = if has_terminal {
            self.0.journal.all_entries(row).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        let (run, is_deleted) = (Run::fold(&entries), self.0.journal.delete(row).await?);
        let terminal = run.terminal().map(|session| {
            self.0
                .executors
                .terminal(session, row.epoch + 1, &run.settings().terminal)
        });
        if let Some(Ok(terminal)) = terminal.filter(|_| is_deleted) {
            self.0.executors.close(terminal).await;
        }
        Ok(is_deleted)
    }
}

#[tonic::async_trait]
impl AgentService for Service {
    async fn start_run(
        &self,
        request: Request<v1::StartRunRequest>,
    ) -> Reply<v1::StartRunResponse> {
        let run = self
            .start(Caller::of(&request), request.into_inner())
            .await?;
        Ok(Response::new(v1::StartRunResponse { run: Some(run) }))
    }

    async fn resume_run(
        &self,
        request: Request<v1::ResumeRunRequest>,
    ) -> Reply<v1::ResumeRunResponse> {
        self.resume(Caller::of(&request), request.into_inner())
            .await
            .map(Response::new)
    }

    async fn fork_run(&self, request: Request<v1::ForkRunRequest>) -> Reply<v1::ForkRunResponse> {
        self.fork(Caller::of(&request), request.into_inner())
            .await
            .map(Response::new)
    }

    async fn get_run(&self, request: Request<v1::GetRunRequest>) -> Reply<v1::GetRunResponse> {
        Ok(Response::new(v1::GetRunResponse {
            run: Some(overview(&self.row(&request.get_ref().run_id).await?)?),
        }))
    }

    async fn cancel_run(
        &self,
        request: Request<v1::CancelRunRequest>,
    ) -> Reply<v1::CancelRunResponse> {
        let row = self
            .cancel(&request.get_ref().run_id, &Caller::of(&request))
            .await?;
        Ok(Response::new(v1::CancelRunResponse {
            run: Some(overview(&row)?),
        }))
    }

    async fn list_runs(
        &self,
        request: Request<v1::ListRunsRequest>,
    ) -> Reply<v1::ListRunsResponse> {
        let v1::ListRunsRequest {
            run_outcome,
            page_size,
            page_token,
        } = request.into_inner();
        within_limit("runs in a page", page_size as usize, MAX_PAGE_SIZE)?;
        v1::RunOutcome::try_from(run_outcome)
            .map_err(|_| Status::invalid_argument("the outcome is not a known one"))?;
        let after = page_token
            .split_once('-')
            .filter(|(_, id)| !id.contains('\0'));
        let after =
            after.and_then(|(created_ms, id)| Some((created_ms.parse().ok()?, id.to_owned())));
        if after.is_none() && !page_token.is_empty() {
            return Err(Status::invalid_argument(
                "the page token is not one that a list gave",
            ));
        }
        if !self.0.is_shared() {
            self.0.settle().await?;
        }
        let size = if page_size == 0 {
            DEFAULT_PAGE_SIZE
        } else {
            page_size
        };
        let outcome =
            flags::value_name(run_outcome, v1::RunOutcome::as_str_name).unwrap_or_default();
        let rows = self
            .0
            .journal
            .list(&Page {
                outcome,
                after,
                size: size + 1,
            })
            .await?;
        let mut bytes = 0;
        let fitting = rows.iter().take(size as usize).take_while(|row| {
            bytes += row.overview.len();
            bytes <= MAX_PAGE_BYTES
        });
        let page = &rows[..fitting.count().max(1).min(rows.len())];
        let last = page.last().filter(|_| page.len() < rows.len());
        let next_page_token = last
            .map(|row| format!("{}-{}", row.created_ms, row.id))
            .unwrap_or_default();
        Ok(Response::new(v1::ListRunsResponse {
            runs: page.iter().map(overview).collect::<Result<_, _>>()?,
            next_page_token,
        }))
    }

    type WatchRunStream = Replies<v1::WatchRunResponse>;

    async fn watch_run(
        &self,
        request: Request<v1::WatchRunRequest>,
    ) -> Reply<Self::WatchRunStream> {
        let events = self.clone().events(
            self.row(&request.get_ref().run_id).await?,
            request.get_ref().cursor,
        );
        streamed(events.map_ok(|event| v1::WatchRunResponse { event: Some(event) }))
    }

    type WatchTerminalStream = Replies<v1::WatchTerminalResponse>;

    async fn watch_terminal(
        &self,
        request: Request<v1::WatchTerminalRequest>,
    ) -> Reply<Self::WatchTerminalStream> {
        let frames = self
            .clone()
            .frames(self.row(&request.get_ref().run_id).await?);
        streamed(frames.map_ok(|frame| v1::WatchTerminalResponse { frame: Some(frame) }))
    }

    type WatchTrajectoryStream = Replies<v1::WatchTrajectoryResponse>;

    async fn watch_trajectory(
        &self,
        request: Request<v1::WatchTrajectoryRequest>,
    ) -> Reply<Self::WatchTrajectoryStream> {
        let request = request.into_inner();
        let row = self.row(&request.run_id).await?;
        streamed(self.clone().trajectories(row, request.incremental))
    }

    type ExportRunStream = Replies<v1::ExportRunResponse>;

    async fn export_run(
        &self,
        request: Request<v1::ExportRunRequest>,
    ) -> Reply<Self::ExportRunStream> {
        streamed(self.export(request.into_inner()).await?)
    }

    async fn delete_runs(
        &self,
        request: Request<v1::DeleteRunsRequest>,
    ) -> Reply<v1::DeleteRunsResponse> {
        let mut deleted = 0;
        match request
            .into_inner()
            .which
            .ok_or_else(|| Status::invalid_argument("name a run, or an age"))?
        {
            Which::RunId(run_id) => {
                if !self.delete(&self.row(&run_id).await?).await? {
                    return Err(Reason::RUN_IS_ACTIVE
                        .status(format!("run {run_id} is running; cancel it first")));
                }
                deleted = 1;
            }
            Which::OlderThanSeconds(seconds) => {
                let age = Duration::try_from_secs_f64(seconds)
                    .map_err(|_| Status::invalid_argument("an age cannot be negative"))?;
                let began = tokio::time::Instant::now();
                loop {
                    let rows = self
                        .0
                        .journal
                        .stopped_for(age.saturating_add(began.elapsed()))
                        .await?;
                    if rows.is_empty() {
                        break;
                    }
                    for row in rows {
                        deleted += u32::from(self.delete(&row).await?);
                    }
                }
            }
        }
        Ok(Response::new(v1::DeleteRunsResponse { deleted }))
    }

    async fn upload_archive(
        &self,
        request: Request<Streaming<v1::UploadArchiveRequest>>,
    ) -> Reply<v1::UploadArchiveResponse> {
        let archive_id = self
            .0
            .journal
            .stage(request.into_inner().map_ok(|piece| piece.data))
            .await?;
        Ok(Response::new(v1::UploadArchiveResponse { archive_id }))
    }

    type DownloadOutputStream = Replies<v1::DownloadOutputResponse>;

    async fn download_output(
        &self,
        request: Request<v1::DownloadOutputRequest>,
    ) -> Reply<Self::DownloadOutputStream> {
        let v1::DownloadOutputRequest { run_id, path, .. } = request.into_inner();
        let (journal, name) = (self.0.journal.clone(), Journal::output_name(&path));
        if journal
            .piece(&journal.row(&run_id).await?.id, &name, 0)
            .await?
            .is_none()
        {
            return Err(Status::not_found(format!(
                "{path:?} was not collected: it was missing, unreadable or over 1 GiB when the run stopped"
            )));
        }
        streamed(
            journal
                .archive(run_id, name)
                .map_ok(|data| v1::DownloadOutputResponse {
                    data,
                    ..Default::default()
                })
                .err_into(),
        )
    }
}

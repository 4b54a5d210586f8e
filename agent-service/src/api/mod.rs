//! The gRPC edge of the agent service: each method turns a message into a call of [`Runs`], and back.

mod batches;
mod events;
pub mod recording;
mod requests;
mod settings;
mod status;

use std::future::ready;

use bytes::Bytes;
use deckhand_proto::{
    MAX_MESSAGE_BYTES,
    auth::Caller,
    reason::within_limit,
    v1::{self, agent_service_server::AgentService},
};
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    overview,
    runs::{self, Runs},
};

const PIECE_BYTES: usize = 1 << 20;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service {
    pub runs: Runs,
}

/// A request that is about one run.
trait NamesRun {
    fn run_id(&mut self) -> &mut String;
}

macro_rules! names_run {
    ($($request:ident),+) => {
        $(impl NamesRun for v1::$request {
            fn run_id(&mut self) -> &mut String {
                &mut self.run_id
            }
        })+
    };
}

names_run!(
    ApplyRunRequest,
    CancelRunRequest,
    DiffRunRequest,
    DownloadOutputRequest,
    ExportRunRequest,
    ForkRunRequest,
    GetRunRequest,
    ResumeRunRequest,
    TellRunRequest,
    WatchReplyRequest,
    WatchRunRequest,
    WatchTerminalRequest,
    WatchTrajectoryRequest
);

impl Service {
    /// A call's message, with the whole id of the run that it names.
    async fn resolved<M: NamesRun>(&self, call: Request<M>) -> Result<M, Status> {
        let caller = Caller::of(&call);
        let mut asked = call.into_inner();
        let name = asked.run_id();
        *name = Box::pin(self.runs.resolve(name, &caller)).await?;
        Ok(asked)
    }
}

fn streamed<T>(
    stream: impl Stream<Item = Result<T, runs::Error>> + Send + 'static,
) -> Reply<Replies<T>> {
    Ok(Response::new(stream.err_into().boxed()))
}

#[tonic::async_trait]
impl AgentService for Service {
    async fn start_run(&self, call: Request<v1::StartRunRequest>) -> Reply<v1::StartRunResponse> {
        let (request, start) = requests::start(Caller::of(&call), call.into_inner());
        let run = self.runs.start(request, start).await?;
        Ok(Response::new(v1::StartRunResponse {
            run: Some(overview::message(run)),
        }))
    }

    async fn resume_run(
        &self,
        call: Request<v1::ResumeRunRequest>,
    ) -> Reply<v1::ResumeRunResponse> {
        let (request, resume) = requests::resume(Caller::of(&call), self.resolved(call).await?)?;
        let launched = self.runs.resume(request, resume).await?;
        Ok(Response::new(v1::ResumeRunResponse {
            run: Some(overview::message(launched.run)),
            cursor: launched.cursor,
        }))
    }

    async fn fork_run(&self, call: Request<v1::ForkRunRequest>) -> Reply<v1::ForkRunResponse> {
        let (request, fork) = requests::fork(Caller::of(&call), self.resolved(call).await?);
        let launched = self.runs.fork(request, fork).await?;
        Ok(Response::new(v1::ForkRunResponse {
            run: Some(overview::message(launched.run)),
            cursor: launched.cursor,
        }))
    }

    type DiffRunStream = Replies<v1::DiffRunResponse>;

    async fn diff_run(&self, call: Request<v1::DiffRunRequest>) -> Reply<Self::DiffRunStream> {
        let pieces = self
            .runs
            .diff(requests::diff(self.resolved(call).await?))
            .await?;
        streamed(pieces.map_ok(events::diff_piece))
    }

    async fn apply_run(&self, call: Request<v1::ApplyRunRequest>) -> Reply<v1::ApplyRunResponse> {
        let by = Caller::of(&call);
        let asked = self.resolved(call).await?;
        let applying = self.runs.apply(runs::Apply {
            run_id: asked.run_id,
            by,
            allows_git_config: asked.allow_git_config,
            exclude: asked.exclude,
        });
        let (applied, workdir) = Box::pin(applying).await?;
        let result = v1::ApplyChangesResponse {
            applied: applied.paths,
            conflicts: applied.conflicts,
            git_config: applied.git_config,
        };
        Ok(Response::new(v1::ApplyRunResponse {
            result: Some(result),
            workdir,
        }))
    }

    async fn get_run(&self, call: Request<v1::GetRunRequest>) -> Reply<v1::GetRunResponse> {
        let run = self.runs.get(&self.resolved(call).await?.run_id).await?;
        Ok(Response::new(v1::GetRunResponse {
            run: Some(overview::message(run)),
        }))
    }

    async fn cancel_run(
        &self,
        call: Request<v1::CancelRunRequest>,
    ) -> Reply<v1::CancelRunResponse> {
        let by = Caller::of(&call);
        let run = self
            .runs
            .cancel(&self.resolved(call).await?.run_id, &by)
            .await?;
        Ok(Response::new(v1::CancelRunResponse {
            run: Some(overview::message(run)),
        }))
    }

    async fn tell_run(&self, call: Request<v1::TellRunRequest>) -> Reply<v1::TellRunResponse> {
        let by = Caller::of(&call);
        let asked = self.resolved(call).await?;
        let tell = runs::Tell {
            run_id: asked.run_id,
            by,
            request_id: asked.request_id,
            message: asked.message,
        };
        let told = self.runs.tell(tell).await?;
        Ok(Response::new(v1::TellRunResponse {
            run: Some(overview::message(told.run)),
            warnings: told.warnings,
        }))
    }

    async fn list_runs(&self, call: Request<v1::ListRunsRequest>) -> Reply<v1::ListRunsResponse> {
        let asked = call.into_inner();
        let filtered = asked.filter.is_some();
        let filter = requests::filter(asked.run_outcome, asked.filter)?;
        let listed = self
            .runs
            .list(filter, asked.page_size, &asked.page_token)
            .await?;
        Ok(Response::new(v1::ListRunsResponse {
            runs: listed.runs.into_iter().map(overview::message).collect(),
            next_page_token: listed.next_page_token.unwrap_or_default(),
            filtered,
        }))
    }

    type WatchRunStream = Replies<v1::WatchRunResponse>;

    async fn watch_run(&self, call: Request<v1::WatchRunRequest>) -> Reply<Self::WatchRunStream> {
        let asked = self.resolved(call).await?;
        let since = requests::since(asked.cursor);
        let entries = self.runs.entries(&asked.run_id, since).await?;
        let events = entries.try_filter_map(|entry| ready(Ok(events::event(entry))));
        streamed(events.map_ok(|event| v1::WatchRunResponse { event: Some(event) }))
    }

    type WatchReplyStream = Replies<v1::WatchReplyResponse>;

    async fn watch_reply(
        &self,
        call: Request<v1::WatchReplyRequest>,
    ) -> Reply<Self::WatchReplyStream> {
        let pieces = self.runs.drafts(&self.resolved(call).await?.run_id).await?;
        streamed(pieces.map_ok(events::draft_piece))
    }

    type WatchTerminalStream = Replies<v1::WatchTerminalResponse>;

    async fn watch_terminal(
        &self,
        call: Request<v1::WatchTerminalRequest>,
    ) -> Reply<Self::WatchTerminalStream> {
        let frames = self.runs.frames(&self.resolved(call).await?.run_id).await?;
        streamed(frames.map_ok(|frame| v1::WatchTerminalResponse {
            frame: Some(v1::Frame {
                offset: frame.offset,
                seconds: frame.seconds,
                data: frame.data,
            }),
        }))
    }

    type WatchTrajectoryStream = Replies<v1::WatchTrajectoryResponse>;

    async fn watch_trajectory(
        &self,
        call: Request<v1::WatchTrajectoryRequest>,
    ) -> Reply<Self::WatchTrajectoryStream> {
        let asked = self.resolved(call).await?;
        let pieces = self
            .runs
            .trajectories(&asked.run_id, asked.incremental)
            .await?;
        streamed(pieces.map_ok(|piece| v1::WatchTrajectoryResponse {
            data: piece.data,
            is_last: piece.is_last,
            kept_bytes: piece.kept_bytes,
        }))
    }

    type ExportRunStream = Replies<v1::ExportRunResponse>;

    async fn export_run(
        &self,
        call: Request<v1::ExportRunRequest>,
    ) -> Reply<Self::ExportRunStream> {
        let asked = self.resolved(call).await?;
        let run_id = &asked.run_id;
        let pieces = match requests::format(asked.format)? {
            Some(format) => self
                .runs
                .export(run_id, format, asked.raw_content)
                .await?
                .left_stream(),
            None => self.runs.images(run_id).await?.right_stream(),
        };
        streamed(pieces.map_ok(|piece| v1::ExportRunResponse {
            file_name: piece.file_name,
            data: piece.data,
        }))
    }

    async fn delete_runs(
        &self,
        call: Request<v1::DeleteRunsRequest>,
    ) -> Reply<v1::DeleteRunsResponse> {
        let caller = Caller::of(&call);
        let mut selection = requests::selection(call.into_inner())?;
        if let Some(name) = &mut selection.run_id {
            *name = self.runs.resolve(name, &caller).await?;
        }
        let deleted = self.runs.delete(selection).await?;
        Ok(Response::new(v1::DeleteRunsResponse {
            deleted: deleted.count,
            run_ids: deleted.run_ids,
        }))
    }

    async fn open_batch(
        &self,
        call: Request<v1::OpenBatchRequest>,
    ) -> Reply<v1::OpenBatchResponse> {
        let open = batches::open(Caller::of(&call), call.into_inner());
        let opening = self.runs.open_batch(open).await?;
        Ok(Response::new(v1::OpenBatchResponse {
            batch_id: opening.description.batch_id,
            opening_id: opening.id,
        }))
    }

    async fn start_attempt(
        &self,
        call: Request<v1::StartAttemptRequest>,
    ) -> Reply<v1::StartAttemptResponse> {
        let (request, attempt) = batches::attempt(Caller::of(&call), call.into_inner());
        let attempted = Box::pin(self.runs.start_attempt(request, attempt)).await?;
        Ok(Response::new(batches::attempted(attempted)))
    }

    async fn report_batch(
        &self,
        call: Request<v1::ReportBatchRequest>,
    ) -> Reply<v1::ReportBatchResponse> {
        let caller = Caller::of(&call);
        let asked = call.into_inner();
        let other = requests::unless_empty(asked.other);
        let mut report = self
            .runs
            .report(&asked.batch, other.as_deref(), &caller)
            .await?;
        if asked.summary_only {
            for batch in &mut report.batches {
                batch.tasks.clear();
            }
        }
        let response = batches::report(report);
        within_limit(
            "bytes of report (a CSV has no limit)",
            response.encoded_len(),
            MAX_MESSAGE_BYTES,
        )?;
        Ok(Response::new(response))
    }

    type ExportBatchStream = Replies<v1::ExportBatchResponse>;

    async fn export_batch(
        &self,
        call: Request<v1::ExportBatchRequest>,
    ) -> Reply<Self::ExportBatchStream> {
        let caller = Caller::of(&call);
        let asked = call.into_inner();
        let format = batches::format(asked.format)?;
        let other = requests::unless_empty(asked.other);
        let report = self
            .runs
            .report(&asked.batch, other.as_deref(), &caller)
            .await?;
        let mut warnings = report.warnings.clone();
        let file = Bytes::from(runs::write_report(report, format).await?);
        let pieces = file
            .chunks(PIECE_BYTES)
            .map(|piece| v1::ExportBatchResponse {
                data: file.slice_ref(piece),
                warnings: std::mem::take(&mut warnings),
            });
        streamed(stream::iter(pieces.collect::<Vec<_>>()).map(Ok))
    }

    async fn upload_archive(
        &self,
        call: Request<Streaming<v1::UploadArchiveRequest>>,
    ) -> Reply<v1::UploadArchiveResponse> {
        let pieces = call.into_inner().map_ok(|piece| piece.data);
        let archive_id = self.runs.upload(pieces).await?;
        Ok(Response::new(v1::UploadArchiveResponse { archive_id }))
    }

    type DownloadOutputStream = Replies<v1::DownloadOutputResponse>;

    async fn download_output(
        &self,
        call: Request<v1::DownloadOutputRequest>,
    ) -> Reply<Self::DownloadOutputStream> {
        let asked = self.resolved(call).await?;
        let pieces = self
            .runs
            .output(&asked.run_id, &asked.path, asked.earlier_if_failed)
            .await?;
        streamed(pieces.map_ok(|piece| v1::DownloadOutputResponse {
            data: piece.data,
            warnings: piece.warnings,
            incomplete: piece.is_incomplete,
        }))
    }
}

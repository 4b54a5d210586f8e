//! The gRPC edge of the agent service: each method turns a message into a call of [`Runs`], and back.

mod events;
pub mod recording;
mod requests;
mod settings;
mod status;

use std::{future::ready, time::Duration};

use deckhand_proto::{
    auth::Caller,
    v1::{self, agent_service_server::AgentService, delete_runs_request::Which},
};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    overview,
    runs::{self, Runs},
};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service {
    pub runs: Runs,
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
        let (request, resume) = requests::resume(Caller::of(&call), call.into_inner())?;
        let launched = self.runs.resume(request, resume).await?;
        Ok(Response::new(v1::ResumeRunResponse {
            run: Some(overview::message(launched.run)),
            cursor: launched.cursor,
        }))
    }

    async fn fork_run(&self, call: Request<v1::ForkRunRequest>) -> Reply<v1::ForkRunResponse> {
        let (request, fork) = requests::fork(Caller::of(&call), call.into_inner());
        let launched = self.runs.fork(request, fork).await?;
        Ok(Response::new(v1::ForkRunResponse {
            run: Some(overview::message(launched.run)),
            cursor: launched.cursor,
        }))
    }

    type DiffRunStream = Replies<v1::DiffRunResponse>;

    async fn diff_run(&self, call: Request<v1::DiffRunRequest>) -> Reply<Self::DiffRunStream> {
        let pieces = self.runs.diff(requests::diff(call.into_inner())).await?;
        streamed(pieces.map_ok(events::diff_piece))
    }

    async fn apply_run(&self, call: Request<v1::ApplyRunRequest>) -> Reply<v1::ApplyRunResponse> {
        let by = Caller::of(&call);
        let asked = call.into_inner();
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
        let run = self.runs.get(&call.get_ref().run_id).await?;
        Ok(Response::new(v1::GetRunResponse {
            run: Some(overview::message(run)),
        }))
    }

    async fn cancel_run(
        &self,
        call: Request<v1::CancelRunRequest>,
    ) -> Reply<v1::CancelRunResponse> {
        let by = Caller::of(&call);
        let run = self.runs.cancel(&call.get_ref().run_id, &by).await?;
        Ok(Response::new(v1::CancelRunResponse {
            run: Some(overview::message(run)),
        }))
    }

    async fn list_runs(&self, call: Request<v1::ListRunsRequest>) -> Reply<v1::ListRunsResponse> {
        let asked = call.into_inner();
        let outcome = requests::outcome(asked.run_outcome)?;
        let listed = self
            .runs
            .list(outcome, asked.page_size, &asked.page_token)
            .await?;
        Ok(Response::new(v1::ListRunsResponse {
            runs: listed.runs.into_iter().map(overview::message).collect(),
            next_page_token: listed.next_page_token.unwrap_or_default(),
        }))
    }

    type WatchRunStream = Replies<v1::WatchRunResponse>;

    async fn watch_run(&self, call: Request<v1::WatchRunRequest>) -> Reply<Self::WatchRunStream> {
        let asked = call.into_inner();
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
        let pieces = self.runs.drafts(&call.get_ref().run_id).await?;
        streamed(pieces.map_ok(events::draft_piece))
    }

    type WatchTerminalStream = Replies<v1::WatchTerminalResponse>;

    async fn watch_terminal(
        &self,
        call: Request<v1::WatchTerminalRequest>,
    ) -> Reply<Self::WatchTerminalStream> {
        let frames = self.runs.frames(&call.get_ref().run_id).await?;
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
        let asked = call.into_inner();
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
        let asked = call.into_inner();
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
        let deleted = match call.into_inner().which {
            Some(Which::RunId(run_id)) => {
                self.runs.delete(&run_id).await?;
                1
            }
            Some(Which::OlderThanSeconds(seconds)) => {
                let age = Duration::try_from_secs_f64(seconds)
                    .map_err(|_| Status::invalid_argument("an age cannot be negative"))?;
                self.runs.delete_older_than(age).await?
            }
            None => return Err(Status::invalid_argument("name a run, or an age")),
        };
        Ok(Response::new(v1::DeleteRunsResponse { deleted }))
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
        let asked = call.into_inner();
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

//! The gRPC edge: checks each request, and turns it into a call on a session.

use std::{io, sync::Arc, time::Duration};

use deckhand_proto::{
    MAX_KEYSTROKE_BYTES, MAX_READ_BYTES,
    listen::Peer,
    reason::{Reason, within_limit},
    v1::{self, executor_service_server::ExecutorService},
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    output::Frame,
    session::{Error, SendKeys, Spec, State, files},
    sessions::Sessions,
};

const MAX_DURATION: Duration = Duration::from_secs(3600);
const MAX_SPAN: Duration = Duration::from_secs(365 * 86_400);
const DEFAULT_SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);

/// Linux takes 128 KiB in one argument.
const MAX_SCRIPT_BYTES: usize = 100 << 10;

type Reply<T> = Result<Response<T>, Status>;

pub struct Service(pub Arc<Sessions>);

fn open<T>(request: Request<T>) -> Result<(Peer, T), Status> {
    let peer =
        Peer::of(&request).ok_or_else(|| Status::internal("the connection has no identity"))?;
    Ok((peer, request.into_inner()))
}

fn seconds(field: &str, value: f64, most: Duration) -> Result<Duration, Status> {
    let refusal =
        || Status::invalid_argument(format!("{field} must be from 0 to {}", most.as_secs()));
    Duration::try_from_secs_f64(value)
        .ok()
        .filter(|value| *value <= most)
        .ok_or_else(refusal)
}

fn size(
    field: &str,
    value: u32,
    default: usize,
    (least, most): (usize, usize),
) -> Result<usize, Status> {
    match value as usize {
        0 => Ok(default),
        value if (least..=most).contains(&value) => Ok(value),
        _ => Err(Status::invalid_argument(format!(
            "{field} must be from {least} to {most}"
        ))),
    }
}

#[tonic::async_trait]
impl ExecutorService for Service {
    async fn open_session(
        &self,
        request: Request<v1::OpenSessionRequest>,
    ) -> Reply<v1::OpenSessionResponse> {
        let (peer, request) = open(request)?;
        let is_bad = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        if let Some((name, _)) = request.env.iter().find(is_bad) {
            return Err(Status::invalid_argument(format!(
                "{name:?} cannot be an environment variable"
            )));
        }
        let spec = Spec {
            workdir: request.workdir,
            environment: request.env,
            user: request.user,
            columns: size("columns", request.columns, 160, (20, 1000))?,
            rows: size("rows", request.rows, 40, (5, 500))?,
            login: request.login,
            folds_heredocs: !request.keep_heredoc_echo,
        };
        let grace = request
            .grace_seconds
            .map(|grace| seconds("grace_seconds", grace, MAX_SPAN))
            .transpose()?;
        let entry = self
            .0
            .open(request.request_id, spec, grace, (peer, request.epoch))?;
        entry.session.opened().await?;
        Ok(Response::new(v1::OpenSessionResponse {
            session_id: entry.id.clone(),
            secret: entry.secret.clone(),
            columns: entry.session.size.0 as u32,
            rows: entry.session.size.1 as u32,
            tmux_socket: entry.session.home.socket().display().to_string(),
            folder_marks: Vec::new(),
        }))
    }

    async fn reattach(&self, request: Request<v1::ReattachRequest>) -> Reply<v1::ReattachResponse> {
        let (peer, request) = open(request)?;
        let entry = self.0.unlocked(&request.session_id, &request.secret)?;
        entry.bind(peer, request.epoch)?;
        Ok(Response::new(v1::ReattachResponse {
            last_sequence: entry.session.last_sequence().await?,
        }))
    }

    async fn send_keys(
        &self,
        request: Request<v1::SendKeysRequest>,
    ) -> Reply<v1::SendKeysResponse> {
        let (peer, request) = open(request)?;
        let entry = self.0.attached(&request.session_id, &peer)?;
        within_limit(
            "bytes of keystrokes",
            request.keystrokes.len(),
            MAX_KEYSTROKE_BYTES,
        )?;
        if request.sequence == 0 {
            return Err(Status::invalid_argument(
                "sequence must be 1 or more, and rise with each command",
            ));
        }
        let limit = request
            .max_command_seconds
            .map(|limit| seconds("max_command_seconds", limit, MAX_SPAN));
        let keys = SendKeys {
            sequence: request.sequence,
            keystrokes: request.keystrokes,
            duration: seconds("duration_seconds", request.duration_seconds, MAX_DURATION)?,
            wait_in_full: request.wait_in_full,
            max_command_time: limit.transpose()?,
        };
        let sent = entry.session.send_keys(keys).await?;
        let waited_seconds = sent.waited.as_secs_f64();
        Ok(Response::new(v1::SendKeysResponse {
            state: Some(sent.state.into()),
            typed: sent.typed,
            waited_seconds,
        }))
    }

    async fn read_output(
        &self,
        request: Request<v1::ReadOutputRequest>,
    ) -> Reply<v1::ReadOutputResponse> {
        let (peer, request) = open(request)?;
        let session = &self.0.attached(&request.session_id, &peer)?.session;
        let max_bytes = size(
            "max_bytes",
            request.max_bytes,
            10_000,
            (100, MAX_READ_BYTES),
        )?;
        let output = session.read(request.cursor, max_bytes).await?;
        let frames = request
            .recording_offset
            .map(|offset| session.recording.borrow().since(offset));
        Ok(Response::new(v1::ReadOutputResponse {
            text: output.text,
            omitted_bytes: output.omitted_bytes,
            next_cursor: output.next_cursor,
            screen: output.screen,
            state: Some(output.state.into()),
            recording: frames.into_iter().flatten().map(Into::into).collect(),
        }))
    }

    async fn interrupt(
        &self,
        request: Request<v1::InterruptRequest>,
    ) -> Reply<v1::InterruptResponse> {
        let (peer, request) = open(request)?;
        self.0
            .attached(&request.session_id, &peer)?
            .session
            .interrupt()
            .await?;
        Ok(Response::new(v1::InterruptResponse::default()))
    }

    async fn run_script(
        &self,
        request: Request<v1::RunScriptRequest>,
    ) -> Reply<v1::RunScriptResponse> {
        let (peer, request) = open(request)?;
        let session = &self.0.attached(&request.session_id, &peer)?.session;
        within_limit("bytes of script", request.script.len(), MAX_SCRIPT_BYTES)?;
        let timeout = seconds("timeout_seconds", request.timeout_seconds, MAX_SPAN)?;
        let timeout = if timeout.is_zero() {
            DEFAULT_SCRIPT_TIMEOUT
        } else {
            timeout
        };
        let finished = session
            .scripts
            .run(&session.home, request.request_id, &request.script, timeout)
            .await?;
        Ok(Response::new(v1::RunScriptResponse {
            exit_code: finished.exit_code,
            output: finished.output,
        }))
    }

    async fn close_session(
        &self,
        request: Request<v1::CloseSessionRequest>,
    ) -> Reply<v1::CloseSessionResponse> {
        let (peer, request) = open(request)?;
        match self.0.attached(&request.session_id, &peer) {
            Ok(entry) => entry.close().await,
            Err(status) if Reason::SESSION_NOT_FOUND.is(&status) => {}
            Err(status) => return Err(status),
        }
        Ok(Response::new(v1::CloseSessionResponse {}))
    }

    type WatchOutputStream = BoxStream<'static, Result<v1::WatchOutputResponse, Status>>;

    async fn watch_output(
        &self,
        request: Request<v1::WatchOutputRequest>,
    ) -> Reply<Self::WatchOutputStream> {
        let v1::WatchOutputRequest {
            session_id,
            secret,
            mut offset,
        } = request.into_inner();
        let mut recording = self
            .0
            .unlocked(&session_id, &secret)?
            .session
            .recording
            .clone();
        let frames = async_stream::stream! {
            loop {
                let frames = recording.borrow_and_update().since(offset);
                for frame in frames {
                    offset = frame.end();
                    yield Ok(v1::WatchOutputResponse { frame: Some(frame.into()) });
                }
                if recording.changed().await.is_err() {
                    break;
                }
            }
        };
        Ok(Response::new(frames.boxed()))
    }

    async fn upload(
        &self,
        request: Request<Streaming<v1::UploadRequest>>,
    ) -> Reply<v1::UploadResponse> {
        let (peer, mut pieces) = open(request)?;
        let first = pieces
            .message()
            .await?
            .ok_or_else(|| Status::invalid_argument("the upload is empty"))?;
        let home = self
            .0
            .attached(&first.session_id, &peer)?
            .session
            .home
            .clone();
        let rest = pieces.map_ok(|piece| piece.data).map_err(io::Error::other);
        let tar = futures::stream::iter([Ok(first.data)]).chain(rest);
        files::upload(home, first.folder, tar)
            .await
            .map_err(Error::from)?;
        Ok(Response::new(v1::UploadResponse {}))
    }

    type DownloadStream = BoxStream<'static, Result<v1::DownloadResponse, Status>>;

    async fn download(&self, request: Request<v1::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (peer, request) = open(request)?;
        let home = self
            .0
            .attached(&request.session_id, &peer)?
            .session
            .home
            .clone();
        let mut chunks = files::download(home, request.path).map_err(Error::from)?;
        let chunks = futures::stream::poll_fn(move |task| chunks.poll_recv(task));
        let pieces = chunks
            .map_ok(|data| v1::DownloadResponse {
                data,
                ..Default::default()
            })
            .map_err(|error| Error::from(error).into());
        Ok(Response::new(pieces.boxed()))
    }

    async fn get_capacity(
        &self,
        _: Request<v1::GetCapacityRequest>,
    ) -> Reply<v1::GetCapacityResponse> {
        Ok(Response::new(v1::GetCapacityResponse {
            open_sessions: self.0.count() as u32,
            max_sessions: u32::try_from(self.0.options.max_sessions).unwrap_or(u32::MAX),
            draining: self.0.draining.is_cancelled(),
        }))
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Closed => Reason::SESSION_NOT_FOUND.status(message),
            Error::StaleSequence { .. } => Reason::STALE_SEQUENCE.status(message),
            Error::TooMuchTypedAhead(_) => Reason::LIMIT_EXCEEDED.status(message),
            Error::UnknownCursor(_) => Self::out_of_range(message),
            Error::Io(error) if error.kind() == io::ErrorKind::InvalidInput => {
                Self::invalid_argument(message)
            }
            Error::Io(_) => Self::failed_precondition(message),
        }
    }
}

impl From<State> for v1::TerminalState {
    fn from(state: State) -> Self {
        let doing = |activity: v1::Activity| Self {
            activity: activity.into(),
            ..Self::default()
        };
        match state {
            State::AtPrompt { exit_code } => Self {
                exit_code,
                ..doing(v1::Activity::AtPrompt)
            },
            State::ShellExited { exit_code } => Self {
                exit_code,
                ..doing(v1::Activity::ShellExited)
            },
            State::WaitingForInput {
                program,
                unfinished_command,
            } => Self {
                program,
                unfinished_command,
                ..doing(v1::Activity::WaitingForInput)
            },
            State::Running { program, elapsed } => Self {
                program,
                running_seconds: elapsed.as_secs_f64(),
                ..doing(v1::Activity::Running)
            },
        }
    }
}

impl From<Frame> for v1::Frame {
    fn from(frame: Frame) -> Self {
        Self {
            offset: frame.offset,
            seconds: frame.seconds,
            data: frame.data.into(),
        }
    }
}

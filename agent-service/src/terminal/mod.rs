//! The agent's side of a terminal: one connection to one session, mended when it drops.
//!
//! [`Executors`] finds a run a place: the `detached` executor on this machine, the `pool`, or one of the `pods`.

mod detached;
mod executors;
mod pods;
mod pool;

use std::time::Duration;

use bytes::Bytes;
use deckhand_proto::{
    dial::{self, ExecutorClient},
    reason::Reason,
    v1,
};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Request, Response, Status};

pub use self::{
    detached::Detached,
    executors::{Executors, Home},
    pods::{PodArgs, Pods},
    pool::Pool,
};
use deckhand_core::{
    reply::Command,
    settings::{Profile, Settings},
    terminal::{self, Position, Read, Session, Snapshot},
};

/// An executor that is away for this long is lost.
const MEND_TIME: Duration = Duration::from_secs(10);
const MEND_PAUSE: Duration = Duration::from_millis(200);

/// The executor's deadline comes just after ours, so that a timeout is always seen as one.
const DEADLINE_SLACK: Duration = Duration::from_millis(200);

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("the executor gave no answer in {} s", .0.as_secs_f64())]
    TimedOut(Duration),
    /// The session cannot be reached, is gone, or is another driver's.
    #[error("{0}")]
    Lost(String),
    #[error("{0}")]
    Refused(String),
}

pub struct Terminal {
    client: ExecutorClient,
    pub session: Session,
    epoch: u64,
    call_timeout: Duration,
    /// Whether a call waits for an executor that is away to come back.
    pub waits_for_executor: bool,
    /// Holds a character that one frame of the recording began and the next will end.
    decoder: encoding_rs::Decoder,
}

fn is_unreachable(status: &Status) -> bool {
    dial::is_transport_error(status)
        || matches!(
            status.code(),
            Code::Unavailable | Code::Cancelled | Code::Unknown
        )
}

fn within<T>(message: T, patience: Duration) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(patience + DEADLINE_SLACK);
    request
}

impl Terminal {
    fn new(client: ExecutorClient, session: Session, epoch: u64, call_timeout: Duration) -> Self {
        let decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        Self {
            client,
            session,
            epoch,
            call_timeout,
            waits_for_executor: true,
            decoder,
        }
    }

    /// Makes a call, again if need be, which every call of the executor allows. `wait` is how long the call is
    /// meant to take.
    async fn call<M: Clone, T, F>(
        &mut self,
        message: M,
        wait: Duration,
        rpc: impl Fn(ExecutorClient, Request<M>) -> F,
    ) -> Result<T, Trouble>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (patience, mut away_since, mut must_reattach) =
            (wait + self.call_timeout, None::<Instant>, false);
        loop {
            let status = if must_reattach {
                let request = within(self.reattach_request(), self.call_timeout);
                match timeout(self.call_timeout, self.client.reattach(request)).await {
                    Ok(Ok(_)) => {
                        (away_since, must_reattach) = (None, false);
                        continue;
                    }
                    Ok(Err(status)) => status,
                    Err(_) => Status::unavailable("it does not answer"),
                }
            } else {
                match timeout(
                    patience,
                    rpc(self.client.clone(), within(message.clone(), patience)),
                )
                .await
                {
                    Ok(Ok(response)) => return Ok(response.into_inner()),
                    Ok(Err(status)) => status,
                    Err(_) => return Err(Trouble::TimedOut(patience)),
                }
            };
            must_reattach = true;
            match self.trouble(&status) {
                _ if Reason::NOT_ATTACHED.is(&status) => {}
                _ if is_unreachable(&status)
                    && self.waits_for_executor
                    && away_since.get_or_insert_with(Instant::now).elapsed() < MEND_TIME =>
                {
                    sleep(MEND_PAUSE).await;
                }
                trouble => return Err(trouble),
            }
        }
    }

    fn trouble(&self, status: &Status) -> Trouble {
        let (address, cause) = (&self.session.place.address, dial::explain(status));
        match status.code() {
            _ if is_unreachable(status) => Trouble::Lost(format!(
                "the executor at {address} cannot be reached: {cause}"
            )),
            _ if Reason::SESSION_NOT_FOUND.is(status) => Trouble::Lost(format!(
                "the terminal is gone from the executor at {address}"
            )),
            Code::PermissionDenied | Code::Unauthenticated => Trouble::Lost(format!(
                "the executor at {address} refuses the run: {cause}"
            )),
            _ => Trouble::Refused(cause),
        }
    }

    fn reattach_request(&self) -> v1::ReattachRequest {
        v1::ReattachRequest {
            session_id: self.session.id.clone(),
            secret: self.session.secret.clone(),
            epoch: self.epoch,
        }
    }

    /// Claims the session, which fences off its earlier drivers. Returns the last sequence number that it took.
    pub async fn reattach(&mut self) -> Result<u64, Trouble> {
        self.call(
            self.reattach_request(),
            Duration::ZERO,
            |mut to, request| async move { to.reattach(request).await },
        )
        .await
        .map(|reattached| reattached.last_sequence)
    }

    /// Whether the keys were typed, and what the terminal was then doing.
    pub async fn send(
        &mut self,
        sequence: u64,
        command: &Command,
        settings: &Settings,
    ) -> Result<(bool, terminal::Status), Trouble> {
        let duration_seconds = command.duration.max(*settings.profile.durations().start());
        let request = v1::SendKeysRequest {
            session_id: self.session.id.clone(),
            sequence,
            keystrokes: command.keystrokes.clone(),
            duration_seconds,
            wait_in_full: settings.profile == Profile::Terminus2,
            max_command_seconds: settings
                .budgets
                .command_time
                .map(|limit| limit.as_secs_f64()),
        };
        let wait = Duration::from_secs_f64(duration_seconds);
        let sent = self
            .call(request, wait, |mut to, request| async move {
                to.send_keys(request).await
            })
            .await?;
        Ok((sent.typed, status(sent.state.unwrap_or_default())))
    }

    pub async fn read(&mut self, from: Position, max_bytes: u32) -> Result<Snapshot, Trouble> {
        let session_id = self.session.id.clone();
        let request = v1::ReadOutputRequest {
            session_id,
            cursor: from.cursor,
            max_bytes,
            recording_offset: Some(from.recording),
        };
        let output = self
            .call(request, Duration::ZERO, |mut to, request| async move {
                to.read_output(request).await
            })
            .await?;
        let recording = output.recording.last().map_or(from.recording, |frame| {
            frame.offset + frame.data.len() as u64
        });
        let frames = output.recording.iter().map(|frame| {
            let mut text = String::with_capacity(
                self.decoder
                    .max_utf8_buffer_length(frame.data.len())
                    .unwrap_or(0),
            );
            let _ = self.decoder.decode_to_string(&frame.data, &mut text, false);
            ((frame.seconds * 1e3).round() / 1e3, text)
        });
        let read = Read {
            position: Position {
                cursor: output.next_cursor,
                recording,
            },
            frames: frames.collect(),
            frames_blob: None,
        };
        Ok(Snapshot {
            text: output.text,
            screen: output.screen,
            status: status(output.state.unwrap_or_default()),
            read,
        })
    }

    pub async fn interrupt(&mut self) -> Result<(), Trouble> {
        let request = v1::InterruptRequest {
            session_id: self.session.id.clone(),
            stop_scripts: false,
        };
        self.call(request, Duration::ZERO, |mut to, request| async move {
            to.interrupt(request).await
        })
        .await
        .map(drop)
    }

    /// Runs a script beside the terminal, once for each `name`.
    pub async fn run_script(
        &mut self,
        name: &str,
        script: &str,
    ) -> Result<v1::RunScriptResponse, Trouble> {
        let request = v1::RunScriptRequest {
            session_id: self.session.id.clone(),
            request_id: name.to_owned(),
            script: script.to_owned(),
            timeout_seconds: SCRIPT_TIMEOUT.as_secs_f64(),
        };
        self.call(request, SCRIPT_TIMEOUT, |mut to, request| async move {
            to.run_script(request).await
        })
        .await
    }

    pub async fn upload(
        &mut self,
        folder: &str,
        tar: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<(), Trouble> {
        let (session_id, folder) = (self.session.id.clone(), folder.to_owned());
        let pieces = tar.map(move |data| v1::UploadRequest {
            session_id: session_id.clone(),
            folder: folder.clone(),
            data,
        });
        let uploaded = self.client.upload(pieces).await;
        uploaded.map(drop).map_err(|status| self.trouble(&status))
    }

    pub async fn download(
        &mut self,
        path: &str,
    ) -> Result<impl Stream<Item = Result<Bytes, Status>> + use<>, Status> {
        self.reattach()
            .await
            .map_err(|trouble| Status::unavailable(trouble.to_string()))?;
        let request = v1::DownloadRequest {
            session_id: self.session.id.clone(),
            path: path.to_owned(),
        };
        Ok(self
            .client
            .download(request)
            .await?
            .into_inner()
            .map_ok(|piece| piece.data))
    }

    /// The raw output, for which the session need not be claimed.
    pub async fn watch(
        &mut self,
        offset: u64,
    ) -> Result<impl Stream<Item = Result<v1::Frame, Status>> + use<>, Status> {
        let request = v1::WatchOutputRequest {
            session_id: self.session.id.clone(),
            secret: self.session.secret.clone(),
            offset,
        };
        Ok(self
            .client
            .watch_output(request)
            .await?
            .into_inner()
            .map_ok(|piece| piece.frame.unwrap_or_default()))
    }

    async fn close(&mut self) -> Result<(), Trouble> {
        let request = v1::CloseSessionRequest {
            session_id: self.session.id.clone(),
        };
        self.call(request, Duration::ZERO, |mut to, request| async move {
            to.close_session(request).await
        })
        .await
        .map(drop)
    }
}

fn status(state: v1::TerminalState) -> terminal::Status {
    let (
        activity,
        v1::TerminalState {
            exit_code,
            program,
            running_seconds,
            unfinished_command,
            ..
        },
    ) = (state.activity(), state);
    match activity {
        v1::Activity::AtPrompt => terminal::Status::AtPrompt { exit_code },
        v1::Activity::ShellExited => terminal::Status::ShellExited { exit_code },
        v1::Activity::WaitingForInput => terminal::Status::Waiting {
            program,
            unfinished_command,
        },
        v1::Activity::Running | v1::Activity::Unspecified => terminal::Status::Running {
            program,
            seconds: running_seconds,
        },
    }
}

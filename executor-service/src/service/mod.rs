//! The gRPC edge: finds the session that a call may use, and passes the call on to it.

mod batch;
mod requests;
mod responses;

use std::{io, sync::Arc};

use deckhand_proto::{
    listen::Peer,
    reason::Reason,
    v1::{self, executor_service_server::ExecutorService},
};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    session::{Session, files},
    sessions::{OpenRequest, Sessions},
};

type Reply<T> = Result<Response<T>, Status>;

pub struct Service {
    pub sessions: Arc<Sessions>,
}

/// The connection that a request came on, and its message.
fn split<T>(request: Request<T>) -> Result<(Peer, T), Status> {
    let peer =
        Peer::of(&request).ok_or_else(|| Status::internal("the connection has no identity"))?;
    Ok((peer, request.into_inner()))
}

async fn read(
    session: &Session,
    request: &v1::ReadOutputRequest,
) -> Result<v1::ReadOutputResponse, Status> {
    let max_bytes = requests::max_read_bytes(request)?;
    let output = session.read(request.cursor, max_bytes).await?;
    let frames = match request.recording_offset {
        Some(offset) => session.recording.borrow().since(offset),
        None => Vec::new(),
    };
    let machine = if request.describe_machine {
        Some(session.describe_machine().await?.into())
    } else {
        None
    };
    Ok(v1::ReadOutputResponse {
        text: output.text,
        omitted_bytes: output.omitted_bytes,
        next_cursor: output.next_cursor,
        screen: output.screen,
        state: Some(output.state.into()),
        recording: frames.into_iter().map(Into::into).collect(),
        session_seconds: session.began().elapsed().as_secs_f64(),
        diversions: output.diversions.into_iter().map(Into::into).collect(),
        machine,
    })
}

#[tonic::async_trait]
impl ExecutorService for Service {
    async fn open_session(
        &self,
        request: Request<v1::OpenSessionRequest>,
    ) -> Reply<v1::OpenSessionResponse> {
        let (peer, request) = split(request)?;
        let entry = self.sessions.open(OpenRequest {
            spec: requests::spec(&request)?,
            grace: requests::grace(&request)?,
            request_id: request.request_id,
            epoch: request.epoch,
            peer,
        })?;
        let home = match entry.session.opened().await {
            Ok(home) => home,
            Err(error) => {
                // So that the caller's next try finds the slot and the request id free.
                entry.close().await;
                return Err(error.into());
            }
        };
        Ok(Response::new(v1::OpenSessionResponse {
            session_id: entry.id.clone(),
            secret: entry.secret.clone(),
            columns: entry.session.columns as u32,
            rows: entry.session.rows as u32,
            tmux_socket: home.socket().display().to_string(),
            folder_marks: home.folder_marks.iter().cloned().map(Into::into).collect(),
        }))
    }

    async fn reattach(&self, request: Request<v1::ReattachRequest>) -> Reply<v1::ReattachResponse> {
        let (peer, request) = split(request)?;
        let entry = self
            .sessions
            .with_secret(&request.session_id, &request.secret)?;
        entry.bind(peer, request.epoch)?;
        let last_sequence = entry.session.last_sequence().await?;
        Ok(Response::new(v1::ReattachResponse {
            last_sequence,
            session_seconds: entry.session.began().elapsed().as_secs_f64(),
        }))
    }

    async fn send_keys(
        &self,
        request: Request<v1::SendKeysRequest>,
    ) -> Reply<v1::SendKeysResponse> {
        let (peer, request) = split(request)?;
        let entry = self.sessions.attached(&request.session_id, &peer)?;
        let keys = requests::keys(request)?;
        let sent = entry.session.send_keys(keys).await?;
        Ok(Response::new(sent.into()))
    }

    async fn read_output(
        &self,
        request: Request<v1::ReadOutputRequest>,
    ) -> Reply<v1::ReadOutputResponse> {
        let (peer, request) = split(request)?;
        let entry = self.sessions.attached(&request.session_id, &peer)?;
        Ok(Response::new(read(&entry.session, &request).await?))
    }

    async fn send_batch(
        &self,
        request: Request<v1::SendBatchRequest>,
    ) -> Reply<v1::SendBatchResponse> {
        let (peer, mut request) = split(request)?;
        let entry = self.sessions.attached(&request.session_id, &peer)?;
        let reading = request.read.take().unwrap_or_default();
        // Nothing is typed if any part of the request is malformed.
        requests::max_read_bytes(&reading)?;
        let mut response = requests::batch(request)?.send(&entry, &peer).await?;
        entry.check_attached(&peer)?;
        response.output = Some(read(&entry.session, &reading).await?);
        Ok(Response::new(response))
    }

    async fn interrupt(
        &self,
        request: Request<v1::InterruptRequest>,
    ) -> Reply<v1::InterruptResponse> {
        let (peer, request) = split(request)?;
        let entry = self.sessions.attached(&request.session_id, &peer)?;
        let stop_scripts = async {
            if !request.stop_scripts {
                return None;
            }
            let count = entry.session.stop_scripts().await;
            Some(count as u32)
        };
        // Together, so that neither acts long after the check that this caller has the session.
        let (interrupted, scripts_stopped) = tokio::join!(entry.session.interrupt(), stop_scripts);
        interrupted?;
        Ok(Response::new(v1::InterruptResponse { scripts_stopped }))
    }

    async fn run_script(
        &self,
        request: Request<v1::RunScriptRequest>,
    ) -> Reply<v1::RunScriptResponse> {
        let (peer, request) = split(request)?;
        let entry = self.sessions.attached(&request.session_id, &peer)?;
        let script = requests::script(request)?;
        let finished = entry.session.run_script(script).await?;
        Ok(Response::new(v1::RunScriptResponse {
            exit_code: finished.exit_code,
            output: finished.output,
        }))
    }

    async fn close_session(
        &self,
        request: Request<v1::CloseSessionRequest>,
    ) -> Reply<v1::CloseSessionResponse> {
        let (peer, request) = split(request)?;
        match self.sessions.attached(&request.session_id, &peer) {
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
        let request = request.into_inner();
        let entry = self
            .sessions
            .with_secret(&request.session_id, &request.secret)?;
        let mut recording = entry.session.recording.clone();
        let mut offset = request.offset;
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
        let (peer, mut pieces) = split(request)?;
        let Some(first) = pieces.message().await? else {
            return Err(Status::invalid_argument("the upload is empty"));
        };
        let entry = self.sessions.attached(&first.session_id, &peer)?;
        let home = entry.session.opened().await?;
        let rest = pieces.map_ok(|piece| piece.data).map_err(io::Error::other);
        let tar = stream::iter([Ok(first.data)])
            .chain(rest)
            .take_until(entry.clone().detached(peer.clone()));
        let staged = files::stage_upload(home, first.folder, tar.boxed()).await;
        // An upload can take long, and must not replace the files of a driver that took over meanwhile.
        entry.check_attached(&peer)?;
        staged?.commit().await?;
        Ok(Response::new(v1::UploadResponse {}))
    }

    type DownloadStream = BoxStream<'static, Result<v1::DownloadResponse, Status>>;

    async fn download(&self, request: Request<v1::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (peer, request) = split(request)?;
        let entry = self.sessions.attached(&request.session_id, &peer)?;
        let home = entry.session.opened().await?;
        let pieces = files::download(home, request.path)?;
        Ok(Response::new(pieces.map_ok(Into::into).err_into().boxed()))
    }

    async fn read_image(
        &self,
        request: Request<v1::ReadImageRequest>,
    ) -> Reply<v1::ReadImageResponse> {
        let (peer, request) = split(request)?;
        let entry = self.sessions.attached(&request.session_id, &peer)?;
        let limits = requests::image_limits(&request)?;
        let image = entry.session.read_image(request.path, limits).await?;
        Ok(Response::new(image.into()))
    }

    async fn get_capacity(
        &self,
        _: Request<v1::GetCapacityRequest>,
    ) -> Reply<v1::GetCapacityResponse> {
        Ok(Response::new(v1::GetCapacityResponse {
            open_sessions: self.sessions.count() as u32,
            max_sessions: u32::try_from(self.sessions.options.max_sessions).unwrap_or(u32::MAX),
            draining: self.sessions.draining.is_cancelled(),
        }))
    }
}

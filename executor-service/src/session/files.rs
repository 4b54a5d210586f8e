//! Files going in and out of a session, with the rights of its user.
//!
//! A transfer can last as long as its caller likes, so each has a thread of its own and none of the pool's.

use std::{io, sync::Arc, thread};

use bytes::Bytes;
use deckhand_proto::archive::{self, Report};
use futures::{Stream, stream::BoxStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Error, home::Home};

/// How far a download reads ahead of its caller.
const READ_AHEAD_CHUNKS: usize = 2;

/// An upload that has arrived whole, and has replaced nothing yet. Dropping it discards it.
pub struct StagedUpload {
    commit: oneshot::Sender<()>,
    transfer: Transfer<()>,
}

impl StagedUpload {
    pub async fn commit(self) -> Result<(), Error> {
        let _ = self.commit.send(());
        self.transfer.result().await
    }
}

/// Reads the whole of `tar` into temporary files below `folder`.
pub async fn stage_upload(
    home: Arc<Home>,
    folder: String,
    tar: BoxStream<'static, io::Result<Bytes>>,
) -> Result<StagedUpload, Error> {
    let folder = home.workdir.join(folder);
    let reader = SyncIoBridge::new(StreamReader::new(tar));
    let (report_staged, staged) = oneshot::channel();
    let (commit, committed) = oneshot::channel();
    let transfer = Transfer::start(home, move || {
        let archive = archive::stage(reader, &folder)?;
        let _ = report_staged.send(());
        match committed.blocking_recv() {
            Ok(()) => archive.commit(),
            Err(_discarded) => Ok(()),
        }
    })?;
    if staged.await.is_err() {
        // The thread ended before it had staged anything, and its result says why.
        return Err(transfer.result().await.err().unwrap_or(Error::Closed));
    }
    Ok(StagedUpload { commit, transfer })
}

pub enum Piece {
    Data(Bytes),
    /// Comes last, and only if it has something to say.
    Report(Report),
}

pub fn download(
    home: Arc<Home>,
    path: String,
) -> Result<impl Stream<Item = Result<Piece, Error>>, Error> {
    let path = home.workdir.join(path);
    let (sender, mut chunks) = mpsc::channel(READ_AHEAD_CHUNKS);
    let transfer = Transfer::start(home, move || Ok(archive::pack_with_report(&path, &sender)))?;
    Ok(async_stream::try_stream! {
        while let Some(chunk) = chunks.recv().await {
            yield Piece::Data(chunk.map_err(download_error)?);
        }
        let report = transfer.result().await?;
        if report != Report::default() {
            yield Piece::Report(report);
        }
    })
}

/// A file that vanishes below the path is only a warning, so these errors are about the path itself.
fn download_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            Error::PathNotFound(Arc::new(error))
        }
        _ => error.into(),
    }
}

/// Work that goes on in a thread, as the session's user.
struct Transfer<T>(oneshot::Receiver<io::Result<T>>);

impl<T: Send + 'static> Transfer<T> {
    fn start(
        home: Arc<Home>,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, receiver) = oneshot::channel();
        thread::Builder::new().spawn(move || {
            let result = home.as_user(work);
            let _ = sender.send(result);
        })?;
        Ok(Self(receiver))
    }

    async fn result(self) -> Result<T, Error> {
        let result = self.0.await.map_err(io::Error::other)?;
        Ok(result?)
    }
}

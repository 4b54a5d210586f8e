//! Sending changes to an executor: to restore a session, or to write them to a folder.

use std::time::Duration;

use deckhand_proto::{dial::ExecutorClient, v1};
use deckhand_workspace::{Changes, wire};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use super::{Chunks, Error, Restoration, convert};

/// An executor hashes the folder's files before it takes any contents.
const APPLY_IDLE_LIMIT: Duration = Duration::from_secs(600);

pub struct Application {
    pub workdir: String,
    pub user: String,
    pub allows_git_config: bool,
    pub changes: Changes,
    pub chunks: Chunks,
}

/// Unless both lists are empty, nothing was written.
#[derive(Default)]
pub struct Applied {
    pub paths: u32,
    pub conflicts: Vec<String>,
    pub git_config: Vec<String>,
}

pub(super) async fn restore(
    mut executor: ExecutorClient,
    address: &str,
    session_id: &str,
    restoration: Restoration,
    idle_limit: Duration,
) -> Result<String, Error> {
    let first = v1::RestoreRequest {
        session_id: session_id.to_owned(),
        shell: Some(restoration.shell.into()),
        keep_files: restoration.keeps_files,
        ..Default::default()
    };
    let rest = pieces(
        &restoration.changes,
        restoration.chunks,
        |changes, chunks| v1::RestoreRequest {
            changes,
            chunks,
            ..Default::default()
        },
    );
    let all = stream::iter([Ok(first)]).chain(rest);
    let restored = send(all.boxed(), address, idle_limit, |pieces| {
        executor.restore(pieces)
    });
    Ok(restored.await?.base)
}

pub async fn apply(
    mut executor: ExecutorClient,
    address: &str,
    application: Application,
) -> Result<Applied, Error> {
    let first = v1::ApplyChangesRequest {
        workdir: application.workdir,
        user: application.user,
        allow_git_config: application.allows_git_config,
        ..Default::default()
    };
    let rest = pieces(
        &application.changes,
        application.chunks,
        |changes, chunks| v1::ApplyChangesRequest {
            changes,
            chunks,
            ..Default::default()
        },
    );
    let last = v1::ApplyChangesRequest {
        is_last: true,
        ..Default::default()
    };
    let all = stream::iter([Ok(first)])
        .chain(rest)
        .chain(stream::iter([Ok(last)]));
    let rpc = async move |pieces| executor.apply_changes(pieces).await;
    let response = send(all.boxed(), address, APPLY_IDLE_LIMIT, rpc).await?;
    Ok(Applied {
        paths: response.applied,
        conflicts: response.conflicts,
        git_config: response.git_config,
    })
}

/// The changes and then the chunks, as the messages that `message` makes of them.
fn pieces<M: Send + 'static>(
    changes: &Changes,
    chunks: Chunks,
    message: fn(Vec<v1::FileChange>, Vec<v1::Chunk>) -> M,
) -> stream::BoxStream<'static, Result<M, Error>> {
    let changes: Vec<_> = wire::pieces(changes)
        .map(|changes| Ok(message(changes, Vec::new())))
        .collect();
    let chunks = chunks
        .map_ok(move |chunks| message(Vec::new(), chunks.into_iter().map(Into::into).collect()));
    stream::iter(changes).chain(chunks).boxed()
}

/// If the pieces fail, the call is dropped, so that the executor does not take what it has for all there is.
async fn send<M, T, F: Future<Output = Result<Response<T>, Status>>>(
    mut pieces: stream::BoxStream<'static, Result<M, Error>>,
    address: &str,
    idle_limit: Duration,
    rpc: impl FnOnce(ReceiverStream<M>) -> F,
) -> Result<T, Error> {
    let (sender, receiver) = mpsc::channel(1);
    let feed = async move {
        while let Some(piece) = pieces.try_next().await? {
            let sent = timeout(idle_limit, sender.send(piece)).await;
            // The executor has ended the call, and its answer says why.
            if sent.map_err(|_| Error::TimedOut(idle_limit))?.is_err() {
                break;
            }
        }
        drop(sender);
        sleep(idle_limit).await;
        Err(Error::TimedOut(idle_limit))
    };
    tokio::select! {
        failed = feed => failed,
        answered = rpc(ReceiverStream::new(receiver)) => {
            answered.map(Response::into_inner).map_err(|status| convert::error(&status, address))
        }
    }
}

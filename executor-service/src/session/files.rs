//! Files going in and out of a session, with the rights of its user.

use std::{io, sync::Arc};

use bytes::Bytes;
use deckhand_proto::archive;
use futures::Stream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{account::Account, home::Home};

pub async fn upload(
    home: Arc<Home>,
    folder: String,
    tar: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
) -> io::Result<()> {
    let (reader, (done, result)) = (
        SyncIoBridge::new(StreamReader::new(tar)),
        oneshot::channel(),
    );
    // A thread of its own, not the pool's: it gives up the executor's rights for good.
    std::thread::Builder::new().spawn(move || {
        let assumed = home.account.iter().try_for_each(Account::assume);
        let _ =
            done.send(assumed.and_then(|()| archive::unpack(reader, &home.workdir.join(folder))));
    })?;
    result.await.map_err(io::Error::other)?
}

pub fn download(home: Arc<Home>, path: String) -> io::Result<mpsc::Receiver<io::Result<Bytes>>> {
    let (chunks, received) = mpsc::channel(2);
    std::thread::Builder::new().spawn(move || {
        match home.account.iter().try_for_each(Account::assume) {
            Ok(()) => archive::pack(&home.workdir.join(path), &chunks),
            Err(error) => drop(chunks.blocking_send(Err(error))),
        }
    })?;
    Ok(received)
}

//! Tells a service which connection a call came on, and when that connection is gone.

use std::{
    io,
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering},
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{
    Request,
    transport::server::{Connected, TlsConnectInfo},
};

/// One connection to a server.
#[derive(Clone, Debug)]
pub struct Peer {
    pub id: u64,
    /// Cancelled when the connection is gone.
    pub gone: CancellationToken,
}

impl Peer {
    pub fn of<T>(request: &Request<T>) -> Option<Self> {
        let extensions = request.extensions();
        let under_tls = || {
            extensions
                .get::<TlsConnectInfo<Self>>()
                .map(TlsConnectInfo::get_ref)
        };
        extensions.get::<Self>().or_else(under_tls).cloned()
    }
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A byte stream that tells its [`Peer`] when it is dropped.
pub(super) struct Connection {
    io: Box<dyn Io>,
    peer: Peer,
    _gone: DropGuard,
}

impl Connection {
    pub fn new(io: impl Io + 'static) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let peer = Peer {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            gone: CancellationToken::new(),
        };
        Self {
            io: Box::new(io),
            _gone: peer.gone.clone().drop_guard(),
            peer,
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(context, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

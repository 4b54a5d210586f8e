//! The serving end of a connection: the socket, TLS, tokens, health and reflection.

use std::{
    fs, io,
    os::unix::{fs::FileTypeExt, net::UnixStream},
    path::{Path, PathBuf},
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering},
    task::{Context as Task, Poll},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream::BoxStream};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, UnixListener},
    signal::unix::{SignalKind, signal},
};
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{
    Request,
    service::{Routes, interceptor::InterceptedService},
    transport::{
        Certificate, Identity, Server, ServerTlsConfig,
        server::{Connected, TlsConnectInfo},
    },
};
use tonic_health::ServingStatus;

use crate::{address::Address, auth::Gate, flags, telemetry};

/// With the timeout, a dead peer is noticed within a minute.
pub(crate) const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
pub(crate) const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(25);

/// How long open streams get to end once a service has finished its work.
const LAST_CALLS: Duration = Duration::from_millis(500);

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Where a service listens, and whom it lets in.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Listening")]
pub struct ListenArgs {
    /// unix:PATH or HOST:PORT. On TCP a token is required.
    #[arg(long, env = "DECKHAND_LISTEN", value_name = "ADDRESS")]
    pub listen: Address,
    /// A token that callers must present, as TOKEN or NAME:TOKEN.
    #[arg(long, env = "DECKHAND_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// A file of tokens, one NAME:TOKEN a line.
    #[arg(long, env = "DECKHAND_TOKEN_FILE", value_name = "FILE", value_parser = flags::text_file)]
    pub token_file: Option<String>,
    /// Serve TLS with this PEM certificate chain.
    #[arg(long, env = "DECKHAND_TLS_CERT", value_name = "FILE", value_parser = flags::text_file, requires = "tls_key")]
    pub tls_cert: Option<String>,
    /// The certificate's PEM key.
    #[arg(long, env = "DECKHAND_TLS_KEY", value_name = "FILE", value_parser = flags::text_file, requires = "tls_cert")]
    pub tls_key: Option<String>,
    /// Require of callers a certificate signed by this PEM authority (mutual TLS).
    #[arg(long, env = "DECKHAND_TLS_CLIENT_CA", value_name = "FILE", value_parser = flags::text_file, requires = "tls_cert")]
    pub tls_client_ca: Option<String>,
    /// Also serve health alone, in plain text, here. Kubernetes' gRPC probes cannot speak TLS.
    #[arg(long, env = "DECKHAND_HEALTH_LISTEN", value_name = "HOST:PORT")]
    pub health_listen: Option<String>,
}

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
struct Connection {
    io: Box<dyn Io>,
    peer: Peer,
    _gone: DropGuard,
}

impl Connection {
    fn new(io: impl Io + 'static) -> Self {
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
        task: &mut Task,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(task, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Task,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(task, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Task) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Task) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(task)
    }
}

/// A bound socket, with the rules for who may use it.
pub struct Listener {
    incoming: BoxStream<'static, io::Result<Connection>>,
    tls: Option<ServerTlsConfig>,
    health: Option<TcpListener>,
    socket_file: Option<PathBuf>,
    /// Where it listens, with the port filled in.
    pub address: Address,
    /// Put it before the service.
    pub gate: Gate,
}

impl ListenArgs {
    /// Binds the socket. Each token is allowed `calls_per_second`.
    pub async fn bind(self, calls_per_second: Option<u32>) -> anyhow::Result<Listener> {
        let tokens = [self.token, self.token_file]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("\n");
        let gate = Gate::parse(&tokens, calls_per_second)?;
        let mut listener = match &self.listen {
            Address::Unix(path) => Listener::unix(path),
            Address::Tcp(_) if gate.is_open() => {
                bail!("refusing to listen on TCP without a token; pass --token or --token-file")
            }
            Address::Tcp(address) => Listener::tcp(address).await,
            Address::Exec(_) => {
                bail!("a service listens on unix:PATH or HOST:PORT, not on exec:COMMAND")
            }
        }
        .with_context(|| format!("cannot listen on {}", self.listen))?;
        listener.gate = gate;
        listener.tls = self.tls_cert.zip(self.tls_key).map(|(cert, key)| {
            let tls = ServerTlsConfig::new().identity(Identity::from_pem(cert, key));
            self.tls_client_ca
                .iter()
                .fold(tls, |tls, ca| tls.client_ca_root(Certificate::from_pem(ca)))
        });
        if let Some(address) = self.health_listen {
            let bound = TcpListener::bind(&address).await;
            listener.health = Some(bound.with_context(|| format!("cannot listen on {address}"))?);
        }
        Ok(listener)
    }
}

impl Listener {
    fn new(address: Address, incoming: BoxStream<'static, io::Result<Connection>>) -> Self {
        Self {
            incoming,
            tls: None,
            health: None,
            socket_file: None,
            address,
            gate: Gate::default(),
        }
    }

    async fn tcp(address: &str) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        let address = Address::Tcp(socket.local_addr()?.to_string());
        let incoming = TcpListenerStream::new(socket).map(|stream| {
            let stream = stream?;
            stream.set_nodelay(true)?;
            Ok(Connection::new(stream))
        });
        Ok(Self::new(address, incoming.boxed()))
    }

    /// Listens on a socket that only this user can use, in place of one that a dead process left.
    pub fn unix(path: &Path) -> anyhow::Result<Self> {
        if let Ok(file) = fs::symlink_metadata(path) {
            ensure!(file.file_type().is_socket(), "a file of that name exists");
            ensure!(
                UnixStream::connect(path).is_err(),
                "another process listens there"
            );
            fs::remove_file(path)?;
        }
        let socket = tokio::net::UnixSocket::new_stream()?;
        // Linux gives the file the socket's mode, so there is no moment at which others could connect.
        rustix::fs::fchmod(&socket, rustix::fs::Mode::from(0o600))?;
        socket.bind(path)?;
        let socket: UnixListener = socket.listen(4096)?;
        let incoming = UnixListenerStream::new(socket).map(|stream| stream.map(Connection::new));
        Ok(Self {
            socket_file: Some(path.into()),
            ..Self::new(Address::Unix(path.into()), incoming.boxed())
        })
    }

    /// Serves one connection from within this process.
    pub fn in_memory(io: tokio::io::DuplexStream) -> Self {
        let incoming =
            futures::stream::iter([Ok(Connection::new(io))]).chain(futures::stream::pending());
        Self::new(Address::Unix("(memory)".into()), incoming.boxed())
    }

    /// Serves `routes`, with health and reflection, until `finished`. From `draining` on, health says
    /// NOT_SERVING, but connections are still taken, since a session may need to be reattached.
    pub async fn serve(
        self,
        routes: Routes,
        service_name: &str,
        draining: CancellationToken,
        finished: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter
            .set_service_status(service_name, ServingStatus::Serving)
            .await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = routes
            .add_service(health.clone())
            .add_service(InterceptedService::new(
                reflection().build_v1()?,
                self.gate.clone(),
            ))
            .add_service(InterceptedService::new(
                reflection().build_v1alpha()?,
                self.gate,
            ));

        let mut server = Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
            .trace_fn(|request| telemetry::server_span(request.uri().path(), request.headers()));
        if let Some(tls) = self.tls {
            server = server
                .tls_config(tls)
                .context("cannot use the TLS certificate and key")?;
        }
        let stop = CancellationToken::new();
        let _stop_when_dropped = stop.clone().drop_guard();
        if let Some(socket) = self.health {
            let probes = Server::builder().add_service(health);
            let stop = stop.clone().cancelled_owned();
            tokio::spawn(probes.serve_with_incoming_shutdown(TcpListenerStream::new(socket), stop));
        }
        let serving = server
            .add_routes(routes)
            .serve_with_incoming_shutdown(self.incoming, stop.cancelled());
        let report_draining = async {
            draining.cancelled().await;
            // The empty name, which liveness probes use, stays SERVING: a draining service is alive.
            reporter
                .set_service_status(service_name, ServingStatus::NotServing)
                .await;
            std::future::pending().await
        };
        let finish = async {
            finished.await;
            if let Some(path) = &self.socket_file {
                let _ = fs::remove_file(path);
            }
            stop.cancel();
            tokio::time::sleep(LAST_CALLS).await;
        };
        tokio::select! {
            served = serving => Ok(served?),
            () = finish => Ok(()),
            () = report_draining => Ok(()),
        }
    }
}

/// A token that SIGTERM or SIGINT cancels.
pub fn shutdown_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let token = CancellationToken::new();
    let cancel = token.clone().drop_guard();
    tokio::spawn(async move {
        let _cancel = cancel;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });
    Ok(token)
}

/// A thousand runs need several thousand descriptors, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    const WANTED: u64 = 65_536;
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit
        .current
        .map(|now| now.max(limit.maximum.unwrap_or(WANTED).min(WANTED)));
    // If this is refused, the limit that stands is reported by whichever call meets it.
    let _ = setrlimit(Resource::Nofile, limit);
}

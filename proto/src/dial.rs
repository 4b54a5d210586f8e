//! The calling end of a connection: channels over TCP, a Unix socket, a command's pipes or memory.

use std::{io, process::Stdio, time::Duration};

use anyhow::Context;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, DuplexStream},
    net::UnixStream,
    process::Command,
};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};

use crate::{
    MAX_MESSAGE_BYTES,
    address::Address,
    auth, is_private_variable,
    listen::{Io, KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT},
    telemetry,
    v1::{
        agent_service_client::AgentServiceClient, executor_service_client::ExecutorServiceClient,
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How much of a failed `exec:` command's standard error is quoted.
const MAX_STDERR_BYTES: u64 = 2048;

/// One connection, made again if it drops. Its calls carry the token and the current trace.
pub type Channel = InterceptedService<tonic::transport::Channel, Stamp>;
pub type AgentClient = AgentServiceClient<Channel>;
pub type ExecutorClient = ExecutorServiceClient<Channel>;

pub fn agent_client(channel: Channel) -> AgentClient {
    AgentServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn executor_client(channel: Channel) -> ExecutorClient {
    ExecutorServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// What a caller presents and trusts. Certificates are PEM text.
#[derive(Clone, Default)]
pub struct Credentials {
    pub token: Option<String>,
    /// Use TLS on TCP even with no authority of our own, trusting the system's.
    pub tls: bool,
    pub ca: Option<String>,
    /// A certificate and its key, for mutual TLS.
    pub identity: Option<(String, String)>,
    /// The name that the server's certificate must have, if not the address's host.
    pub server_name: Option<String>,
}

impl Credentials {
    fn tls_config(&self) -> Option<ClientTlsConfig> {
        if !self.tls && self.ca.is_none() && self.identity.is_none() {
            return None;
        }
        let mut tls = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((cert, key)) = &self.identity {
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        if let Some(name) = &self.server_name {
            tls = tls.domain_name(name);
        }
        Some(tls)
    }

    fn stamp(&self) -> anyhow::Result<Stamp> {
        let Some(token) = &self.token else {
            return Ok(Stamp(None));
        };
        let (_name, secret) = auth::split(token);
        let mut header: AsciiMetadataValue = format!("Bearer {secret}")
            .parse()
            .context("a token must be ASCII")?;
        header.set_sensitive(true);
        Ok(Stamp(Some(header)))
    }
}

/// Adds the token and the trace context to each call.
#[derive(Clone)]
pub struct Stamp(Option<AsciiMetadataValue>);

impl Interceptor for Stamp {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", token.clone());
        }
        if let Some(parent) = telemetry::current_trace().and_then(|parent| parent.parse().ok()) {
            request.metadata_mut().insert("traceparent", parent);
        }
        Ok(request)
    }
}

/// A channel that connects at its first call.
pub fn dial(address: &Address, credentials: &Credentials) -> anyhow::Result<Channel> {
    let channel = match address.clone() {
        Address::Tcp(address) => {
            let endpoint = match credentials.tls_config() {
                Some(tls) => endpoint(format!("https://{address}"))?
                    .tls_config(tls)
                    .context("bad TLS files")?,
                None => endpoint(format!("http://{address}"))?,
            };
            endpoint.connect_timeout(CONNECT_TIMEOUT).connect_lazy()
        }
        Address::Unix(path) => channel_over(move || UnixStream::connect(path.clone()))?,
        Address::Exec(command) => channel_over(move || command_pipes(command.clone()))?,
    };
    Ok(InterceptedService::new(channel, credentials.stamp()?))
}

/// A channel to a service in this process; see [`crate::listen::Listener::in_memory`].
pub fn in_memory(io: DuplexStream) -> anyhow::Result<Channel> {
    let mut io = Some(io);
    let channel = channel_over(move || {
        std::future::ready(io.take().ok_or(io::ErrorKind::BrokenPipe.into()))
    })?;
    Ok(InterceptedService::new(channel, Stamp(None)))
}

fn endpoint(uri: String) -> anyhow::Result<Endpoint> {
    Ok(Endpoint::from_shared(uri)?
        .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT)
        .keep_alive_while_idle(true))
}

/// A channel whose connections `connect` makes.
fn channel_over<F, T>(
    mut connect: impl FnMut() -> F + Send + 'static,
) -> anyhow::Result<tonic::transport::Channel>
where
    F: Future<Output = io::Result<T>> + Send + 'static,
    T: Io + 'static,
{
    let connector = tower::service_fn(move |_| {
        let connecting = connect();
        async { connecting.await.map(TokioIo::new) }
    });
    Ok(endpoint("http://localhost".to_owned())?.connect_with_connector_lazy(connector))
}

/// Runs a command and returns its pipes, once it has written a byte. If it ends first, the error quotes it.
async fn command_pipes(command: String) -> io::Result<impl Io> {
    let mut shell = Command::new("sh");
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(is_private_variable) {
            shell.env_remove(name);
        }
    }
    // In a group of its own, so that Ctrl-C cancels the run instead of cutting it off from its terminal.
    shell.args(["-c", &command]).process_group(0);
    let mut child = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let error_output = tokio::spawn(async move {
        let mut first = Vec::new();
        let _ = (&mut stderr)
            .take(MAX_STDERR_BYTES)
            .read_to_end(&mut first)
            .await;
        let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
        let _ = child.wait().await;
        String::from_utf8_lossy(&first).trim().to_owned()
    });
    // A gRPC server speaks first, with its HTTP/2 settings.
    match stdout.read_u8().await {
        Ok(first) => Ok(tokio::io::join(
            io::Cursor::new([first]).chain(stdout),
            stdin,
        )),
        Err(_) => Err(io::Error::other(format!(
            "the command ended: {}",
            error_output.await?
        ))),
    }
}

/// The message of a failed call: the server's own, or the root of a transport error.
pub fn explain(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes
        .last()
        .map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Whether a call failed on the way, rather than being answered with an error.
pub fn is_transport_error(status: &Status) -> bool {
    std::error::Error::source(status).is_some()
}

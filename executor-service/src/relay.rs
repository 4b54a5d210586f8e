//! Reaching an executor on a machine with no open port: through a command's pipes, or by one-shot commands.
//!
//! Both talk to a detached executor on that machine, so its terminals outlive the command.

use std::{env, fs, io::Write, os::unix::fs::MetadataExt, path::PathBuf, process::Command};

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use deckhand_proto::{
    address::Address,
    daemon,
    dial::{self, Credentials, ExecutorClient},
    v1,
};
use prost::Message;
use tokio::{io, net::UnixStream};
use tonic::Status;

use crate::orphans;

/// Starts the detached executor unless it runs, and returns its socket.
fn detached_executor() -> anyhow::Result<PathBuf> {
    // A sandbox that shares /tmp with its host must not be handed the host's executor.
    let sandbox = fs::metadata("/proc/self/ns/mnt").map_or(0, |namespace| namespace.ino());
    let socket = daemon::socket_folder()?.join(format!(
        "relay-{}-{sandbox}.sock",
        env!("CARGO_PKG_VERSION")
    ));
    let mut server = Command::new(env::current_exe()?);
    server
        .args(["serve", "--exit-when-idle", "30s", "--listen"])
        .arg(Address::Unix(socket.clone()).to_string());
    // The socket is its owner's alone, and the caller brings no token.
    server
        .env_remove("DECKHAND_TOKEN")
        .env_remove("DECKHAND_TOKEN_FILE");
    daemon::ensure_listening(&socket, server)?;
    Ok(socket)
}

/// Carries one connection over standard input and output. Await it on the main thread, which alone can
/// reap orphans if this is process 1.
pub async fn stdio() -> anyhow::Result<()> {
    let socket = UnixStream::connect(detached_executor()?).await?;
    orphans::reap_during(copy_both_ways(socket)).await
}

async fn copy_both_ways(mut socket: UnixStream) -> anyhow::Result<()> {
    let (mut from_executor, mut to_executor) = socket.split();
    let mut stdin = io::stdin();
    let mut stdout = io::stdout();
    tokio::select! {
        copied = io::copy(&mut stdin, &mut to_executor) => copied?,
        copied = io::copy(&mut from_executor, &mut stdout) => copied?,
    };
    Ok(())
}

#[derive(Debug, clap::Args)]
pub struct CallArgs {
    /// A unary method of ExecutorService, such as SendKeys.
    method: String,
    /// The request as base64 protobuf, or @FILE for a file that holds that.
    #[arg(default_value = "")]
    request: String,
    /// A ReattachRequest, likewise, to send first: each call is a connection of its own.
    #[arg(long, value_name = "REQUEST")]
    reattach: Option<String>,
}

/// Makes one call, and prints `0 RESPONSE` or `CODE MESSAGE DETAILS`, each but the code in base64.
pub async fn call(args: CallArgs) -> anyhow::Result<()> {
    let address = Address::Unix(detached_executor()?);
    let channel = dial::dial(&address, &Credentials::default())?;
    let mut client = dial::executor_client(channel);
    let reattached = match &args.reattach {
        Some(request) => {
            let request: v1::ReattachRequest = decode(request)?;
            client.reattach(request).await.map(drop)
        }
        None => Ok(()),
    };
    let answer = match reattached {
        Ok(()) => dispatch(&mut client, &args.method, &args.request).await?,
        Err(status) => Err(status),
    };
    let encode = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    let line = match answer {
        Ok(response) => format!("0 {}", encode(&response)),
        Err(status) => {
            let code = status.code() as i32;
            let message = encode(status.message().as_bytes());
            let details = encode(status.details());
            format!("{code} {message} {details}")
        }
    };
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

/// The outer error is a bad argument; the inner one is the executor's answer.
async fn dispatch(
    client: &mut ExecutorClient,
    method: &str,
    request: &str,
) -> anyhow::Result<Result<Vec<u8>, Status>> {
    macro_rules! calls {
        ($($name:literal => $call:ident($request:ident)),*) => {
            match method {
                $($name => {
                    let request = decode::<v1::$request>(request)?;
                    client.$call(request).await.map(|response| response.get_ref().encode_to_vec())
                })*
                _ => bail!("{method} is not one of {}", [$($name),*].join(", ")),
            }
        };
    }
    Ok(calls! {
        "OpenSession" => open_session(OpenSessionRequest),
        "Reattach" => reattach(ReattachRequest),
        "SendKeys" => send_keys(SendKeysRequest),
        "ReadOutput" => read_output(ReadOutputRequest),
        "SendBatch" => send_batch(SendBatchRequest),
        "Interrupt" => interrupt(InterruptRequest),
        "RunScript" => run_script(RunScriptRequest),
        "ReadImage" => read_image(ReadImageRequest),
        "CloseSession" => close_session(CloseSessionRequest),
        "GetCapacity" => get_capacity(GetCapacityRequest)
    })
}

fn decode<M: Message + Default>(argument: &str) -> anyhow::Result<M> {
    let text = match argument.strip_prefix('@') {
        Some(path) => fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?,
        None => argument.to_owned(),
    };
    let bytes = BASE64_STANDARD
        .decode(text.trim())
        .context("the request is not base64")?;
    M::decode(&bytes[..]).context("the request is not this method's protobuf message")
}

//! `deckhand ui`: a local agent service whose only listener is the console.

use std::{
    ffi::OsString,
    fs, io,
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use deckhand_proto::{auth::Gate, listen, telemetry};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

use crate::{
    agent::Agent,
    api::web::{OneTimeToken, SignIn, Web},
    journal::{BucketUrl, random_name},
    serve::{ExecutorAccess, default_state},
};

const USUAL_PORT: u16 = 7357;

/// Beside the journal. Sessions are signed with it, so they outlive a restart; removing it ends them all.
const KEY_FILE: &str = "console.key";

/// The flags of `deckhand ui`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct UiArgs {
    /// An address on loopback. Default: 127.0.0.1:7357, or any free port if that is taken.
    #[arg(long, env = "DECKHAND_UI_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The journal's folder. Default: ~/.local/state/deckhand.
    #[arg(long, env = "DECKHAND_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// The bucket that holds the journal's checkpoints, copied files and recordings, if one does.
    #[arg(long, env = "DECKHAND_BLOBS", value_name = "s3://BUCKET/PREFIX")]
    blobs: Option<BucketUrl>,
    #[command(flatten)]
    executors: ExecutorAccess,
}

impl UiArgs {
    /// `show_link` is given the first link, and another whenever one has been used.
    pub async fn run(
        self,
        executor_command: Vec<OsString>,
        show_link: fn(&str),
    ) -> anyhow::Result<()> {
        let telemetry = telemetry::init("deckhand", Default::default(), "warn")?;
        listen::raise_descriptor_limit();
        listen::hide_arguments();
        let shutdown = listen::shutdown_signal()?;
        let socket = bind(self.listen.as_deref()).await?;
        let address = socket.local_addr()?;
        let state = self.state.map_or_else(default_state, Ok)?;
        let credentials = self.executors.into();
        let agent = Agent::local(state.clone(), self.blobs, credentials, executor_command).await?;

        let key_file = state.join(KEY_FILE);
        let cannot_use = || format!("cannot use {}; remove it", key_file.display());
        let secret = read_or_make_key(&key_file, &state).with_context(cannot_use)?;
        let gate = Gate::parse(&format!("local:{secret}"), None).with_context(cannot_use)?;
        let announce = move |token: &str| show_link(&format!("http://{address}/#token={token}"));
        let web = Web {
            socket,
            tls: None,
            url: None,
            gate,
            sign_in: SignIn::OneTime(OneTimeToken::new(secret, announce)),
        };
        let served = agent.serve_console(web, shutdown).await;
        telemetry.flush().await;
        served
    }
}

async fn bind(address: Option<&str>) -> anyhow::Result<TcpListener> {
    let Some(address) = address else {
        let ports = [USUAL_PORT, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        return Ok(TcpListener::bind(&ports[..]).await?);
    };
    let cannot_listen = || format!("cannot listen on {address}");
    let found = tokio::net::lookup_host(address).await;
    let found = Vec::from_iter(found.with_context(cannot_listen)?);
    ensure!(
        found.iter().all(|found| found.ip().is_loopback()),
        "`deckhand ui` listens only on loopback; reach it through ssh -L, or use `serve agent --web-listen`"
    );
    TcpListener::bind(&found[..])
        .await
        .with_context(cannot_listen)
}

/// Only its owner can read it, and of two processes that race, both get the same.
fn read_or_make_key(path: &Path, folder: &Path) -> io::Result<String> {
    if !path.exists() {
        let mut file = NamedTempFile::new_in(folder)?;
        write!(file, "{}{}", random_name(), random_name())?;
        if let Err(failed) = file.persist_noclobber(path)
            && failed.error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(failed.error);
        }
    }
    Ok(fs::read_to_string(path)?.trim().to_owned())
}

//! The executor that local runs share. It outlives this process, so a run can be resumed in its own shell.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use deckhand_proto::{address::Address, daemon, is_private_variable};
use tokio::sync::Mutex;

use crate::secrets;

/// All that the executor takes from the environment of whichever run happens to start it, besides `OTEL_*`.
const INHERITED: [&str; 6] = [
    "PATH",
    "HOME",
    "TMPDIR",
    "DECKHAND_TMUX",
    "DECKHAND_NO_SYSCALL_EVIDENCE",
    "DECKHAND_LOG",
];

/// What tells the executor where to keep sandboxes, and how to get images. Each set of values has an executor of
/// its own, so that none outlives a change, or reaches a run that lacks it.
const FOR_SANDBOXES: [&str; 20] = [
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "CONTAINER_HOST",
    "DECKHAND_HIDE",
    "DECKHAND_SANDBOX_DIR",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "REGISTRY_AUTH_FILE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

#[derive(Clone)]
pub struct Detached {
    /// A program and its arguments, to which the flags of `serve` are added.
    command: Vec<OsString>,
    socket_name: String,
    /// Without it, each run of a batch would wait for the start on a thread of its own.
    starting: Arc<Mutex<()>>,
}

impl Detached {
    /// Each journal has its own, and so has each sandbox, which may share its `/tmp` with the host.
    pub fn new(command: Vec<OsString>, state: &Path) -> Self {
        let folder = fs::canonicalize(state).ok();
        let mount_namespace = fs::metadata("/proc/self/ns/mnt").ok();
        let mut name = DefaultHasher::new();
        folder.hash(&mut name);
        mount_namespace.map(|file| file.ino()).hash(&mut name);
        FOR_SANDBOXES.map(env::var_os).hash(&mut name);
        Self {
            command,
            starting: Arc::default(),
            socket_name: format!(
                "{}-{:012x}.sock",
                env!("CARGO_PKG_VERSION"),
                name.finish() >> 16
            ),
        }
    }

    /// Starts it unless it runs.
    pub async fn address(&self) -> anyhow::Result<Address> {
        let _starting = self.starting.lock().await;
        let this = self.clone();
        let socket = tokio::task::spawn_blocking(move || this.ensure_running()).await??;
        Ok(Address::Unix(socket))
    }

    fn ensure_running(&self) -> anyhow::Result<PathBuf> {
        let socket = daemon::socket_folder()?.join(&self.socket_name);
        let is_inherited = |name: &str| {
            INHERITED.contains(&name) || FOR_SANDBOXES.contains(&name) || name.starts_with("OTEL_")
        };
        let mut server = Command::new(&self.command[0]);
        server.args(&self.command[1..]).args([
            "--exit-when-idle",
            "30s",
            "--listen",
            &Address::Unix(socket.clone()).to_string(),
        ]);
        server
            .current_dir("/")
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)));
        daemon::ensure_listening(&socket, server)?;
        Ok(socket)
    }

    /// This process's environment, for a shell: with no key, under whatever name.
    pub fn environment() -> BTreeMap<String, String> {
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let is_fit = |(name, value): &(String, String)| {
            !name.is_empty()
                && !name.contains('=')
                && !is_private_variable(name)
                && !secrets::are_in(value)
        };
        variables.filter(is_fit).collect()
    }
}

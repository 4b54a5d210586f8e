//! A `deckhand-executor` process with a home, a working folder and a temporary folder of its own.

use std::{
    env,
    fs::{self, File, Permissions},
    os::unix::{fs::PermissionsExt, net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use deckhand_proto::{
    address::Address,
    dial::{self, Credentials, ExecutorClient},
    v1::{GetCapacityRequest, GetCapacityResponse, OpenSessionRequest},
};
use parking_lot::Mutex;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Terminal, process, until};

/// `target/PROFILE`, found from the test's own program in `target/PROFILE/deps`.
fn cargo_output_folder() -> PathBuf {
    let test_program = env::current_exe().unwrap();
    test_program.ancestors().nth(2).unwrap().to_owned()
}

pub fn executor_binary() -> PathBuf {
    let folder = env::var_os("DECKHAND_BIN").map_or_else(cargo_output_folder, PathBuf::from);
    let binary = folder.join("deckhand-executor");
    assert!(
        binary.is_file(),
        "{} is missing; run `cargo build --workspace`",
        binary.display()
    );
    binary
}

/// A client with a connection of its own.
pub fn connect(address: &Address) -> ExecutorClient {
    dial::executor_client(dial::dial(address, &Credentials::default()).unwrap())
}

/// Makes the scratch folder. It is open to all, since some tests work as another user.
fn scratch() -> TempDir {
    let root = tempfile::Builder::new().prefix("dh").tempdir().unwrap();
    for name in ["", "home", "work", "tmp"] {
        let folder = root.path().join(name);
        fs::create_dir_all(&folder).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    }
    root
}

/// Dropping it ends the executor and all that runs below it.
pub struct Executor {
    /// The scratch folder.
    root: TempDir,
    child: Mutex<Child>,
    pub pid: i32,
}

impl Executor {
    pub async fn start(flags: &[&str]) -> Arc<Self> {
        Self::start_with(|command| {
            command.args(flags);
        })
        .await
    }

    /// Lets `adjust` change the command before it is started.
    pub async fn start_with(adjust: impl FnOnce(&mut Command)) -> Arc<Self> {
        Self::spawn(scratch(), &executor_binary(), adjust).await
    }

    /// Starts it as the user and group `id`. It runs a copy of the program, since the build may lie in a home
    /// that is closed to that user.
    pub async fn start_as(id: u32) -> Arc<Self> {
        let root = scratch();
        let copy = root.path().join("deckhand-executor");
        // Another process writes the copy. If this one did, another test's child could inherit the open file,
        // and a program that is open for writing cannot be started.
        let mut install = Command::new("install");
        install.arg(executor_binary()).arg(&copy);
        assert!(install.status().unwrap().success());
        let as_user = |command: &mut Command| {
            command.uid(id).gid(id);
        };
        Self::spawn(root, &copy, as_user).await
    }

    async fn spawn(root: TempDir, program: &Path, adjust: impl FnOnce(&mut Command)) -> Arc<Self> {
        let socket = root.path().join("socket");
        let log = File::create(root.path().join("log")).unwrap();
        let mut command = Command::new(program);
        command
            .args(["serve", "--listen"])
            .arg(Address::Unix(socket.clone()).to_string())
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", root.path().join("home"))
            .env("TMPDIR", root.path().join("tmp"))
            .current_dir(root.path().join("work"))
            .stdin(Stdio::null())
            .stderr(log);
        if let Some(tmux) = env::var_os("DECKHAND_TMUX") {
            command.env("DECKHAND_TMUX", tmux);
        }
        adjust(&mut command);
        let child = command.spawn().unwrap();
        let executor = Self {
            root,
            pid: child.id().cast_signed(),
            child: Mutex::new(child),
        };
        until("the executor listens", async || {
            assert_eq!(executor.exit_status(), None, "{}", executor.log());
            UnixStream::connect(&socket).is_ok()
        })
        .await;
        Arc::new(executor)
    }

    /// Under the scratch folder, which holds `home`, `work` and `tmp`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub fn connect(&self) -> ExecutorClient {
        connect(&Address::Unix(self.path("socket")))
    }

    pub async fn open(self: &Arc<Self>) -> Terminal {
        self.try_open(OpenSessionRequest::default()).await.unwrap()
    }

    /// Opens a session on a new connection.
    pub async fn try_open(
        self: &Arc<Self>,
        request: OpenSessionRequest,
    ) -> tonic::Result<Terminal> {
        Terminal::open(self.clone(), self.connect(), request).await
    }

    pub async fn capacity(&self) -> GetCapacityResponse {
        let response = self.connect().get_capacity(GetCapacityRequest {}).await;
        response.unwrap().into_inner()
    }

    pub fn temporary_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("tmp")).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    pub async fn exited(&self) -> ExitStatus {
        until("the executor exits", async || self.exit_status().is_some()).await;
        self.exit_status().unwrap()
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        if self.exit_status().is_none() {
            for pid in process::descendants(self.pid) {
                process::signal(pid, Signal::KILL);
            }
            process::signal(self.pid, Signal::KILL);
            self.child.get_mut().wait().unwrap();
        }
        if std::thread::panicking() {
            eprintln!("the executor's log:\n{}", self.log());
        }
    }
}

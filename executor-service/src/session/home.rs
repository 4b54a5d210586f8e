//! What a session's processes start from: a user, a folder, an environment, and a private temporary
//! folder with the tmux socket and the shell's start-up files.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use deckhand_proto::{daemon::short_temp_dir, is_private_variable};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Spec, account::Account};
use crate::programs::Programs;

/// The dot hides it from `rm -rf /tmp/*`.
const FOLDER_PREFIX: &str = ".deckhand-session-";

const FILES: [(&str, &str); 4] = [
    ("bashrc", include_str!("../../shell/bashrc")),
    ("inputrc", include_str!("../../shell/inputrc")),
    ("keeper", include_str!("../../shell/keeper")),
    ("tmux.conf", include_str!("../../shell/tmux.conf")),
];

/// A folder is locked just after it is made, so a younger one that is not locked may not be abandoned.
const SETTLED: Duration = Duration::from_secs(2);

pub struct Home {
    folder: TempDir,
    /// Held for the session's life; see [`sweep`].
    _lock: File,
    pub programs: Arc<Programs>,
    pub account: Option<Account>,
    pub workdir: PathBuf,
    environment: BTreeMap<OsString, OsString>,
    /// Makes the shell's marks its own.
    pub mark_secret: String,
    login: bool,
}

impl Home {
    pub fn new(spec: &Spec, programs: Arc<Programs>) -> io::Result<Self> {
        let account = Account::find(&spec.user)?;
        // By components, so that no final slash gets into PWD.
        let workdir: PathBuf = std::path::absolute(Path::new(".").join(&spec.workdir))?
            .components()
            .collect();
        if !workdir.is_dir() {
            let message = format!(
                "the workdir {} is not a folder; make it first",
                workdir.display()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut builder = tempfile::Builder::new();
        let folder = builder
            .prefix(FOLDER_PREFIX)
            .permissions(Permissions::from_mode(0o700));
        let folder = folder.tempdir_in(short_temp_dir())?;
        let lock = File::open(&folder)?;
        lock.lock_shared()?;
        account
            .iter()
            .try_for_each(|account| account.own(folder.path()))?;

        let mut environment: BTreeMap<OsString, OsString> = env::vars_os()
            .filter(|(name, _)| !name.to_str().is_some_and(is_private_variable))
            .collect();
        let mut set = |name: &str, value: OsString| environment.insert(name.into(), value);
        for (name, value) in account.iter().flat_map(Account::variables) {
            set(name, value.into());
        }
        for (name, value) in &spec.environment {
            set(name, value.into());
        }
        set("PWD", workdir.clone().into());
        set("SHELL", programs.bash.clone().into());
        set("INPUTRC", folder.path().join("inputrc").into());
        // A tmux that the model starts is then neither this session's server nor the user's own.
        set("TMUX_TMPDIR", folder.path().into());
        // Turns off `!` in nested shells too.
        set("histchars", OsString::new());
        environment.retain(|name, _| name != "TMUX" && name != "COLUMNS" && name != "LINES");
        environment
            .entry("LANG".into())
            .or_insert_with(|| "C.UTF-8".into());

        let mark_secret = format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let login = spec.login;
        let home = Self {
            folder,
            _lock: lock,
            programs,
            account,
            workdir,
            environment,
            mark_secret,
            login,
        };
        home.write_files()?;
        Ok(home)
    }

    /// Writes the start-up files that are missing, as they are once the temporary folder is emptied.
    pub fn write_files(&self) -> io::Result<()> {
        let Some(account) = &self.account else {
            return self.write_missing_files();
        };
        // With the user's rights, not the executor's: the user may have put a link in the folder's place.
        let written = thread::scope(|scope| {
            scope
                .spawn(|| account.assume().and_then(|()| self.write_missing_files()))
                .join()
        });
        written.unwrap_or_else(|_| Err(io::Error::other("cannot write the start-up files")))
    }

    fn write_missing_files(&self) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        for (name, text) in FILES {
            let Ok(mut file) = File::create_new(self.path(name)) else {
                continue;
            };
            let text = text
                .replace("@SECRET@", &self.mark_secret)
                .replace("@LOGIN@", &self.login.to_string());
            file.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.path("tmux")
    }

    /// What the pane runs.
    pub fn pane_program(&self) -> Vec<String> {
        let words = [
            &self.programs.sh,
            &self.path("keeper"),
            &self.programs.bash,
            &self.path("bashrc"),
        ];
        words
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect()
    }

    /// A command for the session's user, folder and environment, which dies with its handle.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(&self.environment)
            .current_dir(&self.workdir);
        command.process_group(0).kill_on_drop(true);
        // Only where it is needed: with a hook, std copies this whole process to start the program.
        if let Some(account) = self.account.clone() {
            #[allow(
                unsafe_code,
                reason = "std has no stable way to set a child's supplementary groups"
            )]
            // SAFETY: `assume` makes only system calls and allocates nothing.
            unsafe {
                command.pre_exec(move || account.assume());
            }
        }
        command
    }
}

/// Removes the folders that a killed executor of this user left.
pub fn sweep() {
    let user = rustix::process::geteuid();
    for entry in fs::read_dir(short_temp_dir())
        .into_iter()
        .flatten()
        .flatten()
    {
        let is_old_and_ours = |folder: fs::Metadata| {
            let age = folder.modified().ok().and_then(|time| time.elapsed().ok());
            folder.is_dir()
                && (user.is_root() || folder.uid() == user.as_raw())
                && age > Some(SETTLED)
        };
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(FOLDER_PREFIX)
            && entry.metadata().is_ok_and(is_old_and_ours)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

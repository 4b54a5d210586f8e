//! Finding, and if need be starting, this user's detached executor.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::{
        fs::{DirBuilderExt, MetadataExt},
        net::UnixStream,
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use rustix::{
    fs::{Access, access},
    io::Errno,
    process::geteuid,
};

const START_TIMEOUT: Duration = Duration::from_secs(20);
const START_POLL: Duration = Duration::from_millis(1);

/// A Unix socket's path ends at 107 bytes; this leaves room for a subfolder and a socket's name.
const MAX_TEMP_DIR_BYTES: usize = 40;

/// A container whose files are all read-only still has the last.
const SPARE_TEMP_DIRS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// A folder for sockets that is this user's alone. Its leading dot hides it from `rm -rf /tmp/*`.
pub fn socket_folder() -> anyhow::Result<PathBuf> {
    let folder = short_temp_dir().join(format!(".deckhand-{}", geteuid().as_raw()));
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    let found = made.and_then(|()| fs::symlink_metadata(&folder));
    let found = found.with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(
        found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0,
        "{} is not this user's alone; remove it, or set TMPDIR",
        folder.display()
    );
    Ok(folder)
}

/// The temporary folder, unless a socket in it would have too long a path, or it is closed to this user.
pub fn short_temp_dir() -> PathBuf {
    let mut folder = tempfile::env::temp_dir();
    if folder.is_relative() || folder.as_os_str().len() > MAX_TEMP_DIR_BYTES {
        folder = "/tmp".into();
    }
    let write_in = |folder: &Path| access(folder, Access::WRITE_OK | Access::EXEC_OK);
    if let Err(Errno::ROFS | Errno::ACCESS) = write_in(&folder)
        && let Some(spare) = SPARE_TEMP_DIRS
            .iter()
            .find(|spare| write_in(spare.as_ref()).is_ok())
    {
        return spare.into();
    }
    folder
}

/// Returns once something listens on `socket`, running `server` detached if nothing does. However many
/// processes race here, one starts it. This blocks.
pub fn ensure_listening(socket: &Path, mut server: Command) -> anyhow::Result<()> {
    let listens = || UnixStream::connect(socket).is_ok();
    if listens() {
        return Ok(());
    }
    let folder = socket.parent().context("the socket has no folder")?;
    let lock = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
    lock.lock()?;
    if listens() {
        return Ok(());
    }
    let log = socket.with_extension("log");
    server
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log)?);
    #[allow(
        unsafe_code,
        reason = "std has no stable way to start a child in a new session"
    )]
    // SAFETY: `setsid` is one system call, and is safe between fork and exec.
    unsafe {
        server.pre_exec(|| rustix::process::setsid().map(drop).map_err(io::Error::from));
    }
    let mut child = server.spawn().context("cannot start the executor")?;
    let deadline = Instant::now() + START_TIMEOUT;
    while !listens() {
        if child.try_wait()?.is_some() {
            let output = fs::read_to_string(&log)?;
            bail!("{}", output.trim().trim_start_matches("error: "));
        }
        ensure!(
            Instant::now() < deadline,
            "the executor did not start; see {}",
            log.display()
        );
        thread::sleep(START_POLL);
    }
    // So that it leaves no zombie if it exits before this process does.
    thread::spawn(move || child.wait());
    Ok(lock.unlock()?)
}

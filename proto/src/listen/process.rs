//! What a process that serves sets up once: its signals, its limit of open files and its title.

use std::{
    env,
    fs::{self, OpenOptions},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A thousand runs need several thousand descriptors, and the usual soft limit is 1,024.
const WANTED_DESCRIPTORS: u64 = 65_536;

/// Where `/proc/PID/stat`, after the name, has the addresses of the start and the end of the arguments.
const ARGUMENTS_FIELD: usize = 45;

/// A token that SIGTERM or SIGINT cancels.
pub fn shutdown_signal() -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let token = CancellationToken::new();
    let cancel_on_drop = token.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(cancel_on_drop);
    });
    Ok(token)
}

/// Standard input closes when a parent process dies.
pub fn cancel_when_stdin_closes(token: CancellationToken) {
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        token.cancel();
    });
}

/// Raises the soft limit of open files, as far as the hard limit allows.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let allowed = limit.maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    limit.current = limit.current.map(|current| current.max(allowed));
    // If this is refused, the limit that stands is reported by whichever call meets it.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// Leaves only the program's name in the command line that other processes see. Otherwise a model's `pkill -f`, with a
/// word of its task or with `serve`, would hit this process too. The arguments cannot be read afterwards.
pub fn hide_arguments() {
    let program = PathBuf::from(env::args_os().next().unwrap_or_default());
    let name = program.file_name().unwrap_or_default();
    if let Err(error) = overwrite_arguments(&name.to_string_lossy()) {
        tracing::debug!(%error, "cannot change the process's title");
    }
}

fn overwrite_arguments(title: &str) -> io::Result<()> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = stat.rsplit_once(") ").ok_or(io::ErrorKind::InvalidData)?;
    let mut addresses = fields
        .split(' ')
        .skip(ARGUMENTS_FIELD)
        .map(str::parse::<u64>);
    let (Some(Ok(start)), Some(Ok(end))) = (addresses.next(), addresses.next()) else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    // The last byte stays zero, or the kernel would read on into the environment.
    let mut bytes = title.as_bytes().to_vec();
    bytes.resize(end.saturating_sub(start + 1) as usize, 0);
    let memory = OpenOptions::new().write(true).open("/proc/self/mem")?;
    memory.write_all_at(&bytes, start)
}

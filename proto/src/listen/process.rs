//! What a process that serves sets up once: its signals and its limit of open files.

use std::io;

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A thousand runs need several thousand descriptors, and the usual soft limit is 1,024.
const WANTED_DESCRIPTORS: u64 = 65_536;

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

/// Raises the soft limit of open files, as far as the hard limit allows.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let allowed = limit.maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    limit.current = limit.current.map(|current| current.max(allowed));
    // If this is refused, the limit that stands is reported by whichever call meets it.
    let _ = setrlimit(Resource::Nofile, limit);
}

//! Reaping orphans when this program is process 1, as it often is in a container.
//!
//! Linux makes an orphan a child of process 1's main thread. The children whose exit statuses tokio
//! waits for belong to the thread in `spawning`. So the main thread waits for its own children alone,
//! and takes nobody's status.

use std::io;

use rustix::process::{WaitOptions, getpid, wait};
use tokio::signal::unix::{SignalKind, signal};

/// Runs `work`, and reaps meanwhile. Await it on the main thread, as `block_on` in `main` does.
pub async fn reap_during<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    if !getpid().is_init() {
        return work.await;
    }
    tokio::select! {
        result = work => result,
        Err(error) = reap() => Err(anyhow::Error::new(error).context("cannot watch for orphans")),
    }
}

async fn reap() -> io::Result<()> {
    let this_thread_only = WaitOptions::from_bits_retain(libc::__WNOTHREAD.cast_unsigned());
    let mut child_exits = signal(SignalKind::child())?;
    loop {
        // One signal can stand for several exits.
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG | this_thread_only) {}
        if child_exits.recv().await.is_none() {
            return Ok(());
        }
    }
}

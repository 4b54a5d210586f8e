//! Tries out whether this machine's kernel says what a process is blocked on.

use std::{process::Stdio, time::Duration};

use anyhow::Context;
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use super::syscall::{Blocked, blocked};

const PATIENCE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Fails unless a child that reads its input is seen to do so.
pub async fn check_evidence() -> anyhow::Result<()> {
    let child = Command::new("/bin/sh")
        .args(["-c", "read line"])
        .stdin(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("cannot start /bin/sh")?;
    let pid = child.id().context("/bin/sh has exited")? as i32;
    let seen_reading = async {
        loop {
            match blocked(pid, pid).context("cannot read /proc/PID/syscall")? {
                Blocked::Reading(0) => return Ok(()),
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    };
    let seen = timeout(PATIENCE, seen_reading).await;
    seen.context("/proc/PID/syscall does not show what a process waits for")?
}

//! Ending a session's processes.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::kernel::{Process, Tree};

/// How long processes get to end.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

/// As sshd does: the foreground and the shell get SIGHUP, and the shell passes it on to its jobs.
pub async fn hang_up(server: Pid, keeper: i32) {
    let before = Tree::below(server);
    let shell = before
        .processes
        .iter()
        .find(|process| process.parent == keeper);
    // Once each: a second one kills bash before it has reached all its jobs.
    let others = before
        .foreground(keeper)
        .into_iter()
        .filter(|process| process.parent != keeper);
    shell
        .into_iter()
        .chain(others)
        .for_each(|process| process.signal(Signal::HUP));
    let Some(shell) = shell else { return };
    // If it came as bash went back to its prompt, bash acts on it only when another signal wakes it.
    repeat_until(|| {
        Tree::below(server)
            .get(shell.pid)
            .map(|shell| shell.signal(Signal::CHILD))
            .is_none()
    })
    .await;

    // A job that was just starting has missed it: the shell had not listed it, or it still had the shell's handler.
    let is_fresh_fork = |process: &Process| process.name == shell.name && process.is_busy();
    let was_starting = |job: &Process| match before.get(job.pid) {
        Some(then) => then.parent == shell.pid && (shell.is_busy() || is_fresh_fork(then)),
        None => job.session == keeper && job.parent == server.as_raw_pid(),
    };
    repeat_until(|| {
        let missed: Vec<_> = Tree::below(server)
            .processes
            .into_iter()
            .filter(was_starting)
            .collect();
        missed.iter().for_each(|job| job.signal(Signal::HUP));
        !missed.iter().any(is_fresh_fork)
    })
    .await;
}

pub async fn kill_all_below(roots: &[Pid]) {
    repeat_until(|| {
        let left: Vec<_> = roots
            .iter()
            .flat_map(|root| Tree::below(*root).processes)
            .collect();
        left.iter().for_each(|process| process.signal(Signal::KILL));
        left.is_empty()
    })
    .await;
}

async fn repeat_until(is_done: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_done() && began.elapsed() < PATIENCE {
        tokio::time::sleep(POLL).await;
    }
}

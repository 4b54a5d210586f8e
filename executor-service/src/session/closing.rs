//! Ends a session's processes.
//!
//! [`hang_up`] does what sshd does when a connection closes, so daemons and jobs under `nohup` live on:
//!
//! 1. The shell and the foreground get SIGHUP, and the shell passes it on to its jobs.
//! 2. The shell is woken until it has exited.
//! 3. Jobs that were just starting, and so missed the signal, get it too.
//!
//! [`kill_all_below`] spares nothing.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::kernel::{Process, Tree};

/// How long each step waits for processes to end.
const STEP_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// `server` is the session's tmux, and `keeper` is the shell's parent.
pub async fn hang_up(server: Pid, keeper: i32) {
    let before = Tree::below(server);
    let is_shell = |process: &&Process| process.parent == keeper;
    let shell = before.processes.iter().find(is_shell);
    let foreground = before.foreground(keeper);
    if let Some(shell) = shell {
        shell.signal(Signal::HUP);
    }
    for process in foreground {
        // A second signal would kill bash before it has reached all its jobs.
        if !is_shell(&process) {
            process.signal(Signal::HUP);
        }
    }
    if let Some(shell) = shell {
        wake_until_gone(server, shell).await;
        hang_up_missed_jobs(server, keeper, shell, &before).await;
    }
}

/// If SIGHUP came as bash went back to its prompt, bash acts on it only when another signal wakes it.
async fn wake_until_gone(server: Pid, shell: &Process) {
    repeat_until_done(|| match Tree::below(server).get(shell.pid) {
        Some(shell) => {
            shell.signal(Signal::CHILD);
            false
        }
        None => true,
    })
    .await;
}

/// A job that was just starting has missed the signal: the shell had not listed it yet, or it still had the
/// shell's handler. `before` and `shell` are as they were when the signal was sent.
async fn hang_up_missed_jobs(server: Pid, keeper: i32, shell: &Process, before: &Tree) {
    // Until a fork has started its program, it has the shell's name.
    let is_fresh_fork = |process: &Process| process.name == shell.name && process.is_busy();
    let was_starting = |job: &Process| match before.get(job.pid) {
        Some(earlier) => earlier.parent == shell.pid && (shell.is_busy() || is_fresh_fork(earlier)),
        // It has been forked since, and tmux has adopted it.
        None => job.session == keeper && job.parent == server.as_raw_pid(),
    };
    repeat_until_done(|| {
        let mut missed = Tree::below(server).processes;
        missed.retain(was_starting);
        for job in &missed {
            job.signal(Signal::HUP);
        }
        !missed.iter().any(is_fresh_fork)
    })
    .await;
}

/// Kills every descendant of `roots`, and any that they start meanwhile.
pub async fn kill_all_below(roots: &[Pid]) {
    repeat_until_done(|| {
        let survivors: Vec<Process> = roots
            .iter()
            .flat_map(|root| Tree::below(*root).processes)
            .collect();
        for process in &survivors {
            process.signal(Signal::KILL);
        }
        survivors.is_empty()
    })
    .await;
}

/// Repeats `attempt` until it returns true, or until [`STEP_TIMEOUT`] has passed.
async fn repeat_until_done(attempt: impl Fn() -> bool) {
    let began = Instant::now();
    while !attempt() && began.elapsed() < STEP_TIMEOUT {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

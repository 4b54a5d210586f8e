//! Whether the foreground can do nothing more until someone types.
//!
//! That is so when one of its threads is blocked reading the terminal, and every other thread is blocked
//! on something that only the foreground itself could bring about. A socket, a timer or a thread at work
//! could bring more output, and so proves nothing.

use std::{io, time::Duration};

use super::{
    process::{Process, Tree, read},
    syscall::{Blocked, Source, blocked, has_timer, holds_both_ends, source},
    tty::Tty,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Evidence {
    /// `turns` says how often each thread has run: if a second look finds the same, none ran in between.
    Reading {
        program: String,
        turns: Vec<String>,
    },
    Busy,
    /// The kernel will not say.
    Withheld,
}

enum Thread {
    ReadsTerminal,
    Idle,
    Busy,
}

/// A timer that the terminal's reader set for longer than `horizon` cannot matter, and is ignored.
pub fn examine(tree: &Tree, foreground: &[&Process], tty: &Tty, horizon: Duration) -> Evidence {
    let mut witnesses = foreground.to_vec();
    let (mut reader, mut turns, mut next) = (None, Vec::new(), 0);
    while let Some(&process) = witnesses.get(next) {
        next += 1;
        if process.is_stopped() {
            continue;
        } else if process.state != 'S' {
            return Evidence::Busy;
        }
        let mut watches_pipe = false;
        for thread in process.threads() {
            turns.push(
                read(&format!("/proc/{}/task/{thread}/schedstat", process.pid)).unwrap_or_default(),
            );
            match classify(process.pid, thread, tty, horizon, &mut watches_pipe) {
                Ok(Thread::ReadsTerminal) if next <= foreground.len() => {
                    reader = Some(&process.name)
                }
                Ok(Thread::ReadsTerminal | Thread::Idle) => {}
                Ok(Thread::Busy) => return Evidence::Busy,
                Err(_) => return Evidence::Withheld,
            }
        }
        // A child may have inherited the pipe's other end, whatever group it has moved to since.
        for child in if watches_pipe {
            tree.descendants(process.pid)
        } else {
            Vec::new()
        } {
            if witnesses.iter().all(|witness| witness.pid != child.pid) {
                witnesses.push(child);
            }
        }
    }
    reader.map_or(Evidence::Busy, |program| Evidence::Reading {
        program: program.clone(),
        turns,
    })
}

fn classify(
    pid: i32,
    thread: i32,
    tty: &Tty,
    horizon: Duration,
    watches_pipe: &mut bool,
) -> io::Result<Thread> {
    Ok(match blocked(pid, thread)? {
        Blocked::OnSignal if has_timer(pid) => Thread::Busy,
        Blocked::OnAnother | Blocked::OnSignal => Thread::Idle,
        Blocked::Otherwise => Thread::Busy,
        Blocked::Reading(descriptor) => match source(pid, descriptor, tty.device)? {
            Source::Terminal if !tty.modes().timed_reads => Thread::ReadsTerminal,
            Source::Wakeup => Thread::Idle,
            Source::Pipe(_) => {
                *watches_pipe = true;
                Thread::Idle
            }
            Source::Terminal | Source::Other => Thread::Busy,
        },
        Blocked::Writing(descriptor) => match source(pid, descriptor, tty.device)? {
            Source::Pipe(_) => Thread::Idle,
            _ => Thread::Busy,
        },
        Blocked::Watching {
            descriptors,
            timeout,
        } => {
            let mut reads_terminal = false;
            for descriptor in descriptors {
                match source(pid, descriptor, tty.device)? {
                    Source::Terminal => reads_terminal = true,
                    Source::Wakeup => {}
                    Source::Pipe(pipe) if holds_both_ends(pid, pipe)? => *watches_pipe = true,
                    Source::Pipe(_) | Source::Other => return Ok(Thread::Busy),
                }
            }
            match (reads_terminal, timeout) {
                (true, None) => Thread::ReadsTerminal,
                (true, Some(timeout)) if timeout > horizon => Thread::ReadsTerminal,
                (false, None) => Thread::Idle,
                (_, Some(_)) => Thread::Busy,
            }
        }
    })
}

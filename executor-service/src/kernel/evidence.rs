//! Decides whether the foreground can do nothing more until someone types.
//!
//! That is so when one of its threads is blocked reading the terminal, and every other thread is blocked on
//! something that only the foreground itself could bring about. A socket, a timer or a thread at work could
//! bring more output, and so proves nothing.
//!
//! 1. Each process of the foreground must be asleep or stopped.
//! 2. Each thread of a sleeping process is classified by the system call that it is blocked in.
//! 3. If a thread waits on a pipe, the descendants of its process could write to that pipe, so they are
//!    examined too.

use std::{io, time::Duration};

use super::{
    process::{Process, Tree},
    syscall::{Blocked, Source, blocked, has_timer, holds_both_ends, source},
    tty::Tty,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The foreground waits for input, and for nothing else.
    Reading {
        program: String,
        /// How much each thread has run. If a second probe finds the same, none of them ran in between.
        schedstats: Vec<String>,
    },
    /// More output could come with no more input.
    Busy,
    /// The kernel will not say.
    Withheld,
}

enum ThreadState {
    ReadsTerminal,
    /// Only another thread or process that is examined could wake it.
    Idle,
    Busy,
}

/// A timer that the terminal's reader set for longer than `horizon` cannot matter, and is ignored.
pub fn examine(tree: &Tree, foreground: &[&Process], tty: &Tty, horizon: Duration) -> Evidence {
    // The foreground comes first, and descendants are appended as they turn out to matter.
    let mut queue = foreground.to_vec();
    let mut next = 0;
    let mut reader = None;
    let mut schedstats = Vec::new();
    while let Some(&process) = queue.get(next) {
        let is_foreground = next < foreground.len();
        next += 1;
        if process.is_stopped() {
            continue;
        }
        if !process.is_asleep() {
            return Evidence::Busy;
        }
        let mut classifier = Classifier {
            pid: process.pid,
            tty,
            horizon,
            waits_on_pipe: false,
        };
        for thread in process.threads() {
            schedstats.push(process.schedstat(thread));
            match classifier.classify(thread) {
                Ok(ThreadState::ReadsTerminal) if is_foreground => reader = Some(process),
                Ok(ThreadState::ReadsTerminal | ThreadState::Idle) => {}
                Ok(ThreadState::Busy) => return Evidence::Busy,
                Err(_) => return Evidence::Withheld,
            }
        }
        if classifier.waits_on_pipe {
            // A child may have inherited the pipe's other end, whatever group it has moved to since.
            for child in tree.descendants(process.pid) {
                if queue.iter().all(|queued| queued.pid != child.pid) {
                    queue.push(child);
                }
            }
        }
    }
    match reader {
        Some(reader) => Evidence::Reading {
            program: reader.name.clone(),
            schedstats,
        },
        None => Evidence::Busy,
    }
}

/// Classifies the threads of one process.
struct Classifier<'a> {
    pid: i32,
    tty: &'a Tty,
    horizon: Duration,
    /// Set once a thread has been found waiting to read a pipe.
    waits_on_pipe: bool,
}

impl Classifier<'_> {
    fn classify(&mut self, thread: i32) -> io::Result<ThreadState> {
        match blocked(self.pid, thread)? {
            Blocked::OnSignal if has_timer(self.pid) => Ok(ThreadState::Busy),
            Blocked::OnAnother | Blocked::OnSignal => Ok(ThreadState::Idle),
            Blocked::Otherwise => Ok(ThreadState::Busy),
            Blocked::Reading(descriptor) => self.reading(descriptor),
            Blocked::Writing(descriptor) => self.writing(descriptor),
            Blocked::Polling {
                descriptors,
                timeout,
            } => self.polling(descriptors, timeout),
        }
    }

    fn reading(&mut self, descriptor: u64) -> io::Result<ThreadState> {
        Ok(match self.source(descriptor)? {
            Source::Terminal if !self.tty.modes().timed_reads => ThreadState::ReadsTerminal,
            Source::Wakeup => ThreadState::Idle,
            Source::Pipe { .. } => {
                self.waits_on_pipe = true;
                ThreadState::Idle
            }
            Source::Terminal | Source::Other => ThreadState::Busy,
        })
    }

    fn writing(&self, descriptor: u64) -> io::Result<ThreadState> {
        Ok(match self.source(descriptor)? {
            // The pipe is full, as when a pager has stopped reading it.
            Source::Pipe { .. } => ThreadState::Idle,
            _ => ThreadState::Busy,
        })
    }

    fn polling(
        &mut self,
        descriptors: Vec<u64>,
        timeout: Option<Duration>,
    ) -> io::Result<ThreadState> {
        let mut reads_terminal = false;
        for descriptor in descriptors {
            match self.source(descriptor)? {
                Source::Terminal => reads_terminal = true,
                Source::Wakeup => {}
                Source::Pipe { inode } if holds_both_ends(self.pid, inode)? => {
                    self.waits_on_pipe = true;
                }
                Source::Pipe { .. } | Source::Other => return Ok(ThreadState::Busy),
            }
        }
        Ok(match (reads_terminal, timeout) {
            (true, None) => ThreadState::ReadsTerminal,
            (true, Some(timeout)) if timeout > self.horizon => ThreadState::ReadsTerminal,
            (false, None) => ThreadState::Idle,
            (_, Some(_)) => ThreadState::Busy,
        })
    }

    fn source(&self, descriptor: u64) -> io::Result<Source> {
        source(self.pid, descriptor, self.tty.device)
    }
}

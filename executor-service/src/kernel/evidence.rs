//! Decides whether the foreground of one terminal can do nothing more until someone types.
//!
//! That is so when one of its threads is blocked reading the terminal, and every other thread is blocked on
//! something that only the foreground itself could bring about. A socket, a timer or a thread at work could
//! bring more output, and so proves nothing.
//!
//! 1. Each thread of the foreground is classified by the system call that it is blocked in.
//! 2. If a thread waits on a pipe, the descendants of its process could write to that pipe, so they are
//!    examined too.
//! 3. The evidence names the reader, and the most that any thread has [`Besides`] the terminal.

use std::{io, time::Duration};

use super::{
    process::{Process, Tree},
    syscall::{Blocked, Source, blocked, has_timer, holds_both_ends, source},
    tty::Tty,
};

/// A relay with a shorter timer may be holding output back, as tmux does before it redraws.
const RELAY_HORIZON: Duration = Duration::from_millis(150);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// A thread of this process is blocked reading the terminal.
    Reading { reader: Process, besides: Besides },
    /// This process only passes keys on to another terminal, and that one's output back.
    Relaying { relay: Process },
    /// Nothing is reading.
    Busy,
    /// The kernel will not say.
    Withheld,
}

/// What could bring more output with no more input, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Besides {
    #[default]
    Nothing,
    /// The timer of an event loop.
    Timer,
    /// A socket, another program's pipe, or a thread that sleeps.
    Events,
    /// A thread is running.
    Work,
}

impl Evidence {
    /// Whether the foreground waits for input, and for nothing else.
    pub fn is_proof(&self) -> bool {
        self.besides() == Some(Besides::Nothing)
    }

    pub fn reader(&self) -> Option<&Process> {
        match self {
            Self::Reading { reader, .. } => Some(reader),
            _ => None,
        }
    }

    /// `None` if no reader is seen.
    pub fn besides(&self) -> Option<Besides> {
        match self {
            Self::Reading { besides, .. } => Some(*besides),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    Reader,
    Relay,
    #[default]
    Neither,
}

/// What one thread waits for.
#[derive(Default)]
struct Thread {
    role: Role,
    besides: Besides,
}

impl From<Besides> for Thread {
    fn from(besides: Besides) -> Self {
        Self {
            role: Role::Neither,
            besides,
        }
    }
}

/// A timer that the terminal's reader set for longer than `horizon` cannot matter, and is ignored. How much
/// each thread has run is added to `schedstats`.
pub fn examine(
    tree: &Tree,
    foreground: &[&Process],
    tty: &Tty,
    horizon: Duration,
    schedstats: &mut Vec<String>,
) -> Evidence {
    // The foreground comes first, and descendants are appended as they turn out to matter.
    let mut queue = foreground.to_vec();
    let mut next = 0;
    let mut reader = None;
    let mut relay = None;
    let mut besides = Besides::Nothing;
    let mut is_withheld = false;
    while let Some(&process) = queue.get(next) {
        let is_foreground = next < foreground.len();
        next += 1;
        if process.is_stopped() {
            continue;
        }
        if !process.is_asleep() {
            besides = Besides::Work;
        }
        let mut classifier = Classifier {
            pid: process.pid,
            tty,
            horizon,
            waits_on_pipe: false,
        };
        for id in process.threads() {
            schedstats.push(process.schedstat(id));
            let Ok(thread) = classifier.classify(id) else {
                is_withheld = true;
                break;
            };
            besides = besides.max(thread.besides);
            match thread.role {
                Role::Reader if is_foreground => reader = Some(process),
                Role::Relay if is_foreground => relay = Some(process),
                _ => {}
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
    match (reader, relay) {
        _ if is_withheld => Evidence::Withheld,
        (Some(reader), _) => Evidence::Reading {
            reader: reader.clone(),
            besides,
        },
        (None, Some(relay)) if besides == Besides::Nothing => Evidence::Relaying {
            relay: relay.clone(),
        },
        (None, _) => Evidence::Busy,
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
    fn classify(&mut self, thread: i32) -> io::Result<Thread> {
        match blocked(self.pid, thread)? {
            Blocked::OnSignal if has_timer(self.pid) => Ok(Besides::Events.into()),
            Blocked::OnAnother | Blocked::OnSignal => Ok(Thread::default()),
            Blocked::Otherwise => Ok(Besides::Events.into()),
            Blocked::No => Ok(Besides::Work.into()),
            Blocked::Reading(descriptor) => self.reading(descriptor),
            Blocked::Writing(descriptor) => self.writing(descriptor),
            Blocked::Polling {
                descriptors,
                timeout,
            } => self.polling(descriptors, timeout),
        }
    }

    fn reading(&mut self, descriptor: u64) -> io::Result<Thread> {
        Ok(match self.source(descriptor)? {
            Source::Terminal => Thread {
                role: Role::Reader,
                besides: if self.tty.modes().timed_reads {
                    Besides::Timer
                } else {
                    Besides::Nothing
                },
            },
            Source::Wakeup => Thread::default(),
            Source::Pipe { .. } => {
                self.waits_on_pipe = true;
                Thread::default()
            }
            Source::Master | Source::Other => Besides::Events.into(),
        })
    }

    fn writing(&self, descriptor: u64) -> io::Result<Thread> {
        Ok(match self.source(descriptor)? {
            // The pipe is full, as when a pager has stopped reading it.
            Source::Pipe { .. } => Thread::default(),
            _ => Besides::Work.into(),
        })
    }

    fn polling(&mut self, descriptors: Vec<u64>, timeout: Option<Duration>) -> io::Result<Thread> {
        let mut reads_terminal = false;
        let mut reads_master = false;
        let mut has_events = false;
        let mut has_own_pipe = false;
        for descriptor in descriptors {
            match self.source(descriptor)? {
                Source::Terminal => reads_terminal = true,
                Source::Master => reads_master = true,
                Source::Wakeup => {}
                Source::Pipe { inode } if holds_both_ends(self.pid, inode)? => has_own_pipe = true,
                Source::Pipe { .. } | Source::Other => has_events = true,
            }
        }
        let is_due_within = |horizon| timeout.is_some_and(|timeout| timeout <= horizon);
        if reads_terminal && reads_master {
            // Its sockets are its own affair: sudo has one to its monitor, and tmux one to each client.
            return Ok(Thread {
                role: Role::Relay,
                besides: if is_due_within(RELAY_HORIZON) {
                    Besides::Timer
                } else {
                    Besides::Nothing
                },
            });
        }
        self.waits_on_pipe |= has_own_pipe;
        let (role, horizon) = if reads_terminal {
            (Role::Reader, self.horizon)
        } else {
            (Role::Neither, Duration::MAX)
        };
        let besides = if has_events || reads_master {
            Besides::Events
        } else if is_due_within(horizon) {
            Besides::Timer
        } else {
            Besides::Nothing
        };
        Ok(Thread { role, besides })
    }

    fn source(&self, descriptor: u64) -> io::Result<Source> {
        source(self.pid, descriptor, self.tty.device)
    }
}

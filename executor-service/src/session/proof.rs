//! What the terminal is doing, and the proof that lets a wait end early.
//!
//! The terminal provably wants input when all of these hold, in this order:
//!
//! 1. The tty holds no unread input.
//! 2. The kernel shows the foreground blocked reading the tty. Where the kernel will not say, the shell's
//!    own marked prompt stands in for that, and nothing else does.
//! 3. After the output that was on its way has been taken in, a second probe finds the same, and the
//!    foreground has printed nothing between the two.

use std::{io, time::Duration};

use super::pane::Pane;
use crate::{
    kernel::{Evidence, Process, Tree, examine},
    output::{Mark, ShellExit},
};

/// More than a pty holds. Once this much output has come, all that was in the pty before it has come too.
const PTY_BYTES: u64 = 64 << 10;

/// What a terminal is doing.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    AtPrompt {
        /// Set if a command has ended since the last answer.
        exit_code: Option<i32>,
    },
    WaitingForInput {
        program: String,
        /// The session's shell wants the rest of a command, as after an open quote.
        unfinished_command: bool,
    },
    Running {
        program: String,
        elapsed: Duration,
    },
    ShellExited {
        exit_code: Option<i32>,
    },
}

impl State {
    pub(super) fn is_at_prompt(&self) -> bool {
        matches!(self, Self::AtPrompt { .. })
    }
}

impl From<ShellExit> for State {
    fn from(exit: ShellExit) -> Self {
        Self::ShellExited {
            exit_code: exit.code,
        }
    }
}

/// The session's processes at one moment.
pub struct Probe {
    pub tree: Tree,
    pub evidence: Evidence,
    /// The leader of the foreground's process group or, if that has gone, the member with the lowest pid.
    pub leader: Option<Process>,
    /// No process of the foreground is on a processor or waiting for one.
    pub is_asleep: bool,
}

/// The result of an attempt at proof.
pub struct Finding {
    /// The last probe that was taken.
    pub probe: Probe,
    /// The terminal provably wants input.
    pub is_proved: bool,
}

/// Probes a pane's processes.
#[derive(Clone, Copy)]
pub struct Prober {
    /// Whether to read `/proc/PID/syscall`. If not, it acts as if the kernel withheld that file.
    pub use_syscalls: bool,
}

impl Prober {
    /// A reader of the terminal whose timer is longer than `horizon` counts as having none.
    pub fn probe(self, pane: &Pane, horizon: Duration) -> Probe {
        // The tty is checked before the processes. A program that is found blocked after it took the last
        // input has finished with that input.
        let has_unread_input = pane.tty.unread_bytes() > 0;
        let tree = pane.processes();
        let foreground = tree.foreground(pane.keeper);
        let is_asleep = foreground.iter().all(|process| process.is_asleep());
        let leader = foreground
            .iter()
            .min_by_key(|process| (process.pid != process.group, process.pid))
            .map(|leader| (*leader).clone());

        let mut evidence = if has_unread_input {
            Evidence::Busy
        } else if self.use_syscalls {
            examine(&tree, &foreground, &pane.tty, horizon)
        } else {
            Evidence::Withheld
        };
        // The stand-in: the shell is alone and asleep after its own prompt, with its line editor up.
        if evidence == Evidence::Withheld
            && let [shell] = foreground[..]
            && is_asleep
            && is_prompting(pane, shell)
            && !pane.tty.modes().canonical
        {
            evidence = Evidence::Reading {
                program: shell.name.clone(),
                schedstats: Vec::new(),
            };
        }
        Probe {
            tree,
            evidence,
            leader,
            is_asleep,
        }
    }

    /// Tries to prove that the terminal wants input.
    pub async fn prove(self, pane: &mut Pane, horizon: Duration) -> io::Result<Finding> {
        let first = self.probe(pane, horizon);
        let Evidence::Reading { schedstats, .. } = &first.evidence else {
            return Ok(Finding {
                probe: first,
                is_proved: false,
            });
        };
        let bytes_before = pane.link.bytes_seen;
        pane.link.drain(PTY_BYTES).await?;
        let second = self.probe(pane, horizon);
        // Equal schedstats show that the foreground never ran between the probes, and so printed nothing.
        // Where there are any, output from a job in the background does not spoil the proof.
        let is_quiet = pane.link.bytes_seen == bytes_before || !schedstats.is_empty();
        Ok(Finding {
            is_proved: is_quiet && second.evidence == first.evidence,
            probe: second,
        })
    }
}

/// Whether the last mark is a prompt that `process` drew.
fn is_prompting(pane: &Pane, process: &Process) -> bool {
    match pane.mark() {
        Some(Mark::Prompt { shell, .. } | Mark::Continuation { shell }) => shell == process.pid,
        _ => false,
    }
}

impl Probe {
    /// The state that this probe shows. See [`Probe::running`] for `busy_for`.
    pub fn state(&self, pane: &Pane, busy_for: Duration) -> State {
        let Evidence::Reading { program, .. } = &self.evidence else {
            return self.running(pane, busy_for);
        };
        let leader = self.leader.as_ref();
        let is_shell_prompting = leader.is_some_and(|leader| is_prompting(pane, leader));
        match pane.mark() {
            Some(Mark::Prompt { exit_code, .. }) if is_shell_prompting => State::AtPrompt {
                exit_code: Some(exit_code),
            },
            _ => State::WaitingForInput {
                program: program.clone(),
                unfinished_command: is_shell_prompting,
            },
        }
    }

    /// The foreground as a running command. Its age is at most `busy_for`, the time since the terminal was
    /// given work: in a REPL or a nested shell, no mark says when the present command began.
    pub fn running(&self, pane: &Pane, busy_for: Duration) -> State {
        let program = match &self.leader {
            Some(leader) => leader.name.clone(),
            // For a moment after a command ends, the foreground is empty.
            None => "bash".to_owned(),
        };
        let age = match pane.mark() {
            Some(Mark::CommandBegan(at)) => at.elapsed(),
            _ => self.leader.as_ref().map_or(Duration::ZERO, Process::age),
        };
        State::Running {
            program,
            elapsed: age.min(busy_for),
        }
    }
}

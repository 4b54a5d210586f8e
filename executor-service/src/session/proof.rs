//! What the terminal is doing, and the proof that lets a wait end early.
//!
//! The proof has three parts: the tty holds no unread input; the foreground is blocked reading it; and
//! after more round trips to tmux nothing has been printed and a second probe finds the same. Where the
//! kernel withholds the second part, the shell's own prompt stands in for it, and nothing else does.

use std::{io, time::Duration};

use super::pane::Pane;
use crate::{
    kernel::{Evidence, Process, Tree, examine},
    output::Mark,
};

/// More than a pty holds, so whatever was written before this much came has come too.
const PTY_BYTES: u64 = 64 << 10;

/// What a terminal is doing.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// With the exit code if a command has ended since the last answer.
    AtPrompt {
        exit_code: Option<i32>,
    },
    WaitingForInput {
        program: String,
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

/// One probe at the processes.
pub struct Probe {
    pub tree: Tree,
    pub evidence: Evidence,
    /// The first process of the foreground.
    pub leader: Option<Process>,
    /// No process of the foreground is on a processor or waiting for one.
    pub asleep: bool,
}

/// Looks at a pane with, or as if without, the evidence of `/proc/PID/syscall`.
#[derive(Clone, Copy)]
pub struct Prober {
    pub use_syscalls: bool,
}

impl Prober {
    pub fn probe(self, pane: &Pane, horizon: Duration) -> Probe {
        // The queue comes first: a program that took the last input and is blocked after that is done with it.
        let drained = pane.tty.unread_bytes() == 0;
        let tree = pane.processes();
        let foreground = tree.foreground(pane.pid);
        let asleep = foreground.iter().all(|process| process.state == 'S');
        let leader = foreground
            .iter()
            .min_by_key(|process| (process.pid != process.group, process.pid));
        let evidence = match (drained, self.use_syscalls) {
            (false, _) => Evidence::Busy,
            (true, true) => examine(&tree, &foreground, &pane.tty, horizon),
            (true, false) => Evidence::Withheld,
        };
        let evidence = match (evidence, &foreground[..]) {
            (Evidence::Withheld, [shell])
                if asleep && prompts(pane, shell) && !pane.tty.modes().canonical =>
            {
                Evidence::Reading {
                    program: shell.name.clone(),
                    turns: Vec::new(),
                }
            }
            (evidence, _) => evidence,
        };
        Probe {
            leader: leader.map(|leader| (*leader).clone()),
            evidence,
            asleep,
            tree,
        }
    }

    /// Takes a probe, and says whether the terminal provably wants input.
    pub async fn prove(self, pane: &mut Pane, horizon: Duration) -> io::Result<(Probe, bool)> {
        let first = self.probe(pane, horizon);
        let Evidence::Reading { turns, .. } = &first.evidence else {
            return Ok((first, false));
        };
        let before = pane.link.bytes_seen;
        pane.link.drain(PTY_BYTES).await?;
        let second = self.probe(pane, horizon);
        // Where the kernel shows that the foreground never ran between the looks, it printed nothing
        // between them, and output from a job in the background does not spoil the proof.
        let is_quiet = pane.link.bytes_seen == before || !turns.is_empty();
        let proved = is_quiet && second.evidence == first.evidence;
        Ok((second, proved))
    }
}

fn prompts(pane: &Pane, process: &Process) -> bool {
    matches!(pane.link.emulator.mark(), Some(Mark::Prompt { shell, .. } | Mark::More { shell }) if shell == process.pid)
}

impl Probe {
    pub fn state(&self, pane: &Pane, busy_for: Duration) -> State {
        let Evidence::Reading { program, .. } = &self.evidence else {
            return self.running(pane, busy_for);
        };
        let is_shell = self
            .leader
            .as_ref()
            .is_some_and(|leader| prompts(pane, leader));
        match pane.link.emulator.mark() {
            Some(Mark::Prompt { exit_code, .. }) if is_shell => State::AtPrompt {
                exit_code: Some(exit_code),
            },
            _ => State::WaitingForInput {
                program: program.clone(),
                unfinished_command: is_shell,
            },
        }
    }

    /// `busy_for` bounds the age of a command that no mark announced, as in a REPL or a nested shell.
    pub fn running(&self, pane: &Pane, busy_for: Duration) -> State {
        // For a moment after a command ends, the foreground is empty.
        let program = self
            .leader
            .as_ref()
            .map_or("bash", |leader| &leader.name)
            .to_owned();
        let age = match pane.link.emulator.mark() {
            Some(Mark::CommandBegan(at)) => at.elapsed(),
            _ => self.leader.as_ref().map_or(Duration::ZERO, Process::age),
        };
        State::Running {
            program,
            elapsed: age.min(busy_for),
        }
    }
}

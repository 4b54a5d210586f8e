//! Bringing a shell to its first prompt: when the session opens, when a shell exits, and when tmux dies.

use std::{
    io,
    path::Path,
    time::{Duration, Instant},
};

use rustix::process::Pid;

use super::Terminal;
use crate::{
    output::{Mark, ShellExit},
    session::{typist::Typist, wait::WaitEnd},
};

/// How long to expect the first prompt's mark before looking for whatever has taken the terminal instead.
const MARK_TIMEOUT: Duration = Duration::from_millis(500);

/// A shell whose start-up files take longer is used as it is.
const START_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(PartialEq)]
enum Start {
    Ready,
    /// A start-up file has started another shell, or asks a question.
    Taken,
    Exited,
}

impl Terminal {
    /// Starts the shell again, each time with less of the user's start-up files, until those leave it alone.
    pub(super) async fn await_shell(&mut self) -> io::Result<()> {
        loop {
            let start = self.await_prompt().await?;
            match self.pane.start_up.next() {
                Some(next) if start != Start::Ready => self.pane.start_up = next,
                None if start == Start::Exited => {
                    let message =
                        "the shell exited as it started, even without the user's start-up files";
                    return Err(io::Error::other(message));
                }
                _ => return Ok(()),
            }
            if self.pane.prompts() == 0 {
                self.discard_unread_output().await?;
            }
            self.pane.replace_shell(&self.home).await?;
        }
    }

    async fn await_prompt(&mut self) -> io::Result<Start> {
        let began = Instant::now();
        while began.elapsed() < START_TIMEOUT {
            if self.pane.shell_exit().is_some() {
                return Ok(Start::Exited);
            }
            self.note_output();
            let may_be_ready = self.pane.mark().is_some() || began.elapsed() > MARK_TIMEOUT;
            let is_probe_due = self.pace.take_probe();
            if is_probe_due && may_be_ready {
                let finding = self.prober.prove(&mut self.pane, Duration::ZERO).await?;
                let probe = &finding.probe;
                let has_prompt = matches!(self.pane.mark(), Some(Mark::Prompt { .. }));
                if has_prompt && finding.is_proved {
                    self.note_waiting(probe);
                    break;
                }
                let has_sign = self.pane.signs.quiet_needed(probe, &self.pane).is_some();
                let is_read = probe.foreground.evidence.reader().is_some()
                    || self.pane.link.emulator.paste().is_on;
                if !has_prompt && (has_sign || is_read) && self.pace.quiet_for() > MARK_TIMEOUT {
                    return Ok(Start::Taken);
                }
            }
            let next_probe = self.pace.next_probe.into();
            if let Ok(heard) = tokio::time::timeout_at(next_probe, self.pane.listen()).await {
                heard?;
            }
        }
        self.prompts_answered = self.pane.prompts();
        Ok(Start::Ready)
    }

    /// Starts a new shell, and leaves no trace of the old one if nothing has been read.
    pub(super) async fn restart(&mut self) -> io::Result<()> {
        self.discard_unread_output().await?;
        self.pane.replace_shell(&self.home).await?;
        self.known = None;
        self.await_shell().await
    }

    async fn discard_unread_output(&mut self) -> io::Result<()> {
        if self.pane.transcript().is_unread() {
            self.pane.link.round_trip().await?;
            self.pane.discard_output(&self.home);
        }
        Ok(())
    }

    /// Starts a new shell in place of the one that exited.
    pub(super) async fn replace_shell(&mut self, exit: ShellExit) -> io::Result<()> {
        self.pane.replace_shell(&self.home).await?;
        self.take_over(exit).await
    }

    /// Goes on in a new tmux `server`, with a shell that starts in `folder`.
    pub async fn move_to(&mut self, server: Pid, folder: &Path) -> io::Result<()> {
        self.pane.reopen(&self.home, folder, server).await?;
        let exit = ShellExit {
            code: None,
            has_tmux_died: true,
        };
        self.take_over(exit).await
    }

    /// Drops the keys that were held for the old shell, awaits the new one, and tells the next caller.
    async fn take_over(&mut self, exit: ShellExit) -> io::Result<()> {
        self.typist = Typist::default();
        self.readers.forget();
        self.busy_since = None;
        self.known = None;
        self.await_shell().await?;
        self.pane.transcript().note_shell_exit(exit);
        self.unreported_exit = self.wait.is_none().then_some(exit);
        self.end_wait(exit.into(), WaitEnd::CutShort);
        Ok(())
    }
}

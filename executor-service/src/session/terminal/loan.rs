//! Lending the keyboard to a person, so that their keys and the caller's are never mixed.
//!
//! 1. The keys that are being typed get a moment to finish. The rest are dropped, and the wait is answered.
//! 2. The person's keys go straight to the tty. Nothing of them is kept but their count.
//! 3. The loan ends when the caller reclaims it, interrupts, or sends keys that it had not withdrawn.

use std::{
    io,
    time::{Duration, Instant},
};

use super::Terminal;
use crate::{
    session::{Error, Lend, Lent, Press, typist::Typist},
    tmux::commands,
};

const TIME_TO_FINISH_TYPING: Duration = Duration::from_secs(2);

/// The keys after which a line is surely empty. Ctrl-D and Ctrl-U can leave text in it.
const LINE_ENDS: [char; 3] = ['\n', '\r', '\x03'];

/// Ends a search, or a key sequence such as a lone Escape, that would give the next key another meaning.
const CTRL_G: char = '\x07';
/// A line editor erases only what is before its cursor, so this first moves that to the end.
const CTRL_E: char = '\x05';

/// The latest loan, open or not.
pub struct Loan {
    terms: Lend,
    lent: Lent,
    is_open: bool,
    /// The sequence number of the person's latest keys.
    last_press: u64,
    has_open_line: bool,
}

impl Terminal {
    pub(super) async fn lend(&mut self, terms: Lend) -> io::Result<Lent> {
        if let Some(loan) = &self.loan
            && loan.terms.loan_id == terms.loan_id
        {
            return Ok(loan.lent);
        }
        self.reclaim().await?;
        self.finish_typing().await?;
        let has_dropped_keys = !self.typist.is_done();
        if has_dropped_keys {
            self.typist = Typist::default();
        }
        self.cut_wait_short().await?;
        let lent = Lent {
            last_sequence: self.last_sequence(),
            has_dropped_keys,
        };
        self.loan = Some(Loan {
            terms,
            lent,
            is_open: true,
            last_press: 0,
            has_open_line: false,
        });
        Ok(lent)
    }

    async fn finish_typing(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + TIME_TO_FINISH_TYPING;
        while !self.typist.is_done() && Instant::now() < deadline {
            if self.advance().await? {
                continue;
            }
            let alarm = self.pace.next_probe.min(deadline).into();
            if let Ok(heard) = tokio::time::timeout_at(alarm, self.pane.listen()).await {
                heard?;
            }
        }
        Ok(())
    }

    /// Whether keys with this sequence number were given up when the keyboard was lent.
    pub(super) fn is_withdrawn(&self, sequence: u64) -> bool {
        let loan = self.loan.as_ref();
        loan.is_some_and(|loan| sequence <= loan.terms.withdrawn_sequence)
    }

    /// The outer error is the terminal's, and the inner one the caller's.
    pub(super) async fn press(&mut self, press: Press) -> io::Result<Result<(), Error>> {
        let loan = self.loan.as_mut();
        let Some(loan) = loan.filter(|loan| loan.is_open && loan.terms.loan_id == press.loan_id)
        else {
            return Ok(Err(Error::NotLent));
        };
        let next = loan.last_press + 1;
        if press.sequence < next {
            return Ok(Ok(()));
        }
        if press.sequence > next {
            return Ok(Err(Error::SkippedSequence { next }));
        }
        loan.last_press = next;
        loan.has_open_line = !press.keys.ends_with(LINE_ENDS);
        self.busy_since.get_or_insert_with(Instant::now);
        self.write(&press.keys).await.map(Ok)
    }

    /// Returns whether any key was typed in the latest loan.
    pub(super) async fn reclaim(&mut self) -> io::Result<bool> {
        let Some(loan) = &mut self.loan else {
            return Ok(false);
        };
        let was_open = std::mem::take(&mut loan.is_open);
        let has_typed = loan.last_press > 0;
        if !was_open || !has_typed {
            return Ok(has_typed);
        }
        let has_open_line = loan.has_open_line;
        self.pane.link.round_trip().await?;
        self.pane.tty.restart_output();
        if has_open_line {
            self.erase_line().await?;
        }
        self.typist = Typist::default();
        self.readers.forget();
        self.pane.signs.forget_lines();
        self.pane.link.round_trip().await?;
        if !self.state().await?.is_running() {
            self.busy_since = None;
        }
        self.prompts_answered = self.pane.prompts();
        Ok(true)
    }

    /// Half a command, or half a password, must not run on into the caller's keys.
    async fn erase_line(&mut self) -> io::Result<()> {
        let probe = self.prober.probe(&self.pane, Duration::ZERO);
        let modes = probe.foreground.modes;
        if modes.canonical {
            self.write(&modes.kill.to_string()).await
        } else if probe.has_line_editor(&self.pane) && !self.pane.link.emulator.is_full_screen() {
            self.write(&format!("{CTRL_G}{CTRL_E}{}", modes.kill)).await
        } else {
            Ok(())
        }
    }

    async fn write(&mut self, keys: &str) -> io::Result<()> {
        self.known = None;
        let link = &mut self.pane.link;
        link.emulator.mark_stale();
        link.call(&commands::write(link.pane_id, keys)).await?;
        Ok(())
    }
}

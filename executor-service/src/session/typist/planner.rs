//! Decides how much of a text can be typed next, and in what manner.
//!
//! Text that no reader could alter is typed ahead, as it is. Any other statement waits for its audience:
//!
//! - A shell that lacks the session's settings, as after `su` or `sudo`, gets its tabs pasted or quoted. Before
//!   its first `!`, it is told to stop expanding those.
//! - A REPL indents each line after an Enter. So the lines of a block are pasted with their newlines, and only
//!   the line that ends the block is entered.

use std::{collections::HashSet, io, time::Duration};

use super::{
    PIECE_BYTES,
    audience::{Audience, Manner, shell_that_would_expand},
    next_piece,
    statement::{Statement, is_delicate},
};
use crate::session::{
    pane::Pane,
    proof::{PTY_BYTES, Probe, Prober},
};

/// bash and zsh both know it. It leaves `$?` as it was, and the space keeps it out of most histories.
const STOP_EXPANDING: &str = " eval \"set +o histexpand; (exit $?)\"\n";

pub enum Plan {
    Hold,
    /// Type this line of our own first.
    Prepare(&'static str),
    Type {
        bytes: usize,
        manner: Manner,
    },
}

#[derive(Default)]
pub struct Planner {
    /// The last statement was pasted as part of a block.
    is_in_block: bool,
    /// The pids of the shells that no longer expand `!`.
    prepared_shells: HashSet<i32>,
}

impl Planner {
    pub fn end_block(&mut self) {
        self.is_in_block = false;
    }

    /// `text` is what is left to type, and has been `held_for` so long.
    pub async fn plan(
        &mut self,
        text: &str,
        is_line_empty: bool,
        pane: &mut Pane,
        prober: Prober,
        held_for: Duration,
    ) -> io::Result<Plan> {
        // A single key, such as a tab, is meant as that key.
        let harmless = if text.len() == 1 {
            1
        } else {
            self.harmless_bytes(text)
        };
        if harmless > 0 {
            self.is_in_block &= !text.starts_with(['\n', '\r']);
            return Ok(plain(harmless));
        }
        let probe = prober.probe(pane, Duration::ZERO);
        let reader = probe.local_reader();
        if reader.is_some_and(|reader| Some(reader.pid) != pane.link.emulator.shell()) {
            // A line editor turned bracketed paste on before it began to read, but that may still be on its way.
            pane.link.drain(PTY_BYTES).await?;
        }
        Ok(self.plan_delicate(text, is_line_empty, &probe, pane, held_for))
    }

    fn plan_delicate(
        &mut self,
        text: &str,
        is_line_empty: bool,
        probe: &Probe,
        pane: &mut Pane,
        held_for: Duration,
    ) -> Plan {
        let statement = Statement::first(text);
        let Some(audience) = Audience::of(statement, probe, pane, held_for) else {
            return Plan::Hold;
        };
        if audience == Audience::Program {
            self.end_block();
            return plain(next_piece(text).len());
        }
        // Every line so far has been taken, or has been waited for long enough.
        pane.signs.forget_lines();

        if audience != Audience::Passing
            && is_line_empty
            && let Some(shell) = shell_that_would_expand(statement, probe, pane)
            && !is_continuation_prompt(&pane.link.emulator.cursor_row())
            && self.prepared_shells.insert(shell.pid)
        {
            return Plan::Prepare(STOP_EXPANDING);
        }
        match audience {
            Audience::Editor => self.plan_for_editor(statement, &text[statement.text.len()..]),
            Audience::Shell { takes_pastes: true } => typed(statement.text, Manner::PastedTabs),
            // Between two lines the tty itself would take the quote, so each waits for the line editor.
            Audience::Shell {
                takes_pastes: false,
            } if statement.text.contains('\t') => {
                typed(Statement::first_line(text).text, Manner::QuotedTabs)
            }
            _ => plain(statement.text.len()),
        }
    }

    /// How much at the start of `text`, in whole statements, needs no care.
    fn harmless_bytes(&self, text: &str) -> usize {
        let mut bytes = 0;
        while !self.is_in_block && bytes < text.len().min(PIECE_BYTES) {
            let statement = Statement::first(&text[bytes..]);
            if is_delicate(statement.text) {
                break;
            }
            bytes += statement.text.len();
        }
        bytes
    }

    fn plan_for_editor(&mut self, statement: Statement, after: &str) -> Plan {
        let text = statement.text;
        let next = after.lines().find(|line| !line.trim().is_empty());
        let is_gap =
            text.trim().is_empty() && next.is_some_and(|line| line.starts_with([' ', '\t']));
        let goes_on = self.is_in_block && (statement.is_indented() || is_gap);
        self.is_in_block = goes_on || statement.opens_block();
        if self.is_in_block && text.ends_with('\n') {
            typed(text, Manner::Pasted)
        } else if statement.has_long_string() && text.ends_with('\n') {
            // Its last newline is left for the next plan, as Enter.
            typed(&text[..text.len() - 1], Manner::Pasted)
        } else {
            typed(text, Manner::PastedTabs)
        }
    }
}

fn typed(text: &str, manner: Manner) -> Plan {
    let bytes = text.len();
    Plan::Type { bytes, manner }
}

fn plain(bytes: usize) -> Plan {
    let manner = Manner::Plain;
    Plan::Type { bytes, manner }
}

/// Such as bash's `>` and zsh's `heredoc>`, at which a line of ours would become part of the command.
fn is_continuation_prompt(row: &str) -> bool {
    row.trim_end().ends_with('>')
}

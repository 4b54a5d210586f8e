//! Notices the lines that a program other than a shell reads, as a pager does the command after its own.
//!
//! A line that is typed while such a program is reading is that program's. A line that is typed ahead is
//! counted against those that the session's shell says it has read. Any that are left over once the terminal
//! wants input again went to the program that the shell had started.

use std::collections::VecDeque;

use super::{pane::Pane, proof::Probe};
use crate::output::Diversion;

/// Of keys that nothing has read yet, only the latest are followed.
const MAX_UNCLAIMED: usize = 1000;

struct Lines {
    sequence: u64,
    count: u64,
}

#[derive(Default)]
pub struct Readers {
    /// What the shell is not known to have read, oldest first.
    unclaimed: VecDeque<Lines>,
    /// The count of the shell's lines that has been taken off those.
    shell_lines: u64,
    /// The last program that was seen taking input while any were left.
    suspect: Option<String>,
}

impl Readers {
    /// Takes note of `text`, which is about to be typed into what `probe` shows.
    pub fn note_text(&mut self, sequence: u64, text: &str, probe: &Probe, pane: &mut Pane) {
        let count = text.matches(['\n', '\r']).count() as u64;
        if count == 0 || probe.has_far_side() {
            return;
        }
        self.count_shells_lines(pane);
        match probe.foreground.evidence.reader() {
            Some(reader) if !reader.is_shell() => {
                let program = reader.program().to_owned();
                pane.transcript().note_diversion(Diversion {
                    sequence,
                    program,
                    was_reading: true,
                });
            }
            // A nested shell does not say which lines it has read.
            Some(shell) if Some(shell.pid) != pane.link.emulator.shell() => {}
            None if probe.has_nested_shell(pane) => {}
            _ => {
                if self.unclaimed.len() == MAX_UNCLAIMED {
                    self.unclaimed.pop_front();
                }
                self.unclaimed.push_back(Lines { sequence, count });
            }
        }
    }

    /// For when the tty drops its unread input.
    pub fn forget(&mut self) {
        self.unclaimed.clear();
        self.suspect = None;
    }

    pub fn watch(&mut self, probe: &Probe, pane: &Pane) {
        self.count_shells_lines(pane);
        if self.unclaimed.is_empty() {
            return;
        }
        let foreground = &probe.foreground;
        let reader = foreground.evidence.reader();
        if probe.has_nested_shell(pane) || probe.has_far_side() {
            self.forget();
        } else if let Some(reader) = reader.filter(|reader| !reader.is_shell()) {
            self.suspect = Some(reader.program().to_owned());
        } else if foreground.relay.is_some() {
            self.suspect.clone_from(&foreground.relay);
        }
    }

    /// For when all has been typed, the terminal wants more, and its output has been taken in.
    pub fn conclude(&mut self, probe: &Probe, pane: &mut Pane) {
        self.watch(probe, pane);
        let unseen = probe.waiting(pane).is_at_prompt().then(String::new);
        if let Some(program) = self.suspect.take().or(unseen) {
            for lines in &self.unclaimed {
                pane.transcript().note_diversion(Diversion {
                    sequence: lines.sequence,
                    program: program.clone(),
                    was_reading: false,
                });
            }
        }
        self.forget();
    }

    fn count_shells_lines(&mut self, pane: &Pane) {
        let shell_lines = pane.link.emulator.shell_lines();
        let mut claimed = shell_lines - self.shell_lines;
        self.shell_lines = shell_lines;
        while let Some(oldest) = self.unclaimed.front_mut() {
            if oldest.count > claimed {
                oldest.count -= claimed;
                return;
            }
            claimed -= oldest.count;
            self.unclaimed.pop_front();
        }
        self.suspect = None;
    }
}

//! What text a shell would be left with, after a batch's keys.

use deckhand_proto::{MAX_KEYSTROKE_BYTES, keys::Keys};

use super::shell;
use crate::reply::Command;

/// Of a line that is read apart from what was typed before it.
const MOST_PIECES: usize = 16;

/// Input as a line editor holds it.
#[derive(Default)]
struct Typed {
    /// Input that was entered before an interrupt.
    earlier: Vec<String>,
    text: String,
}

impl Typed {
    fn line_start(&self) -> usize {
        self.text.rfind('\n').map_or(0, |at| at + 1)
    }

    fn has_open_line(&self) -> bool {
        self.line_start() < self.text.len()
    }

    fn press(&mut self, keystrokes: &str) {
        match Keys::parse(keystrokes) {
            Keys::Text(text) => text.chars().for_each(|character| self.take(character)),
            Keys::Byte(byte) => self.take(byte.into()),
            Keys::Named("KPEnter") => self.take('\n'),
            Keys::Named(_) => {}
        }
    }

    fn take(&mut self, character: char) {
        match character {
            // Enter, and readline's Ctrl-O.
            '\r' | '\x0f' => self.text.push('\n'),
            '\x7f' | '\x08' if !self.text.ends_with('\n') => drop(self.text.pop()),
            // Ctrl-U
            '\x15' => self.text.truncate(self.line_start()),
            // Ctrl-C
            '\x03' => self.enter(),
            _ if character.is_control() && !character.is_whitespace() => {}
            _ => self.text.push(character),
        }
    }

    /// Keeps the lines that were entered, and starts afresh.
    fn enter(&mut self) {
        self.text.truncate(self.line_start());
        self.earlier.push(std::mem::take(&mut self.text));
    }
}

/// Each reading of the batch as shell input.
pub fn scripts(open_input: &str, commands: &[Command]) -> Vec<String> {
    let mut whole = Typed {
        text: open_input.to_owned(),
        ..Typed::default()
    };
    let mut starts = Vec::new();
    for (at, command) in commands.iter().enumerate() {
        // The keys that worked a pager or an editor are not the start of the next command.
        if whole.has_open_line() {
            starts.push(at);
        }
        whole.press(&command.keystrokes);
    }
    whole.enter();
    // What was typed into another program may be no bash at all, and must not hide what follows it.
    if commands.len() > 1
        && !whole
            .earlier
            .iter()
            .all(|script| shell::is_well_formed(script))
    {
        starts = (0..commands.len()).collect();
    }
    let mut alone = Typed::default();
    for start in starts {
        for command in commands[start..].iter().take(MOST_PIECES) {
            alone.press(&command.keystrokes);
            if !alone.has_open_line() {
                break;
            }
        }
        alone.enter();
    }
    whole
        .earlier
        .into_iter()
        .chain(alone.earlier)
        .filter(|script| !script.is_empty())
        .collect()
}

/// What the shell has not run yet: the last line, or everything while a quote, block or heredoc is open.
pub fn open_input(before: &str, commands: &[Command], is_unfinished: bool) -> String {
    let mut typed = Typed {
        text: before.to_owned(),
        ..Typed::default()
    };
    commands
        .iter()
        .for_each(|command| typed.press(&command.keystrokes));
    let start = if is_unfinished { 0 } else { typed.line_start() };
    let open = &typed.text[start..];
    open[..open.floor_char_boundary(MAX_KEYSTROKE_BYTES)].to_owned()
}

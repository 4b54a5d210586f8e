//! Who will read the next statement, and how it must be typed to reach them as text.

use std::time::Duration;

use super::statement::Statement;
use crate::{
    kernel::{Evidence, Process},
    session::{pane::Pane, proof::Probe},
};

/// How long a statement is held for a reader to show itself.
const MAX_HOLD: Duration = Duration::from_secs(2);

/// Likewise, for a heredoc with tabs. That is surely for a shell, which would spoil the file by completing.
const MAX_HEREDOC_HOLD: Duration = Duration::from_secs(15);

const PASTE_BEGIN: &str = "\x1b[200~";
const PASTE_END: &str = "\x1b[201~";

/// C-v and a tab, which readline takes for text even where a tab completes.
const QUOTED_TAB: &str = "\x16\t";

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// A program that takes keys as they come, or one that has not shown itself.
    Program,
    /// Such a program, or the session's shell, where the next statement may be for a line editor.
    Passing,
    /// Another shell with a line editor, which can be pasted to or not.
    Shell { takes_pastes: bool },
    /// A line editor that takes pastes, and may be a REPL's.
    Editor,
}

/// How a statement's text becomes keys.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Manner {
    #[default]
    Plain,
    QuotedTabs,
    PastedTabs,
    /// Its newlines too, so it is not entered yet.
    Pasted,
}

impl Audience {
    /// `None` if the statement should be held until the reader shows itself.
    pub fn of(
        statement: Statement,
        probe: &Probe,
        pane: &Pane,
        held_for: Duration,
    ) -> Option<Self> {
        let foreground = &probe.foreground;
        let emulator = &pane.link.emulator;
        let takes_pastes = emulator.paste().is_on && !emulator.is_full_screen();
        let has_nested_shell = probe.has_nested_shell(pane);
        let is_for_shell = statement.has_heredoc && statement.text.contains('\t');
        let is_overdue = held_for
            >= if is_for_shell {
                MAX_HEREDOC_HOLD
            } else {
                MAX_HOLD
            };
        if let Some(reader) = probe.local_reader() {
            let is_own = emulator.shell() == Some(reader.pid);
            return Some(match (reader.is_shell(), foreground.modes.canonical) {
                (true, false) if !is_own && probe.has_line_editor(pane) => {
                    Self::Shell { takes_pastes }
                }
                (true, _) => Self::Passing,
                (false, false) if takes_pastes => Self::Editor,
                (false, _) if has_nested_shell && !emulator.is_full_screen() => Self::Passing,
                (false, _) => Self::Program,
            });
        }
        if foreground.evidence == Evidence::Busy {
            // Whatever is typed ahead of a nested shell would come to its line editor unquoted.
            let may_go_to_shell = has_nested_shell && foreground.modes.canonical;
            return (is_overdue && !may_go_to_shell).then_some(Self::Program);
        }
        // The reader is on a far side, or the kernel will not say.
        if emulator.is_full_screen() {
            return Some(Self::Program);
        }
        if pane.signs.has_caught_up(emulator.paste()) || (held_for >= MAX_HOLD && takes_pastes) {
            return Some(Self::Editor);
        }
        is_overdue.then_some(Self::Program)
    }
}

impl Manner {
    pub fn keys(self, text: &str) -> String {
        match self {
            Self::Plain => text.to_owned(),
            Self::QuotedTabs => text.replace('\t', QUOTED_TAB),
            Self::PastedTabs => {
                let each = text.replace('\t', &format!("{PASTE_BEGIN}\t{PASTE_END}"));
                each.replace(&format!("{PASTE_END}{PASTE_BEGIN}"), "")
            }
            Self::Pasted => format!("{PASTE_BEGIN}{text}{PASTE_END}"),
        }
    }
}

/// The shell that is about to read `statement`, if it would take a `!` in that for a reference to its history.
pub fn shell_that_would_expand<'a>(
    statement: Statement,
    probe: &'a Probe,
    pane: &Pane,
) -> Option<&'a Process> {
    let shell = probe.foreground.leader.as_ref()?;
    if !statement.text.contains('!') || pane.link.emulator.shell() == Some(shell.pid) {
        return None;
    }
    // Only bash takes the session's `histchars` from its environment.
    let expands = match shell.name.as_str() {
        "bash" => !shell.has_variable("histchars"),
        name => name == "zsh",
    };
    expands.then_some(shell)
}

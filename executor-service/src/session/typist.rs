//! Keys on their way to the tty, fed no faster than it can take them whole.
//!
//! A tty that gathers lines itself cuts one at 4,095 bytes and still runs it, and input that arrives while
//! readline switches modes is echoed twice. So text goes in pieces, each once the last has been read, and
//! the rest of a long line is held until a line editor is up or a reader can be handed the first part.

use std::{
    collections::VecDeque,
    io,
    time::{Duration, Instant},
};

use deckhand_proto::keys::Keys;

use super::{
    pane::Pane,
    proof::{Probe, Prober},
};
use crate::{
    kernel::{Evidence, Modes, Process},
    tmux::commands,
};

/// The kernel passes a write of up to 2,048 bytes to the tty at once.
const PIECE_BYTES: usize = 2000;

/// What a tty holds, less a margin.
const TTY_BYTES: usize = 4000;

/// How long a piece waits for a program that has read the last one but keeps working.
const PATIENCE: Duration = Duration::from_millis(50);

/// How long it waits for a shell, and the rest of a long line for a reader that the kernel will not show.
const LONG_PATIENCE: Duration = Duration::from_secs(1);

/// C-v and a tab, which readline takes for text even where a tab completes.
const QUOTED_TAB: &str = "\x16\t";

/// C-g. Some answers begin with the keys that start a search in a line editor, and this ends it.
const ABORT: char = '\x07';

const SHELLS: [&str; 6] = ["bash", "sh", "dash", "zsh", "ksh", "ash"];

enum Stroke {
    /// With how much of it has been typed.
    Text(String, usize),
    Key(String),
}

#[derive(Default)]
pub struct Typist {
    held: VecDeque<Stroke>,
    /// What has been typed of the current line, while that is short and plain enough to type again.
    open_line: Option<String>,
    /// How much of the current line the tty itself may be holding.
    line_in_tty: usize,
    last_typed: Option<Instant>,
}

impl Typist {
    pub fn held_bytes(&self) -> usize {
        let bytes = |stroke: &Stroke| match stroke {
            Stroke::Text(text, typed) => text.len() - typed,
            Stroke::Key(name) => name.len(),
        };
        self.held.iter().map(bytes).sum()
    }

    pub fn is_done(&self) -> bool {
        self.held.is_empty()
    }

    pub fn push(&mut self, keys: &Keys) {
        match *keys {
            Keys::Text("") => {}
            Keys::Text(text) => {
                if is_signal_key(text) {
                    *self = Self::default();
                }
                self.held.push_back(Stroke::Text(text.to_owned(), 0));
            }
            Keys::Named(name) => self.held.push_back(Stroke::Key(name.to_owned())),
            Keys::Byte(byte) => self.push(&Keys::Text(&char::from(byte).to_string())),
        }
    }

    /// Types the next piece if the tty can take it, and says whether it did.
    pub async fn type_next(&mut self, pane: &mut Pane, prober: Prober) -> io::Result<bool> {
        let (unread, modes) = (pane.tty.unread_bytes() as usize, pane.tty.modes());
        if unread == 0 && !modes.canonical {
            self.line_in_tty = 0;
        }
        let waited = self.last_typed.map_or(Duration::MAX, |at| at.elapsed());
        let (mut piece, is_first) = match self.held.front() {
            None => return Ok(false),
            Some(Stroke::Key(name)) => {
                let press = commands::press(pane.link.pane, name);
                self.held.pop_front();
                self.open_line = None;
                return self.send(pane, &[press]).await;
            }
            Some(Stroke::Text(text, typed)) => {
                (next_piece(&text[*typed..]).to_owned(), *typed == 0)
            }
        };
        let may_go = match is_first {
            _ if is_signal_key(&piece) => true,
            // A full tty would not take the C-c that may follow.
            true => unread == 0 || unread + self.line_in_tty + piece.len() <= TTY_BYTES,
            false => unread == 0 && is_ready_for_more(&prober.probe(pane, Duration::ZERO), waited),
        };
        if !may_go {
            return Ok(false);
        }
        if modes.canonical
            && self.line_in_tty + piece.find(['\n', '\r']).unwrap_or(piece.len()) > TTY_BYTES
        {
            let is_read = match prober.probe(pane, Duration::ZERO).evidence {
                Evidence::Reading { .. } => true,
                Evidence::Withheld => waited >= LONG_PATIENCE,
                Evidence::Busy => false,
            };
            if !is_read {
                return Ok(false);
            }
            self.line_in_tty = 0;
            return self
                .send(
                    pane,
                    &commands::write(pane.link.pane, &modes.end_of_file.to_string()),
                )
                .await;
        }
        let mut text = self.wipe_answers(pane, prober, &modes);
        let has_tabs = piece.len() > 1 && piece.contains('\t');
        if has_tabs && modes.line_editor && completes_at_tabs(&prober.probe(pane, Duration::ZERO)) {
            // Only one line, since the next may be for a program that this one starts.
            piece.truncate(piece.find('\n').map_or(piece.len(), |end| end + 1));
            text += &piece.replace('\t', QUOTED_TAB);
        } else {
            text += &piece;
        }
        self.advance(&piece);
        self.send(pane, &commands::write(pane.link.pane, &text))
            .await
    }

    /// tmux answers a query, such as `ESC [ c`, as if the answer were typed. If the asker did not read it,
    /// it now sits on the input line; these keys erase the line and put back our own part of it.
    fn wipe_answers(&self, pane: &mut Pane, prober: Prober, modes: &Modes) -> String {
        let emulator = &mut pane.link.emulator;
        let own_part = if self.last_typed.is_none() {
            Some("")
        } else {
            self.open_line.as_deref()
        };
        let Some(own_part) =
            own_part.filter(|_| emulator.take_queried() && !emulator.is_full_screen())
        else {
            return String::new();
        };
        let shows_answer = matches!(
            emulator.cursor_row().as_bytes(),
            [.., b'0'..=b'9', b'c' | b'R' | b'n' | b't']
        );
        if modes.canonical {
            format!("{}{own_part}", modes.kill)
        } else if modes.line_editor
            && (shows_answer || is_shell(&prober.probe(pane, Duration::ZERO)))
        {
            format!("{ABORT}{}{own_part}", modes.kill)
        } else {
            String::new()
        }
    }

    fn advance(&mut self, piece: &str) {
        let rest = match piece.rfind(['\n', '\r', '\x03', '\x04', '\x15']) {
            Some(end) => {
                (self.line_in_tty, self.open_line) = (0, Some(String::new()));
                &piece[end + 1..]
            }
            None => piece,
        };
        self.line_in_tty += rest.len();
        let line = self
            .open_line
            .take()
            .or(self.last_typed.is_none().then(String::new))
            .map(|line| line + rest);
        self.open_line =
            line.filter(|line| line.len() < PIECE_BYTES && !line.contains(char::is_control));
        if let Some(Stroke::Text(text, typed)) = self.held.front_mut() {
            *typed += piece.len();
            if *typed == text.len() {
                self.held.pop_front();
            }
        }
    }

    async fn send(&mut self, pane: &mut Pane, keys: &[commands::Command]) -> io::Result<bool> {
        pane.link.call(keys).await?;
        // tmux may reply before it writes to the tty, but it has written by the next reply.
        pane.link.round_trip().await?;
        self.last_typed = Some(Instant::now());
        Ok(true)
    }
}

/// C-c, C-z and C-\, at which a tty drops its unread input.
fn is_signal_key(text: &str) -> bool {
    matches!(text, "\x03" | "\x1a" | "\x1c")
}

/// Whether the reader is a bash that has lost the session's inputrc, as after `su -` or `env -i`.
fn completes_at_tabs(probe: &Probe) -> bool {
    let is_bare = |leader: &Process| leader.name == "bash" && leader.lacks_variable("INPUTRC");
    matches!(probe.evidence, Evidence::Reading { .. }) && probe.leader.as_ref().is_some_and(is_bare)
}

/// Whether a program that has read the last piece should have the next.
fn is_ready_for_more(probe: &Probe, waited: Duration) -> bool {
    match (is_shell(probe), &probe.evidence) {
        // Between two lines a shell leaves echoing to the tty, and it will be reading again in a moment.
        (true, Evidence::Busy) => waited >= LONG_PATIENCE,
        (true, _) => probe.asleep || waited >= LONG_PATIENCE,
        (false, _) => probe.asleep || waited >= PATIENCE,
    }
}

fn is_shell(probe: &Probe) -> bool {
    probe
        .leader
        .as_ref()
        .is_some_and(|leader| SHELLS.contains(&&*leader.name))
}

/// Whole lines where there are any. A C-d begins a piece: it ends a program's input only if it arrives once
/// that program, not the shell, has the tty.
fn next_piece(text: &str) -> &str {
    let end_of_file = text
        .bytes()
        .take(PIECE_BYTES)
        .skip(1)
        .position(|byte| byte == 0x04);
    let text = end_of_file.map_or(text, |index| &text[..=index]);
    if text.len() <= PIECE_BYTES {
        return text;
    }
    let most = &text[..text.floor_char_boundary(PIECE_BYTES)];
    most.rfind('\n').map_or(most, |end| &most[..=end])
}

//! Holds keys on their way to the tty, and types them no faster than it can take them whole.
//!
//! Text cannot simply be written. A tty in canonical mode cuts a line at 4,095 bytes and still runs it, and
//! input that arrives while readline switches modes is echoed twice. So each [`Typist::type_next`] types at
//! most one piece:
//!
//! 1. It takes the next piece of the oldest text: whole lines where there are any.
//! 2. It holds the piece back until there is space for it or, within one text, until the piece before it
//!    has been read.
//! 3. If the piece begins a `statement` that some reader could alter, as a shell does by completing at a tab,
//!    it holds it until the `audience` is known, and chooses the manner that suits that.
//! 4. If the piece would overflow a canonical line, it holds it until a line editor is up, or until there
//!    is a reader to hand the first part of the line to.
//! 5. It erases any reply to a terminal query that was left on the input line, and writes the piece.

mod audience;
mod planner;
mod statement;

use std::{
    collections::VecDeque,
    io,
    time::{Duration, Instant},
};

use deckhand_proto::keys::Keys;

use self::{
    audience::Manner,
    planner::{Plan, Planner},
};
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

/// How long a piece is held for a program that has read the last one but keeps working.
const SHORT_HOLD: Duration = Duration::from_millis(50);

/// How long a piece is held for a busy shell, and the rest of a long line for a reader that the kernel will
/// not show.
const LONG_HOLD: Duration = Duration::from_secs(1);

/// Some replies to queries begin with the keys that start a search in a line editor. C-g ends that search.
const CTRL_G: char = '\x07';

const CTRL_D: u8 = 0x04;

/// After these the input line is empty: newline, return, C-c, C-d and C-u.
const LINE_ENDS: [char; 5] = ['\n', '\r', '\x03', '\x04', '\x15'];

enum Input {
    Text {
        text: String,
        typed_bytes: usize,
        /// Up to this offset, the text is typed in this manner.
        planned: (usize, Manner),
    },
    /// A key by its name in tmux, such as `Up`.
    Key(String),
}

impl Input {
    fn untyped_bytes(&self) -> usize {
        match self {
            Self::Text {
                text, typed_bytes, ..
            } => text.len() - typed_bytes,
            Self::Key(name) => name.len(),
        }
    }
}

#[derive(Default)]
pub struct Typist {
    /// What is still to be typed, oldest first.
    held: VecDeque<Input>,
    /// What has been typed of the current line, while that is short and plain enough to type again.
    open_line: Option<String>,
    /// How much of the current line the tty itself may be holding.
    line_bytes_in_tty: usize,
    last_typed: Option<Instant>,
    planner: Planner,
}

impl Typist {
    pub fn held_bytes(&self) -> usize {
        self.held.iter().map(Input::untyped_bytes).sum()
    }

    pub fn is_done(&self) -> bool {
        self.held.is_empty()
    }

    pub fn push(&mut self, keys: &Keys) {
        match *keys {
            Keys::Text("") => {}
            Keys::Text(text) => self.push_text(text.to_owned()),
            Keys::Byte(byte) => self.push_text(char::from(byte).to_string()),
            Keys::Named(name) => self.held.push_back(Input::Key(name.to_owned())),
        }
    }

    fn push_text(&mut self, text: String) {
        if is_signal_key(&text) {
            // The tty will drop its unread input, and what is held here goes with it.
            *self = Self {
                planner: std::mem::take(&mut self.planner),
                ..Self::default()
            };
            self.end_block();
        }
        self.held.push_back(Input::Text {
            text,
            typed_bytes: 0,
            planned: (0, Manner::Plain),
        });
    }

    /// For when no REPL can be in the middle of a block.
    pub fn end_block(&mut self) {
        self.planner.end_block();
    }

    /// Types the next key or piece if the tty can take it, and says whether it typed anything.
    pub async fn type_next(&mut self, pane: &mut Pane, prober: Prober) -> io::Result<bool> {
        let unread_bytes = pane.tty.unread_bytes() as usize;
        let mut modes = pane.tty.modes();
        if modes.raw {
            // The keys may be passed on to another tty.
            modes = prober.probe(pane, Duration::ZERO).foreground.modes;
        }
        if unread_bytes == 0 && !modes.canonical {
            self.line_bytes_in_tty = 0;
        }
        let held_for = self.last_typed.map_or(Duration::MAX, |at| at.elapsed());

        let (text, typed_bytes, planned) = match self.held.front_mut() {
            None => return Ok(false),
            Some(Input::Key(name)) => {
                let press = commands::press(pane.link.pane_id, name);
                self.held.pop_front();
                self.open_line = None;
                self.send(pane, &[press], 0).await?;
                return Ok(true);
            }
            Some(Input::Text {
                text,
                typed_bytes,
                planned,
            }) => (&*text, *typed_bytes, planned),
        };
        let rest = &text[typed_bytes..];

        let may_type = if is_signal_key(rest) {
            true
        } else if typed_bytes == 0 {
            // The tty is never filled, since it would then not take the C-c that may follow.
            unread_bytes == 0
                || unread_bytes + self.line_bytes_in_tty + next_piece(rest).len() <= TTY_BYTES
        } else {
            unread_bytes == 0 && is_ready_for_more(&prober.probe(pane, Duration::ZERO), held_for)
        };
        if !may_type {
            return Ok(false);
        }

        if planned.0 <= typed_bytes {
            let is_line_empty = self.last_typed.is_none() || self.open_line.as_deref() == Some("");
            let planning = self
                .planner
                .plan(rest, is_line_empty, pane, prober, held_for);
            match planning.await? {
                Plan::Hold => return Ok(false),
                Plan::Prepare(line) => {
                    let write = commands::write(pane.link.pane_id, line);
                    self.send(pane, &write, 1).await?;
                    return Ok(true);
                }
                Plan::Type { bytes, manner } => *planned = (typed_bytes + bytes, manner),
            }
        }
        let (end, manner) = *planned;
        let piece = next_piece(&text[typed_bytes..end]).to_owned();

        if modes.canonical && self.would_overflow_line(&piece) {
            if !has_reader(&prober.probe(pane, Duration::ZERO), held_for) {
                return Ok(false);
            }
            self.hand_over_line(pane, &modes).await?;
        } else {
            self.type_piece(&piece, manner, pane, prober, &modes)
                .await?;
        }
        Ok(true)
    }

    fn would_overflow_line(&self, piece: &str) -> bool {
        let first_line_bytes = piece.find(['\n', '\r']).unwrap_or(piece.len());
        self.line_bytes_in_tty + first_line_bytes > TTY_BYTES
    }

    /// Gives the reader the line so far. In mid-line, the end-of-file key does that and adds nothing to it.
    async fn hand_over_line(&mut self, pane: &mut Pane, modes: &Modes) -> io::Result<()> {
        self.line_bytes_in_tty = 0;
        let write = commands::write(pane.link.pane_id, &modes.end_of_file.to_string());
        self.send(pane, &write, 0).await
    }

    async fn type_piece(
        &mut self,
        piece: &str,
        manner: Manner,
        pane: &mut Pane,
        prober: Prober,
        modes: &Modes,
    ) -> io::Result<()> {
        let mut keys = self.keys_to_erase_query_replies(pane, prober, modes);
        keys += &manner.keys(piece);
        let enters = match manner {
            Manner::Pasted => 0,
            _ => piece.matches(['\n', '\r']).count(),
        };
        self.track_line(piece);
        self.consume(piece.len());
        let write = commands::write(pane.link.pane_id, &keys);
        self.send(pane, &write, enters as u64).await
    }

    /// tmux replies to a query, such as `ESC [ c`, as if the reply were typed. If the program that asked did
    /// not read it, it is now on the input line. These keys erase the line and type our own part of it again.
    fn keys_to_erase_query_replies(
        &self,
        pane: &mut Pane,
        prober: Prober,
        modes: &Modes,
    ) -> String {
        let own_part = match &self.open_line {
            _ if self.last_typed.is_none() => "",
            Some(line) => line,
            // The line could not be typed again, so it is not erased.
            None => return String::new(),
        };
        let emulator = &mut pane.link.emulator;
        let was_queried = emulator.take_queried();
        if !was_queried || emulator.is_full_screen() {
            return String::new();
        }
        let shows_reply = ends_like_a_query_reply(&emulator.cursor_row());
        let kill = modes.kill;
        if modes.canonical {
            return format!("{kill}{own_part}");
        }
        if modes.line_editor && (shows_reply || is_shell(&prober.probe(pane, Duration::ZERO))) {
            return format!("{CTRL_G}{kill}{own_part}");
        }
        String::new()
    }

    /// Updates what is known of the input line, for a piece that is about to be typed.
    fn track_line(&mut self, piece: &str) {
        let mut added = piece;
        if let Some(end) = piece.rfind(LINE_ENDS) {
            added = &piece[end + 1..];
            self.line_bytes_in_tty = 0;
            self.open_line = Some(String::new());
        } else if self.last_typed.is_none() {
            // Nothing has been typed yet, so the line is known to be empty.
            self.open_line.get_or_insert_default();
        }
        self.line_bytes_in_tty += added.len();
        if let Some(line) = &mut self.open_line {
            line.push_str(added);
            if line.len() >= PIECE_BYTES || line.contains(char::is_control) {
                self.open_line = None;
            }
        }
    }

    /// Counts so many bytes of the oldest text as typed.
    fn consume(&mut self, bytes: usize) {
        if let Some(Input::Text {
            text, typed_bytes, ..
        }) = self.held.front_mut()
        {
            *typed_bytes += bytes;
            if *typed_bytes == text.len() {
                self.held.pop_front();
            }
        }
    }

    /// Returns once the keys are in the tty.
    async fn send(
        &mut self,
        pane: &mut Pane,
        keys: &[commands::Command],
        enters: u64,
    ) -> io::Result<()> {
        let link = &pane.link;
        pane.signs
            .note_keys(enters, &link.emulator, link.bytes_seen);
        pane.link.call(keys).await?;
        // tmux may reply before it writes to the tty, but it has written by the next reply.
        pane.link.round_trip().await?;
        self.last_typed = Some(Instant::now());
        Ok(())
    }
}

pub fn is_signal(keys: &Keys) -> bool {
    match *keys {
        Keys::Text(text) => is_signal_key(text),
        Keys::Byte(byte) => is_signal_key(&char::from(byte).to_string()),
        Keys::Named(_) => false,
    }
}

/// C-c, C-z and C-\, at which a tty drops its unread input.
fn is_signal_key(text: &str) -> bool {
    matches!(text, "\x03" | "\x1a" | "\x1c")
}

/// Replies to queries end in a number and one of a few letters, as `ESC [ 1 ; 1 R` does.
fn ends_like_a_query_reply(row: &str) -> bool {
    matches!(row.as_bytes(), [.., b'0'..=b'9', b'c' | b'R' | b'n' | b't'])
}

/// Whether a program that has read the last piece should have the next.
fn is_ready_for_more(probe: &Probe, held_for: Duration) -> bool {
    let foreground = &probe.foreground;
    match (is_shell(probe), &foreground.evidence) {
        _ if foreground.has_unread_input => false,
        // Between two lines a shell leaves echoing to the tty, and it will be reading again in a moment.
        (true, Evidence::Busy) => held_for >= LONG_HOLD,
        (true, _) => foreground.is_asleep || held_for >= LONG_HOLD,
        (false, _) => foreground.is_asleep || held_for >= SHORT_HOLD,
    }
}

/// Whether a program is there to take the first part of a long line.
fn has_reader(probe: &Probe, held_for: Duration) -> bool {
    match probe.foreground.evidence {
        Evidence::Reading { .. } => true,
        Evidence::Withheld => held_for >= LONG_HOLD,
        Evidence::Busy | Evidence::Relaying { .. } => false,
    }
}

fn is_shell(probe: &Probe) -> bool {
    probe
        .foreground
        .leader
        .as_ref()
        .is_some_and(Process::is_shell)
}

/// The start of `text`, up to [`PIECE_BYTES`], and in whole lines where there are any.
fn next_piece(text: &str) -> &str {
    // A C-d begins a piece of its own. It ends a program's input only if it arrives once that program, and
    // not the shell, has the tty.
    let mut later_bytes = text.bytes().enumerate().take(PIECE_BYTES).skip(1);
    if let Some((index, _)) = later_bytes.find(|(_, byte)| *byte == CTRL_D) {
        return &text[..index];
    }
    if text.len() <= PIECE_BYTES {
        return text;
    }
    let longest = &text[..text.floor_char_boundary(PIECE_BYTES)];
    match longest.rfind('\n') {
        Some(newline) => &longest[..=newline],
        None => longest,
    }
}

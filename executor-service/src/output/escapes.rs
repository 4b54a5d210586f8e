//! Keeps an escape sequence that never ends from swallowing the text after it.
//!
//! A terminal waits for the end of a title or the like however long that takes, so one stray byte in a log
//! would hide all that follows. Here such a string is held back until it ends. If a new line or another
//! sequence comes first, what was held was text after all.

use std::mem;

const BELL: u8 = 0x07;
const ESCAPE: u8 = 0x1b;
/// Makes the parser drop the sequence that it is in.
const CANCEL: &[u8] = b"\x18";

/// A string that is longer than this is taken for text.
const MAX_STRING_BYTES: usize = 256 << 10;

/// `ESC k` begins a window's name, which only screen and tmux know.
const NAME: u8 = b'k';

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    /// After an `ESC`, which has not been passed on.
    Escape,
    /// In a sequence that ends at the first byte from this one to `~`.
    Sequence { first_final: u8 },
    /// In the string that this byte began.
    String { kind: u8 },
    /// After an `ESC` in such a string.
    StringEscape { kind: u8 },
}

#[derive(Default)]
pub struct EscapeGuard {
    state: State,
    /// The string so far.
    held: Vec<u8>,
}

impl EscapeGuard {
    /// Gives `pass` the bytes that can be played.
    pub fn feed(&mut self, mut bytes: &[u8], pass: &mut impl FnMut(&[u8])) {
        while !bytes.is_empty() {
            let used = self.step(bytes, pass);
            bytes = &bytes[used..];
        }
    }

    /// Takes what is held for text, since no more is coming.
    pub fn give_up(&mut self, pass: &mut impl FnMut(&[u8])) {
        if let State::String { .. } = self.state {
            self.state = State::Text;
            pass(&mem::take(&mut self.held));
        }
    }

    /// Returns how many of `bytes` it has dealt with. If that is none, the state has changed.
    fn step(&mut self, bytes: &[u8], pass: &mut impl FnMut(&[u8])) -> usize {
        let byte = bytes[0];
        match self.state {
            State::Text if byte == ESCAPE => self.state = State::Escape,
            State::Text => {
                let end = memchr::memchr(ESCAPE, bytes).unwrap_or(bytes.len());
                pass(&bytes[..end]);
                return end;
            }
            State::Escape => return self.begin(byte, pass),
            State::Sequence { .. } if !(b' '..=b'~').contains(&byte) => {
                pass(CANCEL);
                self.state = State::Text;
                return 0;
            }
            State::Sequence { first_final } => {
                pass(&[byte]);
                if byte >= first_final {
                    self.state = State::Text;
                }
            }
            State::String { kind } if byte == ESCAPE => self.state = State::StringEscape { kind },
            State::String { kind: kind @ b']' } if byte == BELL => self.end_string(kind, pass),
            State::String { .. } if byte == b'\n' || self.held.len() >= MAX_STRING_BYTES => {
                self.give_up(pass);
                return 0;
            }
            State::String { .. } => self.held.push(byte),
            State::StringEscape { kind } if byte == b'\\' => self.end_string(kind, pass),
            State::StringEscape { .. } => {
                pass(&mem::take(&mut self.held));
                self.state = State::Escape;
                return 0;
            }
        }
        1
    }

    /// Deals with the byte after an `ESC`.
    fn begin(&mut self, byte: u8, pass: &mut impl FnMut(&[u8])) -> usize {
        self.state = match byte {
            b']' | b'P' | b'X' | b'^' | b'_' | NAME => {
                self.state = State::String { kind: byte };
                return 1;
            }
            b'[' => State::Sequence { first_final: b'@' },
            b' '..=b'/' => State::Sequence { first_final: b'0' },
            b'0'..=b'~' => State::Text,
            _ => {
                self.state = State::Text;
                return 0;
            }
        };
        pass(&[ESCAPE, byte]);
        1
    }

    fn end_string(&mut self, kind: u8, pass: &mut impl FnMut(&[u8])) {
        self.state = State::Text;
        let held = mem::take(&mut self.held);
        if kind != NAME {
            pass(&[ESCAPE, kind]);
            pass(&held);
            pass(b"\x1b\\");
        }
    }
}

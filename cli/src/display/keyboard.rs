//! Lets the person at the terminal type a line for the model while a run goes on.
//!
//! The terminal's own echo would be drawn over, so it is turned off and the line is edited here. Ctrl-C and Ctrl-Z
//! stay the terminal's.

use std::{
    convert::Infallible,
    future::pending,
    io::{self, IsTerminal},
    time::Duration,
};

use console::style;
use rustix::{
    fs::{FileType, fstat},
    process::getpgrp,
    termios::{
        LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcsetattr,
    },
};
use tokio::time::sleep;

use super::live::Live;
use crate::{connection::Connection, layout, text};

/// Standard input is shared with the shell, so it is polled and never made non-blocking.
const POLL: Duration = Duration::from_millis(30);

const BACKSPACES: [u8; 2] = [0x08, 0x7f];
const KILL_LINE: u8 = 0x15;
const KILL_WORD: u8 = 0x17;

/// Gives the terminal back as it was when it is dropped.
struct Keyboard {
    before: Termios,
    /// Whole lines that are not sent yet, and the start of the next.
    typed: Vec<u8>,
}

pub async fn steer(connection: &Connection, run_id: &str, live: &Live) -> Infallible {
    let Some(mut keyboard) = Keyboard::listen() else {
        return pending().await;
    };
    live.set_typed("");
    loop {
        sleep(POLL).await;
        let keys = keyboard.read();
        if keys.is_empty() {
            continue;
        }
        edit(&mut keyboard.typed, &keys);
        // Lines that were pasted together are one message.
        if let Some(end) = keyboard.typed.iter().rposition(|byte| *byte == b'\n') {
            send(connection, run_id, plain(&keyboard.typed[..end]).trim()).await;
            keyboard.typed.drain(..=end);
        }
        live.set_typed(&plain(&keyboard.typed));
    }
}

async fn send(connection: &Connection, run_id: &str, message: &str) {
    if message.is_empty() {
        return;
    }
    let rows = layout::wrap(&text::escape(message), layout::stderr_columns() - 2);
    text::print_note(
        &style(format!("› {}", rows.join("\n  ")))
            .for_stderr()
            .magenta()
            .to_string(),
    );
    match connection.tell(run_id, message).await {
        Ok(_) => text::print_note("  The model gets this before its next reply."),
        Err(error) => text::print_error(&error.into()),
    }
}

impl Keyboard {
    /// `None` if the keys are another program's: a pager's, or a shell's that has lines waiting.
    fn listen() -> Option<Self> {
        let is_piped = fstat(io::stdout())
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo);
        let has_lines_waiting = rustix::io::ioctl_fionread(io::stdin()).ok()? > 0;
        if is_piped || has_lines_waiting || !io::stderr().is_terminal() || !is_in_foreground() {
            return None;
        }
        Some(Self {
            before: tcgetattr(io::stdin()).ok()?,
            typed: Vec::new(),
        })
        .inspect(Self::take_terminal)
    }

    /// A shell puts its own modes back when it suspends a job, so this is done again if they are found.
    fn take_terminal(&self) {
        let mut modes = self.before.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        modes.special_codes[SpecialCodeIndex::VMIN] = 0;
        modes.special_codes[SpecialCodeIndex::VTIME] = 0;
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &modes);
    }

    /// Whatever has been typed since the last call.
    fn read(&self) -> Vec<u8> {
        if !is_in_foreground() {
            return Vec::new();
        }
        if tcgetattr(io::stdin()).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
        {
            self.take_terminal();
        }
        let waiting = rustix::io::ioctl_fionread(io::stdin()).unwrap_or(0);
        let mut keys = vec![0; waiting as usize];
        let count = rustix::io::read(io::stdin(), &mut keys).unwrap_or(0);
        keys.truncate(count);
        keys
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        // What was meant for the model must not be left for the shell to run.
        let keys = self.read();
        edit(&mut self.typed, &keys);
        if is_in_foreground() {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
        }
        let unsent = plain(&self.typed);
        if !unsent.trim().is_empty() {
            text::warn_once(&format!(
                "the run stopped as you typed, so the model may not have had: {unsent}"
            ));
        }
    }
}

/// A job in the background would be suspended for touching the terminal.
fn is_in_foreground() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|group| group == getpgrp())
}

fn edit(typed: &mut Vec<u8>, keys: &[u8]) {
    for &key in keys {
        let line_start = typed
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |end| end + 1);
        let line = plain(&typed[line_start..]);
        let kept = match key {
            _ if BACKSPACES.contains(&key) => {
                &line[..line.floor_char_boundary(line.len().saturating_sub(1))]
            }
            KILL_LINE => "",
            KILL_WORD => line
                .trim_end()
                .trim_end_matches(|character| character != ' '),
            _ => {
                typed.push(if key == b'\r' { b'\n' } else { key });
                continue;
            }
        };
        typed.splice(line_start.., kept.bytes());
    }
}

/// Without the sequences of keys that edit nothing here, such as the arrows.
fn plain(typed: &[u8]) -> String {
    anstream::adapter::strip_str(&String::from_utf8_lossy(typed)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(keys: &str) -> String {
        let mut typed = Vec::new();
        edit(&mut typed, keys.as_bytes());
        plain(&typed)
    }

    #[test]
    fn a_backspace_takes_one_character_of_its_own_line() {
        assert_eq!(edited("né\x7f\x1b[Ao\x1b[D\x7fe"), "ne");
        assert_eq!(edited("a\r\x7f\x7fb"), "a\nb");
    }

    #[test]
    fn a_word_or_a_line_can_be_taken_back() {
        assert_eq!(edited("use pip \x17uv"), "use uv");
        assert_eq!(edited("no\x15yes"), "yes");
    }
}

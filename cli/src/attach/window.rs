//! The user's terminal, while it stands for a run's.

use std::{io, thread};

use console::Term;
use deckhand_proto::v1;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::sync::mpsc;

use crate::text;

const ENTER_ALTERNATE_SCREEN: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";
const CLEAR: &str = "\x1b[H\x1b[2J";

/// Undoes each mode that the service lets a run's output set.
const RESET_MODES: &str =
    "\x1b[m\x1b(B\x0f\x1b>\x1b7\x1b[?6l\x1b[r\x1b8\x1b[4l\x1b[?1l\x1b[?7h\x1b[?25h\x1b[?2004l";

/// So many rows are left for what this command says before the run's output.
const OWN_ROWS: usize = 6;

/// Gives the terminal back as it was when it is dropped.
pub struct Window {
    before: Termios,
    has_drawn: bool,
    is_alternate: bool,
}

impl Window {
    /// Also returns what is typed from now on. What was typed before is dropped.
    pub fn open() -> io::Result<(Self, mpsc::Receiver<String>)> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Flush, &raw)?;
        let (sender, keys) = mpsc::channel(1);
        thread::spawn(move || read_keys(&sender));
        let window = Self {
            before,
            has_drawn: false,
            is_alternate: false,
        };
        Ok((window, keys))
    }

    pub fn draw(&mut self, output: &v1::TerminalOutput) -> anyhow::Result<()> {
        let mut text = output.text.as_str();
        if output.starts_over && self.has_drawn {
            self.reset()?;
            text::print(CLEAR.as_bytes())?;
        }
        if let Some(switch) = text
            .rfind(ENTER_ALTERNATE_SCREEN)
            .max(text.rfind(LEAVE_ALTERNATE_SCREEN))
        {
            self.is_alternate = text[switch..].starts_with(ENTER_ALTERNATE_SCREEN);
        }
        if !self.has_drawn {
            self.has_drawn = true;
            let (rows, columns) = Term::stdout().size();
            greet(output, (columns.into(), rows.into()))?;
            if !self.is_alternate {
                text = last_lines(text, usize::from(rows).saturating_sub(OWN_ROWS));
            }
        }
        text::print(text.as_bytes())
    }

    fn reset(&mut self) -> anyhow::Result<()> {
        if std::mem::take(&mut self.is_alternate) {
            text::print(LEAVE_ALTERNATE_SCREEN.as_bytes())?;
        }
        text::print(RESET_MODES.as_bytes())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let _ = self.reset();
        let _ = text::print(b"\r\n");
        // Keys that were meant for the run must not be left for this user's own shell.
        let _ = tcsetattr(io::stdin(), OptionalActions::Flush, &self.before);
    }
}

fn greet(output: &v1::TerminalOutput, own_size: (u32, u32)) -> anyhow::Result<()> {
    let mut greeting = "You have the keyboard. Ctrl-] hands it back.\r\n".to_owned();
    let v1::TerminalOutput { columns, rows, .. } = output;
    if own_size.0 < *columns || own_size.1 < *rows {
        greeting +=
            &format!("The run's terminal is {columns}x{rows}, and this one is smaller.\r\n");
    }
    text::print(greeting.as_bytes())
}

fn last_lines(text: &str, count: usize) -> &str {
    let newline = text.rmatch_indices('\n').nth(count);
    newline.map_or(text, |(index, _)| &text[index + 1..])
}

/// Blocks until the input ends or nobody listens.
fn read_keys(sender: &mpsc::Sender<String>) {
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    let mut bytes = [0; 4096];
    while let Ok(count @ 1..) =
        rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut bytes))
    {
        let mut keys = String::with_capacity(decoder.max_utf8_buffer_length(count).unwrap_or(0));
        let _ = decoder.decode_to_string(&bytes[..count], &mut keys, false);
        if sender.blocking_send(keys).is_err() {
            return;
        }
    }
}

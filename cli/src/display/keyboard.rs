//! Lets the person at the terminal type a line for the model while a run goes on.
//!
//! The terminal's own echo would be drawn over, so it is turned off and the line is edited in `editor`. Ctrl-C and Ctrl-Z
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

use super::{editor::Editor, live::Live};
use crate::{connection::Connection, layout, text};

/// Standard input is shared with the shell, so it is polled and never made non-blocking.
const POLL: Duration = Duration::from_millis(30);

/// Gives the terminal back as it was when it is dropped.
struct Keyboard {
    before: Termios,
    editor: Editor,
    live: Live,
}

pub async fn steer(connection: &Connection, run_id: &str, live: &Live) -> Infallible {
    let Some(mut keyboard) = Keyboard::listen(live) else {
        return pending().await;
    };
    live.set_typed("");
    loop {
        sleep(POLL).await;
        if keyboard.take_keys() {
            continue;
        }
        // Only at a pause, so that lines which were pasted together are one message.
        if let Some(lines) = keyboard.editor.take_lines() {
            live.set_typed(keyboard.editor.text());
            send(connection, run_id, lines.trim()).await;
        }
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
        Ok(_) => text::print_note("  The model gets this before any next reply."),
        Err(error) => text::print_error(&error.into()),
    }
}

impl Keyboard {
    /// `None` if the keys are another program's: a pager's, or a shell's that has lines waiting.
    fn listen(live: &Live) -> Option<Self> {
        let is_piped = fstat(io::stdout())
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo);
        let has_lines_waiting = rustix::io::ioctl_fionread(io::stdin()).ok()? > 0;
        if is_piped || has_lines_waiting || !io::stderr().is_terminal() || !is_in_foreground() {
            return None;
        }
        Some(Self {
            before: tcgetattr(io::stdin()).ok()?,
            editor: Editor::default(),
            live: live.clone(),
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

    /// False if nothing has been typed since the last call.
    fn take_keys(&mut self) -> bool {
        let keys = self.read();
        if !keys.is_empty() {
            self.editor.press(&keys);
            self.live.set_typed(self.editor.text());
        }
        !keys.is_empty()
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
        while self.take_keys() {}
        if is_in_foreground() {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
        }
        let unsent = self.editor.text();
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

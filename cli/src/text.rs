//! Writing to standard output and standard error, and formatting text for them.
//!
//! Text from a model, a terminal or another user goes through [`escape`], so that it cannot send commands to
//! this user's terminal.

use std::{
    collections::BTreeSet,
    fmt::Write as _,
    io::{self, Write},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::Context;
use console::{Term, style};

const MAX_MESSAGE_COLUMNS: usize = 2000;

/// Control characters, and those that reverse the text after them.
fn needs_escape(character: char) -> bool {
    let is_control = character.is_control() && !matches!(character, '\n' | '\t');
    let is_directional = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    is_control || is_directional
}

/// Writes each character that could drive a terminal as `\uXXXX`, which in JSON means the same.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// [`escape`], in one line of at most `columns`.
pub fn one_line(text: &str, columns: usize) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    let line = escape(&words.join(" "));
    console::truncate_str(&line, columns, "…").into_owned()
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &serde_json::Value) -> anyhow::Result<()> {
    print(escape(&format!("{value:#}\n")).as_bytes())
}

/// Writes a line to standard error, if anyone still reads it.
pub fn print_note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// [`print_note`], over the line that a spinner or a bar may be on. That is drawn again below.
pub fn print_above_spinner(text: &str) {
    let stderr = Term::stderr();
    if stderr.is_term() {
        let _ = stderr.clear_line();
    }
    print_note(text);
}

/// Writes a warning to standard error, unless this process has written the same one before.
pub fn warn_once(message: &str) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut printed = PRINTED.lock().unwrap_or_else(PoisonError::into_inner);
    let is_new = printed.insert(message.to_owned());
    if is_new {
        let label = style("warning:").for_stderr().yellow().bold();
        let message = one_line(message, MAX_MESSAGE_COLUMNS);
        print_above_spinner(&format!("{label} {message}"));
    }
}

/// Writes an error and its causes to standard error, as one line.
pub fn print_error(error: &anyhow::Error) {
    let label = style("error:").for_stderr().red().bold();
    let message = one_line(&format!("{error:#}"), MAX_MESSAGE_COLUMNS);
    print_note(&format!("{label} {message}"));
}

/// Such as `1 step` or `1,200 steps`.
pub fn counted(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", indicatif::HumanCount(number))
}

pub fn duration(seconds: f64) -> String {
    if seconds < 60.0 {
        return format!("{seconds:.1}s");
    }
    humantime::format_duration(Duration::from_secs(seconds as u64)).to_string()
}

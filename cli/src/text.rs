//! Printing. Text from a model, a terminal or another user never drives this user's terminal.

use std::{
    fmt::Write as _,
    io::{self, Write},
    time::Duration,
};

use anyhow::Context;
use deckhand_proto::v1;

/// Control characters, and those that reverse the text after them.
fn is_active(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With each active character as its escape, which in JSON means the same.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            let _ = write!(shown, "\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// [`inert`], in one line of at most `width` columns.
pub fn line(text: &str, width: usize) -> String {
    console::truncate_str(
        &inert(&text.split_whitespace().collect::<Vec<_>>().join(" ")),
        width,
        "…",
    )
    .into_owned()
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn emit(bytes: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn emit_json(value: &serde_json::Value) -> anyhow::Result<()> {
    emit(inert(&format!("{value:#}\n")).as_bytes())
}

/// Writes a line to standard error, if anyone still reads it.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn complain(error: &anyhow::Error) {
    remark(&format!(
        "{} {}",
        console::style("error:").for_stderr().red().bold(),
        line(&format!("{error:#}"), 2000)
    ));
}

pub fn counted(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(number),
        if number == 1 { "" } else { "s" }
    )
}

pub fn time(seconds: f64) -> String {
    if seconds < 60.0 {
        format!("{seconds:.1}s")
    } else {
        humantime::format_duration(Duration::from_secs(seconds as u64)).to_string()
    }
}

/// Tokens, and their cost if it is known.
pub fn spent(usage: &v1::Usage) -> String {
    let cost = usage
        .cost_usd
        .filter(|cost| *cost > 0.0)
        .map(|cost| format!(", ${cost:.4}"))
        .unwrap_or_default();
    counted(usage.prompt_tokens + usage.completion_tokens, "token") + &cost
}

pub fn add(total: &mut v1::Usage, more: Option<v1::Usage>) {
    let more = more.unwrap_or_default();
    total.prompt_tokens += more.prompt_tokens;
    total.completion_tokens += more.completion_tokens;
    total.cost_usd = total
        .cost_usd
        .zip(more.cost_usd)
        .map(|(so_far, more)| so_far + more);
}

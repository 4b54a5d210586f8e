//! The `xml` dialect. It only looks like XML: what stands between tags is raw text.

use std::sync::LazyLock;

use regex::Regex;

use super::{Parsed, after_thinking};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests use every pattern")
}

static KEYSTROKES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)<keystrokes([^>]*)>(.*?)</keystrokes>"));
static DURATION: LazyLock<Regex> = LazyLock::new(|| pattern(r#"duration\s*=\s*["']([^"']*)["']"#));
static NO_COMMANDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"<commands\s*/>"));
static CLAIM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)<task_complete>\s*true\s*</task_complete>"));

fn section<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("<{tag}>"))?;
    rest.split_once(&format!("</{tag}>"))
        .map(|(inside, _)| inside)
}

pub fn parse(text: &str) -> Result<Parsed, String> {
    response(text).or_else(|_| response(after_thinking(text)))
}

fn response(text: &str) -> Result<Parsed, String> {
    let (before, rest) = text
        .split_once("<response>")
        .ok_or("It has no <response>.")?;
    let (body, after) = rest.split_once("</response>").unwrap_or((rest, ""));
    let words = |tag| section(body, tag).unwrap_or_default().trim().to_owned();
    let mut parsed = Parsed {
        analysis: words("analysis"),
        plan: words("plan"),
        task_complete: CLAIM.is_match(body),
        ..Parsed::default()
    };
    if !after_thinking(before).trim().is_empty() || !after.trim().is_empty() {
        parsed
            .warnings
            .push("There was text outside <response>.".to_owned());
    }
    let commands = match section(body, "commands") {
        Some(commands) => commands,
        None if parsed.task_complete || NO_COMMANDS.is_match(body) => "",
        None => return Err("It has no <commands> that is closed by </commands>.".to_owned()),
    };
    let mut unread = commands;
    for found in KEYSTROKES.captures_iter(commands) {
        let (_, [attributes, keystrokes]) = found.extract();
        let duration = DURATION
            .captures(attributes)
            .and_then(|duration| duration[1].trim().parse().ok());
        parsed.push(keystrokes, duration);
        unread = &commands[found.get_match().end()..];
    }
    if unread.contains("<keystrokes") {
        parsed
            .warnings
            .push("The last <keystrokes> was not closed, and was not typed.".to_owned());
    }
    if ["&lt;", "&gt;", "&amp;", "&quot;", "&apos;"]
        .iter()
        .any(|entity| commands.contains(entity))
    {
        parsed.warnings.push(
            "Entities such as &amp; were typed as they stand: keystrokes are raw text.".to_owned(),
        );
    }
    Ok(parsed)
}

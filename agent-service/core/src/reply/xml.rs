//! The `xml` dialect. It only looks like XML: what stands between tags is raw text.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::{ParseError, Parsed, after_thinking};
use crate::settings::Profile;

/// A model that writes one of these probably expects it to be decoded, and is warned that it is not.
const ENTITIES: [&str; 5] = ["&lt;", "&gt;", "&amp;", "&quot;", "&apos;"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests use every pattern")
}

static KEYSTROKES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)<keystrokes([^>]*)>(.*?)</keystrokes>"));
/// Keystrokes whose quoted attributes may hold a `>`, or a view.
static ACTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?s)<keystrokes((?:\s+\w+\s*=\s*(?:"[^"\n]*"|'[^'\n]*'))*\s*|[^>]*)>(.*?)</keystrokes>|<view>(?<path>[^<]*)</view>"#,
    )
});
static UNTIL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"until\s*=\s*(?:"([^"]*)"|'([^']*)')"#));
static RAW_TEXT_END: LazyLock<Regex> = LazyLock::new(|| pattern("</(keystrokes|analysis|plan)>"));
static DURATION: LazyLock<Regex> = LazyLock::new(|| pattern(r#"duration\s*=\s*["']([^"']*)["']"#));
static NO_COMMANDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"<commands\s*/>"));
static CLAIM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)<task_complete>\s*true\s*</task_complete>"));

/// What stands between the first `<tag>` and the next `</tag>`.
fn section<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("<{tag}>"))?;
    let (inside, _) = rest.split_once(&format!("</{tag}>"))?;
    Some(inside)
}

/// Where the elements that hold raw text stand. One that is opened and never closed does not count.
pub fn literals(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut read = 0;
    for closing in RAW_TEXT_END.captures_iter(text) {
        let end = closing.get_match().end();
        let opening = format!("<{}", &closing[1]);
        if let Some(offset) = text[read..end].rfind(&opening) {
            found.push(read + offset..end);
        }
        read = end;
    }
    found
}

/// Takes the first `<response>` in the text or, if that is unusable, the first after the model's thoughts.
pub fn parse(text: &str, profile: Profile) -> Result<Parsed, ParseError> {
    parse_response(text, profile)
        .or_else(|_| parse_response(after_thinking(text, profile), profile))
}

fn parse_response(text: &str, profile: Profile) -> Result<Parsed, ParseError> {
    let Some((before, rest)) = text.split_once("<response>") else {
        return Err(ParseError::NoResponseTag);
    };
    let (body, after) = rest.split_once("</response>").unwrap_or((rest, ""));
    let text_of = |tag| section(body, tag).unwrap_or_default().trim().to_owned();
    let mut parsed = Parsed {
        analysis: text_of("analysis"),
        plan: text_of("plan"),
        task_complete: CLAIM.is_match(body),
        ..Parsed::default()
    };
    if !after_thinking(before, profile).trim().is_empty() || !after.trim().is_empty() {
        parsed.warn("There was text outside <response>.");
    }
    match section(body, "commands") {
        Some(commands) => push_commands(&mut parsed, commands, profile)?,
        None if parsed.task_complete || NO_COMMANDS.is_match(body) => {}
        None => return Err(ParseError::NoCommandsTag),
    }
    Ok(parsed)
}

/// Adds each `<keystrokes>` and `<view>` in the text of `<commands>`.
fn push_commands(parsed: &mut Parsed, commands: &str, profile: Profile) -> Result<(), ParseError> {
    let elements = match profile {
        Profile::Default => &ACTION,
        Profile::Terminus2 => &KEYSTROKES,
    };
    let mut unread = commands;
    for found in elements.captures_iter(commands) {
        unread = &commands[found.get_match().end()..];
        if let Some(path) = found.name("path") {
            parsed.push_view(path.as_str())?;
            continue;
        }
        let attributes = &found[1];
        let until = until(attributes).filter(|_| profile == Profile::Default);
        parsed.push(&found[2], duration(attributes), until);
    }
    if unread.contains("<keystrokes") {
        parsed.warn("The last <keystrokes> was not closed, and was not typed.");
    }
    if ENTITIES.iter().any(|entity| commands.contains(entity)) {
        parsed.warn("Entities such as &amp; were typed as they stand: keystrokes are raw text.");
    }
    Ok(())
}

fn until(attributes: &str) -> Option<&str> {
    let (_, [pattern]) = UNTIL.captures(attributes)?.extract();
    Some(pattern)
}

fn duration(attributes: &str) -> Option<f64> {
    let found = DURATION.captures(attributes)?;
    found[1].trim().parse().ok()
}

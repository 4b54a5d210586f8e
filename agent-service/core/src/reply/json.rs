//! The `json` dialect: one object, wherever it stands in the text.
//!
//! The reply is the first of these that exists:
//!
//! 1. The first object in the text, if it has every field. In the `terminus-2` profile, as in Terminus-2
//!    itself, that may be a draft among the thoughts.
//! 2. Any object after the thoughts that has every field.
//! 3. The first object after the thoughts, if it has commands or a claim.

use std::ops::Range;

use serde_json::{Map, Value};

use super::{ParseError, Parsed, after_thinking, lenient};
use crate::settings::Profile;

const EXPECTED_FIELDS: [&str; 3] = ["analysis", "plan", "commands"];

/// Parsing from each possible start may read the whole text, so only so many starts are tried.
const MAX_STARTS: usize = 64;

/// A JSON object that was found in an answer.
struct Object<'a> {
    fields: Map<String, Value>,
    /// The object as the model wrote it.
    source: &'a str,
}

impl<'a> Object<'a> {
    /// Parses the object that `text` begins with.
    fn parse(text: &'a str) -> Result<Self, serde_json::Error> {
        let (repaired, length) = lenient::repair_object(text);
        Ok(Self {
            fields: serde_json::from_str(&repaired)?,
            source: &text[..length],
        })
    }

    fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    fn has_every_field(&self) -> bool {
        EXPECTED_FIELDS.iter().all(|name| self.has(name))
    }

    /// A field as text, whatever its type.
    fn text(&self, name: &str) -> String {
        match self.fields.get(name) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        }
    }

    fn commands(&self) -> Result<&[Value], ParseError> {
        match self.fields.get("commands") {
            None => Ok(&[]),
            Some(Value::Array(commands)) => Ok(commands),
            Some(_) => Err(ParseError::CommandsNotAnArray),
        }
    }

    /// Any value but a string is true or false as it is in Python, and so in Terminus-2.
    fn claims_completion(&self) -> bool {
        match self.fields.get("task_complete") {
            None | Some(Value::Null) => false,
            Some(Value::Bool(value)) => *value,
            Some(Value::String(text)) => {
                matches!(text.to_lowercase().as_str(), "true" | "1" | "yes")
            }
            Some(Value::Number(number)) => number.as_f64() != Some(0.0),
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(fields)) => !fields.is_empty(),
        }
    }
}

/// Each place where an object with a field could begin.
fn starts(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices('{')
        .map(|(start, _)| start)
        .filter(|start| text[start + 1..].trim_start().starts_with('"'))
}

/// The result of parsing from each start.
fn objects(text: &str) -> impl Iterator<Item = Result<Object<'_>, serde_json::Error>> {
    starts(text)
        .take(MAX_STARTS)
        .map(|start| Object::parse(&text[start..]))
}

/// Where the outermost objects stand.
pub fn literals(text: &str) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    let mut failures = 0;
    for start in starts(text) {
        if found.last().is_some_and(|outer| outer.contains(&start)) {
            continue;
        }
        match Object::parse(&text[start..]) {
            Ok(object) => found.push(start..start + object.source.len()),
            Err(_) if failures < MAX_STARTS => failures += 1,
            Err(_) => break,
        }
    }
    found
}

fn find_reply(text: &str, profile: Profile) -> Result<Object<'_>, ParseError> {
    if let Some(first) = objects(text).flatten().next()
        && first.has_every_field()
    {
        return Ok(first);
    }
    let answer = after_thinking(text, profile);
    if let Some(object) = objects(answer).flatten().find(Object::has_every_field) {
        return Ok(object);
    }
    // Only the outermost object may lack a field: any other could be text that was meant to be typed.
    match objects(answer).next() {
        Some(Ok(object)) if object.has("commands") || object.claims_completion() => Ok(object),
        Some(Ok(_)) => Err(ParseError::NoCommandsField),
        Some(Err(error)) => Err(ParseError::InvalidJson(error)),
        None => Err(ParseError::NoJsonObject),
    }
}

pub fn parse(text: &str, profile: Profile) -> Result<Parsed, ParseError> {
    let object = find_reply(text, profile)?;
    let mut parsed = Parsed {
        analysis: object.text("analysis"),
        plan: object.text("plan"),
        task_complete: object.claims_completion(),
        ..Parsed::default()
    };
    if after_thinking(text, profile).trim() != object.source.trim() {
        parsed.warn("There was text outside the JSON object.");
    }
    for name in EXPECTED_FIELDS {
        if !object.has(name) {
            parsed.warn(format!("The field \"{name}\" was missing."));
        }
    }
    match push_commands(&mut parsed, object.commands()?, profile) {
        Ok(()) => {}
        // A bad command spoils the batch, but not a claim.
        Err(error) if parsed.task_complete => {
            parsed.commands.clear();
            parsed.views.clear();
            parsed.warn(format!("{error} No command was typed."));
        }
        Err(error) => return Err(error),
    }
    Ok(parsed)
}

fn push_commands(
    parsed: &mut Parsed,
    commands: &[Value],
    profile: Profile,
) -> Result<(), ParseError> {
    for command in commands {
        let view = command.get("view");
        let view = view.filter(|view| !view.is_null() && profile == Profile::Default);
        if view.is_none() || command["keystrokes"].is_string() {
            push_command(parsed, command, profile)?;
        }
        if let Some(view) = view {
            parsed.push_view(view.as_str().unwrap_or_default())?;
        }
    }
    Ok(())
}

/// Adds a command that is given as an object with `keystrokes`, `duration` and perhaps `until`.
pub fn push_command(
    parsed: &mut Parsed,
    command: &Value,
    profile: Profile,
) -> Result<(), ParseError> {
    let number = parsed.next_number();
    let Some(keystrokes) = command["keystrokes"].as_str() else {
        return Err(ParseError::NoKeystrokes { number });
    };
    let known: &[&str] = match profile {
        Profile::Default => &["keystrokes", "duration", "until", "view"],
        Profile::Terminus2 => &["keystrokes", "duration"],
    };
    for name in command.as_object().into_iter().flat_map(Map::keys) {
        if !known.contains(&name.as_str()) {
            parsed.warn(format!(
                "Command {number} has the unknown field {name:.40?}."
            ));
        }
    }
    let until = command["until"]
        .as_str()
        .filter(|_| profile == Profile::Default);
    parsed.push(keystrokes, seconds(&command["duration"]), until);
    Ok(())
}

/// A duration may be a number, a string such as `"2 s"`, or a boolean, which Python takes for a number.
fn seconds(duration: &Value) -> Option<f64> {
    match duration {
        Value::String(text) => text.trim().trim_end_matches('s').trim_end().parse().ok(),
        Value::Bool(value) => Some(f64::from(*value)),
        other => other.as_f64(),
    }
}

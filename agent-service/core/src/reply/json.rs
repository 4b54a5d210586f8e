//! The `json` dialect: one object, wherever it stands in the text.

use serde_json::{Map, Value};

use super::{Parsed, after_thinking, lenient};

const FIELDS: [&str; 3] = ["analysis", "plan", "commands"];

/// Each try may read the whole text, so their number is bounded.
const MAX_TRIES: usize = 64;

struct Found<'a> {
    fields: Map<String, Value>,
    text: &'a str,
}

impl Found<'_> {
    fn is_whole(&self) -> bool {
        FIELDS.iter().all(|name| self.fields.contains_key(*name))
    }
}

/// A try at each place where an object with a field could begin.
fn objects(text: &str) -> impl Iterator<Item = Result<Found<'_>, serde_json::Error>> {
    let starts = text.match_indices('{').map(|(at, _)| &text[at..]);
    starts
        .filter(|rest| rest[1..].trim_start().starts_with('"'))
        .take(MAX_TRIES)
        .map(|rest| {
            let (mended, length) = lenient::object(rest);
            Ok(Found {
                fields: serde_json::from_str(&mended)?,
                text: &rest[..length],
            })
        })
}

fn find(text: &str) -> Result<Found<'_>, String> {
    let answer = after_thinking(text);
    // Terminus-2 takes the first object even from among the thoughts, if it has every field.
    let first = objects(text).flatten().next().filter(Found::is_whole);
    if let Some(found) = first.or_else(|| objects(answer).flatten().find(Found::is_whole)) {
        return Ok(found);
    }
    // Only the outermost object may lack a field: any other could be text that was meant to be typed.
    match objects(answer).next() {
        Some(Ok(found)) if found.fields.contains_key("commands") || claim(&found.fields) => {
            Ok(found)
        }
        Some(Ok(_)) => Err("Its JSON object has no \"commands\".".to_owned()),
        Some(Err(error)) => Err(format!("Its JSON is invalid: {error}.")),
        None => Err("It holds no JSON object.".to_owned()),
    }
}

pub fn parse(text: &str) -> Result<Parsed, String> {
    let found = find(text)?;
    let words = |name| match found.fields.get(name) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(words)) => words.clone(),
        Some(other) => other.to_string(),
    };
    let mut parsed = Parsed {
        analysis: words("analysis"),
        plan: words("plan"),
        task_complete: claim(&found.fields),
        ..Parsed::default()
    };
    if after_thinking(text).trim() != found.text.trim() {
        parsed
            .warnings
            .push("There was text outside the JSON object.".to_owned());
    }
    let missing = FIELDS
        .iter()
        .filter(|name| !found.fields.contains_key(**name));
    parsed
        .warnings
        .extend(missing.map(|name| format!("The field \"{name}\" was missing.")));
    let commands = match found.fields.get("commands") {
        None => &[][..],
        Some(commands) => commands
            .as_array()
            .ok_or("Its \"commands\" is not an array.")?,
    };
    match commands
        .iter()
        .try_for_each(|command| push_command(&mut parsed, command))
    {
        Err(error) if parsed.task_complete => {
            parsed.commands.clear();
            parsed
                .warnings
                .push(format!("{error} No command was typed."));
        }
        result => result?,
    }
    Ok(parsed)
}

pub fn push_command(parsed: &mut Parsed, command: &Value) -> Result<(), String> {
    let number = parsed.commands.len() + 1;
    let keystrokes = command["keystrokes"].as_str();
    let keystrokes = keystrokes.ok_or_else(|| {
        format!("Command {number} is not an object with a \"keystrokes\" string.")
    })?;
    let names = command.as_object().into_iter().flat_map(Map::keys);
    let unknown = names.filter(|name| !matches!(name.as_str(), "keystrokes" | "duration"));
    parsed
        .warnings
        .extend(unknown.map(|name| format!("Command {number} has the unknown field {name:.40?}.")));
    let duration = match &command["duration"] {
        Value::String(text) => text.trim().trim_end_matches('s').trim_end().parse().ok(),
        Value::Bool(value) => Some(f64::from(*value)),
        other => other.as_f64(),
    };
    parsed.push(keystrokes, duration);
    Ok(())
}

/// Any value but a string is read as Python reads it, and so as Terminus-2 does.
fn claim(fields: &Map<String, Value>) -> bool {
    match fields.get("task_complete") {
        None | Some(Value::Null) => false,
        Some(Value::Bool(value)) => *value,
        Some(Value::String(text)) => matches!(text.to_lowercase().as_str(), "true" | "1" | "yes"),
        Some(Value::Number(number)) => number.as_f64() != Some(0.0),
        Some(Value::Array(items)) => !items.is_empty(),
        Some(Value::Object(fields)) => !fields.is_empty(),
    }
}

//! Reading the commands in an ATIF trajectory, v1.0 to v1.8, for a replay.
//!
//! Other programs write such files too, so a field of an unexpected type is passed over.

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::{
    answer::{Answer, Call, Part},
    reply::{self, Command, tools},
    settings::{Dialect, Profile},
};

const DEFAULT_TASK: &str = "Type a recorded run again.";

pub struct Recording {
    pub task: String,
    pub steps: Vec<Vec<Command>>,
}

pub fn read(text: &str) -> anyhow::Result<Recording> {
    let trajectory: Value = serde_json::from_str(text).context("it is not JSON")?;
    let version = trajectory["schema_version"]
        .as_str()
        .context("it has no schema_version")?;
    ensure!(
        version.starts_with("ATIF-v1."),
        "it is {version:.40?}, and only ATIF-v1 is known"
    );
    let all_steps = trajectory["steps"].as_array().context("it has no steps")?;
    let steps: Vec<_> = all_steps
        .iter()
        .filter(|step| was_typed(step))
        .map(commands)
        .filter(|commands| !commands.is_empty())
        .collect();
    ensure!(!steps.is_empty(), "it holds no keystrokes");
    let task = trajectory["extra"]["task"]
        .as_str()
        .filter(|task| !task.trim().is_empty());
    Ok(Recording {
        task: task.unwrap_or(DEFAULT_TASK).to_owned(),
        steps,
    })
}

fn was_typed(step: &Value) -> bool {
    let was_refused = matches!(step["extra"]["cut"].as_str(), Some("denied" | "forbidden"));
    let was_unusable = step["extra"]["error"].is_string();
    let is_own_reply = step["source"] == "agent" && step["is_copied_context"] != true;
    is_own_reply && !was_refused && !was_unusable
}

/// From the step's tool calls or, if it has none, from its raw reply.
fn commands(step: &Value) -> Vec<Command> {
    let dialects: &[Dialect] = if items(&step["tool_calls"]).is_empty() {
        &[Dialect::Json, Dialect::Xml]
    } else {
        &[Dialect::Tools]
    };
    let answer = answer(step);
    dialects
        .iter()
        .map(|dialect| reply::parse(&answer, *dialect, Profile::Default))
        .find(|parsed| parsed.error.is_none())
        .map(|parsed| parsed.commands)
        .unwrap_or_default()
}

fn answer(step: &Value) -> Answer {
    let mut parts = Vec::new();
    for call in items(&step["tool_calls"]) {
        if call["function_name"] == tools::COMMAND {
            let name = tools::COMMAND.to_owned();
            let arguments = call["arguments"].clone();
            parts.push(Part::Call(Call::new(String::new(), name, arguments)));
        }
    }
    // A message is a string, or a list of parts.
    let message = &step["message"];
    let listed = items(message).iter().map(|part| &part["text"]);
    let texts = listed.chain([message]).filter_map(Value::as_str);
    parts.extend(texts.map(|text| Part::Text(text.to_owned())));
    Answer {
        parts,
        ..Answer::default()
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

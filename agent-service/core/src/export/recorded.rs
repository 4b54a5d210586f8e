//! The commands in an ATIF trajectory, v1.0 to v1.8, for a replay.

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::{
    answer::{Answer, Call, Part},
    reply::{self, Command, tools},
    settings::{Dialect, Profile},
};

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
    let all = trajectory["steps"].as_array().context("it has no steps")?;
    let batches = all.iter().filter(|step| was_typed(step)).map(commands);
    let steps: Vec<_> = batches.filter(|commands| !commands.is_empty()).collect();
    ensure!(!steps.is_empty(), "it holds no keystrokes");
    let task = trajectory["extra"]["task"]
        .as_str()
        .filter(|task| !task.trim().is_empty());
    Ok(Recording {
        task: task.unwrap_or("Type a recorded run again.").to_owned(),
        steps,
    })
}

fn was_typed(step: &Value) -> bool {
    let was_held_back = matches!(step["extra"]["cut"].as_str(), Some("denied" | "forbidden"))
        || step["extra"]["error"].is_string();
    step["source"] == "agent" && step["is_copied_context"] != true && !was_held_back
}

/// From its tool calls or, if it has none, from its raw reply.
fn commands(step: &Value) -> Vec<Command> {
    let calls = step["tool_calls"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|call| call["function_name"] == tools::COMMAND);
    let call = |call: &Value| {
        Part::Call(Call {
            id: String::new(),
            name: tools::COMMAND.to_owned(),
            arguments: call["arguments"].clone(),
        })
    };
    let pieces = step["message"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|piece| &piece["text"])
        .chain([&step["message"]]);
    let texts = pieces.filter_map(|text| Some(Part::Text(text.as_str()?.to_owned())));
    let answer = Answer {
        parts: calls.map(call).chain(texts).collect(),
        ..Answer::default()
    };
    let dialects = if step["tool_calls"].get(0).is_some() {
        &[Dialect::Tools][..]
    } else {
        &[Dialect::Json, Dialect::Xml]
    };
    let parsed = dialects
        .iter()
        .map(|dialect| reply::parse(&answer, *dialect, Profile::Default))
        .find(|parsed| parsed.error.is_none());
    parsed
        .iter()
        .flat_map(|parsed| &parsed.commands)
        .cloned()
        .collect()
}

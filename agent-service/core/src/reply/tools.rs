//! The `tools` dialect: the provider's native tool calls.

use super::{ParseError, Parsed, json, thoughts};
use crate::answer::Answer;

/// The tool that types keystrokes.
pub const COMMAND: &str = "bash_command";

/// The tool by which the model claims that the task is complete.
pub const CLAIM: &str = "mark_task_complete";

pub fn parse(answer: &Answer) -> Result<Parsed, ParseError> {
    if answer.calls().next().is_none() {
        return Err(ParseError::NoToolCall);
    }
    let mut parsed = Parsed {
        analysis: thoughts::remove_from_prose(&answer.text())
            .trim()
            .to_owned(),
        ..Parsed::default()
    };
    for call in answer.calls() {
        match call.name.as_str() {
            COMMAND => json::push_command(&mut parsed, &call.arguments)?,
            CLAIM => parsed.task_complete = true,
            _ => {
                let name = call.name.clone();
                return Err(ParseError::UnknownTool { name });
            }
        }
    }
    Ok(parsed)
}

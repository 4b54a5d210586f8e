//! The `tools` dialect: the provider's native tool calls.

use super::{ParseError, Parsed, json, thoughts};
use crate::{answer::Answer, settings::Profile};

/// The tool that types keystrokes.
pub const COMMAND: &str = "bash_command";

/// The tool by which the model claims that the task is complete.
pub const CLAIM: &str = "mark_task_complete";

/// The tool that shows the model an image.
pub const VIEW: &str = "view_image";

pub fn parse(answer: &Answer, profile: Profile) -> Result<Parsed, ParseError> {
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
            COMMAND => json::push_command(&mut parsed, &call.arguments, profile)?,
            VIEW if profile == Profile::Default => {
                parsed.push_view(call.arguments["path"].as_str().unwrap_or_default())?;
            }
            CLAIM => parsed.task_complete = true,
            _ => {
                let name = call.name.clone();
                return Err(ParseError::UnknownTool { name });
            }
        }
    }
    Ok(parsed)
}

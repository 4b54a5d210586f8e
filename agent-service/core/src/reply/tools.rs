//! The `tools` dialect: the provider's native tool calls.

use super::{Parsed, after_thinking, json};
use crate::answer::Answer;

pub const COMMAND: &str = "bash_command";
pub const CLAIM: &str = "mark_task_complete";

pub fn parse(answer: &Answer) -> Result<Parsed, String> {
    let mut parsed = Parsed {
        analysis: after_thinking(&answer.text()).trim().to_owned(),
        ..Parsed::default()
    };
    for call in answer.calls() {
        match call.name.as_str() {
            COMMAND => json::push_command(&mut parsed, &call.arguments)?,
            CLAIM => parsed.task_complete = true,
            name => return Err(format!("There is no tool named {name:.40?}.")),
        }
    }
    answer
        .calls()
        .next()
        .map(|_| parsed)
        .ok_or_else(|| "It calls no tool.".to_owned())
}

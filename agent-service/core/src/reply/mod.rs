//! From a model's answer to commands and a claim, in each dialect. Half a command is never returned.

mod json;
mod lenient;
#[cfg(test)]
mod tests;
pub mod tools;
mod xml;

use deckhand_proto::{MAX_KEYSTROKE_BYTES, keys::Keys};
use serde::{Deserialize, Serialize};

use crate::{
    answer::Answer,
    settings::{Dialect, Profile},
};

const DEFAULT_DURATION_SECONDS: f64 = 1.0;
const MAX_COMMANDS: usize = 1000;
const MAX_WARNINGS: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub keystrokes: String,
    /// In seconds.
    pub duration: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parsed {
    pub analysis: String,
    pub plan: String,
    pub commands: Vec<Command>,
    pub task_complete: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Why the reply is unusable, in which case it has no commands and no claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Parsed {
    pub fn unusable(error: impl Into<String>) -> Self {
        Self {
            error: Some(error.into()),
            ..Self::default()
        }
    }

    /// Adds a command, whose `duration` is `None` if it is missing or no number.
    fn push(&mut self, keystrokes: &str, duration: Option<f64>) {
        let duration = duration
            .filter(|seconds| !seconds.is_nan())
            .unwrap_or_else(|| {
                let number = self.commands.len() + 1;
                self.warnings.push(format!(
                    "Command {number} has no usable duration, so it got 1 second."
                ));
                DEFAULT_DURATION_SECONDS
            });
        self.commands.push(Command {
            keystrokes: keystrokes.to_owned(),
            duration,
        });
    }

    /// The checks that every dialect shares.
    fn checked(mut self, profile: Profile) -> Result<Self, String> {
        let (count, longest) = (self.commands.len(), *profile.durations().end());
        if count > MAX_COMMANDS {
            return Err(format!(
                "It has {count} commands, and the limit is {MAX_COMMANDS}."
            ));
        }
        for (
            number,
            Command {
                keystrokes,
                duration,
            },
        ) in (1..).zip(&mut self.commands)
        {
            if keystrokes.len() > MAX_KEYSTROKE_BYTES {
                return Err(format!(
                    "Command {number} is over the limit of {MAX_KEYSTROKE_BYTES} bytes."
                ));
            }
            let clamped = duration.clamp(0.0, longest);
            if *duration < 0.0 || (*duration > longest && profile == Profile::Default) {
                self.warnings.push(format!(
                    "The duration of command {number} was clamped to {clamped} seconds."
                ));
            }
            *duration = clamped;
            let is_open_line = matches!(Keys::parse(keystrokes), Keys::Text(text) if !text.is_empty() && !text.ends_with('\n'));
            if is_open_line && number < count {
                self.warnings.push(format!(
                    "Command {number} has no newline at its end, so the next one joins its line."
                ));
            }
        }
        self.warnings.truncate(MAX_WARNINGS);
        Ok(self)
    }
}

pub fn parse(answer: &Answer, dialect: Dialect, profile: Profile) -> Parsed {
    let parsed = match dialect {
        _ if answer.is_cut_off => Err(
            "It was cut off by the output limit, or by a filter. Write less in one reply."
                .to_owned(),
        ),
        Dialect::Json => json::parse(&answer.text()),
        Dialect::Xml => xml::parse(&answer.text()),
        Dialect::Tools => tools::parse(answer),
    };
    parsed
        .and_then(|parsed| parsed.checked(profile))
        .unwrap_or_else(Parsed::unusable)
}

/// What follows a model's thinking aloud.
fn after_thinking(text: &str) -> &str {
    text.split_once("</think>").map_or(text, |(_, after)| after)
}

//! The safety policy, which sees each batch before a key is sent. It is a guard rail, not a sandbox.
//!
//! `typing` works out what text the shell would run, `shell` finds the programs in it, and the first of the
//! `rules` that matches a program decides for it. The strictest decision holds for the batch.

mod rules;
mod shell;
#[cfg(test)]
mod tests;
mod typing;
mod wrappers;

use serde::{Deserialize, Serialize};

use self::rules::{Action, Rules};
pub use self::{rules::InvalidPolicy, typing::open_input};
use crate::{reply::Command, settings::Confirm, text::clip};

/// The words name the rule and what it matched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allow,
    Confirm(String),
    Abort(String),
}

pub struct Policy {
    confirm: Confirm,
    rules: Rules,
}

impl Policy {
    pub fn new(confirm: Confirm, toml: Option<&str>) -> Result<Self, InvalidPolicy> {
        Ok(Self {
            confirm,
            rules: Rules::parse(toml.unwrap_or_default())?,
        })
    }

    /// `open_input` is what earlier batches typed and the shell has not run yet.
    pub fn judge(&self, open_input: &str, commands: &[Command]) -> Verdict {
        if commands.iter().all(|command| command.keystrokes.is_empty()) {
            return Verdict::Allow;
        }
        let verdict = match self.confirm {
            Confirm::Never if !self.rules.can_abort() => Verdict::Allow,
            _ => typing::scripts(open_input, commands)
                .iter()
                .map(|script| self.judge_script(script))
                .max()
                .unwrap_or(Verdict::Allow),
        };
        match (self.confirm, verdict) {
            (Confirm::Never, Verdict::Confirm(_)) => Verdict::Allow,
            (Confirm::Always, Verdict::Allow) => {
                Verdict::Confirm("every batch needs approval".to_owned())
            }
            (_, verdict) => verdict,
        }
    }

    fn judge_script(&self, script: &str) -> Verdict {
        let Some(invocations) = shell::invocations(script) else {
            let words = "the command is too large, or nested too deeply, to be checked".to_owned();
            return if self.rules.can_abort() {
                Verdict::Abort(words)
            } else {
                Verdict::Confirm(words)
            };
        };
        let verdicts = invocations.iter().filter_map(|invocation| {
            let rule = self.rules.first_match(invocation)?;
            let words = format!("{}: {}", rule.name, clip(&invocation.words.join(" "), 200));
            Some(match rule.action {
                Action::Allow => Verdict::Allow,
                Action::Confirm => Verdict::Confirm(words),
                Action::Abort => Verdict::Abort(words),
            })
        });
        verdicts.max().unwrap_or(Verdict::Allow)
    }
}

//! The batch that awaits approval, line by line, with the lines that the policy objects to.

use std::iter;

use serde::Serialize;

use super::step::Input;
use crate::{outcome::Outcome, policy::Policy, reply::Command, run::Run};

/// Judging a line parses it. Later lines are shown, and not marked.
const MAX_JUDGED_LINES: usize = 5000;

#[derive(Default, Serialize)]
pub struct Batch<'a> {
    commands: Vec<PendingCommand<'a>>,
    /// Those of their lines that have a rule.
    risky_lines: Vec<Line<'a>>,
}

#[derive(Serialize)]
struct PendingCommand<'a> {
    #[serde(flatten)]
    input: Input<'a>,
    lines: Vec<Line<'a>>,
}

#[derive(Clone, Serialize)]
struct Line<'a> {
    /// From 1, over the whole batch.
    number: usize,
    text: &'a str,
    /// The name of a rule that would hold this line by itself.
    rule: Option<String>,
}

/// `None` unless the run has stopped for a decision.
pub fn batch(run: &Run) -> Option<Batch<'_>> {
    if run.stop().map(|stop| &stop.outcome) != Some(&Outcome::AwaitingConfirm) {
        return None;
    }
    let policy = Policy::of(run.settings()).ok();
    let policy = policy.map(|policy| policy.allowing(run.allowed_rules.clone()));
    let mut number = 0;
    let mut batch = Batch::default();
    for command in run.pending_commands() {
        let input = Input::of(command);
        let mut lines = Vec::new();
        for text in input.text.split('\n') {
            number += 1;
            let policy = policy.as_ref().filter(|_| number <= MAX_JUDGED_LINES);
            let rule = policy.and_then(|policy| rule_against(policy, text));
            lines.push(Line { number, text, rule });
        }
        let risky = lines.iter().filter(|line| line.rule.is_some());
        batch.risky_lines.extend(risky.cloned());
        batch.commands.push(PendingCommand { input, lines });
    }
    Some(batch)
}

/// A verdict names only one of a batch's risky commands, and not where it is.
fn rule_against(policy: &Policy, line: &str) -> Option<String> {
    let alone = [Command {
        keystrokes: format!("{line}\n"),
        ..Command::default()
    }];
    let verdict = policy.judge(iter::empty(), "", &alone);
    policy.rule_behind(&verdict).map(str::to_owned)
}

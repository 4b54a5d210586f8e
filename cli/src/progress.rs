//! Each step as it happens, on standard error.

use std::time::Duration;

use console::{StyledObject, style};
use deckhand_proto::v1::{self, event::Kind};
use indicatif::ProgressBar;

use crate::{
    result,
    text::{self, inert},
};

const HEAD_LINES: usize = 8;
const TAIL_LINES: usize = 12;
const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    /// Hidden unless standard error is a terminal.
    spinner: ProgressBar,
    steps: u32,
    steps_budget: u32,
    usage: v1::Usage,
    /// The latest reply types nothing, so its observation is a screen that has been shown already.
    only_claims: bool,
}

fn styled(text: impl Into<String>) -> StyledObject<String> {
    style(text.into()).for_stderr()
}

fn excerpt(text: &str) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    match lines.len().checked_sub(HEAD_LINES + TAIL_LINES + 1) {
        None | Some(0) => lines.join("\n"),
        Some(over) => {
            let (head, tail) = (
                lines[..HEAD_LINES].join("\n"),
                lines[lines.len() - TAIL_LINES..].join("\n"),
            );
            format!("{head}\n    … {} more lines\n{tail}", over + 1)
        }
    }
}

fn quoted(text: &str) -> String {
    styled(format!(
        "  │ {}",
        inert(&excerpt(text)).replace('\n', "\n  │ ")
    ))
    .dim()
    .to_string()
}

impl Progress {
    /// `before` is the run as it was before the events to come, if it had taken any steps.
    pub fn new(steps_budget: u32, before: Option<&v1::Run>) -> Self {
        let spinner = ProgressBar::new_spinner().with_message("opening a terminal");
        spinner.enable_steady_tick(TICK);
        let usage = before.and_then(|run| run.usage).unwrap_or(v1::Usage {
            cost_usd: Some(0.0),
            ..Default::default()
        });
        Self {
            spinner,
            steps: before.map_or(0, |run| run.steps_used),
            steps_budget,
            usage,
            only_claims: false,
        }
    }

    pub fn show(&mut self, event: v1::Event) {
        let mut waits_for = "the model";
        let shown = match event.kind {
            Some(Kind::Reply(reply)) => {
                (self.steps, waits_for) = (reply.step, "the terminal");
                self.only_claims = reply.task_complete && reply.commands.is_empty();
                text::add(&mut self.usage, reply.usage);
                Some(reply_lines(&reply))
            }
            Some(Kind::Observation(observation)) if !self.only_claims => Some(quoted(
                observation
                    .text
                    .trim_start_matches("New Terminal Output:\n"),
            )),
            // The first prompt is no news.
            Some(Kind::Note(note)) if self.steps > 0 => Some(quoted(&note.text)),
            Some(Kind::Compacted(compacted)) => {
                text::add(&mut self.usage, compacted.usage);
                Some(
                    styled(format!(
                        "Summarised {} to make room.",
                        text::counted(compacted.steps.into(), "step")
                    ))
                    .yellow()
                    .to_string(),
                )
            }
            Some(Kind::Checked(checked)) if !checked.passed => Some(format!(
                "{}\n{}",
                styled("The check failed.").red(),
                quoted(&checked.output)
            )),
            Some(Kind::Started(_)) => return,
            _ => None,
        };
        shown
            .into_iter()
            .for_each(|lines| self.spinner.suspend(|| text::remark(&lines)));
        let (steps, budget, spent) = (self.steps, self.steps_budget, text::spent(&self.usage));
        self.spinner.set_message(format!(
            "waiting for {waits_for} · {steps} of {budget} steps, {spent}"
        ));
    }
}

fn reply_lines(reply: &v1::Reply) -> String {
    let words = if reply.plan.is_empty() {
        &reply.analysis
    } else {
        &reply.plan
    };
    let lines = [
        format!(
            "\n{} {}",
            styled(format!("Step {}", reply.step)).bold(),
            text::line(words, 400)
        ),
        excerpt(&result::commands(&reply.commands))
            .lines()
            .map(|line| styled(line).cyan().to_string())
            .collect::<Vec<_>>()
            .join("\n"),
        if reply.task_complete {
            styled("  claims that the task is done").green().to_string()
        } else {
            String::new()
        },
    ];
    lines
        .into_iter()
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}

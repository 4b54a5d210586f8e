//! Shows each step of a run on standard error as it happens, above a spinner.

use console::{StyledObject, style};
use deckhand_proto::v1::{self, event::Kind};

use crate::{
    connection::{CallError, Connection},
    result,
    status_line::StatusLine,
    text, usage,
};

/// How much of a long text is shown.
const HEAD_LINES: usize = 8;
const TAIL_LINES: usize = 12;
const MAX_PLAN_COLUMNS: usize = 400;

pub struct Progress {
    line: StatusLine,
    steps: u32,
    steps_budget: u32,
    usage: v1::Usage,
    /// The latest reply only claims completion, so its observation is a screen that was shown already.
    skips_observation: bool,
}

impl Progress {
    /// `before` is the run as it was before the events to come, if it had taken any steps.
    pub fn new(steps_budget: u32, before: Option<&v1::Run>) -> Self {
        Self {
            line: StatusLine::new("opening a terminal"),
            steps: before.map_or(0, |run| run.steps_used),
            steps_budget,
            usage: before.and_then(|run| run.usage).unwrap_or_else(usage::zero),
            skips_observation: false,
        }
    }

    /// Shows a run's events after `cursor`, and returns the run once it has stopped.
    pub async fn follow(
        mut self,
        connection: &Connection,
        run_id: &str,
        cursor: u64,
    ) -> Result<v1::Run, CallError> {
        let line = self.line.clone();
        tokio::select! {
            stopped = connection.watch(run_id, cursor, |event| self.show(event)) => stopped,
            never = line.follow_replies(connection, run_id) => match never {},
        }
    }

    fn show(&mut self, event: v1::Event) {
        let mut waiting_for = "the model";
        match event.kind {
            Some(Kind::Started(_)) => return,
            Some(Kind::Reply(reply)) => {
                waiting_for = "the terminal";
                self.steps = reply.step;
                self.skips_observation = reply.task_complete && reply.commands.is_empty();
                usage::add(&mut self.usage, reply.usage);
                self.print(&describe_reply(&reply));
            }
            Some(Kind::Observation(observation)) if !self.skips_observation => {
                let output = observation
                    .text
                    .trim_start_matches("New Terminal Output:\n");
                self.print(&quoted(output));
            }
            // The note before the first step is the prompt, which holds only the user's own task.
            Some(Kind::Note(note)) if self.steps > 0 => self.print(&quoted(&note.text)),
            Some(Kind::Compacted(compacted)) => {
                usage::add(&mut self.usage, compacted.usage);
                let steps = text::counted(compacted.steps.into(), "step");
                let message = styled(format!("Summarised {steps} to make room.")).yellow();
                self.print(&message.to_string());
            }
            Some(Kind::Checked(checked)) if !checked.passed => {
                let heading = styled("The check failed.").red();
                self.print(&format!("{heading}\n{}", quoted(&checked.output)));
            }
            Some(Kind::Warned(warned)) => self.line.suspend(|| text::warn_once(&warned.text)),
            _ => {}
        }
        self.line.set(
            self.steps,
            format!(
                "waiting for {waiting_for} · {} of {} steps, {}",
                self.steps,
                self.steps_budget,
                usage::describe(&self.usage)
            ),
        );
    }

    fn print(&self, lines: &str) {
        self.line.suspend(|| text::print_note(lines));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.line.clear();
    }
}

fn describe_reply(reply: &v1::Reply) -> String {
    let heading = styled(format!("Step {}", reply.step)).bold();
    let plan = if reply.plan.is_empty() {
        &reply.analysis
    } else {
        &reply.plan
    };
    let plan = text::one_line(plan, MAX_PLAN_COLUMNS);
    let mut lines = vec![format!("\n{heading} {plan}")];
    for line in excerpt(&result::describe_commands(&reply.commands)).lines() {
        lines.push(styled(line).cyan().to_string());
    }
    if reply.task_complete {
        lines.push(styled("  claims that the task is done").green().to_string());
    }
    lines.join("\n")
}

fn styled(text: impl Into<String>) -> StyledObject<String> {
    style(text.into()).for_stderr()
}

/// The first and last lines of a long text, around a count of the others.
fn excerpt(text: &str) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    let omitted = lines.len().saturating_sub(HEAD_LINES + TAIL_LINES);
    // The count takes a line itself.
    if omitted <= 1 {
        return lines.join("\n");
    }
    let head = lines[..HEAD_LINES].join("\n");
    let tail = lines[lines.len() - TAIL_LINES..].join("\n");
    format!("{head}\n    … {omitted} more lines\n{tail}")
}

fn quoted(output: &str) -> String {
    let lines = text::escape(&excerpt(output)).replace('\n', "\n  │ ");
    styled(format!("  │ {lines}")).dim().to_string()
}

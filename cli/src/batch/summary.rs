//! Prints the totals of a finished batch, and its runs: all of them as JSON, or as text those that need attention.

use std::collections::BTreeMap;

use deckhand_proto::v1::{self, RunOutcome};
use serde_json::{Value, json};

use super::Finished;
use crate::{result, text, usage};

/// More are in `--json`.
const MAX_LISTED_RUNS: usize = 20;
const TASK_ID_COLUMNS: usize = 40;
const CAUSE_COLUMNS: usize = 100;

struct Totals {
    /// How many runs have each outcome.
    outcomes: BTreeMap<String, u64>,
    usage: v1::Usage,
    checked: u64,
    passed: u64,
}

impl Totals {
    fn of(runs: &[Finished]) -> Self {
        let mut totals = Self {
            outcomes: BTreeMap::new(),
            usage: usage::zero(),
            checked: 0,
            passed: 0,
        };
        for Finished { run, .. } in runs {
            let outcome = result::outcome(run).unwrap_or_default();
            *totals.outcomes.entry(outcome).or_default() += 1;
            usage::add(&mut totals.usage, run.usage);
            if let Some(passed) = run.check_passed {
                totals.checked += 1;
                totals.passed += u64::from(passed);
            }
        }
        totals
    }

    fn pass_rate(&self) -> Option<f64> {
        (self.checked > 0).then(|| self.passed as f64 / self.checked as f64)
    }
}

pub fn print_json(runs: &[Finished], seconds: f64) -> anyhow::Result<()> {
    let totals = Totals::of(runs);
    let summary = json!({
        "runs": runs.len(),
        "outcomes": totals.outcomes,
        "checked": totals.checked,
        "passed": totals.passed,
        "pass_rate": totals.pass_rate(),
        "prompt_tokens": totals.usage.prompt_tokens,
        "completion_tokens": totals.usage.completion_tokens,
        "cost_usd": totals.usage.cost_usd,
        "seconds": seconds,
    });
    let runs: Vec<_> = runs.iter().map(run_json).collect();
    text::print_json(&json!({"summary": summary, "runs": runs}))
}

fn run_json(Finished { attempt, run }: &Finished) -> Value {
    let mut object = result::json(run);
    object["task_id"] = json!(attempt.task.id);
    object["attempt"] = json!(attempt.number);
    object
}

pub fn print_text(runs: &[Finished], seconds: f64) -> anyhow::Result<()> {
    let totals = Totals::of(runs);
    let mut lines: Vec<_> = runs
        .iter()
        .filter_map(describe_problem)
        .take(MAX_LISTED_RUNS)
        .collect();

    let run_count = text::counted(runs.len() as u64, "run");
    let outcomes: Vec<_> = totals
        .outcomes
        .iter()
        .map(|(outcome, count)| format!("{count} {outcome}"))
        .collect();
    lines.push(format!("{run_count}: {}", outcomes.join(", ")));
    if let Some(rate) = totals.pass_rate() {
        lines.push(format!(
            "{} of {} checks passed ({:.1}%)",
            totals.passed,
            totals.checked,
            rate * 100.0
        ));
    }
    let spent = usage::describe(&totals.usage);
    lines.push(format!("{spent}, {}\n", text::duration(seconds)));
    text::print(lines.join("\n").as_bytes())
}

/// A line about a run that did not complete, or that failed its check.
fn describe_problem(Finished { attempt, run }: &Finished) -> Option<String> {
    let detail = text::one_line(&run.detail, CAUSE_COLUMNS);
    let cause = match run.run_outcome() {
        RunOutcome::Completed if run.check_passed == Some(false) => "the check failed".to_owned(),
        RunOutcome::Completed => return None,
        RunOutcome::AwaitingConfirm => format!("step {} awaits approval: {detail}", run.steps_used),
        _ => detail,
    };
    let task_id = text::one_line(&attempt.task.id, TASK_ID_COLUMNS);
    Some(format!("{}  task {task_id}: {cause}", run.run_id))
}

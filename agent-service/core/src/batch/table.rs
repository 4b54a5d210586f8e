//! A report as CSV, with a row for each attempt of each batch.

use std::collections::HashMap;

use csv::{QuoteStyle, WriterBuilder};
use serde::{Serialize, Serializer};

use super::Report;
use crate::run::Grade;

/// A spreadsheet takes a cell that begins with one of these for a formula.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// An attempt with no run has only the fields up to `attempt`.
#[derive(Serialize)]
struct Row<'a> {
    batch: Text<'a>,
    batch_id: &'a str,
    model: Text<'a>,
    task_id: Text<'a>,
    task_pass_rate: Option<f64>,
    /// Only in a comparison, for a task with a checked run in both batches.
    other_task_pass_rate: Option<f64>,
    attempt: u32,
    run_id: Option<&'a str>,
    grade: Option<Grade>,
    score: Option<f64>,
    run_outcome: Option<&'a str>,
    reason: Option<&'a str>,
    steps_used: Option<u32>,
    cost_usd: Option<f64>,
    active_seconds: Option<f64>,
    detail: Option<Text<'a>>,
    check_output: Option<Text<'a>>,
}

/// A user's, a model's or a terminal's text. An apostrophe before it keeps it from being a formula.
struct Text<'a>(&'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.0.replace('\0', "\u{fffd}");
        let is_formula =
            text.trim_start().starts_with(FORMULA_STARTS) || text.starts_with(['\t', '\r']);
        let guard = if is_formula { "'" } else { "" };
        serializer.collect_str(&format_args!("{guard}{text}"))
    }
}

pub fn write(report: &Report) -> csv::Result<Vec<u8>> {
    let mut writer = WriterBuilder::new()
        .quote_style(QuoteStyle::Always)
        .from_writer(Vec::new());
    for (index, batch) in report.batches.iter().enumerate() {
        let other_tasks = report
            .batches
            .get(1 - index)
            .into_iter()
            .flat_map(|other| &other.tasks);
        let other_rates: HashMap<_, _> = other_tasks
            .map(|task| (&task.task_id, task.pass_rate()))
            .collect();
        let description = &batch.description;
        for task in &batch.tasks {
            let mut results = task.attempts.iter().peekable();
            for attempt in 1..=description.attempts {
                let result = results.next_if(|result| result.attempt == attempt);
                writer.serialize(Row {
                    batch: Text(&description.name),
                    batch_id: &description.batch_id,
                    model: Text(&description.model),
                    task_id: Text(&task.task_id),
                    task_pass_rate: task.pass_rate(),
                    other_task_pass_rate: other_rates.get(&task.task_id).copied().flatten(),
                    attempt,
                    run_id: result.map(|result| result.run_id.as_str()),
                    grade: result.map(|result| result.grade),
                    score: result.and_then(|result| result.score),
                    run_outcome: result.and_then(|result| result.outcome),
                    reason: result.and_then(|result| result.reason.as_deref()),
                    steps_used: result.map(|result| result.steps),
                    cost_usd: result.and_then(|result| result.cost),
                    active_seconds: result.map(|result| result.seconds),
                    detail: result.map(|result| Text(&result.detail)),
                    check_output: result.map(|result| Text(&result.check_output)),
                })?;
            }
        }
    }
    writer
        .into_inner()
        .map_err(|error| error.into_error().into())
}

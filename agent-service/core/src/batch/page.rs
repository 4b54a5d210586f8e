//! A batch's report as one self-contained HTML page. Two batches share one grid, with a row for each task.

use std::collections::HashMap;

use minijinja::{Value, context};
use serde::Serialize;

use super::{AttemptResult, Report, TaskResult};
use crate::{
    export::{Error, html},
    run::Grade,
};

#[derive(Serialize)]
struct Row<'a> {
    task_id: &'a str,
    /// One for each batch, and `None` for a batch that lacks the task.
    cells: Vec<Option<Cell<'a>>>,
    has_failure: bool,
    has_unscored: bool,
    /// Its pass rate or its mean score is not the same in both batches.
    differs: bool,
}

/// One batch's attempts at one task.
#[derive(Serialize)]
struct Cell<'a> {
    /// In order, with `None` for one that has not started.
    attempts: Vec<Option<&'a AttemptResult>>,
    checked: u32,
    passed: u32,
    mean_score: Option<f64>,
}

pub fn write(report: &Report) -> Result<String, Error> {
    let mut rows = Vec::new();
    let mut row_of_task = HashMap::new();
    for (column, batch) in report.batches.iter().enumerate() {
        for task in &batch.tasks {
            let task_id = task.task_id.as_str();
            let index = *row_of_task.entry(task_id).or_insert(rows.len());
            if index == rows.len() {
                rows.push(Row::new(task_id, report.batches.len()));
            }
            rows[index].fill(column, task, batch.description.attempts);
        }
    }
    let comparisons = report.comparison.iter().chain(&report.score_comparison);
    let differing = comparisons.flat_map(|found| &found.differing);
    for task in differing {
        if let Some(&index) = row_of_task.get(task.task_id.as_str()) {
            rows[index].differs = true;
        }
    }
    let values = context! { rows, row_of_task, ..Value::from_serialize(report) };
    Ok(html::render("batch.html", values)?)
}

impl<'a> Row<'a> {
    fn new(task_id: &'a str, batches: usize) -> Self {
        Self {
            task_id,
            cells: (0..batches).map(|_| None).collect(),
            has_failure: false,
            has_unscored: false,
            differs: false,
        }
    }

    fn fill(&mut self, column: usize, task: &'a TaskResult, attempts: u32) {
        let has = |grade| task.attempts.iter().any(|result| result.grade == grade);
        self.has_failure |= has(Grade::Failed);
        self.has_unscored |= has(Grade::NotScored);
        self.cells[column] = Some(Cell::new(task, attempts));
    }
}

impl<'a> Cell<'a> {
    fn new(task: &'a TaskResult, attempts: u32) -> Self {
        let mut results = task.attempts.iter().peekable();
        let attempts =
            (1..=attempts).map(|number| results.next_if(|result| result.attempt == number));
        Self {
            attempts: attempts.collect(),
            checked: task.checked,
            passed: task.passed,
            mean_score: task.mean_score(),
        }
    }
}

//! A batch: several attempts at each of several tasks, each of them a run.
//!
//! `reuse` says what becomes of an attempt's earlier run when the batch is run again. `results` adds the runs up and
//! `comparison` pairs two batches, both by the formulas in `statistics`. `table` and `page` write a [`Report`] out.

mod comparison;
mod page;
mod results;
pub mod reuse;
mod statistics;
mod table;

use serde::Serialize;

use self::comparison::Pairs;
pub use self::{
    comparison::{Comparison, TaskDifference},
    results::{
        AttemptResult, Description, PassAtK, Placement, Results, Slot, Tally, TaskResult, Totals,
    },
};
use crate::export::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Html,
}

/// One batch, or two and their comparison.
#[derive(Debug, Serialize)]
pub struct Report {
    pub batches: Vec<Results>,
    /// Of their pass rates.
    pub comparison: Option<Comparison>,
    /// Of their mean scores, if some task has one in both.
    pub score_comparison: Option<Comparison>,
    /// What a reader of the figures should know.
    pub warnings: Vec<String>,
}

impl Report {
    pub fn new(first: Results, second: Option<Results>) -> Self {
        let batches: Vec<_> = [first].into_iter().chain(second).collect();
        let pairs = batches.get(1).map(|second| Pairs::of(&batches[0], second));
        let compare = |figure| pairs.as_ref().map(|pairs| pairs.compare(figure));
        let comparison = compare(TaskResult::pass_rate as fn(&TaskResult) -> _);
        let score_comparison = compare(TaskResult::mean_score).filter(|scores| scores.tasks > 0);
        let mut warnings: Vec<_> = batches.iter().flat_map(Results::warnings).collect();
        warnings.extend(pairs.iter().flat_map(Pairs::warnings));
        Self {
            batches,
            comparison,
            score_comparison,
            warnings,
        }
    }

    pub fn write(&self, format: Format) -> Result<Vec<u8>, Error> {
        match format {
            Format::Csv => Ok(table::write(self)?),
            Format::Html => Ok(page::write(self)?.into_bytes()),
        }
    }
}

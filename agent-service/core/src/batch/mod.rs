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

pub use self::{
    comparison::{Comparison, TaskDifference},
    results::{AttemptResult, Description, PassAtK, Results, Tally, TaskResult, Totals},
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
    pub comparison: Option<Comparison>,
    /// What a reader of the figures should know.
    pub warnings: Vec<String>,
}

impl Report {
    pub fn new(first: Results, second: Option<Results>) -> Self {
        let comparison = second.as_ref().map(|second| Comparison::of(&first, second));
        let batches: Vec<_> = [first].into_iter().chain(second).collect();
        let mut warnings: Vec<_> = batches.iter().flat_map(Results::warnings).collect();
        warnings.extend(comparison.iter().flat_map(Comparison::warning));
        Self {
            batches,
            comparison,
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

//! Opening a batch, and reporting on one or two. `attempts` gives it its runs.

use std::collections::HashSet;

use deckhand_core::{
    batch::{Description, Format, Report, Results, Tally},
    run::Run,
    settings::Settings,
};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{Error, Overrides, Runs, request::check_cost_is_known, within_limit};
use crate::journal::{Batch, Slot, now_ms};

const MAX_NAME_BYTES: usize = 1 << 10;
const MAX_RUNS: usize = 1_000_000;
const ID_DIGITS: usize = 12;

pub struct OpenBatch<O> {
    pub by: String,
    pub name: String,
    pub overrides: O,
    pub task_ids: Vec<String>,
    /// At each task.
    pub attempts: u32,
    pub max_cost: Option<f64>,
}

impl Runs {
    /// Returns the batch's id.
    pub async fn open_batch(&self, open: OpenBatch<impl Overrides>) -> Result<String, Error> {
        check_plan(&open.name, &open.task_ids, open.attempts)?;
        let settings = open.overrides.apply(Settings::default())?;
        let model = self.models.check(&settings)?;
        let needs_price =
            |flag| check_cost_is_known(flag, &Run::default(), &settings, model.has_cost);
        if settings.budgets.cost.is_some() {
            needs_price("--max-cost")?;
        }
        if let Some(cap) = open.max_cost {
            if !(1e-9..=1e9).contains(&cap) {
                return Err(Error::invalid(format!(
                    "--max-batch-cost must be above 0, and at most 1e9, not {cap}"
                )));
            }
            needs_price("--max-batch-cost")?;
        }
        let batch = Batch {
            description: Description {
                batch_id: batch_id(&open.by, &open.name, &settings),
                name: open.name,
                model: settings.model.name,
                attempts: open.attempts,
            },
            owner: open.by,
            max_cost: open.max_cost,
            opened_ms: now_ms() as i64,
        };
        self.journal.open_batch(&batch, &open.task_ids).await?;
        Ok(batch.description.batch_id)
    }

    /// Each batch is named by its id or its name.
    pub async fn report(
        &self,
        first: &str,
        second: Option<&str>,
        caller: &str,
    ) -> Result<Report, Error> {
        self.recover_local_orphans().await?;
        let mut warnings = Vec::new();
        let first = self.results(first, caller, &mut warnings).await?;
        let second = match second {
            Some(name) => Some(self.results(name, caller, &mut warnings).await?),
            None => None,
        };
        let mut report = spawn_blocking(|| Report::new(first, second)).await?;
        warnings.dedup();
        report.warnings.extend(warnings);
        Ok(report)
    }

    async fn results(
        &self,
        name: &str,
        caller: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Results, Error> {
        let batches = self.journal.batches(name, caller).await?;
        let Some((batch, namesakes)) = batches.split_first() else {
            return Err(Error::NoSuchBatch(name.to_owned()));
        };
        if !namesakes.is_empty() {
            let others: Vec<_> = namesakes.iter().map(describe).collect();
            warnings.push(format!(
                "several batches have that name; this is {}, and not {}",
                describe(batch),
                others.join(" or ")
            ));
        }

        let batch_id = &batch.description.batch_id;
        let mut tally = Tally::new(
            batch.description.clone(),
            self.journal.task_ids(batch_id).await?,
        );
        let mut after = Slot::default();
        loop {
            let page = self.journal.placed(batch_id, &after).await?;
            if page.is_empty() {
                return Ok(tally.finish(self.journal.batch_cost(batch_id).await?));
            }
            for placed in page {
                after = placed.slot;
                tally.add(
                    &after.task_id,
                    after.attempt,
                    placed.is_retry,
                    &self.listed(&placed.row)?,
                );
            }
        }
    }
}

pub async fn write_report(report: Report, format: Format) -> Result<Vec<u8>, Error> {
    Ok(spawn_blocking(move || report.write(format)).await??)
}

fn describe(batch: &Batch) -> String {
    format!(
        "{} ({})",
        batch.description.batch_id, batch.description.model
    )
}

/// Runs that differ in any of these are meant to be compared, so they do not replace each other.
pub(super) fn batch_id(owner: &str, name: &str, settings: &Settings) -> String {
    let model = &settings.model;
    let identity = json!([
        owner,
        name,
        model.name,
        settings.dialect,
        settings.profile,
        settings.prompt_template,
        model.temperature,
        model.reasoning_effort,
        model.extra_body
    ]);
    blake3::hash(identity.to_string().as_bytes()).to_hex()[..ID_DIGITS].to_owned()
}

fn check_plan(name: &str, task_ids: &[String], attempts: u32) -> Result<(), Error> {
    if name.trim().is_empty() || task_ids.is_empty() {
        return Err(Error::invalid(
            "a batch needs a name, and at least one task",
        ));
    }
    if name.contains('\0') {
        return Err(Error::invalid("a batch's name cannot hold a NUL"));
    }
    within_limit("bytes of a batch's name", name.len(), MAX_NAME_BYTES)?;
    within_limit(
        "runs in a batch",
        task_ids.len().saturating_mul(attempts as usize),
        MAX_RUNS,
    )?;
    let mut seen = HashSet::new();
    for task_id in task_ids {
        within_limit("bytes of a task's id", task_id.len(), MAX_NAME_BYTES)?;
        if task_id.contains('\0') {
            return Err(Error::invalid(format!(
                "the task id {task_id:.60?} holds a NUL"
            )));
        }
        if !seen.insert(task_id) {
            return Err(Error::invalid(format!(
                "two tasks have the id {task_id:.60?}"
            )));
        }
    }
    Ok(())
}

//! A run as one self-contained HTML page.
//!
//! 1. `timeline` reads the journal as steps and what came between them. `step` says what became of each command,
//!    and `spending` which step the time and the tokens went to.
//! 2. `chart` draws that spending.
//! 3. `next` says what a user can do now, and `pending` lays out the batch that awaits approval.
//! 4. `templates/report.html` writes it all down.

mod chart;
mod next;
mod pending;
mod spending;
mod step;
mod timeline;

use std::{cmp::Reverse, collections::BTreeMap};

use minijinja::{Value, context};

use self::{chart::Chart, step::Step, timeline::Timeline};
use super::{Error, html};
use crate::{event::Entry, run::Run};

const SLOWEST_STEPS: usize = 5;

pub fn page(
    run_id: &str,
    entries: &[Entry],
    data_urls: &BTreeMap<String, String>,
) -> Result<String, Error> {
    let run = Run::fold(entries);
    let summary = run.summary(run_id, false);
    let outcome = summary.outcome();
    let timeline = Timeline::of(entries, &run);
    let steps = &timeline.steps;

    let failed = steps.iter().filter(|step| step.has_failed());
    let mut slowest: Vec<_> = steps.iter().collect();
    slowest.sort_by_key(|step| Reverse(step.spending.milliseconds()));
    slowest.truncate(SLOWEST_STEPS);

    let values = context! {
        run_id,
        task => run.started.task.trim(),
        model => summary.model,
        created_at => summary.created_at,
        forked_from => summary.forked_from,
        batch_id => summary.batch_id,
        labels => summary.labels,
        outcome => outcome.map_or("running", |outcome| outcome.name()),
        reason => outcome.and_then(|outcome| outcome.reason()),
        detail => run.stop().map(|stop| &stop.detail),
        warnings => summary.warnings,
        final_summary => summary.final_summary,
        next => next::suggestions(&run, &summary),
        pending => pending::batch(&run),
        pending_rule => summary.pending_rule,
        check => run.settings().terminal.check,
        checked => summary.checked,
        max_steps => summary.max_steps,
        active_ms => summary.active.as_millis() as u64,
        usage => summary.usage,
        time_chart => Chart::of_time(&timeline),
        token_chart => Chart::of_tokens(&timeline),
        failed => indexes(failed),
        slowest => indexes(slowest),
        data_urls,
        ..Value::from_serialize(&timeline)
    };
    Ok(html::render("report.html", values)?)
}

fn indexes<'a>(steps: impl IntoIterator<Item = &'a Step<'a>>) -> Vec<usize> {
    steps.into_iter().map(|step| step.number - 1).collect()
}

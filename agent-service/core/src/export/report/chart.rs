//! Stacked bars of what each step spent.

use std::cmp::Reverse;

use serde::Serialize;

use super::{spending::Spending, timeline::Timeline};

/// Past this, neighbouring steps share a bar, so that it stays wide enough to see and to click.
const MAX_BARS: usize = 100;

/// A part of each bar: its name, and its amount in a step.
type Measure = (&'static str, fn(&Spending) -> u64);

const TIME: [Measure; 5] = [
    ("model", |spent| spent.model_ms),
    ("terminal", |spent| spent.terminal_ms),
    ("compaction", |spent| spent.compaction_ms),
    ("retries", |spent| spent.retries_ms),
    ("other", |spent| spent.other_ms),
];

const TOKENS: [Measure; 5] = [
    ("cached", |spent| spent.reply.cached.min(spent.reply.prompt)),
    ("prompt", |spent| {
        spent.reply.prompt.saturating_sub(spent.reply.cached)
    }),
    ("completion", |spent| spent.reply.completion),
    ("compaction", |spent| spent.compaction.total_tokens()),
    ("retries", |spent| spent.retries.total_tokens()),
];

#[derive(Serialize)]
pub struct Chart {
    /// Over the whole run.
    totals: Vec<Part>,
    bars: Vec<Bar>,
    steps_per_bar: usize,
}

/// A shared bar is that of its largest step. A mean would hide the very step that a reader looks for.
#[derive(Serialize)]
struct Bar {
    /// `None` for the calls after the last step.
    step: Option<usize>,
    parts: Vec<Part>,
    total: u64,
}

#[derive(Serialize)]
struct Part {
    name: &'static str,
    amount: u64,
}

impl Chart {
    pub fn of_time(timeline: &Timeline) -> Self {
        Self::new(timeline, &TIME)
    }

    pub fn of_tokens(timeline: &Timeline) -> Self {
        Self::new(timeline, &TOKENS)
    }

    fn new(timeline: &Timeline, measures: &[Measure]) -> Self {
        let steps = &timeline.steps;
        let steps_per_bar = steps.len().div_ceil(MAX_BARS).max(1);
        let largest_of_each = steps.chunks(steps_per_bar).filter_map(|neighbours| {
            neighbours
                .iter()
                .map(|step| Bar::new(Some(step.number), step.spending, measures))
                .min_by_key(|bar| Reverse(bar.total))
        });
        let after = timeline.spent_after_steps;
        let last_bar = after.map(|spent| Bar::new(None, spent, measures));
        let everything: Vec<_> = steps
            .iter()
            .map(|step| step.spending)
            .chain(after)
            .collect();
        Self {
            totals: parts(&everything, measures),
            bars: largest_of_each.chain(last_bar).collect(),
            steps_per_bar,
        }
    }
}

impl Bar {
    fn new(step: Option<usize>, spent: Spending, measures: &[Measure]) -> Self {
        let parts = parts(&[spent], measures);
        let total = parts.iter().map(|part| part.amount).sum();
        Self { step, parts, total }
    }
}

fn parts(spent: &[Spending], measures: &[Measure]) -> Vec<Part> {
    let parts = measures.iter().map(|&(name, measure)| Part {
        name,
        amount: spent.iter().map(measure).sum(),
    });
    parts.filter(|part| part.amount > 0).collect()
}

//! A run as one self-contained HTML page.

use std::collections::BTreeMap;

use minijinja::{Environment, context};
use serde::Serialize;

use super::{
    Error,
    atif::{Document, Metrics, Step, Summary},
};

const TEMPLATE: &str = include_str!("../../templates/report.html");

/// What the template reads: the trajectory without its token ids.
#[derive(Serialize)]
struct Shown<'a> {
    steps: Vec<ShownStep>,
    #[serde(flatten)]
    summary: &'a Summary,
}

#[derive(Serialize)]
struct ShownStep {
    #[serde(flatten)]
    step: Step,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Metrics>,
}

pub fn page(document: &Document, data_urls: &BTreeMap<String, String>) -> Result<String, Error> {
    let steps = (1..=document.step_count()).map(|step_id| {
        let step = document.step(step_id, false);
        let metrics = step.usage.map(Metrics::from);
        ShownStep { step, metrics }
    });
    let trajectory = Shown {
        steps: steps.collect(),
        summary: &document.summary,
    };
    // The name's ending turns escaping on.
    Ok(Environment::new().render_named_str(
        "report.html",
        TEMPLATE,
        context! { trajectory, data_urls },
    )?)
}

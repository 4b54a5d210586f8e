//! What a batch came to.

use std::collections::BTreeMap;

use deckhand_proto::v1;
use serde_json::json;

use super::Attempt;
use crate::{result, text};

/// More are in `--json`.
const MOST_LISTED: usize = 20;

pub fn print(
    attempts: &[(Attempt, v1::Run)],
    seconds: f64,
    wants_json: bool,
) -> anyhow::Result<()> {
    let (mut outcomes, mut usage) = (
        BTreeMap::<String, u64>::new(),
        v1::Usage {
            cost_usd: Some(0.0),
            ..Default::default()
        },
    );
    for (_, run) in attempts {
        *outcomes
            .entry(result::outcome(run).unwrap_or_default())
            .or_default() += 1;
        text::add(&mut usage, run.usage);
    }
    let checks = attempts.iter().filter_map(|(_, run)| run.check_passed);
    let (checked, passed) = (
        checks.clone().count(),
        checks.filter(|passed| *passed).count(),
    );
    let pass_rate = (checked > 0).then(|| passed as f64 / checked as f64);
    if wants_json {
        let run = |(attempt, run): &(Attempt, v1::Run)| {
            let mut object = result::json(run);
            (object["task_id"], object["attempt"]) =
                (json!(attempt.task.id), json!(attempt.number));
            object
        };
        let summary = json!({
            "runs": attempts.len(),
            "outcomes": outcomes,
            "checked": checked,
            "passed": passed,
            "pass_rate": pass_rate,
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "cost_usd": usage.cost_usd,
            "seconds": seconds,
        });
        return text::emit_json(
            &json!({"summary": summary, "runs": attempts.iter().map(run).collect::<Vec<_>>()}),
        );
    }
    let troubled = attempts.iter().filter(|(_, run)| {
        run.run_outcome() != v1::RunOutcome::Completed || run.check_passed == Some(false)
    });
    let trouble = |(attempt, run): &(Attempt, v1::Run)| {
        let why = if run.run_outcome() == v1::RunOutcome::Completed {
            "the check failed"
        } else {
            &run.detail
        };
        format!(
            "{}  task {}: {}",
            run.run_id,
            text::line(&attempt.task.id, 40),
            text::line(why, 100)
        )
    };
    let outcomes: Vec<_> = outcomes
        .iter()
        .map(|(outcome, count)| format!("{count} {outcome}"))
        .collect();
    let lines = (troubled.take(MOST_LISTED).map(trouble))
        .chain([format!(
            "{}: {}",
            text::counted(attempts.len() as u64, "run"),
            outcomes.join(", ")
        )])
        .chain(
            pass_rate
                .map(|rate| format!("{passed} of {checked} checks passed ({:.1}%)", rate * 100.0)),
        )
        .chain([format!("{}, {}", text::spent(&usage), text::time(seconds))]);
    text::emit(lines.map(|line| line + "\n").collect::<String>().as_bytes())
}

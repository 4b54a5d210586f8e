//! A report as JSON. What does not apply is null, as in a run's result.

use deckhand_proto::{flags::value_name, v1};
use serde_json::{Map, Value, json};

use crate::result::non_empty;

pub fn report(report: &v1::ReportBatchResponse) -> Value {
    let batches: Vec<_> = report.batches.iter().map(batch).collect();
    json!({
        "batches": batches,
        "comparison": report.comparison.as_ref().map(comparison),
        "score_comparison": report.score_comparison.as_ref().map(comparison),
        "warnings": report.warnings,
    })
}

pub fn summary(summary: &v1::BatchSummary) -> Value {
    let by_k = |figure: fn(&v1::PassAtK) -> Value| -> Map<_, _> {
        let estimates = summary.pass_at_k.iter();
        estimates
            .map(|estimate| (estimate.k.to_string(), figure(estimate)))
            .collect()
    };
    let usage = summary.usage.unwrap_or_default();
    json!({
        "runs": summary.runs,
        "not_started": summary.not_started,
        "running": summary.running,
        "outcomes": summary.outcomes,
        "checked": summary.checked,
        "passed": summary.passed,
        "not_scored": summary.not_scored,
        "retried": summary.retried,
        "pass_rate": summary.pass_rate,
        "pass_at_k": by_k(|estimate| json!(estimate.value)),
        "pass_at_k_interval": by_k(|estimate| json!([estimate.low, estimate.high])),
        "mean_score": summary.mean_score,
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "cost_usd": usage.cost_usd,
        "spent_usd": summary.spent_usd,
    })
}

fn batch(batch: &v1::BatchReport) -> Value {
    let task = |task: &v1::TaskResult| {
        let attempts: Vec<_> = task.attempts.iter().map(attempt).collect();
        json!({"task_id": task.task_id, "attempts": attempts})
    };
    let tasks: Vec<_> = batch.tasks.iter().map(task).collect();
    json!({
        "batch_id": batch.batch_id,
        "name": batch.name,
        "model": batch.model,
        "attempts": batch.attempts,
        "summary": batch.summary.as_ref().map(summary),
        "tasks": tasks,
    })
}

fn attempt(result: &v1::AttemptResult) -> Value {
    json!({
        "attempt": result.attempt,
        "run_id": result.run_id,
        "grade": value_name(result.grade, v1::Grade::as_str_name),
        "score": result.score,
        "run_outcome": non_empty(&result.run_outcome),
        "reason": non_empty(&result.reason),
        "detail": non_empty(&result.detail),
        "steps_used": result.steps_used,
        "cost_usd": result.cost_usd,
        "active_seconds": result.active_seconds,
        "check_output": non_empty(&result.check_output),
    })
}

fn comparison(comparison: &v1::Comparison) -> Value {
    let task = |task: &v1::TaskDifference| json!({"task_id": task.task_id, "first": task.first, "second": task.second});
    let differing: Vec<_> = comparison.differing.iter().map(task).collect();
    json!({
        "tasks": comparison.tasks,
        "unpaired": comparison.unpaired,
        "difference": comparison.difference,
        "p_value": comparison.p_value,
        "significant": comparison.significant,
        "differing": differing,
    })
}

//! The parts of an ATIF trajectory.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    answer::Usage,
    event::{Entry, Reply},
    prompt,
    reply::{Parsed, tools},
    run::Run,
    settings::Dialect,
};

const SCHEMA_VERSION: &str = "ATIF-v1.8";

/// ATIF leaves out what does not apply.
pub fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

pub fn positive<T: PartialOrd + Default>(number: T) -> Option<T> {
    (number > T::default()).then_some(number)
}

pub fn filled<T>(items: &[T]) -> Option<&[T]> {
    (!items.is_empty()).then_some(items)
}

pub fn numbered(mut step: Value, id: usize) -> Value {
    step.as_object_mut()
        .into_iter()
        .for_each(|step| drop(step.shift_insert(0, "step_id".to_owned(), id.into())));
    step
}

/// A trajectory needs a step, and a run that never had a terminal has no prompt.
pub fn task_step(run: &Run) -> Value {
    json!({"source": "user", "message": run.started.task})
}

/// A reply as the model wrote it. `token_ids` are those of its prompt and completion.
pub fn agent_step(entry: &Entry, reply: &Reply, token_ids: &[u32]) -> Value {
    let Reply { answer, parsed, .. } = reply;
    let tokens = answer.tokens.as_ref();
    let metrics = json!({
        "prompt_tokens": answer.usage.prompt,
        "completion_tokens": answer.usage.completion,
        "cached_tokens": positive(answer.usage.cached),
        "cost_usd": answer.usage.cost.and_then(positive),
        "prompt_token_ids": tokens.and_then(|tokens| filled(&token_ids[..token_ids.len() - tokens.completion.len()])),
        "completion_token_ids": tokens.and_then(|tokens| filled(&tokens.completion)),
        "logprobs": tokens.and_then(|tokens| filled(&tokens.logprobs)),
        "extra": positive(answer.usage.cache_write).map(|tokens| json!({"cache_write_tokens": tokens})),
    });
    let extra = json!({"model_seconds": reply.took_ms as f64 / 1e3, "analysis": parsed.analysis, "plan": parsed.plan, "error": parsed.error});
    json!({
        "timestamp": entry.time(),
        "source": "agent",
        "model_name": answer.model,
        "message": answer.text(),
        "reasoning_content": Some(answer.reasoning()).filter(|text| !text.is_empty()),
        "metrics": without_nulls(metrics),
        "extra": without_nulls(extra),
    })
}

pub fn message(parsed: &Parsed, dialect: Dialect) -> String {
    if dialect == Dialect::Tools {
        return parsed.analysis.clone();
    }
    let parts = [("Analysis", &parsed.analysis), ("Plan", &parsed.plan)]
        .into_iter()
        .filter(|(_, text)| !text.is_empty());
    parts
        .map(|(name, text)| format!("{name}: {text}"))
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn call(id: &str, name: &str, arguments: Value) -> Value {
    json!({"tool_call_id": id, "function_name": name, "arguments": arguments})
}

pub fn calls(parsed: &Parsed, episode: u32) -> Vec<Value> {
    let commands = (1..).zip(&parsed.commands).map(|(i, command)| {
        call(
            &format!("call_{episode}_{i}"),
            tools::COMMAND,
            json!(command),
        )
    });
    let claim = parsed.task_complete.then(|| {
        call(
            &format!("call_{episode}_task_complete"),
            tools::CLAIM,
            json!({}),
        )
    });
    commands.chain(claim).collect()
}

#[derive(Serialize)]
pub struct Document<Step> {
    schema_version: &'static str,
    session_id: String,
    agent: Value,
    steps: Vec<Step>,
    final_metrics: Value,
    extra: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continued_trajectory_ref: Option<String>,
}

impl<Step: Serialize> Document<Step> {
    /// `usage` is that of these steps.
    pub fn new(run_id: &str, run: &Run, steps: Vec<Step>, usage: Usage) -> Self {
        let (settings, outcome) = (run.settings(), run.stop.as_ref().map(|stop| &stop.outcome));
        let tool = |tool: &prompt::Tool| json!({"type": "function", "function": tool});
        let agent = json!({
            "name": "deckhand",
            "version": env!("CARGO_PKG_VERSION"),
            "model_name": settings.model.name,
            "tool_definitions": (settings.dialect == Dialect::Tools).then(|| prompt::TOOLS.iter().map(tool).collect::<Vec<_>>()),
            "extra": {"dialect": settings.dialect, "profile": settings.profile},
        });
        let totals = json!({
            "total_prompt_tokens": usage.prompt,
            "total_completion_tokens": usage.completion,
            "total_cached_tokens": usage.cached,
            "total_cost_usd": usage.cost.and_then(positive),
            "total_steps": steps.len(),
        });
        let extra = json!({
            "run_id": run_id,
            "run_outcome": outcome.map(|outcome| outcome.name()),
            "incomplete_reason": outcome.and_then(|outcome| outcome.incomplete()),
            "failure_reason": outcome.and_then(|outcome| outcome.failure()),
            "detail": run.stop.as_ref().map(|stop| &stop.detail),
            "task": run.started.task,
            "steps_used": run.steps,
            "steps_budget": settings.budgets.steps,
            "active_seconds": run.active.as_secs_f64(),
            "check_passed": run.check_passed,
            "labels": run.started.labels,
            "forked_from": run.forked_from,
        });
        Self {
            schema_version: SCHEMA_VERSION,
            session_id: run_id.to_owned(),
            agent: without_nulls(agent),
            steps,
            final_metrics: without_nulls(totals),
            extra,
            continued_trajectory_ref: None,
        }
    }

    pub fn text(&self) -> serde_json::Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}

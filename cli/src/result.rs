//! A run's result: as JSON, in words, and as an exit code.

use console::{StyledObject, style};
use deckhand_proto::{
    flags::value_name,
    v1::{self, IncompleteReason, RunOutcome},
};
use serde_json::{Value, json};

use crate::{
    connection::Connection,
    text::{self, inert},
};

pub fn exit_code(run: &v1::Run) -> i32 {
    match run.run_outcome() {
        RunOutcome::Completed | RunOutcome::Unspecified => 0,
        RunOutcome::Failed => 1,
        RunOutcome::Incomplete => 3,
        RunOutcome::AwaitingConfirm => 4,
        RunOutcome::Cancelled => 130,
    }
}

pub fn outcome(run: &v1::Run) -> Option<String> {
    value_name(run.run_outcome, RunOutcome::as_str_name)
}

pub fn json(run: &v1::Run) -> Value {
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let pending = run
        .pending_commands
        .iter()
        .map(|command| json!({"keystrokes": command.keystrokes, "duration": command.duration}));
    let usage = run.usage.unwrap_or_default();
    json!({
        "run_id": run.run_id,
        "session_id": given(&run.session_id),
        "state": value_name(run.state, v1::RunState::as_str_name),
        "run_outcome": outcome(run),
        "incomplete_reason": value_name(run.incomplete_reason, IncompleteReason::as_str_name),
        "failure_reason": value_name(run.failure_reason, v1::FailureReason::as_str_name),
        "detail": given(&run.detail),
        "resumable": run.resumable,
        "steps_used": run.steps_used,
        "steps_budget": run.steps_budget,
        "partial_summary": given(&run.partial_summary),
        "pending_commands": (pending.len() > 0).then(|| pending.collect::<Vec<_>>()),
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "cost_usd": usage.cost_usd,
        "active_seconds": run.active_seconds,
        "check_passed": run.check_passed,
        "task": run.task,
        "model": run.model,
        "created_at": run.created_at,
        "started_by": run.started_by,
        "labels": run.labels,
        "forked_from": given(&run.forked_from),
        "tmux_socket": given(&run.tmux_socket),
    })
}

/// The outcome with its reason, or the state of a run that has none.
fn standing(run: &v1::Run) -> StyledObject<String> {
    let reason = value_name(run.incomplete_reason, IncompleteReason::as_str_name);
    let reason = reason.or_else(|| value_name(run.failure_reason, v1::FailureReason::as_str_name));
    let name = outcome(run)
        .or_else(|| value_name(run.state, v1::RunState::as_str_name))
        .unwrap_or_default();
    let words = style(reason.map_or(name.clone(), |reason| format!("{name} ({reason})")));
    match run.run_outcome() {
        RunOutcome::Completed => words.green(),
        RunOutcome::Failed => words.red(),
        RunOutcome::Unspecified => words.cyan(),
        _ => words.yellow(),
    }
}

/// Every character of each command, since a person may be about to approve them.
pub fn commands(commands: &[v1::Command]) -> String {
    let lines = |command: &v1::Command| match command.keystrokes.as_str() {
        "" => format!("  (wait up to {} s)", command.duration),
        keys => format!(
            "  $ {}",
            inert(keys.strip_suffix('\n').unwrap_or(keys)).replace('\n', "\n    ")
        ),
    };
    commands.iter().map(lines).collect::<Vec<_>>().join("\n")
}

fn next_command(run: &v1::Run, flag: &str) -> String {
    let id = format!("{}{flag}", run.run_id);
    let more = match run.incomplete_reason() {
        IncompleteReason::MaxSteps => format!(" --max-steps {}", run.steps_used.saturating_mul(2)),
        IncompleteReason::MaxCost => " --max-cost USD".to_owned(),
        IncompleteReason::MaxTotalTokens => " --max-total-tokens N".to_owned(),
        IncompleteReason::MaxTime => " --max-time TIME".to_owned(),
        IncompleteReason::ContextBudget => {
            " --compaction on (or a model with a larger window)".to_owned()
        }
        _ => String::new(),
    };
    match run.run_outcome() {
        RunOutcome::Unspecified => format!("deckhand watch {id}"),
        RunOutcome::Completed => format!("deckhand export {id} --format html --output report.html"),
        RunOutcome::AwaitingConfirm => {
            format!("deckhand approve {id}, or deckhand deny {id} --message WHY")
        }
        _ => format!("deckhand resume {id}{more}"),
    }
}

pub fn print(connection: &Connection, run: &v1::Run) -> anyhow::Result<()> {
    if connection.wants_json {
        return text::emit_json(&json(run));
    }
    let used = format!(
        "{} of {} steps, {}, {}",
        run.steps_used,
        run.steps_budget,
        text::spent(&run.usage.unwrap_or_default()),
        text::time(run.active_seconds)
    );
    let fields = [
        ("why", run.detail.clone()),
        ("run", run.run_id.clone()),
        ("task", text::line(&run.task, 100)),
        ("model", run.model.clone()),
        ("used", used),
        (
            "check",
            run.check_passed
                .map_or("", |passed| if passed { "passed" } else { "failed" })
                .to_owned(),
        ),
        ("so far", run.partial_summary.clone()),
        (
            "pending",
            commands(&run.pending_commands).trim_start().to_owned(),
        ),
        (
            "terminal",
            if run.tmux_socket.is_empty() {
                String::new()
            } else {
                format!("tmux -S {} attach", run.tmux_socket)
            },
        ),
        ("next", next_command(run, &connection.flag)),
    ];
    let field = |(name, value): &(&str, String)| {
        format!(
            "  {:<9}{}\n",
            style(name).dim(),
            inert(value).replace('\n', "\n           ")
        )
    };
    let fields: String = fields
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(field)
        .collect();
    text::emit(format!("{}\n{fields}", standing(run).bold()).as_bytes())
}

pub fn print_page(connection: &Connection, page: &v1::ListRunsResponse) -> anyhow::Result<()> {
    let more = Some(&page.next_page_token).filter(|token| !token.is_empty());
    if connection.wants_json {
        let mut object = json!({"runs": page.runs.iter().map(json).collect::<Vec<_>>()});
        more.into_iter()
            .for_each(|token| object["next_page_token"] = json!(token));
        return text::emit_json(&object);
    }
    let row = |run: &v1::Run| {
        let started = run
            .created_at
            .get(..16)
            .unwrap_or_default()
            .replace('T', " ");
        format!(
            "{:<18}{started:<18}{:<31}{:>5}  {}\n",
            run.run_id,
            standing(run),
            run.steps_used,
            text::line(&run.task, 46)
        )
    };
    let head = style(format!(
        "{:<18}{:<18}{:<31}STEPS  TASK",
        "RUN", "STARTED (UTC)", "OUTCOME"
    ))
    .dim();
    text::emit(format!("{head}\n{}", page.runs.iter().map(row).collect::<String>()).as_bytes())?;
    more.into_iter().for_each(|token| {
        text::remark(&format!(
            "There are more: add --page-token {}",
            inert(token)
        ))
    });
    Ok(())
}

//! A run's result and a list of runs: as JSON, as text, and as an exit code.

use console::{StyledObject, style};
use deckhand_proto::{
    flags::value_name,
    v1::{self, FailureReason, IncompleteReason, RunOutcome, RunState},
};
use serde_json::{Value, json};

use crate::{changes::Listing, connection::Connection, text, usage};

const RESULT_TASK_COLUMNS: usize = 100;
const LIST_TASK_COLUMNS: usize = 46;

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

fn state(run: &v1::Run) -> Option<String> {
    value_name(run.state, RunState::as_str_name)
}

fn incomplete_reason(run: &v1::Run) -> Option<String> {
    value_name(run.incomplete_reason, IncompleteReason::as_str_name)
}

fn failure_reason(run: &v1::Run) -> Option<String> {
    value_name(run.failure_reason, FailureReason::as_str_name)
}

fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

pub fn json(run: &v1::Run) -> Value {
    let pending: Vec<_> = run
        .pending_commands
        .iter()
        .map(|command| json!({"keystrokes": command.keystrokes, "duration": command.duration}))
        .collect();
    let usage = run.usage.unwrap_or_default();
    let mut object = json!({
        "run_id": run.run_id,
        "session_id": non_empty(&run.session_id),
        "state": state(run),
        "run_outcome": outcome(run),
        "incomplete_reason": incomplete_reason(run),
        "failure_reason": failure_reason(run),
        "detail": non_empty(&run.detail),
        "resumable": run.resumable,
        "steps_used": run.steps_used,
        "steps_budget": run.steps_budget,
        "partial_summary": non_empty(&run.partial_summary),
        "pending_commands": (!pending.is_empty()).then_some(pending),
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
        "forked_from": non_empty(&run.forked_from),
        "tmux_socket": non_empty(&run.tmux_socket),
    });
    if let Some(step) = run.checkpoint_step {
        object["checkpoint_step"] = json!(step);
    }
    if !run.warnings.is_empty() {
        object["warnings"] = json!(run.warnings);
    }
    if run.pending_commands_omitted {
        object["pending_commands_omitted"] = json!(true);
    }
    object
}

/// The outcome with its reason, or the state of a run that has none.
pub fn status(run: &v1::Run) -> String {
    let name = outcome(run).or_else(|| state(run)).unwrap_or_default();
    match incomplete_reason(run).or_else(|| failure_reason(run)) {
        Some(reason) => format!("{name} ({reason})"),
        None => name,
    }
}

fn coloured_status(run: &v1::Run) -> StyledObject<String> {
    let status = style(status(run));
    match run.run_outcome() {
        RunOutcome::Completed => status.green(),
        RunOutcome::Failed => status.red(),
        RunOutcome::Unspecified => status.cyan(),
        _ => status.yellow(),
    }
}

/// Every character of each command, since a person may be about to approve them.
pub fn describe_commands(commands: &[v1::Command]) -> String {
    let lines: Vec<_> = commands.iter().map(describe_command).collect();
    lines.join("\n")
}

fn describe_command(command: &v1::Command) -> String {
    let keystrokes = command.keystrokes.as_str();
    if keystrokes.is_empty() {
        return format!("  (wait up to {} s)", command.duration);
    }
    let lines = text::escape(keystrokes.strip_suffix('\n').unwrap_or(keystrokes));
    format!("  $ {}", lines.replace('\n', "\n    "))
}

/// The command that a user most likely wants next.
fn next_command(run: &v1::Run, service_flag: &str) -> String {
    let target = format!("{}{service_flag}", run.run_id);
    match run.run_outcome() {
        RunOutcome::Unspecified => format!("deckhand watch {target}"),
        RunOutcome::Completed => {
            format!("deckhand export {target} --format html --output report.html")
        }
        RunOutcome::AwaitingConfirm if run.pending_commands_omitted => {
            format!("deckhand show {target}")
        }
        RunOutcome::AwaitingConfirm => {
            let step = format!("{} --step {}{service_flag}", run.run_id, run.steps_used);
            format!("deckhand approve {step}, or deckhand deny {step} --message WHY")
        }
        _ => format!("deckhand resume {target}{}", budget_flag(run)),
    }
}

fn review_command(run: &v1::Run, service_flag: &str) -> String {
    let target = format!("{}{service_flag}", run.run_id);
    if run.lent_workdir.is_empty() {
        format!("deckhand diff {target}")
    } else {
        format!("deckhand diff {target}, then deckhand apply {target}")
    }
}

/// The flag that raises the budget which the run has spent, if it has spent one.
fn budget_flag(run: &v1::Run) -> String {
    match run.incomplete_reason() {
        IncompleteReason::MaxSteps => format!(" --max-steps {}", run.steps_used.saturating_mul(2)),
        IncompleteReason::MaxCost => " --max-cost USD".to_owned(),
        IncompleteReason::MaxTotalTokens => " --max-total-tokens N".to_owned(),
        IncompleteReason::MaxTime => " --max-time TIME".to_owned(),
        IncompleteReason::ContextBudget => {
            " --compaction on (or a model with a larger window)".to_owned()
        }
        _ => String::new(),
    }
}

/// Prints those of a run's warnings that have not been printed yet.
pub fn print_warnings(run: &v1::Run) {
    for warning in &run.warnings {
        text::warn_once(warning);
    }
}

/// [`print`], with what a sandboxed run has changed.
pub async fn print_with_changes(connection: &Connection, run: &v1::Run) -> anyhow::Result<()> {
    if !run.sandboxed || run.checkpoint_step.is_none() {
        return print(connection, run);
    }
    let listing = Listing::fetch(connection, &run.run_id).await;
    let listing =
        listing.inspect_err(|error| text::warn_once(&format!("cannot list the changes: {error}")));
    print_result(connection, run, listing.ok().as_ref())
}

pub fn print(connection: &Connection, run: &v1::Run) -> anyhow::Result<()> {
    print_result(connection, run, None)
}

fn print_result(
    connection: &Connection,
    run: &v1::Run,
    changes: Option<&Listing>,
) -> anyhow::Result<()> {
    print_warnings(run);
    if connection.wants_json {
        let mut object = json(run);
        if let Some(changes) = changes {
            object["changes"] = changes.json();
        }
        return text::print_json(&object);
    }
    let task = text::one_line(&run.task, RESULT_TASK_COLUMNS);
    let used = format!(
        "{} of {} steps, {}, {}",
        run.steps_used,
        run.steps_budget,
        usage::describe(&run.usage.unwrap_or_default()),
        text::duration(run.active_seconds)
    );
    let check = match run.check_passed {
        Some(true) => "passed",
        Some(false) => "failed",
        None => "",
    };
    let pending = describe_commands(&run.pending_commands);
    let attach = non_empty(&run.tmux_socket)
        .map(|socket| format!("tmux -S {socket} attach"))
        .unwrap_or_default();
    let changed = changes.map(Listing::describe).unwrap_or_default();
    let next = match changes {
        Some(changes) if changes.count > 0 && run.run_outcome() == RunOutcome::Completed => {
            review_command(run, &connection.service_flag)
        }
        _ => next_command(run, &connection.service_flag),
    };
    let fields: [(&str, &str); _] = [
        ("why", &run.detail),
        ("run", &run.run_id),
        ("task", &task),
        ("model", &run.model),
        ("used", &used),
        ("check", check),
        ("so far", &run.partial_summary),
        ("pending", pending.trim_start()),
        ("changed", &changed),
        ("terminal", &attach),
        ("next", &next),
    ];

    let mut output = format!("{}\n", coloured_status(run).bold());
    for (name, value) in fields {
        if !value.is_empty() {
            let value = text::escape(value).replace('\n', "\n           ");
            output += &format!("  {:<9}{value}\n", style(name).dim());
        }
    }
    text::print(output.as_bytes())
}

pub fn print_page(connection: &Connection, page: &v1::ListRunsResponse) -> anyhow::Result<()> {
    let next_page_token = non_empty(&page.next_page_token);
    if connection.wants_json {
        let runs: Vec<_> = page.runs.iter().map(json).collect();
        let mut object = json!({ "runs": runs });
        if let Some(token) = next_page_token {
            object["next_page_token"] = json!(token);
        }
        return text::print_json(&object);
    }

    let heading = format!(
        "{:<18}{:<18}{:<31}STEPS  TASK",
        "RUN", "STARTED (UTC)", "OUTCOME"
    );
    let rows: String = page.runs.iter().map(list_row).collect();
    text::print(format!("{}\n{rows}", style(heading).dim()).as_bytes())?;
    if let Some(token) = next_page_token {
        let token = text::escape(token);
        text::print_note(&format!("There are more: add --page-token {token}"));
    }
    Ok(())
}

fn list_row(run: &v1::Run) -> String {
    let to_the_minute = run.created_at.get(.."YYYY-MM-DDTHH:MM".len());
    let started = to_the_minute.unwrap_or_default().replace('T', " ");
    format!(
        "{:<18}{started:<18}{:<31}{:>5}  {}\n",
        run.run_id,
        coloured_status(run),
        run.steps_used,
        text::one_line(&run.task, LIST_TASK_COLUMNS)
    )
}

//! A run's summary as a `deckhand.v1.Run`, which is both what the API sends and how the journal stores it.
//! It is stored with each write, so that listing runs folds no entries.

use std::time::Duration;

use deckhand_core::{
    answer::Usage,
    event::{Checked, DEFAULT_TEAM},
    outcome::{Failure, Incomplete, Outcome},
    reply::Command,
    run::{Grade, State, Summary},
    settings::Budgets,
};
use deckhand_proto::v1;
use prost::Message;

use crate::journal::{Error, Row};

pub fn encode(mut summary: Summary) -> Vec<u8> {
    summary.omit_large_batch();
    message(summary).encode_to_vec()
}

pub fn decode(row: &Row) -> Result<Summary, Error> {
    read(&row.overview).map_err(|error| Error::Unavailable(format!("run {}: {error}", row.id)))
}

pub fn read(overview: &[u8]) -> Result<Summary, prost::DecodeError> {
    let run = v1::Run::decode(overview)?;
    let is_scored = run.grade() != v1::Grade::NotScored;
    let state = match stored_outcome(&run) {
        Some(outcome) => State::Stopped(outcome.because(run.detail)),
        None if run.state() == v1::RunState::Running => State::Running,
        None => State::Queued,
    };
    let usage = run.usage.unwrap_or_default();
    let pending_commands = run.pending_commands.into_iter().map(read_command);
    Ok(Summary {
        run_id: run.run_id,
        state,
        is_resumable: run.resumable,
        session_id: run.session_id,
        tmux_socket: run.tmux_socket,
        steps: run.steps_used,
        max_steps: run.steps_budget,
        budgets: run.budgets.map(read_budgets),
        partial_summary: run.partial_summary,
        pending_commands: (!run.pending_commands_omitted).then(|| pending_commands.collect()),
        usage: Usage {
            prompt: usage.prompt_tokens,
            completion: usage.completion_tokens,
            cached: usage.cached_tokens,
            cache_write: usage.cache_write_tokens,
            cost: usage.cost_usd,
        },
        active: Duration::try_from_secs_f64(run.active_seconds).unwrap_or_default(),
        task: run.task,
        model: run.model,
        created_at: run.created_at,
        created_by: run.started_by,
        team: if run.team.is_empty() {
            DEFAULT_TEAM.to_owned()
        } else {
            run.team
        },
        taken_over_by: run.taken_over_by,
        is_terminal_open: run.terminal_open,
        labels: run.labels,
        annotations: run.annotations,
        forked_from: Some(run.forked_from).filter(|id| !id.is_empty()),
        batch_id: Some(run.batch_id).filter(|id| !id.is_empty()),
        is_altered: run.altered,
        has_check: run.has_check,
        checked: run.check_passed.map(|passed| Checked {
            passed,
            output: run.check_output,
            score: run.score,
            could_not_run: !is_scored,
        }),
        final_summary: run.final_summary,
        pending_rule: run.pending_rule,
        warnings: run.warnings,
        is_sandboxed: run.sandboxed,
        checkpoint_step: run.checkpoint_step,
        lent_workdir: run.lent_workdir,
        cursor: run.cursor,
    })
}

/// A reason that only a newer version knows is read as the most general one.
fn stored_outcome(run: &v1::Run) -> Option<Outcome> {
    use v1::{FailureReason, IncompleteReason};

    let incomplete = match run.incomplete_reason() {
        IncompleteReason::MaxSteps => Incomplete::MaxSteps,
        IncompleteReason::ContextBudget => Incomplete::ContextBudget,
        IncompleteReason::ToolTimeout => Incomplete::ToolTimeout,
        IncompleteReason::LlmTimeout => Incomplete::LlmTimeout,
        IncompleteReason::SafetyAbort => Incomplete::SafetyAbort,
        IncompleteReason::MaxCost => Incomplete::MaxCost,
        IncompleteReason::MaxTotalTokens => Incomplete::MaxTotalTokens,
        IncompleteReason::MaxTime => Incomplete::MaxTime,
        IncompleteReason::LlmUnavailable => Incomplete::LlmUnavailable,
        IncompleteReason::MaxBatchCost => Incomplete::MaxBatchCost,
        IncompleteReason::MaxTeamCost => Incomplete::MaxTeamCost,
        IncompleteReason::ConnectionLost | IncompleteReason::Unspecified => {
            Incomplete::ConnectionLost
        }
    };
    let failure = match run.failure_reason() {
        FailureReason::KeyRefused => Failure::KeyRefused,
        FailureReason::UnusableReplies => Failure::UnusableReplies,
        FailureReason::NoTerminal => Failure::NoTerminal,
        FailureReason::SetupFailed => Failure::SetupFailed,
        FailureReason::BadRequest | FailureReason::Unspecified => Failure::BadRequest,
    };
    match run.run_outcome() {
        v1::RunOutcome::Unspecified => None,
        v1::RunOutcome::Completed => Some(Outcome::Completed),
        v1::RunOutcome::Failed => Some(Outcome::Failed(failure)),
        v1::RunOutcome::Incomplete => Some(Outcome::Incomplete(incomplete)),
        v1::RunOutcome::AwaitingConfirm => Some(Outcome::AwaitingConfirm),
        // Only the detail says who cancelled it.
        v1::RunOutcome::Cancelled => Some(Outcome::Cancelled { by: String::new() }),
    }
}

pub fn message(summary: Summary) -> v1::Run {
    let outcome = summary.outcome();
    let (state, detail) = match &summary.state {
        State::Queued => (v1::RunState::Queued, ""),
        State::Running => (v1::RunState::Running, ""),
        State::Stopped(stop) => (v1::RunState::Stopped, stop.detail.as_str()),
    };
    let pending_commands = summary.pending_commands.iter().flatten();
    v1::Run {
        state: state.into(),
        grade: grade(summary.grade()).into(),
        run_outcome: outcome.map(run_outcome).unwrap_or_default().into(),
        incomplete_reason: incomplete_reason(outcome).into(),
        failure_reason: failure_reason(outcome).into(),
        detail: detail.to_owned(),
        pending_commands: pending_commands.map(command).collect(),
        pending_commands_omitted: summary.pending_commands.is_none(),
        run_id: summary.run_id,
        session_id: summary.session_id,
        resumable: summary.is_resumable,
        steps_used: summary.steps,
        steps_budget: summary.max_steps,
        partial_summary: summary.partial_summary,
        usage: Some(usage(summary.usage)),
        active_seconds: summary.active.as_secs_f64(),
        task: summary.task,
        model: summary.model,
        created_at: summary.created_at,
        started_by: summary.created_by,
        team: summary.team,
        taken_over_by: summary.taken_over_by,
        terminal_open: summary.is_terminal_open,
        budgets: summary.budgets.map(budgets),
        labels: summary.labels,
        annotations: summary.annotations,
        forked_from: summary.forked_from.unwrap_or_default(),
        batch_id: summary.batch_id.unwrap_or_default(),
        altered: summary.is_altered,
        has_check: summary.has_check,
        check_passed: summary.checked.as_ref().map(|checked| checked.passed),
        score: summary.checked.as_ref().and_then(|checked| checked.score),
        check_output: summary
            .checked
            .map(|checked| checked.output)
            .unwrap_or_default(),
        final_summary: summary.final_summary,
        pending_rule: summary.pending_rule,
        cursor: summary.cursor,
        warnings: summary.warnings,
        tmux_socket: summary.tmux_socket,
        sandboxed: summary.is_sandboxed,
        checkpoint_step: summary.checkpoint_step,
        lent_workdir: summary.lent_workdir,
    }
}

fn budgets(budgets: Budgets) -> v1::Budgets {
    v1::Budgets {
        max_steps: Some(budgets.steps),
        max_total_tokens: budgets.tokens,
        max_cost: budgets.cost,
        max_time_seconds: budgets.time.map(|time| time.as_secs_f64()),
        max_command_time_seconds: budgets.command_time.map(|time| time.as_secs_f64()),
    }
}

fn read_budgets(stored: v1::Budgets) -> Budgets {
    let time = |seconds| Duration::try_from_secs_f64(seconds).ok();
    Budgets {
        steps: stored.max_steps(),
        tokens: stored.max_total_tokens,
        cost: stored.max_cost,
        time: stored.max_time_seconds.and_then(time),
        command_time: stored.max_command_time_seconds.and_then(time),
    }
}

pub fn grade(grade: Grade) -> v1::Grade {
    match grade {
        Grade::Running => v1::Grade::Unspecified,
        Grade::Passed => v1::Grade::Passed,
        Grade::Failed => v1::Grade::Failed,
        Grade::NotScored => v1::Grade::NotScored,
        Grade::Unchecked => v1::Grade::Unchecked,
    }
}

pub fn incomplete_reason(outcome: Option<&Outcome>) -> v1::IncompleteReason {
    use v1::IncompleteReason as Reason;
    outcome
        .and_then(Outcome::incomplete)
        .map_or(Reason::Unspecified, |reason| match reason {
            Incomplete::MaxSteps => Reason::MaxSteps,
            Incomplete::ContextBudget => Reason::ContextBudget,
            Incomplete::ToolTimeout => Reason::ToolTimeout,
            Incomplete::LlmTimeout => Reason::LlmTimeout,
            Incomplete::ConnectionLost => Reason::ConnectionLost,
            Incomplete::SafetyAbort => Reason::SafetyAbort,
            Incomplete::MaxCost => Reason::MaxCost,
            Incomplete::MaxTotalTokens => Reason::MaxTotalTokens,
            Incomplete::MaxTime => Reason::MaxTime,
            Incomplete::LlmUnavailable => Reason::LlmUnavailable,
            Incomplete::MaxBatchCost => Reason::MaxBatchCost,
            Incomplete::MaxTeamCost => Reason::MaxTeamCost,
        })
}

pub fn failure_reason(outcome: Option<&Outcome>) -> v1::FailureReason {
    use v1::FailureReason as Reason;
    outcome
        .and_then(Outcome::failure)
        .map_or(Reason::Unspecified, |reason| match reason {
            Failure::KeyRefused => Reason::KeyRefused,
            Failure::BadRequest => Reason::BadRequest,
            Failure::UnusableReplies => Reason::UnusableReplies,
            Failure::NoTerminal => Reason::NoTerminal,
            Failure::SetupFailed => Reason::SetupFailed,
        })
}

pub fn run_outcome(outcome: &Outcome) -> v1::RunOutcome {
    match outcome {
        Outcome::Completed => v1::RunOutcome::Completed,
        Outcome::Failed(_) => v1::RunOutcome::Failed,
        Outcome::Incomplete(_) => v1::RunOutcome::Incomplete,
        Outcome::AwaitingConfirm => v1::RunOutcome::AwaitingConfirm,
        Outcome::Cancelled { .. } => v1::RunOutcome::Cancelled,
    }
}

pub fn usage(usage: Usage) -> v1::Usage {
    v1::Usage {
        prompt_tokens: usage.prompt,
        completion_tokens: usage.completion,
        cached_tokens: usage.cached,
        cache_write_tokens: usage.cache_write,
        cost_usd: usage.cost,
    }
}

pub fn command(command: &Command) -> v1::Command {
    v1::Command {
        keystrokes: command.keystrokes.clone(),
        until: command.until.clone().unwrap_or_default(),
        duration: command.duration,
    }
}

pub fn read_command(command: v1::Command) -> Command {
    Command {
        keystrokes: command.keystrokes,
        until: Some(command.until).filter(|until| !until.is_empty()),
        duration: command.duration,
    }
}

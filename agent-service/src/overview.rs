//! A run as the API shows it. It is stored with each write, so that listing runs folds no entries.

use deckhand_proto::v1;

use crate::journal::Claim;
use deckhand_core::{
    answer::Usage,
    event::rfc3339,
    outcome::{Failure, Incomplete, Outcome, Stop},
    reply::Command,
    run::Run,
};

const TASK_CHARACTERS: usize = 500;

pub fn of(run: &Run, hold: &Claim, is_queued: bool) -> v1::Run {
    let (outcome, session) = (
        run.stop.as_ref().map(|stop| &stop.outcome),
        run.session.as_ref(),
    );
    let stopped_short = outcome.is_some_and(|outcome| *outcome != Outcome::Completed);
    let pending = if outcome == Some(&Outcome::AwaitingConfirm) {
        run.pending_commands()
    } else {
        &[]
    };
    let state = match (outcome, run.terminal()) {
        (Some(_), _) => v1::RunState::Stopped,
        (None, Some(_)) if !is_queued => v1::RunState::Running,
        (None, _) => v1::RunState::Queued,
    };
    v1::Run {
        run_id: hold.run_id.clone(),
        session_id: session
            .filter(|session| !session.secret.is_empty())
            .map(|session| session.id.clone())
            .unwrap_or_default(),
        state: state.into(),
        run_outcome: outcome.map(run_outcome).unwrap_or_default().into(),
        incomplete_reason: incomplete_reason(outcome).into(),
        failure_reason: failure_reason(outcome).into(),
        detail: run
            .stop
            .as_ref()
            .map(|stop| stop.detail.clone())
            .unwrap_or_default(),
        resumable: stopped_short,
        steps_used: run.steps,
        steps_budget: run.settings().budgets.steps,
        partial_summary: if stopped_short {
            run.partial_summary()
        } else {
            String::new()
        },
        pending_commands: pending.iter().map(command).collect(),
        usage: Some(usage(run.usage)),
        active_seconds: run.active.as_secs_f64(),
        task: run.started.task.chars().take(TASK_CHARACTERS).collect(),
        model: run.settings().model.name.clone(),
        created_at: rfc3339(run.created_ms),
        started_by: run.created_by.clone(),
        labels: run.started.labels.clone(),
        annotations: run.identity.annotations.clone(),
        forked_from: run.forked_from.clone().unwrap_or_default(),
        check_passed: run.check_passed,
        cursor: hold.cursor,
        warnings: Vec::new(),
        pending_commands_omitted: false,
        tmux_socket: run
            .terminal()
            .map(|session| session.tmux_socket.clone())
            .unwrap_or_default(),
    }
}

/// A run whose entries cannot be read, once one more says that it has stopped.
pub fn stopped_unread(last: v1::Run, stop: &Stop) -> v1::Run {
    v1::Run {
        state: v1::RunState::Stopped.into(),
        run_outcome: run_outcome(&stop.outcome).into(),
        incomplete_reason: incomplete_reason(Some(&stop.outcome)).into(),
        detail: stop.detail.clone(),
        resumable: false,
        cursor: last.cursor + 1,
        ..last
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
        duration: command.duration,
    }
}

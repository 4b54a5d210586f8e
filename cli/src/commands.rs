//! Turns each command into calls to the agent service, and returns its exit code.

use std::time::Duration;

use anyhow::{Context, anyhow};
use deckhand_proto::{
    flags,
    v1::{self, Decision, RunOutcome, RunState, delete_runs_request::Which},
};
use prost::Message;

use crate::{
    RUNTIME_ERROR,
    args::{ClientCommand, ContinueArgs, DecideArgs, StartArgs},
    batch, changes,
    connection::{CallError, Connection, NO_EVENTS, request_id},
    export,
    follow::{Follower, Launched},
    progress::Progress,
    result, text, transfer,
};

/// `list --json` stops fetching the batches that a page left out once it holds this much of them.
const MAX_FETCHED_BYTES: usize = 32 << 20;

pub async fn run(connection: &Connection, command: ClientCommand) -> anyhow::Result<i32> {
    match command {
        ClientCommand::Run { task, start: args } => start(connection, args, task, Vec::new()).await,
        ClientCommand::Replay { recording, start } => {
            Box::pin(replay(connection, &recording, start)).await
        }
        ClientCommand::Resume(args) => resume(connection, args, Decision::Unspecified, None).await,
        ClientCommand::Approve(DecideArgs { step, args }) => {
            resume(connection, args, Decision::Approve, step).await
        }
        ClientCommand::Deny(DecideArgs { step, args }) => {
            resume(connection, args, Decision::Deny, step).await
        }
        ClientCommand::Fork { at_step, args } => fork(connection, args, at_step).await,
        ClientCommand::Diff(args) => changes::diff(connection, args).await,
        ClientCommand::Apply(args) => changes::apply(connection, args).await,
        ClientCommand::Batch(args) => batch::run(connection, args).await,
        ClientCommand::Watch {
            terminal,
            cursor,
            target,
        } => {
            if terminal {
                watch_terminal(connection, target.run).await
            } else {
                watch(connection, &target.run, cursor).await
            }
        }
        ClientCommand::Show(target) => {
            let run = connection.run(&target.run).await?;
            result::print_with_changes(connection, &run).await?;
            Ok(0)
        }
        ClientCommand::Cancel(target) => cancel(connection, &target.run).await,
        ClientCommand::List {
            outcome,
            page_size,
            page_token,
            ..
        } => {
            let request = v1::ListRunsRequest {
                run_outcome: outcome.unwrap_or_default(),
                page_size,
                page_token: page_token.unwrap_or_default(),
            };
            list(connection, request).await
        }
        ClientCommand::Export {
            format,
            output,
            raw_content,
            target,
        } => {
            let request = v1::ExportRunRequest {
                run_id: target.run,
                format,
                raw_content,
            };
            export::run(connection, request, output).await?;
            Ok(0)
        }
        ClientCommand::Delete {
            run, older_than, ..
        } => delete(connection, run, older_than).await,
    }
}

async fn start(
    connection: &Connection,
    args: StartArgs,
    task: String,
    replay: Vec<v1::RecordedStep>,
) -> anyhow::Result<i32> {
    let mut inputs = Vec::new();
    for flag in &args.copy_in {
        inputs.push(transfer::copy_in(connection, flag).await?);
    }
    let follower = Follower::new(connection, &args.launch)?;
    let request = v1::StartRunRequest {
        request_id: args.launch.request_id.unwrap_or_else(request_id),
        task,
        settings: Some(args.launch.settings),
        labels: args.label.into_iter().collect(),
        annotations: follower.destinations.annotations(),
        inputs,
        outputs: follower.destinations.output_paths(),
        replay,
    };
    let launch = async {
        let run = connection.start(request).await?;
        Ok(Launched { run, cursor: 0 })
    };
    follower.follow(launch).await
}

async fn replay(connection: &Connection, path: &str, args: StartArgs) -> anyhow::Result<i32> {
    let text = flags::text_file(path).map_err(anyhow::Error::msg)?;
    let recording = deckhand_agent::read_recording(&text)
        .with_context(|| format!("{path} is not an ATIF trajectory to replay"))?;
    if !connection.wants_json {
        let steps = text::counted(recording.steps.len() as u64, "recorded step");
        text::print_note(&format!("This is a replay of {steps}: no model is asked."));
    }
    start(connection, args, recording.task, recording.steps).await
}

/// `step` is the step that the user saw. Without it, a decision is about the one that is pending now.
async fn resume(
    connection: &Connection,
    args: ContinueArgs,
    decision: Decision,
    step: Option<u32>,
) -> anyhow::Result<i32> {
    let before = connection.run(&args.run).await?;
    let mut follower = Follower::new(connection, &args.launch)?;
    if connection.is_local() {
        follower.destinations.add_from_annotations(&before);
    }
    let request = v1::ResumeRunRequest {
        run_id: args.run.clone(),
        request_id: args.launch.request_id.unwrap_or_else(request_id),
        settings: Some(args.launch.settings),
        message: args.message.unwrap_or_default(),
        decision: decision.into(),
        step: step.unwrap_or(before.steps_used),
        outputs: follower.destinations.output_paths(),
    };
    // The service compares the steps, since only it can do so atomically and knows a repeated request id.
    let launch = async {
        match (connection.resume(request).await, step) {
            (Ok(resumed), _) => Ok(Launched {
                run: resumed.run.unwrap_or_default(),
                cursor: resumed.cursor,
            }),
            (Err(error), Some(step)) if error.is_stale_decision() => {
                let run = connection.run(&args.run).await?;
                Err(wrong_step(&run, step, &connection.service_flag))
            }
            (Err(error), _) => Err(error.into()),
        }
    };
    follower.follow(launch).await
}

fn wrong_step(run: &v1::Run, step: u32, service_flag: &str) -> anyhow::Error {
    let run_id = &run.run_id;
    let refusal = format!("step {step} of run {run_id} awaits no decision");
    if run.run_outcome() != RunOutcome::AwaitingConfirm {
        return anyhow!("{refusal}: the run is {}", result::status(run));
    }
    let pending = run.steps_used;
    anyhow!("{refusal}: step {pending} does; read it with `deckhand show {run_id}{service_flag}`")
}

async fn fork(
    connection: &Connection,
    args: ContinueArgs,
    at_step: Option<u32>,
) -> anyhow::Result<i32> {
    let follower = Follower::new(connection, &args.launch)?;
    let request = v1::ForkRunRequest {
        run_id: args.run,
        request_id: args.launch.request_id.unwrap_or_else(request_id),
        at_step,
        settings: Some(args.launch.settings),
        message: args.message.unwrap_or_default(),
        annotations: follower.destinations.annotations(),
        outputs: follower.destinations.output_paths(),
    };
    let launch = async {
        let forked = connection
            .call(request, async |mut client, request| {
                client.fork_run(request).await
            })
            .await?;
        let run = forked.run.unwrap_or_default();
        text::print_note(&match run.checkpoint_step {
            Some(step) => {
                format!("The fork goes on in a new terminal, with the files of step {step}.")
            }
            None => "The fork goes on in a new terminal. Files are not rewound.".to_owned(),
        });
        Ok(Launched {
            run,
            cursor: forked.cursor,
        })
    };
    follower.follow(launch).await
}

async fn watch(connection: &Connection, run_id: &str, cursor: u64) -> anyhow::Result<i32> {
    let before = connection.run(run_id).await?;
    result::print_warnings(&before);
    let progress = Progress::new(before.steps_budget, None);
    let run = progress.follow(connection, run_id, cursor).await?;
    result::print_with_changes(connection, &run).await?;
    Ok(result::exit_code(&run))
}

async fn watch_terminal(connection: &Connection, run_id: String) -> anyhow::Result<i32> {
    let request = v1::WatchTerminalRequest { run_id };
    let mut frames = connection
        .call(request, async |mut client, request| {
            client.watch_terminal(request).await
        })
        .await?;
    while let Some(message) = connection.next_message(&mut frames).await? {
        text::print(&message.frame.unwrap_or_default().data)?;
    }
    Ok(0)
}

async fn cancel(connection: &Connection, run_id: &str) -> anyhow::Result<i32> {
    let mut run = connection.cancel(run_id).await?;
    let had_ended = matches!(
        run.run_outcome(),
        RunOutcome::Completed | RunOutcome::Failed
    );
    if run.state() != RunState::Stopped {
        result::print_warnings(&run);
        text::print_note("The cancel is recorded. Waiting for the run to stop.");
        run = connection.watch(run_id, NO_EVENTS, drop).await?;
    }
    result::print(connection, &run)?;

    if run.run_outcome() == RunOutcome::Cancelled {
        return Ok(0);
    }
    let status = result::status(&run);
    if had_ended {
        text::warn_once(&format!(
            "nothing was cancelled: run {run_id} had already ended as {status}"
        ));
        return Ok(0);
    }
    text::print_error(&anyhow!(
        "run {run_id} is {status}, not cancelled; someone may have resumed it"
    ));
    Ok(RUNTIME_ERROR)
}

async fn list(connection: &Connection, request: v1::ListRunsRequest) -> anyhow::Result<i32> {
    let mut page = connection.list(request).await?;
    // Only JSON shows the pending commands.
    if connection.wants_json {
        fetch_omitted_commands(connection, &mut page.runs).await?;
    }
    result::print_page(connection, &page)?;
    Ok(0)
}

/// A run that has moved on or cannot be fetched stays as it was listed, and says that its batch is omitted.
async fn fetch_omitted_commands(
    connection: &Connection,
    runs: &mut [v1::Run],
) -> Result<(), CallError> {
    let mut fetched_bytes = 0;
    for listed in runs {
        if !listed.pending_commands_omitted || fetched_bytes >= MAX_FETCHED_BYTES {
            continue;
        }
        match connection.run(&listed.run_id).await {
            Ok(whole) if whole.cursor == listed.cursor => {
                fetched_bytes += whole.encoded_len();
                *listed = whole;
            }
            Ok(_) | Err(CallError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn delete(
    connection: &Connection,
    run_id: Option<String>,
    older_than: Option<Duration>,
) -> anyhow::Result<i32> {
    let which = match run_id {
        Some(run_id) => Some(Which::RunId(run_id)),
        None => older_than.map(|age| Which::OlderThanSeconds(age.as_secs_f64())),
    };
    let request = v1::DeleteRunsRequest { which };
    let response = connection
        .call(request, async |mut client, request| {
            client.delete_runs(request).await
        })
        .await?;
    if connection.wants_json {
        text::print_json(&serde_json::json!({ "deleted": response.deleted }))?;
    } else {
        let runs = text::counted(response.deleted.into(), "run");
        text::print(format!("Deleted {runs}.\n").as_bytes())?;
    }
    Ok(0)
}

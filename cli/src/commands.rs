//! Each command, as calls to the agent service.

use std::{io::IsTerminal, path::PathBuf};

use anyhow::{Context, ensure};
use deckhand_proto::{
    flags, listen,
    v1::{self, Decision, delete_runs_request::Which},
};

use crate::{
    args::{ClientCommand, ContinueArgs, LaunchArgs, StartArgs},
    batch,
    connection::{Connection, request_id},
    files::{self, Destinations},
    follow::Follower,
    progress::Progress,
    result, text,
};

/// Returns the exit code.
pub async fn call(connection: &Connection, call: ClientCommand) -> anyhow::Result<i32> {
    let done = match call {
        ClientCommand::Run { task, start: args } => {
            return start(connection, args, task, Vec::new()).await;
        }
        ClientCommand::Replay {
            recording,
            start: args,
        } => return replay(connection, &recording, args).await,
        ClientCommand::Resume(args) => {
            return resume(connection, args, Decision::Unspecified).await;
        }
        ClientCommand::Approve(args) => return resume(connection, args, Decision::Approve).await,
        ClientCommand::Deny(args) => return resume(connection, args, Decision::Deny).await,
        ClientCommand::Fork { at_step, args } => return fork(connection, args, at_step).await,
        ClientCommand::Batch(args) => return batch::run(connection, args).await,
        ClientCommand::Watch {
            terminal: false,
            cursor,
            target,
        } => return watch(connection, &target.run, cursor).await,
        ClientCommand::Watch { target, .. } => watch_terminal(connection, target.run).await,
        ClientCommand::Show(target) => {
            result::print(connection, &connection.run(&target.run).await?)
        }
        ClientCommand::Cancel(target) => {
            result::print(connection, &connection.cancel(&target.run).await?)
        }
        ClientCommand::List {
            outcome,
            page_size,
            page_token,
            ..
        } => {
            let request = v1::ListRunsRequest {
                run_outcome: outcome.unwrap_or(0),
                page_size,
                page_token: page_token.unwrap_or_default(),
            };
            result::print_page(
                connection,
                &connection
                    .call(request, async |mut client, request| {
                        client.list_runs(request).await
                    })
                    .await?,
            )
        }
        ClientCommand::Export {
            format,
            output,
            raw_content,
            target,
        } => {
            export(
                connection,
                v1::ExportRunRequest {
                    run_id: target.run,
                    format,
                    raw_content,
                },
                output,
            )
            .await
        }
        ClientCommand::Delete {
            run, older_than, ..
        } => {
            delete(
                connection,
                run.map(Which::RunId)
                    .or(older_than.map(|age| Which::OlderThanSeconds(age.as_secs_f64()))),
            )
            .await
        }
    };
    done.map(|()| 0)
}

/// From here on, Ctrl-C cancels the run instead of ending this process.
fn follower<'a>(connection: &'a Connection, args: &LaunchArgs) -> anyhow::Result<Follower<'a>> {
    ensure!(
        !args.detach || !connection.is_local(),
        "--detach needs --server: a local run ends with this command"
    );
    Ok(Follower {
        connection,
        destinations: Destinations::of(args)?,
        interrupt: listen::shutdown_signal()?,
        detaches: args.detach,
    })
}

async fn start(
    connection: &Connection,
    args: StartArgs,
    task: String,
    replay: Vec<v1::RecordedStep>,
) -> anyhow::Result<i32> {
    let mut inputs = Vec::new();
    for input in &args.copy_in {
        inputs.push(files::copy_in(connection, input).await?);
    }
    let follower = follower(connection, &args.launch)?;
    let request = v1::StartRunRequest {
        request_id: args.launch.request_id.unwrap_or_else(request_id),
        task,
        settings: Some(args.launch.settings),
        labels: args.label.into_iter().collect(),
        annotations: follower.destinations.annotations(),
        inputs,
        outputs: follower.destinations.outputs.keys().cloned().collect(),
        replay,
    };
    follower.follow(connection.start(request).await?, 0).await
}

async fn replay(connection: &Connection, path: &str, args: StartArgs) -> anyhow::Result<i32> {
    let text = flags::text_file(path).map_err(anyhow::Error::msg)?;
    let recording = deckhand_agent::read_recording(&text)
        .with_context(|| format!("{path} is not an ATIF trajectory to replay"))?;
    if !connection.wants_json {
        text::print_note(&format!(
            "This is a replay of {}: no model is asked.",
            text::counted(recording.steps.len() as u64, "recorded step")
        ));
    }
    start(connection, args, recording.task, recording.steps).await
}

async fn resume(
    connection: &Connection,
    args: ContinueArgs,
    decision: Decision,
) -> anyhow::Result<i32> {
    let (mut follower, before) = (
        follower(connection, &args.launch)?,
        connection.run(&args.run).await?,
    );
    if connection.is_local() {
        follower.destinations.recall(&before);
    }
    let request = v1::ResumeRunRequest {
        run_id: args.run,
        request_id: args.launch.request_id.unwrap_or_else(request_id),
        settings: Some(args.launch.settings),
        message: args.message.unwrap_or_default(),
        decision: decision.into(),
        step: before.steps_used,
        outputs: follower.destinations.outputs.keys().cloned().collect(),
    };
    let resumed = connection
        .call(request, async |mut client, request| {
            client.resume_run(request).await
        })
        .await?;
    follower
        .follow(resumed.run.unwrap_or_default(), resumed.cursor)
        .await
}

async fn fork(
    connection: &Connection,
    args: ContinueArgs,
    at_step: Option<u32>,
) -> anyhow::Result<i32> {
    let follower = follower(connection, &args.launch)?;
    let request = v1::ForkRunRequest {
        run_id: args.run,
        request_id: args.launch.request_id.unwrap_or_else(request_id),
        at_step,
        settings: Some(args.launch.settings),
        message: args.message.unwrap_or_default(),
        annotations: follower.destinations.annotations(),
        outputs: follower.destinations.outputs.keys().cloned().collect(),
    };
    let forked = connection
        .call(request, async |mut client, request| {
            client.fork_run(request).await
        })
        .await?;
    text::print_note("The fork goes on in a new terminal. Files are not rewound.");
    follower
        .follow(forked.run.unwrap_or_default(), forked.cursor)
        .await
}

async fn watch(connection: &Connection, run_id: &str, cursor: u64) -> anyhow::Result<i32> {
    let mut progress = Progress::new(connection.run(run_id).await?.steps_budget, None);
    let run = connection
        .watch(run_id, cursor, |event| progress.show(event))
        .await?;
    drop(progress);
    result::print(connection, &run).map(|()| result::exit_code(&run))
}

async fn watch_terminal(connection: &Connection, run_id: String) -> anyhow::Result<()> {
    let mut frames = connection
        .call(
            v1::WatchTerminalRequest { run_id },
            async |mut client, request| client.watch_terminal(request).await,
        )
        .await?;
    while let Some(message) = frames
        .message()
        .await
        .map_err(|status| connection.explain(&status))?
    {
        text::print(&message.frame.unwrap_or_default().data)?;
    }
    Ok(())
}

async fn export(
    connection: &Connection,
    request: v1::ExportRunRequest,
    output: Option<PathBuf>,
) -> anyhow::Result<()> {
    let is_folder = request.format() == v1::ExportFormat::Linear;
    let files = files::export(connection, request).await?;
    ensure!(
        files.len() == 1 || output.is_some(),
        "this export has {} files; pass --output FOLDER",
        files.len()
    );
    files.iter().try_for_each(|(name, data)| match &output {
        Some(folder) if is_folder => files::replace(&folder.join(name), data),
        Some(file) => files::replace(file, data),
        None if std::io::stdout().is_terminal() => {
            text::print(text::escape(&String::from_utf8_lossy(data)).as_bytes())
        }
        None => text::print(data),
    })
}

async fn delete(connection: &Connection, which: Option<Which>) -> anyhow::Result<()> {
    let deleted = connection
        .call(
            v1::DeleteRunsRequest { which },
            async |mut client, request| client.delete_runs(request).await,
        )
        .await?
        .deleted;
    if connection.wants_json {
        return text::print_json(&serde_json::json!({ "deleted": deleted }));
    }
    text::print(format!("Deleted {}.\n", text::counted(deleted.into(), "run")).as_bytes())
}

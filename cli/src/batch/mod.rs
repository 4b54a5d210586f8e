//! `deckhand batch`. It keeps no state: each attempt has a request id made from its task, so running the same
//! batch again finds the runs that it started before.

mod summary;
mod tasks;

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::Context;
use deckhand_proto::{
    listen,
    v1::{self, FailureReason as Failure, IncompleteReason as Incomplete},
};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use sha2::{Digest, Sha256};

use self::tasks::Task;
use crate::{
    args::ClientArgs,
    connection::{Connection, request_id},
    text,
};

const INTERRUPTED: i32 = 130;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct BatchArgs {
    /// The tasks, one JSON object a line.
    #[arg(value_name = "TASKS.jsonl")]
    tasks: String,
    /// How many runs go on at once.
    #[arg(long, env = "DECKHAND_CONCURRENCY", value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: u32,
    /// How many runs each task gets.
    #[arg(long, env = "DECKHAND_ATTEMPTS", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    attempts: u32,
    /// Another name makes it another batch, which starts afresh. Default: the file's path.
    #[arg(long, env = "DECKHAND_NAME")]
    name: Option<String>,
    #[command(flatten)]
    settings: v1::RunSettings,
    #[command(flatten)]
    pub client: ClientArgs,
}

#[derive(Clone, Copy)]
struct Attempt<'a> {
    task: &'a Task,
    /// From 1.
    number: u32,
}

pub async fn run(connection: &Connection, args: BatchArgs) -> anyhow::Result<i32> {
    let is_here =
        connection.is_local() && args.settings.executor.is_none() && args.settings.image.is_none();
    let tasks = tasks::read(&args.tasks, is_here)?;
    let name = args.name.clone().map_or_else(
        || fs::canonicalize(&args.tasks).map(|path| path.display().to_string()),
        Ok,
    )?;
    let (began, interrupt) = (Instant::now(), listen::shutdown_signal()?);
    let style =
        ProgressStyle::with_template("{spinner} {bar:30} {pos}/{len} runs, {elapsed} {msg}")?;
    let bar = ProgressBar::new(tasks.len() as u64 * u64::from(args.attempts)).with_style(style);
    bar.enable_steady_tick(Duration::from_millis(200));

    let attempts = (1..=args.attempts)
        .flat_map(|number| tasks.iter().map(move |task| Attempt { task, number }));
    let runs = stream::iter(attempts).map(async |attempt| {
        let run = finish(connection, request(&name, &args.settings, attempt)).await;
        bar.inc(1);
        run.map(|run| (attempt, run))
            .with_context(|| format!("{}, line {}", args.tasks, attempt.task.line))
    });
    let runs = interrupt
        .run_until_cancelled(
            runs.buffer_unordered(args.concurrency as usize)
                .try_collect::<Vec<_>>(),
        )
        .await;
    bar.finish_and_clear();
    let Some(mut runs) = runs.transpose()? else {
        text::remark("Interrupted. The same command goes on from here.");
        return Ok(INTERRUPTED);
    };
    runs.sort_by_key(|(attempt, _)| (attempt.task.line, attempt.number));
    summary::print(&runs, began.elapsed().as_secs_f64(), connection.wants_json).map(|()| 0)
}

fn request(
    name: &str,
    settings: &v1::RunSettings,
    Attempt { task, number }: Attempt,
) -> v1::StartRunRequest {
    // Settings that change what the model does make another batch; budgets and addresses do not.
    let v1::RunSettings {
        model,
        dialect,
        profile,
        prompt_template,
        temperature,
        reasoning_effort,
        extra_body,
        ..
    } = settings;
    let identity = json!([
        name,
        task.fingerprint,
        number,
        model,
        dialect,
        profile,
        prompt_template,
        temperature,
        reasoning_effort,
        extra_body
    ]);
    let (own, mut settings) = (&task.fields, settings.clone());
    settings.workdir = own.workdir.clone().or(settings.workdir);
    settings.image = own.image.clone().or(settings.image);
    settings.setup = own.setup.clone().or(settings.setup);
    settings.check = own.check.clone().or(settings.check);
    settings.release_terminal.get_or_insert(true);
    let marks = [
        ("batch", name),
        ("task_id", &task.id),
        ("attempt", &number.to_string()),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    v1::StartRunRequest {
        request_id: format!("batch-{:x}", Sha256::digest(identity.to_string())),
        task: own.task.clone(),
        settings: Some(settings),
        labels: marks.into_iter().chain(own.labels.clone()).collect(),
        ..Default::default()
    }
}

/// Starts a run or finds it, resumes it if a fault that was not the model's own had stopped it, and waits for it to stop.
async fn finish(connection: &Connection, request: v1::StartRunRequest) -> anyhow::Result<v1::Run> {
    // The fault may have been in one of these, and put right since.
    let v1::RunSettings {
        base_url,
        header,
        executor,
        ..
    } = request.settings.clone().unwrap_or_default();
    let run = connection.start(request).await?;
    let was_cut_off = matches!(
        run.incomplete_reason(),
        Incomplete::ConnectionLost | Incomplete::LlmUnavailable | Incomplete::LlmTimeout
    );
    let was_unable = matches!(
        run.failure_reason(),
        Failure::KeyRefused | Failure::NoTerminal
    );
    if run.resumable && (was_cut_off || was_unable) {
        let (run_id, settings) = (
            run.run_id.clone(),
            Some(v1::RunSettings {
                base_url,
                header,
                executor,
                ..Default::default()
            }),
        );
        connection
            .resume(v1::ResumeRunRequest {
                run_id,
                request_id: request_id(),
                settings,
                ..Default::default()
            })
            .await?;
    }
    connection.watch(&run.run_id, u64::MAX, drop).await
}

//! `deckhand batch`: runs every task of a file, several at once, and prints a summary.
//!
//! It keeps no state. Each attempt has a request id made from its task, so the same command finds the runs
//! that it started before, and resumes those that an outage stopped.

mod summary;
mod tasks;

use std::{
    collections::BTreeMap,
    fs,
    time::{Duration, Instant},
};

use anyhow::Context;
use deckhand_proto::{
    listen,
    v1::{self, FailureReason, IncompleteReason},
};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use sha2::{Digest, Sha256};

use self::tasks::Task;
use crate::{
    args::ClientArgs,
    connection::{Connection, NO_EVENTS, request_id},
    text,
};

const INTERRUPTED: i32 = 130;
const BAR_INTERVAL: Duration = Duration::from_millis(200);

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

struct Finished<'a> {
    attempt: Attempt<'a>,
    run: v1::Run,
}

pub async fn run(connection: &Connection, args: BatchArgs) -> anyhow::Result<i32> {
    let workdirs_are_local =
        connection.is_local() && args.settings.executor.is_none() && args.settings.image.is_none();
    let tasks = tasks::read(&args.tasks, workdirs_are_local)?;
    let name = match &args.name {
        Some(name) => name.clone(),
        None => fs::canonicalize(&args.tasks)?.display().to_string(),
    };
    let started = Instant::now();
    let interrupt = listen::shutdown_signal()?;
    let bar = progress_bar(tasks.len() as u64 * u64::from(args.attempts))?;

    let attempts = (1..=args.attempts)
        .flat_map(|number| tasks.iter().map(move |task| Attempt { task, number }));
    let running = stream::iter(attempts)
        .map(async |attempt| {
            let request = start_request(&name, &args.settings, attempt);
            let run = run_until_stopped(connection, request)
                .await
                .with_context(|| format!("{}, line {}", args.tasks, attempt.task.line))?;
            bar.inc(1);
            anyhow::Ok(Finished { attempt, run })
        })
        .buffer_unordered(args.concurrency as usize)
        .try_collect::<Vec<_>>();
    let finished = interrupt.run_until_cancelled(running).await;
    bar.finish_and_clear();
    let Some(mut runs) = finished.transpose()? else {
        text::print_note("Interrupted. The same command goes on from here.");
        return Ok(INTERRUPTED);
    };

    runs.sort_by_key(|Finished { attempt, .. }| (attempt.task.line, attempt.number));
    let seconds = started.elapsed().as_secs_f64();
    if connection.wants_json {
        summary::print_json(&runs, seconds)?;
    } else {
        summary::print_text(&runs, seconds)?;
    }
    Ok(0)
}

fn progress_bar(runs: u64) -> anyhow::Result<ProgressBar> {
    let style =
        ProgressStyle::with_template("{spinner} {bar:30} {pos}/{len} runs, {elapsed} {msg}")?;
    let bar = ProgressBar::new(runs).with_style(style);
    bar.enable_steady_tick(BAR_INTERVAL);
    Ok(bar)
}

fn start_request(name: &str, shared: &v1::RunSettings, attempt: Attempt) -> v1::StartRunRequest {
    let fields = &attempt.task.fields;
    let mut settings = shared.clone();
    settings.workdir = fields.workdir.clone().or(settings.workdir);
    settings.image = fields.image.clone().or(settings.image);
    settings.setup = fields.setup.clone().or(settings.setup);
    settings.check = fields.check.clone().or(settings.check);
    settings.release_terminal = settings.release_terminal.or(Some(true));

    let mut labels = BTreeMap::from([
        ("batch".to_owned(), name.to_owned()),
        ("task_id".to_owned(), attempt.task.id.clone()),
        ("attempt".to_owned(), attempt.number.to_string()),
    ]);
    labels.extend(fields.labels.clone());
    v1::StartRunRequest {
        request_id: attempt_id(name, shared, attempt),
        task: fields.task.clone(),
        settings: Some(settings),
        labels,
        ..Default::default()
    }
}

/// Settings that change what the model does make another batch; budgets and addresses do not.
fn attempt_id(name: &str, settings: &v1::RunSettings, attempt: Attempt) -> String {
    let identity = json!([
        name,
        attempt.task.fingerprint,
        attempt.number,
        settings.model,
        settings.dialect,
        settings.profile,
        settings.prompt_template,
        settings.temperature,
        settings.reasoning_effort,
        settings.extra_body
    ]);
    format!("batch-{:x}", Sha256::digest(identity.to_string()))
}

/// Starts a run or finds it, resumes it if the infrastructure had stopped it, and waits for it to stop.
async fn run_until_stopped(
    connection: &Connection,
    request: v1::StartRunRequest,
) -> anyhow::Result<v1::Run> {
    let settings = request.settings.clone().unwrap_or_default();
    let run = connection.start(request).await?;
    print_warnings(&run);
    if run.resumable && was_stopped_by_infrastructure(&run) {
        // The fault may have been in one of these, and put right since.
        let addresses = v1::RunSettings {
            base_url: settings.base_url,
            header: settings.header,
            executor: settings.executor,
            ..Default::default()
        };
        let request = v1::ResumeRunRequest {
            run_id: run.run_id.clone(),
            request_id: request_id(),
            settings: Some(addresses),
            ..Default::default()
        };
        connection.resume(request).await?;
    }
    let stopped = connection.watch(&run.run_id, NO_EVENTS, drop).await?;
    print_warnings(&stopped);
    Ok(stopped)
}

fn print_warnings(run: &v1::Run) {
    for warning in &run.warnings {
        text::warn_once(&format!("run {}: {warning}", run.run_id));
    }
}

fn was_stopped_by_infrastructure(run: &v1::Run) -> bool {
    let was_cut_off = matches!(
        run.incomplete_reason(),
        IncompleteReason::ConnectionLost
            | IncompleteReason::LlmUnavailable
            | IncompleteReason::LlmTimeout
    );
    let could_not_start = matches!(
        run.failure_reason(),
        FailureReason::KeyRefused | FailureReason::NoTerminal
    );
    was_cut_off || could_not_start
}

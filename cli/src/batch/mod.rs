//! `deckhand batch`: runs every task of a file, several at once, and prints a summary.
//!
//! 1. Read the file (`tasks`), and open the batch.
//! 2. Ask the service what each attempt needs (`attempt`), which also checks every line before anything starts, and
//!    say what is reused (`plan`).
//! 3. Start or resume the others, and wait for them (`progress`).
//! 4. Print the service's figures (`summary`).

mod attempt;
mod inputs;
mod plan;
mod progress;
mod summary;
mod tasks;

use std::{cell::Cell, fs, time::Instant};

use anyhow::Context;
use clap::builder::BoolishValueParser;
use deckhand_proto::{
    listen,
    v1::{self, AttemptAction, RunState},
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use self::{attempt::Attempt, plan::Plan, progress::Progress, tasks::Task};
use crate::{
    args::{self, ClientArgs},
    connection::{Connection, NO_EVENTS},
    display::replies,
    exit, text,
};

const QUESTIONS_AT_ONCE: usize = 16;

/// A few runs are enough to show that the model's server is in trouble.
const RUNS_WATCHED_FOR_RETRIES: usize = 4;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct BatchArgs {
    /// The tasks, one JSON object a line. With -, standard input.
    #[arg(value_name = "TASKS.jsonl")]
    tasks: String,
    /// How many runs go on at once.
    #[arg(long, env = "DECKHAND_CONCURRENCY", value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: u32,
    /// How many runs each task gets.
    #[arg(long, env = "DECKHAND_ATTEMPTS", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    attempts: u32,
    /// Another name makes it another batch. Default: the file's path.
    #[arg(long, env = "DECKHAND_NAME")]
    name: Option<String>,
    /// The most US dollars for the whole batch. It is checked before each call to the model.
    #[arg(long, env = "DECKHAND_MAX_BATCH_COST", value_name = "N")]
    max_batch_cost: Option<f64>,
    /// Run the attempts that failed again, and reuse the rest.
    #[arg(long, env = "DECKHAND_RETRY_FAILED", value_parser = BoolishValueParser::new())]
    retry_failed: bool,
    /// Copy a file or folder in before each run's first step, to the working folder or FOLDER.
    #[arg(long, env = "DECKHAND_COPY_IN", value_name = "LOCAL[:FOLDER]")]
    copy_in: Vec<String>,
    /// A label to keep with each run.
    #[arg(long, env = "DECKHAND_LABEL", value_name = "NAME=VALUE", value_parser = args::label)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    settings: v1::RunSettings,
    #[command(flatten)]
    pub client: ClientArgs,
}

/// A batch that the service has opened.
struct Batch<'a> {
    connection: &'a Connection,
    args: &'a BatchArgs,
    id: String,
    opening_id: String,
    name: String,
    /// Once the cap is spent, nothing more is uploaded or asked for.
    is_capped: Cell<bool>,
    retry_watches: Semaphore,
}

/// An attempt, with what the service has done for it or would do.
struct Answered<'a> {
    attempt: Attempt<'a>,
    answer: v1::StartAttemptResponse,
}

pub async fn run(connection: &Connection, args: BatchArgs) -> anyhow::Result<i32> {
    let tasks = tasks::read(&args, connection.is_local())?;
    let started = Instant::now();
    let interrupt = listen::shutdown_signal()?;
    let batch = Batch::open(connection, &args, &tasks).await?;
    let Some(finished) = interrupt.run_until_cancelled(batch.run(&tasks)).await else {
        text::print_note("Interrupted. The same command goes on from here.");
        return Ok(exit::CANCELLED);
    };
    let (mut answered, warnings) = finished?;
    answered.sort_by_key(|Answered { attempt, .. }| (attempt.task.line, attempt.number));
    summary::print(&batch, &answered, warnings, started.elapsed().as_secs_f64()).await?;
    Ok(0)
}

impl<'a> Batch<'a> {
    async fn open(
        connection: &'a Connection,
        args: &'a BatchArgs,
        tasks: &[Task],
    ) -> anyhow::Result<Self> {
        let name = match &args.name {
            Some(name) => name.clone(),
            None => {
                let path = fs::canonicalize(&args.tasks)
                    .context("a batch that is not in a file needs a --name")?;
                path.display().to_string()
            }
        };
        let request = v1::OpenBatchRequest {
            name: name.clone(),
            settings: Some(args.settings.clone()),
            task_ids: tasks.iter().map(|task| task.id.clone()).collect(),
            attempts: args.attempts,
            max_cost: args.max_batch_cost,
        };
        let opened = connection
            .call(request, async |mut client, request| {
                client.open_batch(request).await
            })
            .await?;
        Ok(Self {
            connection,
            args,
            id: opened.batch_id,
            opening_id: opened.opening_id,
            name,
            is_capped: Cell::new(false),
            retry_watches: Semaphore::new(RUNS_WATCHED_FOR_RETRIES),
        })
    }

    /// Every task has its first attempt before any has its second, so a batch that is cut short is still even.
    async fn ask_all<'t>(&self, tasks: &'t [Task]) -> anyhow::Result<Vec<Answered<'t>>> {
        let asked = stream::iter(tasks).map(|task| self.ask(task));
        let mut planned: Vec<_> = asked.buffered(QUESTIONS_AT_ONCE).try_concat().await?;
        planned.sort_by_key(|planned| planned.attempt.number);
        Ok(planned)
    }

    /// After an attempt that has never had a run, the others are taken to be new too. Starting them finds out.
    async fn ask<'t>(&self, task: &'t Task) -> anyhow::Result<Vec<Answered<'t>>> {
        let mut planned = Vec::<Answered>::new();
        for number in 1..=self.args.attempts {
            let attempt = Attempt { task, number };
            let answer = match planned.last() {
                Some(last) if last.answer.action() == AttemptAction::Started => last.answer.clone(),
                _ => attempt.ask(self).await.context(self.place(attempt))?,
            };
            planned.push(Answered { attempt, answer });
        }
        Ok(planned)
    }

    /// Also returns the warnings about the batch as a whole.
    async fn run<'t>(&self, tasks: &'t [Task]) -> anyhow::Result<(Vec<Answered<'t>>, Vec<String>)> {
        let planned = self.ask_all(tasks).await?;
        let mut plan = Plan::of(&planned);
        plan.warnings.extend(plan::shared_folder(&planned));
        plan.announce();

        let progress = Progress::new(&planned)?;
        let running = stream::iter(planned)
            .map(async |planned| {
                let place = self.place(planned.attempt);
                if planned.is_settled() {
                    return Ok(planned);
                }
                let finished = self.finish(planned, &progress).await.context(place)?;
                progress.add(finished.answer.run.as_ref());
                anyhow::Ok(finished)
            })
            .buffer_unordered(self.args.concurrency as usize)
            .try_collect();
        tokio::select! {
            finished = running => Ok((finished?, Vec::from_iter(plan.warnings))),
            never = progress.keep_logging() => match never {},
        }
    }

    /// Returns once the attempt's run has stopped, or it will get none.
    async fn finish<'t>(
        &self,
        mut answered: Answered<'t>,
        progress: &Progress,
    ) -> anyhow::Result<Answered<'t>> {
        let planned = answered.answer.action();
        if !matches!(planned, AttemptAction::Reused | AttemptAction::Capped) {
            if self.is_capped.get() {
                answered.answer.set_action(AttemptAction::Capped);
            } else {
                answered.answer = Box::pin(answered.attempt.start(self, planned)).await?;
            }
        }
        if answered.answer.action() == AttemptAction::Capped {
            self.is_capped.set(true);
        }
        if let Some(run) = &mut answered.answer.run
            && run.state() != RunState::Stopped
        {
            progress.warn_of(run);
            let watch = self.retry_watches.try_acquire();
            *run = tokio::select! {
                stopped = self.connection.watch(&run.run_id, NO_EVENTS, drop) => stopped?,
                never = replies::follow(self.connection, &run.run_id, drop), if watch.is_ok() => match never {},
            };
        }
        Ok(answered)
    }

    fn place(&self, attempt: Attempt) -> String {
        format!("{}, line {}", self.args.tasks, attempt.task.line)
    }
}

impl Answered<'_> {
    /// Whether nothing is left to start or to wait for.
    fn is_settled(&self) -> bool {
        let has_stopped = self
            .answer
            .run
            .iter()
            .all(|run| run.state() == RunState::Stopped);
        has_stopped
            && matches!(
                self.answer.action(),
                AttemptAction::Reused | AttemptAction::Capped
            )
    }
}

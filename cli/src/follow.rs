//! Staying with a run that this command set going: its progress, its questions, Ctrl-C, and its files.

use std::{
    io::{self, IsTerminal, Write},
    path::Path,
    time::Duration,
};

use deckhand_proto::v1;
use tokio_util::sync::CancellationToken;

use crate::{
    LOST_TRACK,
    connection::{Connection, request_id},
    files::{self, Destinations},
    progress::Progress,
    result, text,
};

/// How soon the trajectory is followed again after its stream has ended, as it does at a question.
const TRAJECTORY_PAUSE: Duration = Duration::from_millis(500);

pub struct Follower<'a> {
    pub connection: &'a Connection,
    pub destinations: Destinations,
    /// Cancelled by Ctrl-C or SIGTERM.
    pub interrupt: CancellationToken,
    pub detaches: bool,
}

impl Follower<'_> {
    /// Follows the events after `cursor`, prints the result and returns the exit code.
    pub async fn follow(&self, run: v1::Run, cursor: u64) -> anyhow::Result<i32> {
        if self.detaches {
            return result::print(self.connection, &run).map(|()| 0);
        }
        let run_id = run.run_id.clone();
        let stopped = tokio::select! {
            stopped = self.until_stopped(run, cursor) => stopped,
            never = self.keep_trajectory(&run_id) => never,
            never = self.cancel_when_interrupted(&run_id) => never,
        };
        let run = match stopped {
            Ok(run) => run,
            Err(error) => {
                text::print_error(&error.context(format!("lost track of run {run_id}")));
                return Ok(LOST_TRACK);
            }
        };
        let is_saved = self.save(&run_id).await;
        result::print(self.connection, &run)?;
        Ok(match result::exit_code(&run) {
            0 if !is_saved => LOST_TRACK,
            code => code,
        })
    }

    async fn until_stopped(&self, mut run: v1::Run, mut cursor: u64) -> anyhow::Result<v1::Run> {
        let is_watched = io::stderr().is_terminal();
        loop {
            run = if is_watched || !self.connection.wants_json {
                let mut progress = Progress::new(run.steps_budget, (cursor > 0).then_some(&run));
                let stopped = self
                    .connection
                    .watch(&run.run_id, cursor, |event| progress.show(event))
                    .await;
                drop(progress);
                text::print_note("");
                stopped?
            } else {
                self.connection.watch(&run.run_id, u64::MAX, drop).await?
            };
            if run.run_outcome() != v1::RunOutcome::AwaitingConfirm
                || !is_watched
                || !io::stdin().is_terminal()
            {
                return Ok(run);
            }
            let Some((decision, message)) = self
                .interrupt
                .run_until_cancelled(ask(&run))
                .await
                .flatten()
            else {
                return if self.interrupt.is_cancelled() {
                    self.connection.cancel(&run.run_id).await
                } else {
                    Ok(run)
                };
            };
            let (run_id, step) = (run.run_id.clone(), run.steps_used);
            let request = v1::ResumeRunRequest {
                run_id,
                request_id: request_id(),
                message,
                decision: decision.into(),
                step,
                ..Default::default()
            };
            cursor = self.connection.resume(request).await?;
        }
    }

    /// Ends only with an error.
    async fn cancel_when_interrupted(&self, run_id: &str) -> anyhow::Result<v1::Run> {
        self.interrupt.cancelled().await;
        let again = deckhand_proto::listen::shutdown_signal()?;
        let cancel = async {
            self.connection.cancel(run_id).await?;
            std::future::pending().await
        };
        again
            .run_until_cancelled(cancel)
            .await
            .unwrap_or_else(|| Err(anyhow::anyhow!("interrupted twice")))
    }

    /// Never ends. A failure here is reported by the last write.
    async fn keep_trajectory(&self, run_id: &str) -> anyhow::Result<v1::Run> {
        let Some(path) = &self.destinations.trajectory else {
            return std::future::pending().await;
        };
        let mut written = 0;
        loop {
            let cursor = self
                .connection
                .run(run_id)
                .await
                .map_or(written, |run| run.cursor);
            if cursor != written
                && files::follow_trajectory(self.connection, run_id, path)
                    .await
                    .is_ok()
            {
                written = cursor;
            }
            tokio::time::sleep(TRAJECTORY_PAUSE).await;
        }
    }

    async fn write_trajectory(&self, run_id: &str, path: &Path) -> anyhow::Result<()> {
        let files = files::export(
            self.connection,
            v1::ExportRunRequest {
                run_id: run_id.to_owned(),
                ..Default::default()
            },
        )
        .await?;
        files
            .iter()
            .try_for_each(|(_, data)| files::replace(path, data))
    }

    /// Whether the trajectory and every output were written. What was not is reported.
    async fn save(&self, run_id: &str) -> bool {
        let mut saved = Vec::new();
        if let Some(path) = &self.destinations.trajectory {
            saved.push(self.write_trajectory(run_id, path).await);
        }
        for (path, folder) in &self.destinations.outputs {
            saved.push(files::copy_out(self.connection, run_id, path, folder.clone()).await);
        }
        saved
            .iter()
            .filter_map(|saved| saved.as_ref().err())
            .for_each(text::print_error);
        saved.iter().all(Result::is_ok)
    }
}

/// A decision and words for the model, or `None` at the end of input.
async fn ask(run: &v1::Run) -> Option<(v1::Decision, String)> {
    let reason = console::style(format!(
        "Approval needed ({})",
        text::one_line(&run.detail, 200)
    ))
    .for_stderr()
    .yellow()
    .bold();
    let commands = result::describe_commands(&run.pending_commands);
    let _ = write!(
        io::stderr(),
        "{reason}\n{commands}\nType this? [y/N, or say why not] "
    );
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok())
        .await
        .ok()??;
    Some(match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => (v1::Decision::Approve, String::new()),
        "" | "n" | "no" => (v1::Decision::Deny, String::new()),
        _ => (v1::Decision::Deny, answer),
    })
}

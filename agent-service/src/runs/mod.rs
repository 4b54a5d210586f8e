//! What a caller can do with runs, whatever the transport: nothing here knows protobuf.
//!
//! This file reads and deletes them. `launch` starts, resumes and forks, after `request` has checked the
//! settings; `cancel` stops; `watch`, `drafts`, `export`, `files` and `diff` stream; `apply` writes.

mod apply;
mod cancel;
mod diff;
mod drafts;
mod error;
mod export;
mod files;
mod launch;
mod request;
mod watch;

use std::{sync::Arc, time::Duration};

use deckhand_core::{
    outcome::Incomplete,
    run::{State, Summary},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::error::within_limit;
pub use self::{
    apply::Apply,
    diff::{ChangedFile, Diff, DiffPiece},
    drafts::DraftPiece,
    error::Error,
    launch::{Decision, Fork, Resume, Start, Upload},
    request::{Overrides, Request},
    watch::{NumberedEntry, Since},
};
use crate::{
    journal::{Journal, Page, Row},
    model::Models,
    overview,
    placement::Executors,
    scheduler::Scheduler,
    terminal::Terminals,
};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: usize = 1000;

#[derive(Clone)]
pub struct Runs {
    pub journal: Arc<Journal>,
    pub scheduler: Arc<Scheduler>,
    pub models: Arc<Models>,
    pub executors: Arc<Executors>,
    /// Cancelled when the service ends.
    pub stopping: CancellationToken,
}

pub struct Listed {
    pub runs: Vec<Summary>,
    /// Asks for the next page, if there is one.
    pub next_page_token: Option<String>,
}

impl Runs {
    pub async fn get(&self, run_id: &str) -> Result<Summary, Error> {
        let row = self.row(run_id).await?;
        self.summary(&row).await
    }

    /// Newest first. `outcome` is an outcome's name, a `size` of zero is the default, and an empty `token` asks
    /// for the first page.
    pub async fn list(
        &self,
        outcome: Option<String>,
        size: u32,
        token: &str,
    ) -> Result<Listed, Error> {
        within_limit("runs in a page", size as usize, MAX_PAGE_SIZE)?;
        let page = Page {
            outcome,
            after: read_page_token(token)?,
            size: if size == 0 { DEFAULT_PAGE_SIZE } else { size },
        };
        // A shared service recovers runs all the time, and a local one only when they are asked for.
        if !self.scheduler.mode().is_shared() {
            self.scheduler.recover_orphans().await?;
        }
        let listing = self.journal.list(&page).await?;
        let last = listing.rows.last().filter(|_| listing.has_more);
        let runs = listing.rows.iter().map(|row| self.listed(row));
        Ok(Listed {
            runs: runs.collect::<Result<_, _>>()?,
            next_page_token: last.map(|row| format!("{}-{}", row.created_ms, row.id)),
        })
    }

    pub async fn delete(&self, run_id: &str) -> Result<(), Error> {
        let row = self.row(run_id).await?;
        if self.delete_row(&row).await? {
            Ok(())
        } else {
            Err(Error::StillRunning(row.id))
        }
    }

    /// Deletes the runs that stopped at least `age` before this call, and counts them.
    pub async fn delete_older_than(&self, age: Duration) -> Result<u32, Error> {
        let began = Instant::now();
        let mut deleted = 0;
        loop {
            let age = age.saturating_add(began.elapsed());
            let rows = self.journal.stopped_for(age).await?;
            if rows.is_empty() {
                return Ok(deleted);
            }
            for row in rows {
                if self.delete_row(&row).await? {
                    deleted += 1;
                }
            }
        }
    }

    /// False if the run has not stopped, or has moved on since `row` was read.
    async fn delete_row(&self, row: &Row) -> Result<bool, Error> {
        let summary = overview::decode(row)?;
        let has_session = !summary.tmux_socket.is_empty() || summary.is_sandboxed;
        // A run whose entries cannot be read can still be deleted.
        let run = if has_session {
            self.scheduler.load(row).await.ok()
        } else {
            None
        };
        if !self.journal.delete(row).await? {
            return Ok(false);
        }
        self.scheduler.forget(&row.id);
        if let Some(run) = run
            && let Some(session) = run.session()
            && let Ok(terminal) =
                self.executors
                    .connect(session, row.epoch + 1, &run.settings().terminal)
        {
            self.executors.close(terminal).await;
        }
        Ok(true)
    }

    /// A run as it stands, which is never running if it has lost its driver for good.
    async fn row(&self, run_id: &str) -> Result<Row, Error> {
        let mut row = self.journal.row(run_id).await?;
        let is_driven_here = self.scheduler.writes(&row).is_some();
        if !row.is_stopped && !is_driven_here && !self.scheduler.mode().is_shared() {
            self.scheduler.recover_orphans().await?;
            row = self.journal.row(run_id).await?;
        }
        match self.scheduler.unrecordable(&row) {
            Some(error) => Err(error.into()),
            None => Ok(row),
        }
    }

    /// With its whole pending batch.
    async fn summary(&self, row: &Row) -> Result<Summary, Error> {
        let mut summary = overview::decode(row)?;
        if summary.pending_commands.is_none() {
            let run = self.scheduler.load(row).await?;
            summary.pending_commands = Some(run.pending_commands().to_vec());
        }
        Ok(summary)
    }

    fn listed(&self, row: &Row) -> Result<Summary, Error> {
        let mut summary = overview::decode(row)?;
        // Format 1 stored a batch of any size.
        summary.omit_large_batch();
        if let Some(error) = self.scheduler.unrecordable(row) {
            summary.state = State::Stopped(Incomplete::ConnectionLost.because(error.to_string()));
        }
        Ok(summary)
    }
}

/// The `created_ms` and id of the last run of the page before.
fn read_page_token(token: &str) -> Result<Option<(i64, String)>, Error> {
    if token.is_empty() {
        return Ok(None);
    }
    if let Some((created_ms, id)) = token.split_once('-')
        && let Ok(created_ms) = created_ms.parse()
        && !id.contains('\0')
    {
        return Ok(Some((created_ms, id.to_owned())));
    }
    Err(Error::invalid("the page token is not one that a list gave"))
}

//! Cancelling a run. The request is in the journal before any terminal is touched, and cannot be lost there.
//!
//! 1. For a run that has not stopped, the request goes into its row. From then on the journal refuses any other
//!    stop, so whichever driver has the run, now or after a takeover, ends it as cancelled.
//! 2. A run that has stopped with work left is claimed with a write of the cancel, as a resume would claim it.
//! 3. If the run changes in between, as when an approval wins, it is read again.

use std::time::Duration;

use deckhand_core::{outcome::Outcome, run::Summary};
use tokio::time::{Instant, timeout_at};

use super::{Error, Runs};
use crate::{
    journal::{self, Row},
    overview,
};

/// How long a cancel waits for the run to stop, so that it can return the outcome.
const STOP_WAIT: Duration = Duration::from_secs(15);

impl Runs {
    /// Returns a run that has stopped, or one that is certain to stop as cancelled.
    pub async fn cancel(&self, run_id: &str, by: &str) -> Result<Summary, Error> {
        let deadline = Instant::now() + STOP_WAIT;
        loop {
            let row = self.row(run_id).await?;
            let summary = overview::decode(&row)?;
            if row.is_stopped && !summary.outcome().is_some_and(Outcome::is_paused) {
                return Ok(summary);
            }
            if !self.record_cancel(&row, by).await? {
                continue;
            }
            // A replica of the first release may stop the run in its own way, so the outcome is read again.
            match timeout_at(deadline, self.stopped(run_id)).await {
                Ok(Ok(_)) => {}
                Ok(Err(Error::Draining)) | Err(_) => return self.get(run_id).await,
                Ok(Err(error)) => return Err(error),
            }
        }
    }

    /// False if the run has moved on since `row` was read.
    async fn record_cancel(&self, row: &Row, by: &str) -> Result<bool, Error> {
        if !row.is_stopped {
            let is_recorded = self.journal.ask_to_cancel(&row.id, by).await?;
            if is_recorded {
                self.scheduler.signal_cancel(&row.holder, by);
            }
            return Ok(is_recorded);
        }
        self.check_not_stopping()?;
        let writer = self.scheduler.writer(row).await?;
        match self.scheduler.launch_cancel(writer, by).await {
            Err(journal::Error::Superseded) => return Ok(false),
            launched => launched?,
        };
        // Should this process die, the row tells the others that the run needs no permit.
        self.journal.ask_to_cancel(&row.id, by).await?;
        Ok(true)
    }
}

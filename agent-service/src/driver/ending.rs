//! Stopping a run: its check, its outputs, its outcome, and last its terminal.

use std::time::Duration;

use tokio::time::timeout;

use super::{Driver, cancelled};
use crate::journal::{Error, Journal};
use deckhand_core::{
    event::Event,
    outcome::{Incomplete, Outcome, Stop},
    run::step::Typed,
    terminal::Interruption,
};

/// For each of the two stages of a cancel, so that it takes under a second even if the executor is frozen.
const CANCEL_CALL_TIMEOUT: Duration = Duration::from_millis(350);

impl Driver {
    pub async fn end(mut self, stop: Stop) -> Result<(), Error> {
        self.ledger.stop_clock();
        let mut events = Vec::new();
        match stop.outcome {
            Outcome::Incomplete(Incomplete::ConnectionLost) => self.terminal = None,
            Outcome::Cancelled { .. } => events.extend(self.interrupt().await),
            Outcome::AwaitingConfirm => {}
            _ => events.extend(self.check().await),
        }
        self.collect_outputs().await;
        let closes_terminal = self.ledger.run.closes_terminal(&stop.outcome);
        events.push(Event::Stopped {
            stop: stop.clone(),
            closes_terminal,
        });
        self.ledger.record(events).await?;
        tracing::info!(
            outcome = stop.outcome.name(),
            steps = self.ledger.run.steps,
            "the run stopped: {}",
            stop.detail
        );
        if let Some(terminal) = self.terminal.filter(|_| closes_terminal) {
            self.executors.close(terminal).await;
        }
        Ok(())
    }

    /// Presses Ctrl-C, and ends the step that was being typed, so that no resume types the rest of it.
    async fn interrupt(&mut self) -> Option<Event> {
        let (run, epoch) = (&self.ledger.run, self.ledger.hold.epoch);
        let connect = || {
            self.executors
                .terminal(run.terminal()?, epoch, &run.settings().terminal)
                .ok()
        };
        let mut terminal = self.terminal.take().or_else(connect)?;
        terminal.waits_for_executor = false;
        let interrupted = async { terminal.interrupt().await.and(terminal.reattach().await) };
        let last_sequence = timeout(CANCEL_CALL_TIMEOUT, interrupted)
            .await
            .ok()
            .and_then(Result::ok);
        let mut observed = None;
        if let Some((reply, first_sequence)) = run.open_batch() {
            let taken = last_sequence.map_or(usize::MAX, |last| {
                (last + 1).saturating_sub(first_sequence) as usize
            });
            let typed = Typed {
                sent: taken.min(reply.parsed.commands.len()),
                status: None,
                cut: Some(Interruption::Cancelled),
            };
            let read = terminal.read(run.position, run.settings().terminal.output_limit);
            let snapshot = timeout(CANCEL_CALL_TIMEOUT, read)
                .await
                .ok()
                .and_then(Result::ok);
            observed = Some(run.observed(&reply, typed, snapshot));
        }
        self.terminal = last_sequence.map(|_| terminal);
        observed
    }

    /// A check that cannot be run, or is cancelled, is recorded as neither a pass nor a failure.
    async fn check(&mut self) -> Option<Event> {
        let (terminal, script) = self
            .terminal
            .as_mut()
            .zip(self.ledger.run.settings().terminal.check.as_ref())?;
        let name = format!("check-{}", self.ledger.hold.cursor);
        let ran = tokio::select! {
            ran = terminal.run_script(&name, script) => ran,
            _ = cancelled(&mut self.cancellation) => return None,
        };
        let ran = ran
            .inspect_err(|trouble| tracing::warn!("cannot run the check: {trouble}"))
            .ok()?;
        Some(Event::Checked {
            passed: ran.exit_code == Some(0),
            output: ran.output,
        })
    }

    /// An output that is missing is reported to whoever asks for it.
    async fn collect_outputs(&mut self) {
        let Some(terminal) = &mut self.terminal else {
            return;
        };
        for path in &self.ledger.run.identity.outputs {
            let staged = async {
                self.ledger
                    .journal
                    .stage(terminal.download(path).await?)
                    .await
            }
            .await;
            let staged = staged.inspect_err(|status| {
                tracing::warn!("cannot collect {path:?}: {}", status.message())
            });
            self.ledger
                .claims
                .push((staged.unwrap_or_default(), Journal::output_name(path)));
        }
    }
}

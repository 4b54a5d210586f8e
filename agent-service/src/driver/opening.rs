//! Getting a run its terminal: the one that it had, or a new one with its files in place.

use futures::{StreamExt, future};

use super::{Driver, Halt, Ledger, cancelled};
use crate::terminal::{Terminal, Trouble};
use deckhand_core::{
    event::Event,
    outcome::{Failure, Incomplete, Stop},
    terminal::Position,
    text::clip,
};

impl Driver {
    pub(super) async fn find_terminal(&mut self, is_ordered: bool) -> Result<(), Halt> {
        let mut cancellation = self.cancellation.clone();
        let found = async {
            match self.reattach(is_ordered).await {
                Ok(true) => Ok(None),
                // A run never moves by itself.
                Err(cause) if !is_ordered => Err(Incomplete::ConnectionLost.because(cause)),
                _ => self.open().await.map(Some),
            }
        };
        let opened = tokio::select! {
            found = found => found,
            stop = cancelled(&mut cancellation) => Err(stop),
        };
        match opened {
            Ok(Some(events)) => Ok(self.ledger.record(events).await?),
            Ok(None) => Ok(()),
            Err(stop) => {
                // The journal does not know of a new terminal, so nothing else would close it.
                let known = self.ledger.run.terminal().map(|session| &session.id);
                if let Some(terminal) = self
                    .terminal
                    .take_if(|terminal| Some(&terminal.session.id) != known)
                {
                    self.executors.close(terminal).await;
                }
                Err(stop.into())
            }
        }
    }

    /// Whether the run had a terminal.
    async fn reattach(&mut self, is_ordered: bool) -> Result<bool, String> {
        let (run, epoch) = (&self.ledger.run, self.ledger.hold.epoch);
        let Some(session) = run.terminal() else {
            return Ok(false);
        };
        let terminal = self.terminal.insert(self.executors.terminal(
            session,
            epoch,
            &run.settings().terminal,
        )?);
        // A socket on this machine that nobody listens on has no network to come back.
        terminal.waits_for_executor = !(is_ordered && session.place.address.starts_with("unix:"));
        let reattached = terminal.reattach().await;
        terminal.waits_for_executor = true;
        match reattached {
            // An executor that is slow still has the terminal, and is asked again with the first call.
            Ok(_) | Err(Trouble::TimedOut(_)) => Ok(true),
            Err(trouble) => {
                self.terminal = None;
                Err(trouble.to_string())
            }
        }
    }

    async fn open(&mut self) -> Result<[Event; 2], Stop> {
        let (run, ledger) = (&self.ledger.run, &self.ledger);
        let had_one = run
            .session
            .as_ref()
            .is_some_and(|session| !session.secret.is_empty());
        let no_terminal = |cause: String| {
            if had_one {
                Incomplete::ConnectionLost.because(cause)
            } else {
                Failure::NoTerminal.because(cause)
            }
        };
        let terminal = self.terminal.insert(
            self.executors
                .open(run, &ledger.hold)
                .await
                .map_err(no_terminal)?,
        );
        let (old, new) = (&run.opened_with, &run.settings().terminal);
        let has_moved = old.workdir != new.workdir
            || run
                .session
                .as_ref()
                .is_none_or(|session| session.place != terminal.session.place);
        let unprepared = |cause: String| Failure::SetupFailed.because(cause);
        if has_moved {
            copy_in(ledger, terminal).await.map_err(unprepared)?;
        }
        if let Some(script) = new
            .setup
            .as_ref()
            .filter(|_| has_moved || old.setup != new.setup)
        {
            set_up(terminal, script).await.map_err(unprepared)?;
        }
        let snapshot = terminal.read(Position::default(), new.output_limit).await;
        // The executor did open a terminal, so it may well do so again.
        let snapshot =
            snapshot.map_err(|trouble| Incomplete::ConnectionLost.because(trouble.to_string()))?;
        Ok(run.opened(terminal.session.clone(), snapshot))
    }
}

async fn copy_in(ledger: &Ledger, terminal: &mut Terminal) -> Result<(), String> {
    for input in &ledger.run.started.inputs {
        let (failure, mut failed) = tokio::sync::mpsc::unbounded_channel();
        let pieces = ledger
            .journal
            .clone()
            .archive(ledger.hold.run_id.clone(), input.archive.clone());
        let pieces = pieces.filter_map(move |piece| {
            future::ready(piece.map_err(|error| failure.send(error)).ok())
        });
        let uploaded = terminal
            .upload(&input.folder, pieces)
            .await
            .map_err(|trouble| trouble.to_string());
        // An archive that ends early between two files would pass for a whole one.
        let uploaded = failed
            .try_recv()
            .map_or(uploaded, |error| Err(error.to_string()));
        uploaded.map_err(|cause| format!("cannot copy the files in: {cause}"))?;
    }
    Ok(())
}

async fn set_up(terminal: &mut Terminal, script: &str) -> Result<(), String> {
    let ran = terminal
        .run_script("setup", script)
        .await
        .map_err(|trouble| format!("cannot run the setup script: {trouble}"))?;
    match ran.exit_code {
        Some(0) => Ok(()),
        Some(code) => Err(format!(
            "the setup script exited with {code}: {}",
            clip(ran.output.trim(), 1000)
        )),
        None => Err(format!(
            "the setup script was killed: {}",
            clip(ran.output.trim(), 1000)
        )),
    }
}

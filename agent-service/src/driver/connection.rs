//! A driver's one connection to a terminal, made when an effect first needs it.

use std::sync::Arc;

use deckhand_core::{run::Run, terminal::Session};

use crate::terminal::{Error, Opened, Terminal, Terminals};

pub struct Connection<T: Terminals> {
    terminals: Arc<T>,
    epoch: u64,
    /// To the run's session, or to one that the journal does not know of yet.
    terminal: Option<T::Terminal>,
}

impl<T: Terminals> Connection<T> {
    pub fn new(terminals: Arc<T>, epoch: u64) -> Self {
        Self {
            terminals,
            epoch,
            terminal: None,
        }
    }

    pub fn is_to_session_of(&self, run: &Run) -> bool {
        let held = self.terminal.as_ref().map(Terminal::session);
        matches!((held, run.session()), (Some(held), Some(session)) if held.id == session.id)
    }

    pub fn is_asked_to_leave(&self) -> bool {
        self.terminal
            .as_ref()
            .is_some_and(Terminal::is_asked_to_leave)
    }

    /// The run's terminal. A new connection attaches with its first call.
    pub fn terminal(&mut self, run: &Run) -> Result<&mut T::Terminal, Error> {
        let Some(session) = run.session() else {
            return Err(Error::Gone("the run has no terminal".to_owned()));
        };
        let terminal = self.take_or_connect(run, session)?;
        Ok(self.terminal.insert(terminal))
    }

    pub async fn open(
        &mut self,
        run: &Run,
        run_id: &str,
    ) -> Result<(&mut T::Terminal, Opened), T::OpenError> {
        self.terminal = None;
        let (terminal, opened) = self.terminals.open(run, run_id, self.epoch).await?;
        Ok((self.terminal.insert(terminal), opened))
    }

    pub async fn close(&mut self, run: &Run, session: &Session) {
        if let Ok(terminal) = self.take_or_connect(run, session) {
            self.terminals.close(terminal).await;
        }
    }

    /// Closes a terminal that opened too late to get into the journal, since nothing else would.
    pub async fn close_unrecorded(&mut self, run: &Run) {
        if !self.is_to_session_of(run)
            && let Some(terminal) = self.terminal.take()
        {
            self.terminals.close(terminal).await;
        }
    }

    fn take_or_connect(&mut self, run: &Run, session: &Session) -> Result<T::Terminal, Error> {
        match self.terminal.take() {
            Some(terminal) if terminal.session().id == session.id => Ok(terminal),
            _ => self
                .terminals
                .connect(session, self.epoch, &run.settings().terminal),
        }
    }
}

//! One session: a tmux server, a shell in it, and the task that types and reads.
//!
//! [`Session`] is the handle that calls use. [`Life::live`] opens the terminal, serves it, and hangs up.

mod account;
mod closing;
pub mod files;
mod home;
mod pace;
mod pane;
mod proof;
mod script;
mod terminal;
mod typist;
mod wait;

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot, watch};

use self::{
    home::Home,
    pane::Pane,
    proof::Prober,
    script::Scripts,
    terminal::{Request, Terminal},
};
pub use self::{home::sweep, proof::State};
use crate::{
    output::{Recording, UnknownCursor},
    programs::Programs,
    tmux::Server,
};

/// Turns at starting a tmux. A crowd of them at once would take the processors from the open sessions.
static STARTS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the session has closed")]
    Closed,
    #[error("this sequence number is not above the last, {last}, and has no result on record")]
    StaleSequence { last: u64 },
    #[error("the terminal is not reading, and keys waiting to be typed are limited to {0} bytes")]
    TooMuchTypedAhead(usize),
    #[error("{0}")]
    UnknownCursor(Arc<UnknownCursor>),
    #[error("{0}")]
    Io(Arc<io::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl From<UnknownCursor> for Error {
    fn from(error: UnknownCursor) -> Self {
        Self::UnknownCursor(Arc::new(error))
    }
}

/// What is fixed when a session opens.
pub struct Spec {
    pub workdir: String,
    pub environment: BTreeMap<String, String>,
    pub user: String,
    pub columns: usize,
    pub rows: usize,
    pub login: bool,
    pub folds_heredocs: bool,
}

pub struct SendKeys {
    pub sequence: u64,
    pub keystrokes: String,
    pub duration: Duration,
    pub wait_in_full: bool,
    pub max_command_time: Option<Duration>,
}

#[derive(Clone)]
pub struct Sent {
    pub state: State,
    pub typed: bool,
    pub waited: Duration,
}

pub struct Output {
    pub text: String,
    pub omitted_bytes: u64,
    pub next_cursor: u64,
    pub screen: Option<String>,
    pub state: State,
}

pub struct Session {
    requests: mpsc::Sender<Request>,
    opened: watch::Receiver<Option<Result<(), Error>>>,
    pub home: Arc<Home>,
    pub scripts: Arc<Scripts>,
    pub recording: watch::Receiver<Recording>,
    pub size: (usize, usize),
}

/// The other end of a [`Session`].
pub struct Life {
    spec: Spec,
    requests: mpsc::Receiver<Request>,
    opened: watch::Sender<Option<Result<(), Error>>>,
    home: Arc<Home>,
    scripts: Arc<Scripts>,
    recording: watch::Sender<Recording>,
}

impl Session {
    pub fn new(spec: Spec, programs: Arc<Programs>) -> Result<(Self, Life), Error> {
        let (home, scripts) = (
            Arc::new(Home::new(&spec, programs)?),
            Arc::<Scripts>::default(),
        );
        let (requests, opened, recording) = (
            mpsc::channel(4),
            watch::channel(None),
            watch::channel(Recording::new()),
        );
        let session = Self {
            requests: requests.0,
            opened: opened.1,
            home: home.clone(),
            scripts: scripts.clone(),
            recording: recording.1,
            size: (spec.columns, spec.rows),
        };
        Ok((
            session,
            Life {
                spec,
                requests: requests.1,
                opened: opened.0,
                home,
                scripts,
                recording: recording.0,
            },
        ))
    }

    /// Returns once the shell is at its first prompt.
    pub async fn opened(&self) -> Result<(), Error> {
        let mut opened = self.opened.clone();
        opened
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|result| result.clone())
            .unwrap_or(Err(Error::Closed))
    }

    pub async fn send_keys(&self, keys: SendKeys) -> Result<Sent, Error> {
        self.ask(|answer| Request::Send(keys, answer)).await
    }

    pub async fn read(&self, cursor: u64, max_bytes: usize) -> Result<Output, Error> {
        self.ask(|answer| Request::Read {
            cursor,
            max_bytes,
            answer,
        })
        .await
    }

    pub async fn interrupt(&self) -> Result<(), Error> {
        self.ask(Request::Interrupt).await
    }

    pub async fn last_sequence(&self) -> Result<u64, Error> {
        self.ask(Request::LastSequence).await
    }

    async fn ask<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<Result<T, Error>>) -> Request,
    ) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        self.requests
            .send(request(answer))
            .await
            .map_err(|_| Error::Closed)?;
        answered.await.unwrap_or(Err(Error::Closed))
    }
}

impl Life {
    /// Runs the session until `end` or a fault of tmux, and leaves nothing of it but its daemons; with
    /// `reap`, not those either.
    pub async fn live(mut self, use_syscalls: bool, reap: bool, end: impl Future<Output = ()>) {
        let home = self.home.clone();
        // Both outlive the serving: if the control client went first, tmux would end before the hang-up.
        let (mut server, mut terminal) = (None, None);
        let serving = async {
            let (turn, tmux) = (STARTS.acquire().await, home.command(&home.programs.tmux));
            let server =
                server.insert(Server::start(tmux, &home.socket(), &home.path("tmux.conf")).await?);
            let pane = Pane::open(&home, &self.spec, server.pid, self.recording.clone()).await?;
            drop(turn);
            let started = Terminal::start(
                pane,
                home.clone(),
                Prober { use_syscalls },
                self.spec.folds_heredocs,
            );
            let terminal = terminal.insert(started.await?);
            self.opened.send_replace(Some(Ok(())));
            terminal.run(&mut self.requests).await
        };
        let served: io::Result<()> =
            tokio::select! { served = serving => served, () = end => Ok(()) };
        if let Err(error) = served {
            tracing::warn!(%error, "a session ended by itself");
            self.opened
                .send_modify(|opened| _ = opened.get_or_insert(Err(error.into())));
        }
        if let Some(server) = server {
            if let Some(terminal) = &terminal {
                closing::hang_up(server.pid, terminal.keeper()).await;
            }
            if reap {
                closing::kill_all_below(&[self.scripts.roots(), vec![server.pid]].concat()).await;
            }
            server.stop().await;
        }
        self.scripts.hang_up();
    }
}

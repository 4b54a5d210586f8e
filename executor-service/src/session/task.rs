//! A session's task, from its opening to its end.
//!
//! 1. Make the [`Home`], on a thread that may block.
//! 2. Start tmux and the shell, and report the session as open.
//! 3. Serve the [`Session`](super::Session)'s requests, until told to end. If tmux dies, start another.
//! 4. Kill the scripts that still run, restore the folder marks, hang up, stop tmux, and remove the home's folder.

use std::{
    io,
    path::Path,
    sync::{Arc, OnceLock},
};

use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::spawn_blocking,
};

use super::{
    Opened, Spec,
    checkpoints::Checkpoints,
    closing,
    home::Home,
    pane::Pane,
    proof::Prober,
    script::Scripts,
    terminal::{Request, Terminal},
};
use crate::{Options, output::Recording, programs::Programs, tmux::Server};

/// Limits how many tmux servers start at once. A crowd would take the processors from the open sessions.
/// More permits open a batch slightly sooner, but stall the others' steps: `make bench FIGURES=crowd` shows it.
static START_PERMITS: Semaphore = Semaphore::const_new(4);

/// The other end of a [`Session`](super::Session).
pub struct SessionTask {
    pub(super) spec: Arc<Spec>,
    pub(super) programs: Arc<Programs>,
    pub(super) requests: mpsc::Receiver<Request>,
    pub(super) opened: watch::Sender<Opened>,
    pub(super) scripts: Arc<Scripts>,
    pub(super) checkpoints: Arc<OnceLock<Arc<Checkpoints>>>,
    pub(super) recording: watch::Sender<Recording>,
}

/// What has been started so far. It outlives the serving: if the terminal's control client were dropped
/// first, tmux would end before the hang-up.
#[derive(Default)]
struct Started {
    home: Option<Arc<Home>>,
    server: Option<Server>,
    terminal: Option<Terminal>,
}

impl SessionTask {
    /// Runs the session until `end`, or until no terminal can be started, and leaves nothing of it but its daemons; with
    /// `--reap`, not those either.
    pub async fn run(mut self, options: &Options, end: impl Future<Output = ()>) {
        let prober = Prober {
            use_syscalls: !options.no_syscall_evidence,
        };
        let mut started = Started::default();
        let served = tokio::select! {
            served = self.serve(&mut started, prober) => served,
            () = end => Ok(()),
        };
        if let Err(error) = served {
            tracing::warn!(%error, "a session ended by itself");
            let has_opened = self.opened.borrow().is_some();
            if !has_opened {
                self.opened.send_replace(Some(Err(error.into())));
            }
        }
        Box::pin(self.close(started, options.reap)).await;
    }

    async fn serve(&mut self, started: &mut Started, prober: Prober) -> io::Result<()> {
        let spec = self.spec.clone();
        let programs = self.programs.clone();
        let home = spawn_blocking(move || Home::new(&spec, programs)).await??;
        let home = started.home.insert(Arc::new(home));

        let permit = START_PERMITS.acquire().await;
        let server = started
            .server
            .insert(start_server(home, &home.workdir).await?);
        let pane = Pane::open(home, self.spec.clone(), server.pid, self.recording.clone()).await?;
        drop(permit);

        let starting = Terminal::start(pane, home.clone(), prober, self.spec.folds_heredocs);
        let terminal = started.terminal.insert(Box::pin(starting).await?);
        if self.spec.has_checkpoints {
            let home = home.clone();
            let spec = self.spec.clone();
            let checkpoints = spawn_blocking(move || Checkpoints::new(home, &spec)).await??;
            let _ = self.checkpoints.set(Arc::new(checkpoints));
        }
        self.opened.send_replace(Some(Ok(home.clone())));
        loop {
            let Err(error) = terminal.run(&mut self.requests).await;
            tracing::warn!(%error, "a session's tmux failed, and is replaced");
            if let Some(dead) = started.server.take() {
                dead.stop().await;
            }
            home.restore_files().await?;
            let folder = home.starting_folder().await?;
            let server = started.server.insert(start_server(home, &folder).await?);
            terminal.move_to(server.pid, &folder).await?;
        }
    }

    async fn close(&self, started: Started, kills_daemons: bool) {
        self.scripts.close().await;
        if let Some(home) = &started.home {
            home.restore_marks().await;
        }
        if let Some(server) = started.server {
            if let Some(terminal) = &started.terminal {
                closing::hang_up(server.pid, terminal.keeper()).await;
            }
            if kills_daemons {
                let mut roots = self.scripts.wrappers();
                roots.push(server.pid);
                closing::kill_all_below(&roots).await;
            }
            server.stop().await;
        }
        self.scripts.hang_up();
        if let Some(home) = started.home {
            home.remove_folder().await;
        }
    }
}

async fn start_server(home: &Home, folder: &Path) -> io::Result<Server> {
    let tmux = home.command(&home.programs.tmux, folder);
    Server::start(tmux, &home.socket(), &home.path("tmux.conf")).await
}

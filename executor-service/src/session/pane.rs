//! The one pane of a session's tmux: commands go in, and its output goes to the emulator and the recording.

use std::{collections::VecDeque, io};

use rustix::process::Pid;
use tokio::sync::watch;

use super::{Spec, home::Home};
use crate::{
    kernel::{Tree, Tty},
    output::{Emulator, Mark, Recording},
    tmux::{
        Client, Message,
        commands::{self, Command},
    },
};

/// The conversation with tmux.
pub struct Link {
    client: Client,
    replies: VecDeque<Result<String, String>>,
    recording: watch::Sender<Recording>,
    /// tmux's number for the pane. A person who attaches may open others, which are theirs alone.
    pub pane: u32,
    /// A new pane's output may come before its number does.
    awaits_pane: bool,
    pub emulator: Emulator,
    /// Counts the pane's output, so that silence can be told.
    pub bytes_seen: u64,
}

impl Link {
    /// Takes in whatever tmux says next. Cancelling this loses nothing.
    async fn listen(&mut self) -> io::Result<()> {
        let heard = self.client.receive(|message| match message {
            Message::Output(pane, _) if pane != self.pane && !self.awaits_pane => {}
            Message::Output(_, bytes) => {
                self.bytes_seen += bytes.len() as u64;
                self.emulator.feed(bytes);
                self.recording
                    .send_modify(|recording| recording.push(bytes));
            }
            Message::Reply(reply) => self.replies.push_back(reply),
        });
        heard.await
    }

    /// Runs commands, and returns what the last one printed.
    pub async fn call(&mut self, commands: &[Command]) -> io::Result<String> {
        self.client.send(commands).await?;
        while self.replies.len() < commands.len() {
            self.listen().await?;
        }
        let last = self
            .replies
            .drain(..)
            .try_fold(String::new(), |_, reply| reply);
        last.map_err(|complaint| io::Error::other(format!("tmux: {}", complaint.trim())))
    }

    /// After this, all that tmux had read from the tty before it has been seen.
    pub async fn round_trip(&mut self) -> io::Result<()> {
        self.call(&[commands::nothing()]).await.map(drop)
    }

    /// Takes in output until it stops, or until `enough` has come.
    pub async fn drain(&mut self, enough: u64) -> io::Result<()> {
        let (end, mut quiet_trips) = (self.bytes_seen + enough, 0);
        // One is too few: tmux may have polled the tty before the output came, and us after our command did.
        while quiet_trips < 2 && self.bytes_seen < end {
            let before = self.bytes_seen;
            self.round_trip().await?;
            quiet_trips = if self.bytes_seen == before {
                quiet_trips + 1
            } else {
                0
            };
        }
        Ok(())
    }

    /// Follows the pane that was just made, and returns its first process and its tty.
    async fn follow_new_pane(&mut self, (columns, rows): (usize, usize)) -> io::Result<(i32, Tty)> {
        let describe = commands::print("#{pane_id} #{pane_pid} #{pane_tty}");
        let answer = self
            .call(&[commands::fix_size(columns, rows), describe])
            .await?;
        let [pane, pid, tty] = answer
            .trim_start_matches('%')
            .split_whitespace()
            .collect::<Vec<_>>()[..]
        else {
            return Err(io::Error::other("tmux did not describe its pane"));
        };
        (self.pane, self.awaits_pane) = (pane.parse().map_err(io::Error::other)?, false);
        Ok((pid.parse().map_err(io::Error::other)?, Tty::open(tty)?))
    }
}

pub struct Pane {
    pub link: Link,
    server: Pid,
    size: (usize, usize),
    /// Of the keeper, which leads the tty's session.
    pub pid: i32,
    pub tty: Tty,
}

impl Pane {
    pub async fn open(
        home: &Home,
        spec: &Spec,
        server: Pid,
        recording: watch::Sender<Recording>,
    ) -> io::Result<Self> {
        let session = commands::new_session(spec.columns, spec.rows, home.pane_program());
        let mut link = Link {
            client: Client::start(home.command(&home.programs.tmux), &home.socket(), &session)
                .await?,
            replies: VecDeque::new(),
            recording,
            pane: 0,
            awaits_pane: true,
            emulator: Emulator::new(spec.columns, spec.rows, &home.mark_secret),
            bytes_seen: 0,
        };
        // tmux reads a control client's input even before it has run the command that the client came with.
        while link
            .call(&[commands::print("#{pane_pid}")])
            .await?
            .trim()
            .is_empty()
        {}
        link.call(&[commands::exit_when_detached()]).await?;
        let size = (spec.columns, spec.rows);
        let (pid, tty) = link.follow_new_pane(size).await?;
        Ok(Self {
            link,
            server,
            size,
            pid,
            tty,
        })
    }

    /// Waits for tmux to say something, or for the pane to die. Cancelling this loses nothing.
    pub async fn listen(&mut self) -> io::Result<()> {
        tokio::select! {
            heard = self.link.listen() => heard,
            () = self.tty.hang_up() => Ok(()),
        }
    }

    pub fn processes(&self) -> Tree {
        Tree::below(self.server)
    }

    /// If the shell has exited, its exit code where that is known.
    pub fn shell_exit(&self) -> Option<Option<i32>> {
        match self.link.emulator.mark() {
            Some(Mark::Exited(code)) => Some(code),
            // The keeper was killed, and took the shell with it.
            _ => self.tty.is_hung_up.then_some(None),
        }
    }

    /// Starts a new shell on a new tty, so that nothing typed for the old one reaches it.
    pub async fn replace_shell(&mut self, home: &Home) -> io::Result<()> {
        home.write_files()?;
        self.link.round_trip().await?;
        self.link.emulator.reset();
        self.link.awaits_pane = true;
        self.link
            .call(&[commands::replace_window(home.pane_program())])
            .await?;
        (self.pid, self.tty) = self.link.follow_new_pane(self.size).await?;
        Ok(())
    }
}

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
    may_be_dead: bool,
    pub emulator: Emulator,
    /// Counts the pane's output, so that silence can be told.
    pub bytes_seen: u64,
}

impl Link {
    /// Takes in whatever tmux says next. Cancelling this loses nothing.
    pub async fn listen(&mut self) -> io::Result<()> {
        let heard = self.client.receive(|message| match message {
            Message::Output(bytes) => {
                self.bytes_seen += bytes.len() as u64;
                self.emulator.feed(bytes);
                self.recording.send_modify(|recording| recording.push(bytes));
            }
            Message::Reply(reply) => self.replies.push_back(reply),
            Message::WindowRenamed => self.may_be_dead = true,
        });
        heard.await
    }

    /// Runs commands, and returns what the last one printed.
    pub async fn call(&mut self, commands: &[Command]) -> io::Result<String> {
        self.client.send(commands).await?;
        while self.replies.len() < commands.len() {
            self.listen().await?;
        }
        let last = self.replies.drain(..).try_fold(String::new(), |_, reply| reply);
        last.map_err(|complaint| io::Error::other(format!("tmux: {}", complaint.trim())))
    }

    /// After this, all that was written to the tty before it has been seen, unless output is still flowing.
    pub async fn round_trip(&mut self) -> io::Result<()> {
        self.call(&[commands::nothing()]).await.map(drop)
    }

    async fn find_pane(&mut self) -> io::Result<(i32, Tty)> {
        let answer = self.call(&[commands::fix_size(), commands::print("#{pane_pid} #{pane_tty}")]).await?;
        let (pid, tty) = answer.trim().split_once(' ').ok_or(io::ErrorKind::InvalidData)?;
        Ok((pid.parse().map_err(io::Error::other)?, Tty::open(tty)?))
    }
}

pub struct Pane {
    pub link: Link,
    server: Pid,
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
            client: Client::start(home.command(&home.programs.tmux), &home.socket(), &session)?,
            replies: VecDeque::new(),
            recording,
            may_be_dead: false,
            emulator: Emulator::new(spec.columns, spec.rows, &home.mark_secret),
            bytes_seen: 0,
        };
        // tmux reads a control client's input even before it has run the command that the client came with.
        while link.call(&[commands::print("#{pane_pid}")]).await?.trim().is_empty() {}
        link.call(&[commands::exit_when_detached()]).await?;
        let (pid, tty) = link.find_pane().await?;
        Ok(Self { link, server, pid, tty })
    }

    pub fn processes(&self) -> Tree {
        Tree::below(self.server)
    }

    /// If the shell has exited, its exit code where that is known.
    pub async fn shell_exit(&mut self) -> io::Result<Option<Option<i32>>> {
        if let Some(Mark::Exited(code)) = self.link.emulator.mark() {
            return Ok(Some(code));
        } else if !std::mem::take(&mut self.link.may_be_dead) {
            return Ok(None);
        }
        let answer = self.link.call(&[commands::print("#{pane_dead}:#{pane_dead_status}")]).await?;
        Ok(answer.trim().strip_prefix("1:").map(|code| code.parse().ok()))
    }

    /// Starts a new shell on a new tty, so that nothing typed for the old one reaches it.
    pub async fn replace_shell(&mut self, home: &Home) -> io::Result<()> {
        home.write_files()?;
        self.link.round_trip().await?;
        self.link.emulator.reset();
        self.link.call(&[commands::replace_window(home.pane_program())]).await?;
        (self.pid, self.tty) = self.link.find_pane().await?;
        Ok(())
    }
}

//! One private tmux server and the control-mode client that talks to it. No process is started per call.

pub mod commands;
mod control;

use std::{io, os::unix::net::UnixStream, path::Path, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, ChildStdout, Command},
};

pub use self::control::Message;
use self::control::Parser;
use crate::spawning::{host_commands, pid_of, spawn};

const READ_BYTES: usize = 32 << 10;
const SOCKET_POLL: Duration = Duration::from_millis(1);

/// A tmux server in the foreground. Dropping it kills it.
pub struct Server {
    child: Child,
    pub pid: Pid,
}

impl Server {
    /// Starts `tmux` as a server, and returns once it listens.
    pub async fn start(mut tmux: Command, socket: &Path, configuration: &Path) -> io::Result<Self> {
        tmux.args(["-D", "-u", "-S"])
            .arg(socket)
            .arg("-f")
            .arg(configuration);
        // At SIGTERM it would wait for ever to hand its last output to an executor that is gone.
        host_commands(&mut tmux, Some(Signal::KILL));
        tmux.stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut child = spawn(tmux).await?;
        while UnixStream::connect(socket).is_err() {
            if child.try_wait()?.is_some() {
                let complaint = child.wait_with_output().await?.stderr;
                return Err(io::Error::other(
                    String::from_utf8_lossy(&complaint).trim().to_owned(),
                ));
            }
            tokio::time::sleep(SOCKET_POLL).await;
        }
        child.stderr = None;
        Ok(Self {
            pid: pid_of(&child)?,
            child,
        })
    }

    pub async fn stop(mut self) {
        let _ = self.child.kill().await;
    }
}

/// A control-mode client, attached to the session that it made.
pub struct Client {
    _child: Child,
    stdin: ChildStdin,
    stdout: ChildStdout,
    parser: Parser,
    buffer: Vec<u8>,
}

impl Client {
    pub async fn start(
        mut tmux: Command,
        socket: &Path,
        first: &commands::Command,
    ) -> io::Result<Self> {
        tmux.args(["-N", "-u", "-C", "-S"])
            .arg(socket)
            .args(first.to_vec().iter().map(AsRef::<str>::as_ref));
        tmux.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = spawn(tmux).await?;
        let (stdin, stdout) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            _child: child,
            stdin,
            stdout,
            parser: Parser::default(),
            buffer: Vec::new(),
        })
    }

    /// Each command gets one [`Message::Reply`], in order.
    pub async fn send(&mut self, commands: &[commands::Command]) -> io::Result<()> {
        let mut lines = String::new();
        commands
            .iter()
            .for_each(|command| control::write_command(command, &mut lines));
        self.stdin.write_all(lines.as_bytes()).await
    }

    /// Waits for tmux to say something. Cancelling this loses nothing.
    pub async fn receive(&mut self, emit: impl FnMut(Message)) -> io::Result<()> {
        // The buffer grows only for a session that prints enough to fill it.
        let wanted = if self.buffer.len() == self.buffer.capacity() {
            self.buffer.len() * 2
        } else {
            0
        };
        self.buffer.clear();
        self.buffer.reserve(wanted.clamp(1024, READ_BYTES));
        if self.stdout.read_buf(&mut self.buffer).await? == 0 {
            return Err(io::Error::other("tmux has exited"));
        }
        self.parser.feed(&self.buffer, emit);
        Ok(())
    }
}

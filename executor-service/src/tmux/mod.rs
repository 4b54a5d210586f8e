//! One private tmux server and the control-mode client that talks to it. No process is started per call.

pub mod commands;
mod control;

use std::{io, os::unix::net::UnixStream, path::Path, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use self::control::Parser;
pub use self::control::{CommandResult, ControlMessage};
use crate::spawning::{host_commands, pid_of, spawn};

/// The least and the most that one read from tmux asks for.
const MIN_BUFFER_BYTES: usize = 1 << 10;
const MAX_BUFFER_BYTES: usize = 32 << 10;

/// How often a new server's socket is tried.
const SOCKET_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A tmux server in the foreground. Dropping it kills it.
pub struct Server {
    child: Child,
    pub pid: Pid,
}

impl Server {
    /// Starts `tmux` as a server, and returns once it listens.
    pub async fn start(mut tmux: Command, socket: &Path, configuration: &Path) -> io::Result<Self> {
        // -D: stay in the foreground. -u: use UTF-8, whatever the locale.
        tmux.args(["-D", "-u", "-S"])
            .arg(socket)
            .arg("-f")
            .arg(configuration);
        // If the executor dies, tmux gets SIGKILL. At SIGTERM it would wait for ever to deliver its
        // last output.
        host_commands(&mut tmux, Some(Signal::KILL));
        tmux.stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut child = spawn(tmux).await?;
        while UnixStream::connect(socket).is_err() {
            if child.try_wait()?.is_some() {
                let stderr = child.wait_with_output().await?.stderr;
                let message = String::from_utf8_lossy(&stderr).trim().to_owned();
                return Err(io::Error::other(message));
            }
            tokio::time::sleep(SOCKET_POLL_INTERVAL).await;
        }
        // The pipe was only for a failure to start.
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
    /// Dropping this kills the client.
    _child: Child,
    stdin: ChildStdin,
    stdout: ChildStdout,
    parser: Parser,
    /// What the last read brought.
    buffer: Vec<u8>,
}

impl Client {
    /// Starts `tmux` as a client of the server at `socket`. `first_command` must make a session.
    pub async fn start(
        mut tmux: Command,
        socket: &Path,
        first_command: &commands::Command,
    ) -> io::Result<Self> {
        // -N: never start a server. -u: use UTF-8. -C: control mode.
        tmux.args(["-N", "-u", "-C", "-S"])
            .arg(socket)
            .args(first_command.to_vec().iter().map(AsRef::<str>::as_ref));
        tmux.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = spawn(tmux).await?;
        let stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            _child: child,
            stdin,
            stdout,
            parser: Parser::default(),
            buffer: Vec::new(),
        })
    }

    /// Each command gets one [`ControlMessage::Reply`], in order.
    pub async fn send(&mut self, commands: &[commands::Command]) -> io::Result<()> {
        let mut lines = String::new();
        for command in commands {
            control::write_command(command, &mut lines);
        }
        self.stdin.write_all(lines.as_bytes()).await
    }

    /// Waits for tmux to send something, and passes each whole message to `emit`. Cancelling this
    /// loses nothing.
    pub async fn receive(&mut self, emit: impl FnMut(ControlMessage)) -> io::Result<()> {
        // The buffer grows only for a session that prints enough to fill it.
        let was_filled = self.buffer.len() == self.buffer.capacity();
        let capacity = if was_filled {
            (self.buffer.len() * 2).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES)
        } else {
            MIN_BUFFER_BYTES
        };
        self.buffer.clear();
        self.buffer.reserve(capacity);
        let bytes_read = self.stdout.read_buf(&mut self.buffer).await?;
        if bytes_read == 0 {
            return Err(io::Error::other("tmux has exited"));
        }
        self.parser.feed(&self.buffer, emit);
        Ok(())
    }
}

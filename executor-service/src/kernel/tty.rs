//! The programs' side of a pseudo-terminal. It is opened to learn its modes and its queue, and never read.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags},
    termios::{Action, InputModes, LocalModes, OutputModes, SpecialCodeIndex, tcflow, tcgetattr},
};
use tokio::io::{Interest, unix::AsyncFd};

use super::process::Process;

pub struct Tty {
    fd: AsyncFd<OwnedFd>,
    /// The device number, by which another process's descriptor is known to be this tty.
    pub device: u64,
    /// Set once [`Tty::await_hang_up`] has returned.
    pub is_hung_up: bool,
}

/// How the tty treats input just now.
#[derive(Clone, Copy)]
pub struct Modes {
    /// The tty gathers whole lines itself, instead of passing each byte to the program.
    pub canonical: bool,
    /// The tty passes on each byte, and does not turn a carriage return into a newline. Readline sets it up
    /// like this, and `read -n 1` does not.
    pub line_editor: bool,
    /// The tty changes nothing in either direction, as a program wants that passes both on to another terminal.
    pub raw: bool,
    pub echoes: bool,
    /// A read returns after a while even if nothing was typed.
    pub timed_reads: bool,
    /// The key that hands over a line with no newline.
    pub end_of_file: char,
    /// The key that erases the line.
    pub kill: char,
}

impl Tty {
    pub fn open(path: &str) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let fd = rustix::fs::open(path, flags, Mode::empty())?;
        let device = rustix::fs::fstat(&fd)?.st_rdev;
        // A tty has no priority data, so only a hang-up makes this ready.
        #[allow(unsafe_code, reason = "tokio has no safe way to watch a descriptor")]
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is held.
        let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::PRIORITY) }?;
        Ok(Self {
            fd,
            device,
            is_hung_up: false,
        })
    }

    /// Opens the terminal that a process belongs to.
    pub(super) fn of(process: &Process) -> io::Result<Self> {
        let number = rustix::fs::minor(process.terminal);
        let path = format!("/proc/{}/root/dev/pts/{number}", process.pid);
        // The process may have mounted anything there.
        if fs::metadata(&path)?.rdev() != process.terminal {
            return Err(io::ErrorKind::NotFound.into());
        }
        Self::open(&path)
    }

    /// Returns once tmux has closed the other side, as it does when the pane's first process ends.
    pub async fn await_hang_up(&mut self) {
        let _ = self.fd.ready(Interest::PRIORITY).await;
        self.is_hung_up = true;
    }

    /// How many bytes a program could read now. If that is unknown, as after a hang-up, it is 1, so that
    /// nothing is proved by it.
    pub fn unread_bytes(&self) -> u64 {
        self.take_in_input();
        rustix::io::ioctl_fionread(&self.fd).unwrap_or(1)
    }

    /// Undoes a Ctrl-S. After a hang-up there is nothing to undo.
    pub fn restart_output(&self) {
        self.take_in_input();
        // The kernel restarts only what `tcflow` itself has stopped.
        let _ = tcflow(&self.fd, Action::OOff).and_then(|()| tcflow(&self.fd, Action::OOn));
    }

    /// The kernel hands input to the tty from a worker thread. `poll` waits for that.
    fn take_in_input(&self) {
        let mut descriptors = [PollFd::new(&self.fd, PollFlags::IN)];
        let zero_timeout = Timespec::default();
        let _ = poll(&mut descriptors, Some(&zero_timeout));
    }

    /// If they cannot be read, as after a hang-up, these are the modes of a new tty.
    pub fn modes(&self) -> Modes {
        let Ok(termios) = tcgetattr(&self.fd) else {
            return Modes {
                canonical: true,
                line_editor: false,
                raw: false,
                echoes: true,
                timed_reads: false,
                end_of_file: '\x04',
                kill: '\x15',
            };
        };
        let canonical = termios.local_modes.contains(LocalModes::ICANON);
        let code = |index| termios.special_codes[index];
        Modes {
            canonical,
            line_editor: !canonical && !termios.input_modes.contains(InputModes::ICRNL),
            raw: !canonical && !termios.output_modes.contains(OutputModes::OPOST),
            echoes: termios.local_modes.contains(LocalModes::ECHO),
            timed_reads: !canonical && code(SpecialCodeIndex::VMIN) == 0,
            end_of_file: code(SpecialCodeIndex::VEOF).into(),
            kill: code(SpecialCodeIndex::VKILL).into(),
        }
    }
}

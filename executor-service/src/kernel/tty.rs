//! The pane's side of its pseudo-terminal, opened to be looked at and never read.

use std::{io, os::fd::OwnedFd};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags},
    termios::{InputModes, LocalModes, SpecialCodeIndex, tcgetattr},
};
use tokio::io::{Interest, unix::AsyncFd};

pub struct Tty {
    fd: AsyncFd<OwnedFd>,
    pub device: u64,
    /// As [`Tty::hang_up`] last found it.
    pub is_hung_up: bool,
}

/// How the tty treats input just now.
pub struct Modes {
    /// It gathers lines itself, instead of handing each byte to a line editor.
    pub canonical: bool,
    /// It hands over even a carriage return as it is, as readline has it do and `read -n 1` does not.
    pub line_editor: bool,
    /// A read gives up after a while.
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

    /// Returns once tmux has closed the other side, as it does when the pane's first process ends.
    pub async fn hang_up(&mut self) {
        let _ = self.fd.ready(Interest::PRIORITY).await;
        self.is_hung_up = true;
    }

    /// Bytes that a program could read now. Unknown, as after a hang-up, counts as some.
    pub fn unread_bytes(&self) -> u64 {
        // The kernel hands input to the tty from a worker; `poll` waits for that, and FIONREAD does not.
        let _ = poll(
            &mut [PollFd::new(&self.fd, PollFlags::IN)],
            Some(&Timespec::default()),
        );
        rustix::io::ioctl_fionread(&self.fd).unwrap_or(1)
    }

    pub fn modes(&self) -> Modes {
        let Ok(termios) = tcgetattr(&self.fd) else {
            return Modes {
                canonical: true,
                line_editor: false,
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
            timed_reads: !canonical && code(SpecialCodeIndex::VMIN) == 0,
            end_of_file: code(SpecialCodeIndex::VEOF).into(),
            kill: code(SpecialCodeIndex::VKILL).into(),
        }
    }
}

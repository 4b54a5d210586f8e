//! The pane's side of its pseudo-terminal, opened to be looked at and never read.

use std::{io, os::fd::OwnedFd};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags},
    termios::{LocalModes, SpecialCodeIndex, tcgetattr},
};

pub struct Tty {
    fd: OwnedFd,
    pub device: u64,
}

/// How the tty treats input just now.
pub struct Modes {
    /// It gathers lines itself, instead of handing each byte to a line editor.
    pub canonical: bool,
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
        Ok(Self { device: rustix::fs::fstat(&fd)?.st_rdev, fd })
    }

    /// Bytes that a program could read now. Unknown, as after a hang-up, counts as some.
    pub fn unread_bytes(&self) -> u64 {
        // The kernel hands input to the tty from a worker; `poll` waits for that, and FIONREAD does not.
        let _ = poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], Some(&Timespec::default()));
        rustix::io::ioctl_fionread(&self.fd).unwrap_or(1)
    }

    pub fn modes(&self) -> Modes {
        let Ok(termios) = tcgetattr(&self.fd) else {
            return Modes { canonical: true, timed_reads: false, end_of_file: '\x04', kill: '\x15' };
        };
        let canonical = termios.local_modes.contains(LocalModes::ICANON);
        let code = |index| termios.special_codes[index];
        Modes {
            canonical,
            timed_reads: !canonical && code(SpecialCodeIndex::VMIN) == 0,
            end_of_file: code(SpecialCodeIndex::VEOF).into(),
            kill: code(SpecialCodeIndex::VKILL).into(),
        }
    }
}

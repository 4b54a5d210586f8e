//! What one thread is blocked on, from `/proc/PID/task/TID/syscall` and the memory that it points to.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, FileTypeExt, MetadataExt},
    time::Duration,
};

use super::process::read;

/// More descriptors than this in one `select` or `poll` are not looked through.
const MAX_WATCHED: u64 = 1024;

pub enum Blocked {
    /// In `read`.
    Reading(u64),
    Writing(u64),
    /// In `select`, `poll` or `epoll_wait`.
    Watching {
        descriptors: Vec<u64>,
        timeout: Option<Duration>,
    },
    /// On a child or another thread, with no timer.
    OnAnother,
    OnSignal,
    /// Not at all, or on something else, such as a timer.
    Otherwise,
}

/// What is behind a descriptor.
#[derive(PartialEq, Eq)]
pub enum Source {
    Terminal,
    /// With its inode.
    Pipe(u64),
    /// An `eventfd` or the like, by which a process wakes itself.
    Wakeup,
    Other,
}

/// Fails where the kernel will not say: without ptrace rights, or under gVisor.
pub fn blocked(pid: i32, thread: i32) -> io::Result<Blocked> {
    let line = read(&format!("/proc/{pid}/task/{thread}/syscall"))?;
    let mut words = line.split_whitespace();
    let Some(number) = words
        .next()
        .and_then(|word| word.parse::<libc::c_long>().ok())
    else {
        return Ok(Blocked::Otherwise);
    };
    let arguments: Vec<u64> = words
        .filter_map(|word| u64::from_str_radix(word.get(2..)?, 16).ok())
        .collect();
    let [a, b, c, d, e, ..] = arguments[..] else {
        return Ok(Blocked::Otherwise);
    };
    let memory = Memory(pid);
    let watching = |descriptors, timeout| Blocked::Watching {
        descriptors,
        timeout,
    };
    // The argument is a C `int`, so only its low half counts.
    let milliseconds = |value: u64| u64::try_from(value as i32).ok().map(Duration::from_millis);
    Ok(match number {
        libc::SYS_read | libc::SYS_readv => Blocked::Reading(a),
        libc::SYS_write | libc::SYS_writev => Blocked::Writing(a),
        libc::SYS_wait4 | libc::SYS_waitid => Blocked::OnAnother,
        libc::SYS_futex if d == 0 => Blocked::OnAnother,
        libc::SYS_rt_sigsuspend => Blocked::OnSignal,
        // The C library parks a thread here for any timer, even one that is not set, as vim's is not.
        libc::SYS_rt_sigtimedwait if c == 0 => Blocked::OnAnother,
        libc::SYS_pselect6 => watching(memory.fd_sets(a, [b, c])?, memory.timeout(e)?),
        libc::SYS_ppoll => watching(memory.poll_list(a, b)?, memory.timeout(c)?),
        libc::SYS_epoll_pwait => watching(epoll_list(pid, a)?, milliseconds(d)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => watching(memory.fd_sets(a, [b, c])?, memory.timeout(e)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => watching(memory.poll_list(a, b)?, milliseconds(c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => watching(epoll_list(pid, a)?, milliseconds(d)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => Blocked::OnSignal,
        _ => Blocked::Otherwise,
    })
}

pub fn source(pid: i32, descriptor: u64, terminal: u64) -> io::Result<Source> {
    let path = format!("/proc/{pid}/fd/{descriptor}");
    let file = fs::metadata(&path)?;
    let dev_tty = rustix::fs::makedev(5, 0);
    let wakeups = [
        "anon_inode:[eventfd]",
        "anon_inode:[signalfd]",
        "anon_inode:[io_uring]",
    ];
    Ok(
        if file.file_type().is_char_device() && [terminal, dev_tty].contains(&file.rdev()) {
            Source::Terminal
        } else if file.file_type().is_fifo() {
            Source::Pipe(file.ino())
        } else if fs::read_link(&path)?
            .to_str()
            .is_some_and(|name| wakeups.contains(&name))
        {
            Source::Wakeup
        } else {
            Source::Other
        },
    )
}

/// Whether a process holds both ends of a pipe, as one does that wakes itself from a signal handler.
pub fn holds_both_ends(pid: i32, pipe: u64) -> io::Result<bool> {
    let name = format!("pipe:[{pipe}]");
    let links = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    let mut ends =
        links.filter(|link| fs::read_link(link.path()).is_ok_and(|to| to.as_os_str() == &*name));
    // A link's own mode says how its descriptor was opened.
    Ok(ends.any(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)))
}

/// Whether a process has a timer that will send it a signal, as `timeout` has.
pub fn has_timer(pid: i32) -> bool {
    read(&format!("/proc/{pid}/timers")).is_ok_and(|timers| !timers.is_empty())
}

fn epoll_list(pid: i32, epoll: u64) -> io::Result<Vec<u64>> {
    let info = read(&format!("/proc/{pid}/fdinfo/{epoll}"))?;
    Ok(info
        .lines()
        .filter_map(|line| {
            line.strip_prefix("tfd:")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .collect())
}

struct Memory(i32);

impl Memory {
    fn read(&self, address: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        File::open(format!("/proc/{}/mem", self.0))?.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    /// The whole seconds of a `timeval` or `timespec`.
    fn timeout(&self, address: u64) -> io::Result<Option<Duration>> {
        if address == 0 {
            return Ok(None);
        }
        let seconds = self
            .read(address, 8)?
            .first_chunk()
            .copied()
            .map(u64::from_ne_bytes);
        Ok(seconds.map(Duration::from_secs))
    }

    fn fd_sets(&self, count: u64, sets: [u64; 2]) -> io::Result<Vec<u64>> {
        let count = checked(count)?;
        let mut descriptors = Vec::new();
        for address in sets.into_iter().filter(|address| *address != 0) {
            let bits = self.read(address, count.div_ceil(8))?;
            descriptors
                .extend((0..count).filter(|fd| bits[*fd as usize / 8] & (1 << (fd % 8)) != 0));
        }
        Ok(descriptors)
    }

    fn poll_list(&self, address: u64, count: u64) -> io::Result<Vec<u64>> {
        let entries = self.read(address, checked(count)? * 8)?;
        let descriptors = entries
            .chunks(8)
            .filter_map(|entry| entry.first_chunk().copied());
        Ok(descriptors
            .filter_map(|fd| u64::try_from(i32::from_ne_bytes(fd)).ok())
            .collect())
    }
}

fn checked(count: u64) -> io::Result<u64> {
    Some(count & u64::from(u32::MAX))
        .filter(|count| *count <= MAX_WATCHED)
        .ok_or(io::ErrorKind::Unsupported.into())
}

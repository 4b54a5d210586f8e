//! Finds out what one thread is blocked on.
//!
//! 1. `/proc/PID/task/TID/syscall` gives the number and the arguments of the call that the thread is in.
//! 2. The descriptors and the timeout of a `select` or `poll` are behind pointers, so they are read from
//!    `/proc/PID/mem`. The descriptors of an `epoll` are in `/proc/PID/fdinfo`.
//! 3. `/proc/PID/fd` says what is behind each descriptor.

use std::{
    fs::{self, DirEntry, File},
    io,
    os::unix::fs::{FileExt, FileTypeExt, MetadataExt},
    time::Duration,
};

use super::process::read_proc_file;

/// A `select` or `poll` with more descriptors than this is not examined.
const MAX_DESCRIPTORS: u64 = 1024;

/// The size of a `struct pollfd`, which begins with its descriptor.
const POLLFD_BYTES: usize = 8;

/// What `/proc/PID/fd` calls the descriptors by which a process wakes itself.
const WAKEUP_NAMES: [&str; 3] = [
    "anon_inode:[eventfd]",
    "anon_inode:[signalfd]",
    "anon_inode:[io_uring]",
];

pub enum Blocked {
    /// In `read`, on this descriptor.
    Reading(u64),
    /// In `write`, on this descriptor.
    Writing(u64),
    /// In `select`, `poll` or `epoll_wait`.
    Polling {
        descriptors: Vec<u64>,
        timeout: Option<Duration>,
    },
    /// On a child or another thread, with no timer.
    OnAnother,
    OnSignal,
    /// On something else, such as a timer.
    Otherwise,
    /// It is running.
    No,
}

/// What is behind a descriptor.
#[derive(PartialEq, Eq)]
pub enum Source {
    Terminal,
    /// The side of another terminal that its keys are written to, and its output read from.
    Master,
    Pipe {
        inode: u64,
    },
    /// An `eventfd` or the like, by which a process wakes itself.
    Wakeup,
    Other,
}

/// Fails where the kernel will not say: without ptrace rights, or under gVisor.
pub fn blocked(pid: i32, thread: i32) -> io::Result<Blocked> {
    let line = read_proc_file(&format!("/proc/{pid}/task/{thread}/syscall"))?;
    let Some((number, args)) = parse_syscall(&line) else {
        return Ok(Blocked::No);
    };
    let memory = Memory { pid };
    Ok(match number {
        libc::SYS_read | libc::SYS_readv => Blocked::Reading(args[0]),
        libc::SYS_write | libc::SYS_writev => Blocked::Writing(args[0]),
        libc::SYS_wait4 | libc::SYS_waitid => Blocked::OnAnother,
        // futex(address, operation, value, timeout)
        libc::SYS_futex if args[3] == 0 => Blocked::OnAnother,
        libc::SYS_rt_sigsuspend => Blocked::OnSignal,
        // rt_sigtimedwait(signals, info, timeout). The C library parks a thread here for any timer that a
        // program has created, even one that is not running, such as vim's.
        libc::SYS_rt_sigtimedwait if args[2] == 0 => Blocked::OnAnother,
        libc::SYS_pselect6 => in_select(&memory, args)?,
        // ppoll(list, count, timeout)
        libc::SYS_ppoll => Blocked::Polling {
            descriptors: memory.poll_list(args[0], args[1])?,
            timeout: memory.timeout(args[2])?,
        },
        libc::SYS_epoll_pwait => in_epoll_wait(pid, args)?,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => in_select(&memory, args)?,
        // poll(list, count, milliseconds)
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => Blocked::Polling {
            descriptors: memory.poll_list(args[0], args[1])?,
            timeout: timeout_from_milliseconds(args[2]),
        },
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => in_epoll_wait(pid, args)?,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => Blocked::OnSignal,
        _ => Blocked::Otherwise,
    })
}

/// The call's number and its first arguments, from `NUMBER 0xARGUMENT ...`. A thread that is in no call has
/// a line of another form.
fn parse_syscall(line: &str) -> Option<(libc::c_long, [u64; 5])> {
    let mut fields = line.split_whitespace();
    let number = fields.next()?.parse().ok()?;
    let args: Vec<u64> = fields
        .filter_map(|field| u64::from_str_radix(field.get(2..)?, 16).ok())
        .collect();
    Some((number, *args.first_chunk()?))
}

fn in_select(memory: &Memory, args: [u64; 5]) -> io::Result<Blocked> {
    let [count, read_set, write_set, _error_set, timeout] = args;
    Ok(Blocked::Polling {
        descriptors: memory.fd_sets(count, [read_set, write_set])?,
        timeout: memory.timeout(timeout)?,
    })
}

fn in_epoll_wait(pid: i32, args: [u64; 5]) -> io::Result<Blocked> {
    let [epoll, _events, _max_events, milliseconds, _] = args;
    let info = read_proc_file(&format!("/proc/{pid}/fdinfo/{epoll}"))?;
    Ok(Blocked::Polling {
        descriptors: info.lines().filter_map(epoll_target).collect(),
        timeout: timeout_from_milliseconds(milliseconds),
    })
}

/// The descriptor in a line such as `tfd: 5 events: 19 data: 0`.
fn epoll_target(line: &str) -> Option<u64> {
    let mut fields = line.strip_prefix("tfd:")?.split_whitespace();
    fields.next()?.parse().ok()
}

/// The argument is a C `int`, so only its low half counts. A negative one means no timeout.
fn timeout_from_milliseconds(argument: u64) -> Option<Duration> {
    let milliseconds = u64::try_from(argument as i32).ok()?;
    Some(Duration::from_millis(milliseconds))
}

/// `terminal` is the device number of the session's tty.
pub fn source(pid: i32, descriptor: u64, terminal: u64) -> io::Result<Source> {
    let path = format!("/proc/{pid}/fd/{descriptor}");
    let file = fs::metadata(&path)?;
    let dev_tty = rustix::fs::makedev(5, 0);
    if file.file_type().is_char_device() && [terminal, dev_tty].contains(&file.rdev()) {
        return Ok(Source::Terminal);
    }
    let dev_ptmx = rustix::fs::makedev(5, 2);
    if file.file_type().is_char_device() && file.rdev() == dev_ptmx {
        return Ok(Source::Master);
    }
    if file.file_type().is_fifo() {
        return Ok(Source::Pipe { inode: file.ino() });
    }
    match fs::read_link(&path)?.to_str() {
        Some(name) if WAKEUP_NAMES.contains(&name) => Ok(Source::Wakeup),
        _ => Ok(Source::Other),
    }
}

/// Whether a process that reads a pipe holds its writing end too, as one does that wakes itself from a
/// signal handler.
pub fn holds_both_ends(pid: i32, inode: u64) -> io::Result<bool> {
    let name = format!("pipe:[{inode}]");
    let is_this_pipe = |link: &DirEntry| {
        fs::read_link(link.path()).is_ok_and(|target| target.as_os_str() == name.as_str())
    };
    // A link's own mode says how its descriptor was opened.
    let is_writable = |link: &DirEntry| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
    let mut links = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    Ok(links.any(|link| is_this_pipe(&link) && is_writable(&link)))
}

/// Whether a process has a timer that will send it a signal, as `timeout` has.
pub fn has_timer(pid: i32) -> bool {
    read_proc_file(&format!("/proc/{pid}/timers")).is_ok_and(|timers| !timers.is_empty())
}

/// The memory of another process.
struct Memory {
    pid: i32,
}

impl Memory {
    fn read(&self, address: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        let file = File::open(format!("/proc/{}/mem", self.pid))?;
        file.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    /// The whole seconds of a `timeval` or `timespec`. A null pointer means no timeout.
    fn timeout(&self, address: u64) -> io::Result<Option<Duration>> {
        if address == 0 {
            return Ok(None);
        }
        let bytes = self.read(address, 8)?;
        let seconds = bytes.first_chunk().copied().map(u64::from_ne_bytes);
        Ok(seconds.map(Duration::from_secs))
    }

    /// The descriptors below `count` in the `fd_set`s at these addresses, which may be null.
    fn fd_sets(&self, count: u64, addresses: [u64; 2]) -> io::Result<Vec<u64>> {
        let count = checked_count(count)?;
        let mut descriptors = Vec::new();
        for address in addresses.into_iter().filter(|address| *address != 0) {
            let bits = self.read(address, count.div_ceil(8))?;
            let is_set = |fd: &u64| bits[*fd as usize / 8] & (1 << (fd % 8)) != 0;
            descriptors.extend((0..count).filter(is_set));
        }
        Ok(descriptors)
    }

    /// The descriptors in an array of `pollfd`. Like `poll`, this skips negative ones.
    fn poll_list(&self, address: u64, count: u64) -> io::Result<Vec<u64>> {
        let count = checked_count(count)?;
        let entries = self.read(address, count * POLLFD_BYTES as u64)?;
        let descriptors = entries
            .chunks(POLLFD_BYTES)
            .filter_map(|entry| entry.first_chunk().copied())
            .filter_map(|fd| u64::try_from(i32::from_ne_bytes(fd)).ok());
        Ok(descriptors.collect())
    }
}

/// A count of descriptors, of which the kernel takes only the argument's low half.
fn checked_count(argument: u64) -> io::Result<u64> {
    let count = argument & u64::from(u32::MAX);
    if count > MAX_DESCRIPTORS {
        return Err(io::ErrorKind::Unsupported.into());
    }
    Ok(count)
}

//! A session's processes, from `/proc`. They are the descendants of its tmux server, which adopts orphans.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read},
    time::Duration,
};

use rustix::{
    process::{Pid, Signal, kill_process},
    time::{ClockId, clock_gettime},
};

/// Reads a small file of `/proc`, without the calls that `fs::read` spends on learning its size.
pub(super) fn read(path: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(512);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: i32,
    pub name: String,
    /// The letter that `ps` shows.
    pub state: char,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// The process group in the foreground of its terminal.
    foreground_group: i32,
    thread_count: u32,
    /// In clock ticks since boot.
    started: u64,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        let stat = read(&format!("/proc/{pid}/stat")).ok()?;
        // The name may hold spaces and brackets.
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = fields.split(' ').take(20).collect();
        let number = |index: usize| fields.get(index)?.parse::<i32>().ok();
        Some(Self {
            pid,
            name: name.to_owned(),
            state: fields.first()?.chars().next()?,
            parent: number(1)?,
            group: number(2)?,
            session: number(3)?,
            foreground_group: number(5)?,
            thread_count: number(17)?.cast_unsigned(),
            started: fields.get(19)?.parse().ok()?,
        })
    }

    pub fn threads(&self) -> Vec<i32> {
        if self.thread_count <= 1 {
            return vec![self.pid];
        }
        let entries = fs::read_dir(format!("/proc/{}/task", self.pid))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }

    fn children(&self) -> io::Result<Vec<i32>> {
        let mut children = Vec::new();
        for thread in self.threads() {
            let list = read(&format!("/proc/{}/task/{thread}/children", self.pid))?;
            children.extend(
                list.split_whitespace()
                    .filter_map(|pid| pid.parse::<i32>().ok()),
            );
        }
        Ok(children)
    }

    /// Running or about to, rather than waiting for something.
    pub fn is_busy(&self) -> bool {
        matches!(self.state, 'R' | 'D')
    }

    /// By a signal or a debugger.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, 'T' | 't')
    }

    fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.thread_count <= 1
    }

    /// Whether it is known to have been started without this variable.
    pub fn lacks_variable(&self, name: &str) -> bool {
        let is_it = |variable: &str| variable.split('=').next() == Some(name);
        read(&format!("/proc/{}/environ", self.pid)).is_ok_and(|all| !all.split('\0').any(is_it))
    }

    pub fn age(&self) -> Duration {
        let now = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        let ticks = rustix::param::clock_ticks_per_second();
        now.saturating_sub(Duration::from_millis(self.started * 1000 / ticks))
    }

    pub fn signal(&self, signal: Signal) {
        // It may have ended since it was seen, which is as good.
        let _ = Pid::from_raw(self.pid).map(|pid| kill_process(pid, signal));
    }
}

/// The living descendants of a process, parents before their children.
#[derive(Default)]
pub struct Tree {
    pub processes: Vec<Process>,
}

impl Tree {
    pub fn below(root: Pid) -> Self {
        let Some(root) = Process::read(root.as_raw_pid()) else {
            return Self::default();
        };
        let Ok(mut pending) = root.children() else {
            return Self::by_scanning(&root);
        };
        let mut processes = Vec::new();
        while let Some(pid) = pending.pop() {
            if let Some(process) = Process::read(pid).filter(|process| !process.is_dead()) {
                pending.extend(process.children().unwrap_or_default());
                processes.push(process);
            }
        }
        Self { processes }
    }

    /// For kernels built without the `children` files.
    fn by_scanning(root: &Process) -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let all = Self {
            processes: pids
                .filter_map(Process::read)
                .filter(|p| !p.is_dead())
                .collect(),
        };
        Self {
            processes: all.descendants(root.pid).into_iter().cloned().collect(),
        }
    }

    pub fn get(&self, pid: i32) -> Option<&Process> {
        self.processes.iter().find(|process| process.pid == pid)
    }

    pub fn descendants(&self, pid: i32) -> Vec<&Process> {
        let children = |pid| {
            self.processes
                .iter()
                .filter(move |process| process.parent == pid)
        };
        let mut found: Vec<_> = children(pid).collect();
        let mut next = 0;
        while let Some(process) = found.get(next) {
            found.extend(children(process.pid));
            next += 1;
        }
        found
    }

    /// The processes in the foreground of the terminal that `pane` leads.
    pub fn foreground(&self, pane: i32) -> Vec<&Process> {
        let group = self.get(pane).map(|pane| pane.foreground_group);
        self.processes
            .iter()
            .filter(|process| Some(process.group) == group)
            .collect()
    }

    pub fn pids(&self) -> HashSet<i32> {
        self.processes.iter().map(|process| process.pid).collect()
    }

    /// Whether a job or daemon has appeared beside the foreground. What an older one starts is its own affair.
    pub fn has_new_background(&self, pane: i32, known: &HashSet<i32>) -> bool {
        let lineage =
            |process| std::iter::successors(Some(process), |p: &&Process| self.get(p.parent));
        let front: HashSet<i32> = self
            .foreground(pane)
            .into_iter()
            .flat_map(lineage)
            .map(|p| p.pid)
            .collect();
        self.processes.iter().any(|process| {
            let is_top = front.contains(&process.parent) || self.get(process.parent).is_none();
            is_top
                && !process.is_stopped()
                && !front.contains(&process.pid)
                && !known.contains(&process.pid)
        })
    }
}

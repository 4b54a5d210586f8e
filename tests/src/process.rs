//! What `/proc` says of a process.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// The text of this file for each of its threads.
fn read_per_thread(pid: i32, file: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    tasks
        .filter_map(|task| fs::read_to_string(task.path().join(file)).ok())
        .collect()
}

/// The number after `name` in a `status` file.
fn field(status: &str, name: &str) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

/// Zombies included, parents first.
pub fn descendants(pid: i32) -> Vec<i32> {
    let lists = read_per_thread(pid, "children").join(" ");
    let mut found = Vec::new();
    for child in lists.split_whitespace() {
        let child = child.parse().unwrap();
        found.push(child);
        found.extend(descendants(child));
    }
    found
}

pub fn is_alive(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !status.contains("State:\tZ"))
}

pub fn signal(pid: i32, signal: Signal) {
    // It may have ended by itself.
    let _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
}

/// How many files it has open.
pub fn descriptors(pid: i32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// How often it has gone to sleep, which it does once for each time that it wakes.
pub fn wakeups(pid: i32) -> u64 {
    read_per_thread(pid, "status")
        .iter()
        .filter_map(|status| field(status, "voluntary_ctxt_switches:"))
        .sum()
}

/// The most memory that it has held.
pub fn peak_kib(pid: i32) -> u64 {
    field(&read_per_thread(pid, "status")[0], "VmHWM:").unwrap()
}

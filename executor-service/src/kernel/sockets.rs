//! Whether a process is a server.

use std::fs;

use super::process::{Process, read_proc_file};

/// The state of a listening socket in `/proc/PID/net/tcp`.
const LISTENING: &str = "0A";

pub fn listens_on_a_port(process: &Process) -> bool {
    let inodes: Vec<String> = process
        .descriptors()
        .filter_map(|descriptor| {
            let target = fs::read_link(descriptor).ok()?;
            let inode = target.to_str()?.strip_prefix("socket:[")?;
            Some(inode.trim_end_matches(']').to_owned())
        })
        .collect();
    if inodes.is_empty() {
        return false;
    }
    ["tcp", "tcp6"].iter().any(|protocol| {
        let path = format!("/proc/{}/net/{protocol}", process.pid);
        let table = read_proc_file(&path).unwrap_or_default();
        let mut listening = table.lines().filter_map(inode_if_listening);
        listening.any(|inode| inodes.iter().any(|own| own == inode))
    })
}

fn inode_if_listening(line: &str) -> Option<&str> {
    let mut fields = line.split_whitespace();
    let state = fields.nth(3)?;
    fields.nth(5).filter(|_| state == LISTENING)
}

//! Which of the host's users and groups a sandbox has, and under what numbers.

use std::fs;

use anyhow::{Context, ensure};
use rustix::process::{Pid, getegid, geteuid};
use tokio::process::Command;

use crate::{programs::on_path, session::own_user_name, spawning};

/// Enough for `nobody`, which is the highest that images use.
const WANTED_IDS: u32 = 65_535;

#[derive(Clone, Debug, PartialEq)]
pub enum IdMap {
    /// An executor that is root keeps every id as it is.
    All,
    /// The executor's user alone, as itself.
    Own,
    /// The executor's user alone, as root.
    OwnAsRoot,
    /// The executor's user as root, and its subordinate ids as the others. These are the first of each.
    Subordinate { uid: u32, gid: u32 },
}

impl IdMap {
    pub fn for_the_host() -> Self {
        if geteuid().is_root() {
            Self::All
        } else {
            Self::Own
        }
    }

    pub fn for_an_image() -> Self {
        if geteuid().is_root() {
            return Self::All;
        }
        let has_programs = on_path("newuidmap").is_some() && on_path("newgidmap").is_some();
        match (
            first_subordinate("/etc/subuid"),
            first_subordinate("/etc/subgid"),
        ) {
            (Some(uid), Some(gid)) if has_programs => Self::Subordinate { uid, gid },
            _ => Self::OwnAsRoot,
        }
    }

    pub fn has_several_users(&self) -> bool {
        matches!(self, Self::All | Self::Subordinate { .. })
    }

    /// Files that were unpacked under one map have the wrong owners under another.
    pub fn name(&self) -> String {
        match self {
            Self::All => "all".to_owned(),
            Self::Own | Self::OwnAsRoot => "one".to_owned(),
            Self::Subordinate { uid, gid } => format!("{uid}-{gid}"),
        }
    }

    /// Gives the map to the new user namespace that `pid` is in.
    pub async fn write(&self, pid: Pid) -> anyhow::Result<()> {
        let own_uid = geteuid().as_raw();
        let own_gid = getegid().as_raw();
        let write = |name: &str, text: String| fs::write(format!("/proc/{pid}/{name}"), text);
        match self {
            Self::All => {
                write("uid_map", identity("/proc/self/uid_map")?)?;
                write("gid_map", identity("/proc/self/gid_map")?)?;
            }
            Self::Own | Self::OwnAsRoot => {
                let inside = |own| if *self == Self::Own { own } else { 0 };
                write("setgroups", "deny".to_owned())?;
                write("uid_map", format!("{} {own_uid} 1", inside(own_uid)))?;
                write("gid_map", format!("{} {own_gid} 1", inside(own_gid)))?;
            }
            Self::Subordinate { uid, gid } => {
                tokio::try_join!(
                    map_subordinates("newuidmap", pid, own_uid, *uid),
                    map_subordinates("newgidmap", pid, own_gid, *gid),
                )?;
            }
        }
        Ok(())
    }
}

/// Maps each id that this process's own namespace has to itself.
fn identity(own_map: &str) -> anyhow::Result<String> {
    let mut map = String::new();
    for line in fs::read_to_string(own_map)?.lines() {
        if let [first, _outside, count] = line.split_whitespace().collect::<Vec<_>>()[..] {
            map += &format!("{first} {first} {count}\n");
        }
    }
    Ok(map)
}

fn first_subordinate(table: &str) -> Option<u32> {
    let owners = [own_user_name(), geteuid().as_raw().to_string()];
    fs::read_to_string(table).ok()?.lines().find_map(|line| {
        let [owner, first, count] = line.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_usable =
            owners.iter().any(|own| own == owner) && count.parse::<u32>().ok()? >= WANTED_IDS;
        first.parse().ok().filter(|_| is_usable)
    })
}

async fn map_subordinates(program: &str, pid: Pid, own: u32, first: u32) -> anyhow::Result<()> {
    let mut command = Command::new(program);
    command.arg(pid.to_string());
    command.args([0, own, 1, 1, first, WANTED_IDS].map(|number| number.to_string()));
    let output = spawning::output(command).await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

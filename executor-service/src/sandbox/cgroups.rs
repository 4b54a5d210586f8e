//! Limits on a sandbox's processors and memory, by either version of cgroups.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use rustix::process::Pid;

const MOUNT: &str = "/sys/fs/cgroup";
const PERIOD_MICROSECONDS: f64 = 100_000.0;

/// They are removed when dropped, if their processes have ended.
#[derive(Default)]
pub struct Cgroups {
    folders: Vec<PathBuf>,
}

/// Where a new cgroup with one controller goes.
enum Parent {
    V1(PathBuf),
    V2(PathBuf),
}

impl Cgroups {
    pub fn create(
        name: &str,
        cpus: Option<f64>,
        memory_bytes: Option<u64>,
    ) -> anyhow::Result<Self> {
        let mut cgroups = Self::default();
        if let Some(cpus) = cpus {
            let quota = (cpus * PERIOD_MICROSECONDS).round().to_string();
            let limited = cgroups.limit(name, "cpu", ["cpu.cfs_quota_us", "cpu.max"], &quota);
            limited.map_err(|error| refusal("cpu", &error))?;
        }
        if let Some(bytes) = memory_bytes {
            let bytes = bytes.to_string();
            let limited = cgroups.limit(
                name,
                "memory",
                ["memory.limit_in_bytes", "memory.max"],
                &bytes,
            );
            let folder = limited.map_err(|error| refusal("memory", &error))?;
            // Swap is no way around it. The kernel has one of these, or does not count swap.
            let _ = set(&folder, "memory.memsw.limit_in_bytes", &bytes);
            let _ = set(&folder, "memory.swap.max", "0");
        }
        Ok(cgroups)
    }

    /// `files` are the limit's names in the two versions. Returns the cgroup's folder.
    fn limit(
        &mut self,
        name: &str,
        controller: &str,
        files: [&str; 2],
        value: &str,
    ) -> io::Result<PathBuf> {
        let (parent, file) = match Parent::find(controller)? {
            Parent::V1(parent) => (parent, files[0]),
            Parent::V2(parent) => {
                // It may be on already, and closed to this user.
                let _ = set(&parent, "cgroup.subtree_control", &format!("+{controller}"));
                (parent, files[1])
            }
        };
        let folder = parent.join(folder_name(name));
        if !self.folders.contains(&folder) {
            fs::create_dir(&folder)?;
            self.folders.push(folder.clone());
        }
        set(&folder, file, value)?;
        Ok(folder)
    }

    pub fn admit(&self, pid: Pid) -> anyhow::Result<()> {
        for folder in &self.folders {
            set(folder, "cgroup.procs", &pid.to_string())
                .context("cannot put the sandbox in its cgroup")?;
        }
        Ok(())
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in &self.folders {
            let _ = fs::remove_dir(folder);
        }
    }
}

impl Parent {
    fn find(controller: &str) -> io::Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        Self::among(&own, controller).ok_or(io::ErrorKind::Unsupported.into())
    }

    /// `own` has a line of `NUMBER:CONTROLLERS:PATH` for each hierarchy.
    fn among(own: &str, controller: &str) -> Option<Self> {
        let mut unified = None;
        for line in own.lines() {
            let (_number, rest) = line.split_once(':')?;
            let (controllers, path) = rest.split_once(":/")?;
            if controllers.split(',').any(|listed| listed == controller) {
                return Some(Self::V1(Path::new(MOUNT).join(controller).join(path)));
            }
            if controllers.is_empty() {
                // A cgroup that holds a process can have no children with limits, so the new one goes beside it.
                let parent = Path::new(path).parent().unwrap_or(Path::new(""));
                unified = Some(Self::V2(Path::new(MOUNT).join(parent)));
            }
        }
        unified
    }
}

/// Removes the cgroups of a sandbox whose executor died.
pub fn remove_abandoned(name: &str) {
    for controller in ["cpu", "memory"] {
        if let Ok(Parent::V1(parent) | Parent::V2(parent)) = Parent::find(controller) {
            let _ = fs::remove_dir(parent.join(folder_name(name)));
        }
    }
}

fn folder_name(sandbox: &str) -> String {
    format!("deckhand-{sandbox}")
}

fn set(cgroup: &Path, name: &str, value: &str) -> io::Result<()> {
    let mut file = fs::File::options().write(true).open(cgroup.join(name))?;
    io::Write::write_all(&mut file, value.as_bytes())
}

fn refusal(controller: &str, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "--{controller} needs a cgroup, and the executor cannot make one: {error}; leave it out, or have the \
         {controller} controller delegated to the executor's user"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_goes_below_this_process_in_version_1_and_beside_it_in_version_2() {
        let own = "2:cpu,cpuacct:/jobs\n0::/user.slice/app.slice/terminal.scope\n";
        let Some(Parent::V1(cpu)) = Parent::among(own, "cpu") else {
            unreachable!()
        };
        let Some(Parent::V2(memory)) = Parent::among(own, "memory") else {
            unreachable!()
        };
        assert_eq!(cpu, Path::new("/sys/fs/cgroup/cpu/jobs"));
        assert_eq!(memory, Path::new("/sys/fs/cgroup/user.slice/app.slice"));
    }
}
